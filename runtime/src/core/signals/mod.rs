//! Sharing the process's signals with the host.
//!
//! A guest may run only while three things hold. Its faults and the runtime's interrupts reach the runtime's handler.
//! The thread has an alternate signal stack. And no handler of the host's runs on the guest's stack, where its frame
//! would show the guest host addresses, and let other guest threads forge the context that the kernel resumes.
//!
//! Where the runtime *interposes* the C library's signal functions, it learns of each change, and a crossing has
//! nothing to check. After `dlopen` it is *bypassed*. Each crossing then checks for itself, and withholds the host's
//! signals while the guest runs.

mod actions;
mod admission;
mod handler;
mod interpose;
mod protocol;
mod stack;

pub(crate) use actions::{install, secure_handlers};
pub(crate) use admission::{WITHHELD, absorb_write_signal, admit, catching_faults};
pub(crate) use protocol::{BACKGROUND, exists, interrupt};
pub(crate) use stack::{IN_HANDLER, admitted_threads};
