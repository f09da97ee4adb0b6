//! Checks that x86 code cannot leave a Halite sandbox.

#![no_std]
#![forbid(unsafe_code)]

pub mod layout;
