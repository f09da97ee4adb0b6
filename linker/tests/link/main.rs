//! What the linker must get right, each compared with GNU ld where that has an answer.

mod archives;
mod dead_code;
mod errors;
mod harness;
mod image;
mod libraries;
mod linked;
#[path = "../../../cli/tests/common/scratch.rs"]
mod scratch;
mod shared;
mod symbols;
