//! The API: modules, configurations, instances, templates and typed calls. This layer is safe Rust.

#![forbid(unsafe_code)]

mod added;
mod asynchronous;
mod cage;
mod canceller;
mod config;
mod first_stack;
mod functions;
mod guest;
mod initial_data;
mod instance;
mod interface;
mod layout;
mod local;
mod module;
mod opening;
#[cfg(feature = "diagnostics")]
mod profile;
mod program;
mod reading;
mod request;
mod signature;
mod snapshot;
mod spread;
mod start;
mod strand;
mod throw;
mod values;
mod wall;
mod witness;

pub use crate::services::Captured;
pub use crate::services::supervisor::Budget;
pub use asynchronous::HostFuture;
pub use cage::{Buffer, Cage, CodePtr, FromCage, Functions, Handle, Handles, IntoCage, Ptr, Raw, Slice, Usage};
pub use canceller::Canceller;
pub use config::Config;
pub use functions::{Callback, Func, FuncCache};
pub use guest::Guest;
pub use instance::{Instance, Template};
pub use module::Module;
pub use program::{Program, run};
pub use request::Spent;
pub use spread::on_another_processor;
pub use values::{Argument, Incoming, Params, Results, Value};
pub use wall::{Wall, confine_process};
