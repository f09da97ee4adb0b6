//! Turns the names in untrusted files into text that is safe to show.

#[cfg(feature = "demangle")]
mod demangle;

#[cfg(feature = "demangle")]
pub use demangle::demangled;

/// Escapes control characters, so that the text cannot steer a terminal.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let source = String::from_utf8_lossy(bytes.as_ref());
    let mut text = String::with_capacity(source.len());
    for character in source.chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}
