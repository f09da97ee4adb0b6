//! One model of a C header, which every generator works from.
//!
//! `parse` runs libclang, `files` decides which included files belong to the library, `declarations` and `macros`
//! fill in the `model`, and `passing` applies the calling convention to it.

mod declarations;
mod files;
mod macros;
mod model;
mod parse;
mod passing;

pub use model::{Constant, Declared, Field, Function, Header, Literal, Record, Signature, Type, Variable};
pub use parse::Request;
pub use passing::Class;
