//! Benchmarks of Halite.
