//! Takes native shared libraries and executables, by turning each back into one ordinary object.
//!
//! A linked file has lost its relocations, and nothing says which of its numbers are distances. So its *image*, which is
//! all that the dynamic linker would map, becomes one data section. Every distance in there is right without being
//! understood. The code is copied out of the image into sections of its own, with a relocation for each branch and
//! `%rip`-relative operand, and the rewriter moves that. The original addresses of the code are those in the image:
//! [`crate::rewrite`] sees to it.
//!
//! A branch to an original address traps unless it is translated. So a place that is missed here is never silent.
//!
//! The later phases see these objects as libraries, like those that a module carries.

mod absolute;
mod bind;
mod code;
mod convert;
mod debug;
mod decode;
pub mod description;
mod file;
mod load;
mod names;
mod operands;
mod order;
pub mod places;
mod problem;
mod symbols;
mod tables;
mod unwind;

pub use bind::{Converted, convert_all};
pub use convert::Role;
pub use file::is_linked;
pub use load::Loader;
