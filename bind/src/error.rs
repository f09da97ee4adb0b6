//! What can go wrong.

/// The result of reading a header or building from it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there are no bindings.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libclang could not be loaded.
    #[error("reading a header needs libclang; install it (Debian's libclang1-19), or set LIBCLANG_PATH: {0}")]
    NoClang(String),
    /// The header does not compile as C.
    #[error("{0}")]
    Header(String),
    /// The options make no sense.
    #[error("{0}")]
    Usage(String),
    /// The module could not be built.
    #[error(transparent)]
    Build(#[from] halite_build::Error),
    /// A file could not be written.
    #[error(transparent)]
    Output(#[from] halite_linker::Error),
}
