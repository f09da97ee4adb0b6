//! The API: modules, configurations, instances, templates and typed calls. This layer is safe Rust.

#![forbid(unsafe_code)]

mod cage;
mod canceller;
mod config;
mod first_stack;
mod functions;
mod guest;
mod instance;
mod interface;
mod layout;
mod local;
mod module;
mod signature;
mod snapshot;
mod start;
mod values;
mod wall;

pub use crate::services::supervisor::Budget;
pub use cage::{Buffer, Cage, CodePtr, FromCage, Functions, Handle, Handles, IntoCage, Ptr, Raw, Slice, Usage};
pub use canceller::Canceller;
pub use config::Config;
pub use functions::{Callback, Func, FuncCache};
pub use guest::Guest;
pub use instance::{Instance, Template};
pub use module::Module;
pub use start::run;
pub use values::{Argument, Incoming, Params, Results, Value};
pub use wall::{Wall, confine_process};
