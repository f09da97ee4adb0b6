//! The names of C++ and Rust symbols.

use crate::printable;
use std::fmt;

/// Text that refuses to grow large, since a short mangled name can stand for an exponentially long one.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 16 << 10 { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A symbol's [`printable`] name as its author wrote it, unless that is too long to show.
pub fn demangled(name: &[u8]) -> String {
    // Without this test, a C function named `f` would read as the C++ type `float`.
    let mangled = str::from_utf8(name).ok().filter(|name| name.starts_with("_Z") || name.starts_with("_R"));
    // A demangler's panic on a hostile name must not reach the host.
    let expanded = mangled.and_then(|name| std::panic::catch_unwind(|| expand(name)).ok()?);
    expanded.map_or_else(|| printable(name), printable)
}

fn expand(name: &str) -> Option<String> {
    let mut text = Bounded(String::new());
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => fmt::write(&mut text, format_args!("{rust:#}")).ok()?,
        Err(_) => cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &<_>::default()).ok()?,
    }
    Some(text.0)
}

#[cfg(test)]
mod tests {
    use super::demangled;

    #[test]
    fn names_are_demangled_bounded_and_escaped() {
        assert_eq!(demangled(b"f"), "f");
        assert_eq!(demangled(b"_ZN4salt3badEPi"), "salt::bad(int*)");
        assert_eq!(demangled(b"_ZN4salt3bad17h0123456789abcdefE"), "salt::bad");
        assert_eq!(demangled(b"\x1b[2J"), "\\u{1b}[2J");

        // Each argument is a template of the one before it, twice.
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let bomb = digits.fold("_Z1f1AIiiE".to_owned(), |name, last| format!("{name}S_IS{last}_S{last}_E"));
        assert!(demangled(&bomb.as_bytes()[..30]).len() > 50);
        assert_eq!(demangled(bomb.as_bytes()), bomb);
    }
}
