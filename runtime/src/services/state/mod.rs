//! What a kernel would keep for the guest: its process, its threads, its files, and what it has been granted.

mod file;
mod grants;
mod host_file;
mod host_side;
mod image;
pub(super) mod locked_ranges;
mod memory_file;
mod path;
mod process;
mod task;
pub(super) mod tree;

pub(super) use file::{Descriptor, Directory, File};
pub(super) use grants::{Access, open_beneath};
pub(crate) use grants::{DEVICES, Grants};
pub(super) use host_file::{Charge, HostFile, Origin};
pub use host_side::Captured;
pub(crate) use image::ProcessImage;
pub(super) use memory_file::{LockedTree, MemoryFile};
pub(super) use path::GuestPath;
pub(super) use process::Rlimits;
pub(crate) use process::{Policy, Process, Settings, host_umask};
pub(super) use task::AlternateStack;
pub(crate) use task::{Task, TaskState, ThreadPermit};
