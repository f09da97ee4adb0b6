//! The JIT: definitions go into a sandbox that is running already.
//!
//! Finalising sandboxes the pending definitions as one object, as for a file. `resolve` then finds what its undefined
//! symbols mean, `link` places and relocates it in memory, and the runtime verifies its code and maps it.

mod builder;
mod contents;
mod describe;
mod finalize;
mod handlers;
mod library;
mod link;
mod memory;
mod module;
mod resolve;
mod start;
mod stubs;
mod symbol;

pub use builder::JITBuilder;
pub use contents::FunctionCode;
pub use library::Library;
pub use module::JITModule;
pub use symbol::Symbol;
