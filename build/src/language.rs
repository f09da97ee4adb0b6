//! The languages of source files, and which compiler each needs.

use std::ffi::OsString;
use std::path::Path;

/// Which of the system's compilers to use. It also chooses the libraries of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Language {
    /// `$HALITE_CC`, or `cc`.
    C,
    /// `$HALITE_CXX`, or `c++`.
    Cxx,
    /// `$HALITE_FC`, or `gfortran`.
    Fortran,
}

impl Language {
    /// Every language.
    pub const ALL: [Self; 3] = [Self::C, Self::Cxx, Self::Fortran];

    /// The compiler that the environment chooses, or else the system's.
    pub fn compiler(self) -> OsString {
        self.chosen_compiler().unwrap_or_else(|| self.default_compiler().into())
    }

    pub(crate) fn chosen_compiler(self) -> Option<OsString> {
        std::env::var_os(self.variable()).filter(|name| !name.is_empty())
    }

    /// The variable that names the compiler. It cannot be `CC`, which may be Halite itself.
    pub(crate) fn variable(self) -> &'static str {
        ["HALITE_CC", "HALITE_CXX", "HALITE_FC"][self as usize]
    }

    pub(crate) fn default_compiler(self) -> &'static str {
        ["cc", "c++", "gfortran"][self as usize]
    }

    /// The packages that have that compiler.
    pub(crate) fn packages(self) -> &'static str {
        match self {
            Self::C => "Debian, Ubuntu and Fedora: gcc",
            Self::Cxx => "Debian and Ubuntu: g++; Fedora: gcc-c++",
            Self::Fortran => "Debian and Ubuntu: gfortran; Fedora: gcc-gfortran",
        }
    }
}

/// What a source file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceKind {
    C,
    Cxx,
    Fortran,
    /// Assembly that is not preprocessed.
    Assembly,
    Clif,
}

impl SourceKind {
    /// Goes by the extension, as GCC does.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()? {
            "c" | "i" | "S" | "sx" => Self::C,
            "cc" | "cp" | "cxx" | "cpp" | "CPP" | "c++" | "C" | "ii" => Self::Cxx,
            "f" | "for" | "ftn" | "fpp" | "f90" | "f95" | "f03" | "f08" => Self::Fortran,
            "F" | "FOR" | "FTN" | "FPP" | "F90" | "F95" | "F03" | "F08" => Self::Fortran,
            "s" => Self::Assembly,
            "clif" => Self::Clif,
            _ => return None,
        })
    }

    pub fn language(self) -> Language {
        match self {
            Self::Cxx => Language::Cxx,
            Self::Fortran => Language::Fortran,
            Self::C | Self::Assembly | Self::Clif => Language::C,
        }
    }
}
