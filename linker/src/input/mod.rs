//! The first phase: finds the input files, opens them, and reads the formats that they come in.

pub mod archive;
mod binary;
pub mod carried;
pub mod converters;
pub mod disk;
pub mod elf;
pub mod file;
pub mod interface;
pub mod linked;
mod open;
mod script;
mod search;

pub use linked::is_linked;
pub use open::{Files, Step, open};
pub use search::{library_directories, system_directories};
