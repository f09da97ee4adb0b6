//! C interface to the Halite runtime.
