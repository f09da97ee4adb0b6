//! Adding code and its data to a live instance. Nothing here knows where the code came from.

use super::cage::{Ptr, Slice};
use super::guest::Guest;
use super::local::Local;
use crate::core::os::{PAGE, READ, READ_WRITE};
use crate::core::sandbox::Waiting;
#[cfg(feature = "diagnostics")]
use crate::diagnostics::{Described, Source};
use crate::error::{Error, Result};
use crate::services::memory::census::{self, Need};
use crate::services::memory::{Kind, mapping_failed};
use halite_verifier::layout::IMAGE_LIMIT;

/// The data of added code ends here, so that an address in it plus a modest offset is still below 2 GiB.
const DATA_LIMIT: u64 = IMAGE_LIMIT as u64 - (32 << 20);

impl Guest {
    /// The part of [the room for code](crate::Config::room_for_code) that is still free. The next addition starts it.
    pub fn free_room(&self) -> Slice<u8> {
        let sandbox = &self.thread().sandbox;
        let start = sandbox.room.pages.start + sandbox.room.text().len() as u64;
        Ptr::with_origin(start, self.own_origin()).slice((sandbox.room.pages.end - start) as usize)
    }

    /// Verifies `code` and makes it executable at `start`, which must be the start of [`Guest::free_room`].
    ///
    /// It is whole bundles, with the guards of a module's text, and its direct branches may leave it for the start of
    /// any bundle. A host function may add code, and other threads run on meanwhile. The code stays until a reset.
    ///
    /// After [`Error::Rejected`] or [`Error::Limit`] the instance is as it was.
    pub fn add_code(&mut self, start: Ptr<u8>, code: &[u8]) -> Result<()> {
        if self.is_poisoned() {
            return Err(Error::Poisoned);
        }
        let start = self.offset_of(start)?;
        add_code(&mut self.0, start, code)
    }

    /// Explains added `code` to backtraces, `gdb` and `perf`. `file` makes an ELF file with its symbols, and any unwind
    /// data, trap records and DWARF, at their addresses in the sandbox. It is called only when one of those asks.
    pub fn describe_code(&self, code: Slice<u8>, file: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Result<()> {
        let (start, added) =
            (self.offset_of(code.ptr())?, self.thread().sandbox.room.pages.start..self.free_room().ptr().offset());
        if !added.contains(&start) || code.len() as u64 > added.end - start {
            return Err(Error::Usage("only code that has been added can be described"));
        }
        #[cfg(feature = "diagnostics")]
        self.shared().descriptions.add(
            start as u32..start as u32 + code.len() as u32,
            Source::deferred(Box::new(file)),
            self.base(),
        );
        #[cfg(not(feature = "diagnostics"))]
        drop(file);
        Ok(())
    }

    /// Maps zeroed pages for the data of added code, below 2 GiB where any instruction can name them. They count against
    /// the memory limit, and stay until a reset. Only [`Guest::write_constants`] writes those that are not writable.
    pub fn map_data(&mut self, size: usize, is_writable: bool) -> Result<Slice<u8>> {
        let size = (size as u64).max(1).checked_next_multiple_of(PAGE).ok_or(Error::Limit("memory"))?;
        let mut pages = self.0.host().memory().pages();
        let range = pages.find_free_below(DATA_LIMIT, size).map_err(mapping_failed)?;
        pages.map(range.clone(), Kind::zeros(if is_writable { READ_WRITE } else { READ })).map_err(mapping_failed)?;
        Ok(Ptr::with_origin(range.start, self.own_origin()).slice(size as usize))
    }

    /// Gives back `pages` from [`Guest::map_data`], as the guest's own `munmap` would.
    pub fn unmap_data(&mut self, pages: Slice<u8>) -> Result<()> {
        let (offset, size) = (self.offset_of(pages.ptr())?, pages.len() as u64);
        let end = offset.checked_add(size).filter(|&end| end <= DATA_LIMIT).ok_or(Error::Access { offset, size })?;
        self.0.host().memory().pages().unmap(offset..end).map_err(mapping_failed)
    }

    /// Writes to read-only pages from [`Guest::map_data`]. Other threads see an aligned word change at once. For
    /// that moment, they could write those pages too.
    pub fn write_constants(&mut self, to: Ptr<u8>, bytes: &[u8]) -> Result<()> {
        let (memory, offset, size) = (self.0.host().memory(), self.offset_of(to)?, bytes.len() as u64);
        if bytes.is_empty() {
            return Ok(());
        }
        let end = offset.checked_add(size).filter(|&end| end <= memory.size()).ok_or(Error::Access { offset, size })?;
        let (pages, range) = (memory.pages(), offset / PAGE * PAGE..end.next_multiple_of(PAGE));
        if !pages.covers(range.clone(), |kind| Kind { is_copy_on_write: false, ..kind } == Kind::zeros(READ)) {
            return Err(Error::Access { offset, size });
        }
        // The ledger goes on showing these pages as read-only. It stays locked, so no thread can change them meanwhile.
        let protect = |access| memory.data.protect(range.clone(), access).map_err(mapping_failed);
        protect(READ_WRITE).and_then(|()| memory.write(offset, bytes)).and(protect(READ))
    }
}

/// A refusal by the kernel would stop the instance, so this first asks for the mappings that an addition may take.
fn add_code(guest: &mut Waiting<Local>, start: u64, code: &[u8]) -> Result<()> {
    if code.is_empty() {
        return Ok(());
    } else if guest.host().shared.setup.limits.leaves_reserve {
        // Only an addition that starts a new page keeps any mappings. Counting the others too would make the census
        // reread the process's mappings for nothing.
        let takes_more = start.is_multiple_of(PAGE) || start % PAGE + code.len() as u64 > PAGE;
        census::take_mappings(if takes_more { 2 } else { 0 }, Need::Host).map_err(mapping_failed)?;
    }
    guest.add_code(start, code)
}

/// The code that has been added to a sandbox, for a snapshot.
#[derive(Default)]
pub(super) struct AddedImage {
    code: Vec<u8>,
    #[cfg(feature = "diagnostics")]
    described: Described,
}

impl AddedImage {
    pub fn of(guest: &Waiting<Local>) -> Self {
        Self {
            code: guest.thread().sandbox.room.text().clone(),
            #[cfg(feature = "diagnostics")]
            described: guest.host().shared.descriptions.list(),
        }
    }

    /// Makes this all the added code of a sandbox that has been cleared.
    pub fn restore(&self, guest: &mut Waiting<Local>) -> Result<()> {
        let (sandbox, start) = (&guest.thread().sandbox, guest.thread().sandbox.room.pages.start);
        if sandbox.room.pages.is_empty() || *sandbox.room.text() == self.code {
            return Ok(());
        }
        #[cfg(feature = "diagnostics")]
        let (descriptions, base) = (guest.host().shared.descriptions.clone(), guest.thread().memory().base());
        // A debugger must take its breakpoints out of the old code, and put them into the new.
        #[cfg(feature = "diagnostics")]
        descriptions.replace(Described::new(), base);
        guest.remove_added_code()?;
        add_code(guest, start, &self.code)?;
        #[cfg(feature = "diagnostics")]
        descriptions.replace(self.described.clone(), base);
        Ok(())
    }
}
