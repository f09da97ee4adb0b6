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

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("the Halite runtime needs x86-64 Linux with glibc");

mod cage;
mod config;
mod control;
mod cpuid;
mod crossing;
mod error;
mod explain;
mod functions;
mod guest;
mod image;
mod instance;
mod linux;
mod machine;
mod module;
mod sandbox;
mod signals;
mod start;
mod sys;
mod thread;
mod trap;
mod values;
mod wall;
mod watchdog;

pub use cage::{Buffer, Cage, CodePtr, Functions, Handle, Handles, Ptr, Slice, Usage};
pub use config::Config;
pub use control::Canceller;
pub use error::{Error, Result};
pub use explain::{Frame, TrapSite};
pub use functions::{Callback, Func};
pub use guest::Guest;
pub use halite_verifier::Target;
pub use instance::{Instance, Template};
pub use module::Module;
pub use signals::secure_signal_handlers;
pub use start::run;
pub use trap::{Trap, TrapKind};
pub use values::{Argument, Cdecl, Incoming, Params, Results, Returned, Value};
pub use wall::{Wall, confine_process};
/// The traits and derives that let a struct be copied to and from a cage.
pub use zerocopy;

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Guide;
