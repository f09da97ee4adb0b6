//! Takes native shared libraries and position-independent executables, by turning each back into one ordinary object.
//!
//! A linked file has lost its relocations, but position-independent code says where they were: each `%rip`-relative
//! operand and each dynamic relocation names an address. Only distances are hidden, so the code stays one section and
//! the data keeps its layout. The distances that cross from one to the other are in jump tables and unwind data, and
//! those are found. Code that could hold others is refused.
//!
//! The later phases see these objects as libraries, like those that a module carries.

mod code;
mod convert;
mod description;
mod image;
mod load;
mod names;
mod places;
mod problem;
mod tables;
mod unwind;

pub use image::is_linked;
pub use load::{Converted, Loader};
