//! Turning a guest's symbols into text that is safe to show.

use std::fmt;

/// Keeps a parser's panic on hostile data from reaching the host.
pub(super) fn survive<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}

/// Text that refuses to grow large: a short mangled name can stand for an exponentially long one.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 16 << 10 { Err(fmt::Error) } else { Ok(()) }
    }
}

pub(super) fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let expand = || {
        let mut text = Bounded(String::new());
        match rustc_demangle::try_demangle(&name) {
            Ok(rust) => fmt::write(&mut text, format_args!("{rust:#}")).ok()?,
            Err(_) => cpp_demangle::Symbol::new(&*name).ok()?.structured_demangle(&mut text, &<_>::default()).ok()?,
        }
        Some(text.0)
    };
    // Without the prefix, a C function named `f` would be read as the type `float`.
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    printable(is_mangled.then(|| survive(expand)).flatten().flatten().as_deref().unwrap_or(&name))
}

/// Escapes control characters, so that a guest's text cannot steer a terminal.
pub(super) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_demangled_bounded_and_escaped() {
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_ZN4salt3badEPi"), "salt::bad(int*)");
        assert_eq!(demangle(b"_ZN4salt3bad17h0123456789abcdefE"), "salt::bad");
        assert_eq!(demangle(b"\x1b[2J"), "\\u{1b}[2J");

        // Each argument is a template of the one before it, twice.
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let bomb = digits.fold("_Z1f1AIiiE".to_owned(), |name, last| format!("{name}S_IS{last}_S{last}_E"));
        assert!(demangle(&bomb.as_bytes()[..30]).len() > 50);
        assert_eq!(demangle(bomb.as_bytes()), bomb);
    }
}
