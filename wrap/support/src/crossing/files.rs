//! The guest's use of a file that the program has given its object. `wrap/src/native/files.c` is the other side.
//!
//! The guest never names a file or a descriptor. It reaches the one that its object has, through a callback.

use super::context::{Crossing, violation};
use super::program;
use crate::host::{Address, Descriptor, Unwinding};
use crate::plan::Access;
use crate::state::{Inside, Opened, Slot};
use halite_runtime::{Guest, Ptr, Result, Slice};
use std::ffi::{CString, c_int};

/// The most that one request moves.
const MAX_STEP: u64 = 1 << 20;

impl Crossing<'_> {
    /// Makes `file` that of the object. Returns what stands for it in the guest, as a `FILE *` or as a descriptor.
    pub fn give_file(&self, callback: usize, file: Opened) -> Result<u64> {
        let mut notes = self.notes();
        // The slot says only that there is a file, until something `clears` it.
        (notes.file, notes.slots[self.library.plan.callbacks[callback].slot]) = (Some(file), Slot::Word(1));
        self.thunk(callback)
    }

    /// Lets the guest open the file at `path` during this call, and returns its copy of the name.
    pub fn give_path(&mut self, callback: usize, path: Address, access: Access) -> Result<u64> {
        let path = CString::new(path.bytes(path.string_length())).expect("a string has no zero inside");
        let copy = self.scratch(path.count_bytes() + 1)?;
        self.write(copy, path.as_bytes_with_nul())?;
        let file = self.give_file(callback, Opened::Path(path, access))?;
        self.call_helper("__halite_offer_path", [file, copy]).map(|_| copy)
    }
}

/// Serves a request, whose numbers are those of `enum operation`.
pub fn answer(
    guest: &mut Guest,
    inside: &Inside,
    file: &mut Option<Opened>,
    [operation, address, amount, ..]: [u64; 6],
) -> Result<i64> {
    let bytes = Ptr::<u8>::new(address).slice(amount.min(MAX_STEP) as usize);
    let outcome = match (operation as u32, &mut *file) {
        (0, Some(Opened::Stream(stream))) => read(guest, bytes, |to| stream.read(to))?,
        (1, Some(Opened::Stream(stream))) => stream.write(&guest.read_slice(bytes)?),
        (2, Some(Opened::Stream(stream))) => Ok(stream.unget(amount as c_int).into()),
        (3, Some(Opened::Stream(stream))) => stream.flush(),
        (4, Some(Opened::Stream(stream))) => Ok(stream.is_at_end().into()),
        (5, Some(Opened::Stream(stream))) => Ok(stream.has_failed().into()),
        (0, Some(Opened::Descriptor(descriptor))) => read(guest, bytes, |to| descriptor.read(to))?,
        (1, Some(Opened::Descriptor(descriptor))) => descriptor.write(&guest.read_slice(bytes)?),
        (6, Some(Opened::Descriptor(descriptor))) => Ok(descriptor.seek(amount as i64, address as c_int)),
        (7, Some(Opened::Descriptor(descriptor))) => Ok(descriptor.close()),
        (8, Some(Opened::Path(path, access))) => {
            Descriptor::open(path, open_flags(*access, amount as c_int)?).map(|opened| match opened {
                Ok(descriptor) => {
                    *file = Some(Opened::Descriptor(descriptor));
                    0
                }
                Err(error) => error,
            })
        }
        _ => return Err(violation("it has used a file in a way that the program has not allowed")),
    };
    outcome.map_err(|thrown| program::unwind(guest, inside, thrown))
}

/// A count or an error below zero, unless the thread has been cancelled.
type Outcome = std::result::Result<i64, Unwinding>;

fn read(guest: &Guest, bytes: Slice<u8>, fill: impl FnOnce(&mut [u8]) -> Outcome) -> Result<Outcome> {
    let mut read = vec![0; bytes.len()];
    let outcome = fill(&mut read);
    let count = *outcome.as_ref().unwrap_or(&0);
    guest.write_slice(bytes.ptr(), &read[..count.max(0) as usize]).map(|()| outcome)
}

/// The flags that the guest has `asked` for, if they are those of `access`, or only more careful.
fn open_flags(access: Access, asked: c_int) -> Result<c_int> {
    let needed = match access {
        Access::Read => libc::O_RDONLY,
        Access::Write => libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC,
        Access::Append => libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND,
    };
    let harmless = libc::O_CLOEXEC | libc::O_EXCL | libc::O_NOCTTY | libc::O_NOFOLLOW | libc::O_NONBLOCK;
    if asked & !harmless == needed { Ok(asked) } else { Err(violation("it has opened a file for something else")) }
}
