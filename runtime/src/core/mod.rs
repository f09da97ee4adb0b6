//! The core: loading code, confining memory, crossing between host and guest, faults and stopping.
//!
//! This layer holds all the `unsafe` code that confinement depends on, and offers a checked API to the layers above.
//! Its modules are listed from the bottom up, and each uses only those before it.

pub(crate) mod os;

pub(crate) mod crossing;

pub(crate) mod signals;

pub(crate) mod memory;

pub(crate) mod code;

pub(crate) mod stopping;

pub(crate) mod sandbox;
