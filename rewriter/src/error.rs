//! Why a file could not be rewritten.

use halite_assembler::Target;

/// Why a file could not be rewritten. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not ELF or an archive at all.
    #[error("not an ELF object or archive; pass a `.o` or `.a` file")]
    NotAnObject,
    /// The file is ELF, but for another machine.
    #[error("not an x86-64 object; rebuild it for x86-64 Linux")]
    Foreign,
    /// The file holds 32-bit code and the target wants 64-bit code, or the reverse.
    #[error("its code is not {bits}-bit, as {0} needs; rebuild it with -m{bits}, or choose another --target", bits = .0.bitness())]
    OtherWidth(Target),
    /// The file was sandboxed for another target.
    #[error("it is sandboxed for {found}, not {wanted}; use the original object, or pass --target {found}")]
    OtherTarget {
        /// What the file is for.
        found: Target,
        /// What was asked for.
        wanted: Target,
    },
    /// The file is already linked.
    #[error("a shared library or executable cannot be sandboxed; use its static library (`.a`) or its objects")]
    Linked,
    /// The file holds no machine code.
    #[error("it holds only LTO bitcode; rebuild it with `-fno-lto` or `-ffat-lto-objects`")]
    Bitcode,
    /// The file breaks the rules of its format.
    #[error("the file is truncated or damaged ({0}); rebuild it")]
    Damaged(String),
    /// The file is past a limit.
    #[error("{0}; split it into smaller objects")]
    TooLarge(&'static str),
    /// The file was sandboxed for a format or target that this release does not know.
    #[error(
        "it is a sandboxed object of format {version}, target {target}, which this Halite cannot read; upgrade Halite"
    )]
    UnknownFormat {
        /// The format version that the file gives.
        version: u32,
        /// The target that the file gives.
        target: u32,
    },
    /// Some code cannot be kept right.
    #[error("{place}: {reason}")]
    Refused {
        /// The symbol and offset, and the section.
        place: String,
        /// What is wrong, and what to do about it.
        reason: String,
    },
    /// A member of an archive could not be rewritten.
    #[error("member {name}: {error}")]
    Member {
        /// The member's name.
        name: String,
        /// What is wrong with it.
        error: Box<Error>,
    },
    /// The rewritten code could not be laid out or written.
    #[error(transparent)]
    Assembler(#[from] halite_assembler::Error),
}

/// Why one object of a program could not be rewritten.
#[derive(Debug)]
pub struct InObject {
    /// The index of the object.
    pub object: usize,
    /// What is wrong with it.
    pub error: Error,
}

impl Error {
    pub(crate) fn in_object(self, object: u32) -> InObject {
        InObject { object: object as usize, error: self }
    }

    pub(crate) fn damaged(what: impl ToString) -> Self {
        Self::Damaged(what.to_string())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::damaged(error)
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self::damaged(format_args!("unwind or debug data: {error}"))
    }
}
