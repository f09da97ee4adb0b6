//! The native files: what the original library exports, the stubs that stand in for that, and their link.

mod link;
mod original;
mod stubs;
mod tools;

pub use link::{Parts, link};
pub use original::{Original, Package};

/// The guest's side of a file of the program's.
pub const FILE_SOURCE: &str = include_str!("files.c");
/// The functions that it stands in front of.
pub const FILE_FUNCTIONS: &str = "fread fwrite fgetc getc fputc putc ungetc fflush feof ferror \
    read write lseek lseek64 close open open64 __open_2 __open64_2 fopen fopen64 fdopen";
