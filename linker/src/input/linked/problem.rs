//! Why a linked file cannot be taken.

use crate::error::Error;

pub type Result<T> = std::result::Result<T, Problem>;

pub enum Problem {
    Damaged(String),
    /// What the file has or does.
    Unsupported(String),
}

impl Problem {
    pub fn damaged(cause: &str) -> Self {
        Self::Damaged(cause.to_owned())
    }

    /// The code at `address` does what only hand-written assembly or an unusual compiler does.
    pub fn in_code(address: u64, what: &str) -> Self {
        Self::Unsupported(format!("its code at {address:#x} {what}, which cannot be followed once it is linked"))
    }

    pub fn of(self, origin: &str) -> Error {
        match self {
            Self::Damaged(cause) => Error::damaged(origin, cause),
            Self::Unsupported(what) => {
                Error::input(origin, format!("{what}; link its objects or static library instead"))
            }
        }
    }
}

impl From<object::Error> for Problem {
    fn from(cause: object::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<object::write::Error> for Problem {
    fn from(cause: object::write::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<gimli::Error> for Problem {
    fn from(cause: gimli::Error) -> Self {
        Self::Damaged(format!("in its unwind data: {cause}"))
    }
}
