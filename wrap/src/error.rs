//! What can go wrong.

/// The result of building a drop-in library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no library.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The interface is wrong or incomplete. Each line names a place and a problem.
    #[error("{0}")]
    Interface(String),
    /// A file or a tool of the system is missing or has failed.
    #[error("{0}")]
    System(String),
    /// The header could not be read.
    #[error(transparent)]
    Header(#[from] halite_bind::Error),
    /// The module could not be built.
    #[error("cannot build the module")]
    Build(#[from] halite_build::Error),
    /// A file could not be written.
    #[error(transparent)]
    Output(#[from] halite_linker::Error),
}

/// Something that is wrong with an interface.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    /// Its line, or zero if it is what no line says.
    pub line: usize,
    pub text: String,
}

impl Problem {
    pub fn at(line: usize, text: impl Into<String>) -> Self {
        Self { line, text: text.into() }
    }
}

impl Error {
    pub(crate) fn of_problems(file: &str, problems: impl IntoIterator<Item = Problem>) -> Self {
        let lines = problems.into_iter().map(|Problem { line, text }| {
            halite_linker::printable(if line == 0 {
                format!("{file}: {text}")
            } else {
                format!("{file}:{line}: {text}")
            })
        });
        Self::Interface(Vec::from_iter(lines).join("\n"))
    }
}
