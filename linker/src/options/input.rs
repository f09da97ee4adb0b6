//! What to link.

use std::ffi::OsString;
use std::path::PathBuf;

/// An object, an archive, or a linker script that lists some.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input<'data> {
    /// Where its bytes are.
    pub source: Source<'data>,
    /// Takes every member of an archive, not only those that define a missing symbol.
    pub whole_archive: bool,
    /// Takes a shared library only if it defines a missing symbol.
    pub as_needed: bool,
}

/// Where an input's bytes are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source<'data> {
    /// In this file.
    File(PathBuf),
    /// In `libNAME.a` in a search directory, or in `NAME` if the name is `:NAME`.
    Library(OsString),
    /// In memory.
    Memory {
        /// What messages call it.
        name: String,
        /// The contents.
        bytes: &'data [u8],
    },
    /// In this file, which is plain data. It gets the symbols `_binary_PATH_start`, `_end` and `_size`.
    Binary(PathBuf),
    /// No file. The archives from here to [`Source::EndGroup`] are searched until none has more to give.
    StartGroup,
    /// No file.
    EndGroup,
}

impl<'data> Input<'data> {
    /// The file at `path`.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Source::File(path.into()).into()
    }

    /// The library that `-lNAME` means.
    pub fn library(name: impl Into<OsString>) -> Self {
        Source::Library(name.into()).into()
    }

    /// An object or archive in memory, which messages call `name`.
    pub fn memory(name: impl Into<String>, bytes: &'data [u8]) -> Self {
        Source::Memory { name: name.into(), bytes }.into()
    }
}

impl<'data> From<Source<'data>> for Input<'data> {
    fn from(source: Source<'data>) -> Self {
        Self { source, whole_archive: false, as_needed: false }
    }
}
