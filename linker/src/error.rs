//! What can go wrong in a link, in words that name the file and the remedy.

use crate::target::Descriptor;
use halite_verifier::Target;
use std::fmt::Write;
use std::path::Path;

pub(crate) use halite_names::demangled;
pub use halite_names::printable;

/// The result of a linker operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a link failed. Names and paths in it have their control characters escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot {action} {path}: {cause}")]
    Io {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: String,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The command line or the options are wrong.
    #[error("{0}")]
    Usage(String),
    /// A library or start file is in none of the search directories.
    #[error("cannot find {name}: {remedy}")]
    NotFound {
        /// The file that was looked for.
        name: String,
        /// What to install or pass.
        remedy: String,
    },
    /// An input is damaged, foreign, or holds something that cannot be sandboxed.
    #[error("{origin}: {problem}")]
    Input {
        /// The file, with the member in parentheses if it is an archive.
        origin: String,
        /// What is wrong, and what to do.
        problem: String,
    },
    /// Two objects define one symbol.
    #[error("`{name}` is defined in both {first} and {second}; remove one, or make it static")]
    Duplicate {
        /// The symbol.
        name: String,
        /// The object that came first.
        first: String,
        /// The other object.
        second: String,
    },
    /// Symbols are used and nothing defines them.
    #[error("{}{}", list_undefined(.0), remedy_for_undefined(.0))]
    Undefined(Vec<UndefinedSymbol>),
    /// The same on a NaCl target, where the symbols may be ones that only a full C library has.
    #[error(
        "{}{target} has only a small support library, with no full C or C++ library; define what is missing, \
         name a host function with --import, or use the default target",
        list_undefined(.symbols)
    )]
    Unsupported {
        /// The target.
        target: Target,
        /// What is missing.
        symbols: Vec<UndefinedSymbol>,
    },
    /// The module would pass a limit of the format.
    #[error("{0}")]
    TooLarge(String),
    /// The verifier rejected the linked module.
    #[error(
        "the linked module fails verification: {0}; if that input was rewritten before, \
         link the original object instead"
    )]
    Rejected(String),
}

/// A symbol that nothing defines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UndefinedSymbol {
    /// The symbol's name.
    pub name: String,
    /// Its first use: an object and function, or an option.
    pub used_by: String,
}

impl UndefinedSymbol {
    /// How many of them a message lists.
    pub(crate) const SHOWN: usize = 20;
}

impl Error {
    pub(crate) fn input(origin: &str, problem: impl ToString) -> Self {
        Self::Input { origin: origin.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn damaged(origin: &str, cause: impl std::fmt::Display) -> Self {
        Self::input(origin, format!("the file is truncated or damaged ({cause}); rebuild it"))
    }

    /// The error with the remedy that suits a target.
    pub(crate) fn on(self, target: Target) -> Self {
        match self {
            Self::Undefined(symbols) if !Descriptor::of(target).has_system_libraries() && !lacks_main(&symbols) => {
                Self::Unsupported { target, symbols }
            }
            error => error,
        }
    }

    pub(crate) fn reading(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { action: "read", path: printable_path(path), cause }
    }
}

fn list_undefined(symbols: &[UndefinedSymbol]) -> String {
    const SHOWN: usize = UndefinedSymbol::SHOWN;
    let mut message = String::new();
    for symbol in symbols.iter().take(SHOWN) {
        let _ = writeln!(message, "undefined symbol `{}`, used by {}", symbol.name, symbol.used_by);
    }
    if symbols.len() > SHOWN {
        let _ = writeln!(message, "and {} more", symbols.len() - SHOWN);
    }
    message
}

fn lacks_main(symbols: &[UndefinedSymbol]) -> bool {
    symbols.iter().any(|symbol| symbol.name == "main")
}

fn remedy_for_undefined(symbols: &[UndefinedSymbol]) -> &'static str {
    if lacks_main(symbols) {
        "define `main`, or link a library module with --library (`halite cc -shared`)"
    } else if symbols
        .iter()
        .any(|symbol| ["std::", "operator ", "__cxa_", "__gxx_"].iter().any(|start| symbol.name.starts_with(start)))
    {
        "link C++ code with `halite c++`, or add -lstdc++"
    } else if symbols.iter().any(|symbol| symbol.name.starts_with("_gfortran_")) {
        "link Fortran code with `HALITE_CC=gfortran halite cc`, or add -lgfortran -lquadmath"
    } else {
        "add the object or static library (-l) that defines it, or name a host function with --import"
    }
}

pub(crate) fn printable_path(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}
