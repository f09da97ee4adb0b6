//! What the linker must get right, each compared with GNU ld where that has an answer.

mod archives;
mod dead_code;
mod errors;
mod harness;
mod image;
mod libraries;
mod linked;
mod shared;
mod symbols;
