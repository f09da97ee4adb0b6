//! Rewrites ordinary ELF objects and archives into sandboxed ones.
