//! `halite wrap`: builds a drop-in library.

use crate::io::{name, print, read};
use crate::values::{Returns, parse_size};
use anyhow::Context;
use halite_linker::printable;
use halite_wrap::{SHIPPED, Settings, Wrap};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

static ENGINE: &[u8] = halite_embed::engine!();

#[derive(clap::Args)]
#[command(after_help = "Examples:
  halite wrap zlib -o sandboxed && LD_LIBRARY_PATH=$PWD/sandboxed git clone project copy
  halite wrap lz4.wrap -o sandboxed --max-memory 256M")]
pub struct Args {
    /// An interface file, or one of bzip2, expat, xz, zlib and zstd
    interface: PathBuf,
    /// Where to write the shared and static libraries, and pkgconfig/NAME.pc
    #[arg(short, long, value_name = "DIR", required_unless_present = "print")]
    output: Option<PathBuf>,
    /// Print the interface instead, to start another from
    #[arg(long, conflicts_with = "output")]
    print: bool,
    /// Look for headers here
    #[arg(short = 'I', value_name = "DIR")]
    includes: Vec<PathBuf>,
    /// Look for libraries here
    #[arg(short = 'L', value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Sandbox this source file, object or library instead of the interface's own. May be repeated
    #[arg(long = "with", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Make allocation fail past this size in each sandbox, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Make a call fail after this long, such as 5s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<std::time::Duration>,
    /// Put one sandbox at address zero, where the program's own bugs with null pointers can reach it
    #[arg(long)]
    zero_base: bool,
    /// How the library's functions return [default: what suits the processor]
    #[arg(long, value_name = "HOW")]
    returns: Option<Returns>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { interface, output, includes, directories, files, max_memory, timeout, zero_base, .. } = self;
        let return_by_jump = self.returns.map(|how| how == Returns::Jump);
        let settings = Settings { max_memory, timeout, zero_base, return_by_jump };
        let text = match SHIPPED.iter().find(|(name, _)| interface == Path::new(name)) {
            Some(&(_, text)) => text.into(),
            None => {
                let shipped = SHIPPED.map(|(name, _)| name).join(", ");
                let bytes =
                    read(&interface).with_context(|| format!("the interface is a file, or one of {shipped}"))?;
                String::from_utf8(bytes).with_context(|| format!("{} is not UTF-8", name(&interface)))?
            }
        };
        let Some(output) = output else { return print(&text).map(|()| ExitCode::SUCCESS) };
        let wrap = Wrap { name: name(&interface), text, includes, directories, files, settings };
        wrap.write(&output, ENGINE)?.iter().for_each(|note| eprintln!("halite: note: {}", printable(note)));
        Ok(ExitCode::SUCCESS)
    }
}
