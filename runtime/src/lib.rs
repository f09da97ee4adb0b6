//! Loads, confines and calls Halite modules.
//!
//! [`Module`] verifies a file. [`run`] runs a program. [`Instance`] holds a library in a sandbox
//! and calls it, and [`Template`] makes many instances cheaply. [`Cage`] is a sandbox's memory,
//! and can also stand alone. Nothing here needs `unsafe` from its caller.
//!
//! ```no_run
//! use halite_runtime::{Config, Instance, Module, Ptr};
//! use std::time::Duration;
//!
//! let module = Module::open("zlib.sbx")?;
//! let mut zlib = Instance::new(&module, &Config::new().timeout(Duration::from_secs(1)))?;
//! let crc32 = zlib.func::<(u64, Ptr<u8>, u32), u64>("crc32")?;
//! let text = zlib.alloc_slice(b"hello")?;
//! assert_eq!(crc32.call(&mut zlib, (0, text.ptr(), 5))?, 0x3610_a686);
//! # Ok::<(), halite_runtime::Error>(())
//! ```
//!
//! `docs/embedding.md` is the guide, and `docs/runtime.md` explains the inside.
//!
//! The features `nacl` and `diagnostics` are on by default. The first adds Native Client's targets, and the second
//! names, lines and backtraces.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("the Halite runtime needs x86-64 Linux with glibc");

mod api;
mod core;
#[cfg(feature = "diagnostics")]
mod diagnostics;
mod error;
mod services;

pub use crate::core::crossing::{Cdecl, Returned};
pub use api::{Argument, Buffer, Cage, Callback, Canceller, CodePtr, Config, Func, Functions, Guest, Handle, Handles};
pub use api::{Budget, FromCage, FuncCache, IntoCage, Raw, confine_process, run};
pub use api::{Captured, HostFuture, Program, Spent, on_another_processor};
pub use api::{Incoming, Instance, Module, Params, Ptr, Results, Slice, Template, Usage, Value, Wall};
pub use error::{Error, Frame, Result, Trap, TrapKind, TrapSite};
pub use halite_verifier::Target;
pub use services::PRIVATE_ATTRIBUTE;
/// The traits and derives that let a struct be copied to and from a cage.
pub use zerocopy;

/// Takes account of changes to signals that were made by a raw system call.
///
/// The runtime sees those that the C library's signal functions make, wherever it is linked or loaded. This moves any
/// other handler to the alternate stack, and puts the runtime's own handler back in front of it. It also has the runtime
/// look again at the calling thread's signal mask and alternate stack, so call it on the thread that changed those.
pub fn secure_signal_handlers() {
    crate::core::signals::secure_handlers();
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/services.md")]
struct ServicesGuide;
