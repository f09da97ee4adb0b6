//! The JIT: definitions go into a sandbox that is running already.
//!
//! Finalising sandboxes the pending definitions as one object, as for a file. `finalize` then finds what its undefined
//! symbols mean, `link` places and relocates it in memory, and the runtime verifies its code and maps it.

mod builder;
mod describe;
mod finalize;
mod library;
mod link;
mod memory;
mod module;
mod stubs;
mod symbol;

pub use builder::JITBuilder;
pub use finalize::FunctionCode;
pub use library::Library;
pub use module::JITModule;
pub use symbol::Symbol;
