//! What a module's writable data starts with.

use crate::core::os::{Fd, PAGE, READ_WRITE, sealed};
use crate::error::Result;
use crate::services::memory::{Kind, PagedMemory, mapping_failed};
use std::ops::Range;

/// Copying this much data into a sandbox takes longer than making a file of it.
const LARGE: usize = 128 << 10;

/// The first bytes of the writable data. The rest is zero.
#[derive(Default)]
pub(crate) struct InitialData {
    /// Where they go.
    pub range: Range<u64>,
    /// The bytes, unless there is a sealed `file` of them.
    bytes: Vec<u8>,
    file: Option<Fd>,
}

impl InitialData {
    /// A program leaves most of its large data as it is, so that is mapped copy-on-write. A library's instances
    /// get that from a snapshot, and data below the text is in pages that only the core maps.
    pub fn of(module: &halite_verifier::Module) -> Self {
        let end = module.end().into();
        let Some(data) = module.data else { return Self { range: end..end, ..Self::default() } };
        let is_mapped = data.bytes.len() >= LARGE && module.exports.is_none() && data.address > module.text_start;
        let file = is_mapped.then(|| sealed::file(c"halite-data", &[(0, data.bytes)])).flatten();
        let (start, bytes) = (data.address.into(), if file.is_some() { Vec::new() } else { data.bytes.into() });
        Self { range: start..start + data.bytes.len() as u64, bytes, file }
    }

    /// Puts them in a `memory` whose data is mapped and holds zeros.
    pub fn load(&self, memory: &PagedMemory) -> Result<()> {
        let Some(file) = &self.file else { return memory.write(self.range.start, &self.bytes[..]) };
        let pages = self.range.start..self.range.end.next_multiple_of(PAGE);
        let kind = Kind { is_copy_on_write: true, ..Kind::zeros(READ_WRITE) };
        memory.pages().map_file(pages, kind, file, 0).map_err(mapping_failed)
    }
}
