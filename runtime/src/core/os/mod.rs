//! What the core needs of Linux, the C library and the processor. Nothing here knows of guests.

pub(crate) mod copy;
mod fd;
pub(crate) mod fiber;
pub(crate) mod fork;
pub(crate) mod machine;
pub(crate) mod sealed;
mod syscall;
pub(crate) mod threads;

pub(crate) use fd::Fd;
pub(crate) use fork::{Lock, Locked};
pub(crate) use rustix::io::Errno;
pub(super) use syscall::{address_of, address_of_mut, change_mask, syscall};
pub(crate) use syscall::{install_filter, mask};

use rustix::mm::ProtFlags;

/// The size of a page.
pub(crate) const PAGE: u64 = halite_verifier::layout::PAGE_SIZE as u64;

/// Pages that cannot be accessed.
pub(crate) const NO_ACCESS: ProtFlags = ProtFlags::empty();
/// Pages that can only be read.
pub(crate) const READ: ProtFlags = ProtFlags::READ;
/// Pages that can be read and written.
pub(crate) const READ_WRITE: ProtFlags = READ.union(ProtFlags::WRITE);
