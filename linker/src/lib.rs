//! Static linker for Halite modules.
