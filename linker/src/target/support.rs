//! What the NaCl targets have in place of the system's C library. The build script makes it from `support/`.

/// A start file and an archive. Both are empty if Halite was built without GCC.
pub struct SupportLibrary {
    pub start_file: &'static [u8],
    pub archive: &'static [u8],
}

impl SupportLibrary {
    /// The values of `-l` that mean the archive.
    pub const NAMES: [&str; 5] = ["c", "m", "pthread", "rt", "dl"];
}

impl std::fmt::Debug for SupportLibrary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("SupportLibrary").finish_non_exhaustive()
    }
}

macro_rules! built_for {
    ($target:literal) => {
        SupportLibrary {
            start_file: include_bytes!(concat!(env!("OUT_DIR"), "/", $target, "/start.o")),
            archive: include_bytes!(concat!(env!("OUT_DIR"), "/", $target, "/library.a")),
        }
    };
}

pub const NACL64: SupportLibrary = built_for!("nacl64");
pub const NACL32: SupportLibrary = built_for!("nacl32");
