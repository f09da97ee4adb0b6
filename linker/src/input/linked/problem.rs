//! Why a linked file cannot be taken.

use crate::error::Error;

pub type Result<T> = std::result::Result<T, Problem>;

pub enum Problem {
    Damaged(String),
    /// What the file has or does, and the remedy.
    Unsupported(String),
}

impl Problem {
    pub fn damaged(cause: &str) -> Self {
        Self::Damaged(cause.to_owned())
    }

    /// The file has or does `what`, which is no obstacle before it is linked.
    pub fn unsupported(what: &str) -> Self {
        Self::Unsupported(format!("{what}; link its objects or static library instead"))
    }

    pub fn of(self, origin: &str) -> Error {
        match self {
            Self::Damaged(cause) => {
                Error::input(origin, format!("the file is truncated or damaged ({cause}); install or build it again"))
            }
            Self::Unsupported(problem) => Error::input(origin, problem),
        }
    }
}

impl From<object::Error> for Problem {
    fn from(cause: object::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<halite_assembler::Error> for Problem {
    fn from(cause: halite_assembler::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<gimli::Error> for Problem {
    fn from(cause: gimli::Error) -> Self {
        Self::Damaged(format!("in its unwind data: {cause}"))
    }
}
