//! Parsing the parts of a module that nothing has verified.

/// Keeps a parser's panic on hostile data from reaching the host.
pub(super) fn survive<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}
