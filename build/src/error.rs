//! Why a build failed.

use std::process::ExitStatus;

/// The result of a build operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments or settings are wrong.
    #[error("{0}")]
    Usage(String),
    /// The system's compiler could not be started.
    #[error("cannot run the compiler `{program}`: {cause}; {remedy}")]
    NoCompiler {
        /// The compiler.
        program: String,
        /// What the system said.
        cause: std::io::Error,
        /// What to install or set.
        remedy: String,
    },
    /// The system's compiler failed. It has printed why on standard error.
    #[error("`{program}` could not compile {file} ({status})")]
    Compiler {
        /// The compiler.
        program: String,
        /// The source file.
        file: String,
        /// How it ended.
        status: ExitStatus,
    },
    /// A source file that Halite translates itself is wrong or unreadable.
    #[error("{0}")]
    Source(String),
    /// A temporary file could not be made or read.
    #[error("cannot use a temporary file: {0}; check TMPDIR")]
    Temporary(std::io::Error),
    /// The link failed.
    #[error(transparent)]
    Link(#[from] halite_linker::Error),
}
