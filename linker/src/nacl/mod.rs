//! What the NaCl targets have in place of the system's C library, and how their C code is compiled.

mod flags;

use crate::error::{Error, Result};
use halite_verifier::Target;

/// The values of `-l` that mean the support library.
pub const LIBRARY_NAMES: [&str; 5] = ["c", "m", "pthread", "rt", "dl"];

/// A file that the build script made from `support/`.
#[derive(Clone, Copy)]
pub enum Support {
    StartFile,
    Library,
}

impl Support {
    /// What messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::StartFile => "Halite's start file",
            Self::Library => "Halite's support library",
        }
    }

    pub fn bytes(self, target: Target) -> Result<&'static [u8]> {
        macro_rules! built {
            ($path:literal) => {
                include_bytes!(concat!(env!("OUT_DIR"), "/", $path))
            };
        }
        let bytes: &[u8] = match (self, target) {
            (Self::StartFile, Target::Nacl32) => built!("nacl32/start.o"),
            (Self::Library, Target::Nacl32) => built!("nacl32/library.a"),
            (Self::StartFile, _) => built!("nacl64/start.o"),
            (Self::Library, _) => built!("nacl64/library.a"),
        };
        if bytes.is_empty() {
            let remedy = "this Halite was built without GCC; install gcc, and then Halite again".to_owned();
            return Err(Error::NotFound { name: format!("the support library for {target}"), remedy });
        }
        Ok(bytes)
    }
}

/// The flags that make GCC's code fit for `target`. They go after any others. The default target needs none.
pub fn compiler_flags(target: Target) -> Vec<&'static str> {
    match target {
        Target::X86_64 => Vec::new(),
        Target::Nacl64 => [flags::NACL64, flags::BOTH].concat(),
        Target::Nacl32 => [flags::NACL32, flags::BOTH].concat(),
    }
}
