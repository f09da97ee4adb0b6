//! What a kernel would keep for the guest: its process, its threads, its open files, and what it has been granted.

mod file;
mod grants;
mod path;
mod process;
mod task;

pub(super) use file::{Charge, Descriptor, Directory, OpenFile, Origin, entry};
pub(super) use grants::{Access, open_beneath};
pub(crate) use grants::{DEVICES, Grants};
pub(super) use path::GuestPath;
pub(super) use process::SignalAction;
pub(crate) use process::{Policy, Process, ProcessState};
pub(crate) use task::{Task, TaskState, ThreadPermit};
