//! Builds Halite modules from a Cargo build script.
