//! Why IR could not become sandboxed code.

use cranelift_module::ModuleError;
use target_lexicon::Triple;

/// The result of a backend operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why IR could not become sandboxed code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Halite does not serve the triple.
    #[error("Halite cannot sandbox code for `{0}`; use `x86_64-unknown-linux-gnu`")]
    Triple(Box<Triple>),
    /// A function or data object is wrong, or is one that a sandbox cannot hold.
    #[error("`{name}` {problem}")]
    Definition {
        /// Its name.
        name: String,
        /// What is wrong, and what to do about it.
        problem: String,
    },
    /// A CLIF file is wrong or unreadable. The message names the file and the line.
    #[error("{0}")]
    Text(String),
    /// Cranelift refused a declaration, a setting or a function.
    #[error("{0}")]
    Cranelift(Box<ModuleError>),
    /// The code cannot be sandboxed without changing its meaning.
    #[error(transparent)]
    Rewrite(#[from] halite_rewriter::Error),
    /// The object cannot be written.
    #[error(transparent)]
    Write(#[from] halite_assembler::Error),
    /// The link failed.
    #[error(transparent)]
    Link(#[from] halite_linker::Error),
    /// The runtime refused the module or the code, or a call failed.
    #[error(transparent)]
    Load(#[from] halite_runtime::Error),
}

impl Error {
    /// The trap, if a call ended in one.
    pub fn trap(&self) -> Option<&halite_runtime::Trap> {
        if let Self::Load(error) = self { error.trap() } else { None }
    }

    pub(crate) fn definition(name: &str, problem: impl ToString) -> Self {
        Self::Definition { name: halite_linker::printable(name), problem: problem.to_string() }
    }
}

impl From<ModuleError> for Error {
    fn from(error: ModuleError) -> Self {
        Self::Cranelift(Box::new(error))
    }
}

impl From<Error> for ModuleError {
    fn from(error: Error) -> Self {
        match error {
            Error::Cranelift(error) => *error,
            error => Self::Backend(error.into()),
        }
    }
}
