//! Turns a source file of any kind into an object.

use crate::compiler::Compiler;
use crate::error::Result;
use std::ffi::OsString;
use std::path::Path;

pub fn compile(compiler: &Compiler, flags: &[OsString], source: &Path) -> Result<Vec<u8>> {
    compiler.compile(flags, source)
}
