//! `halite as`.

use halite_build::{AssemblyOptions, Target, assemble};
use halite_linker::{FileMode, check_outputs, write_file};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  halite as sum.s -o sum.o
  halite as --intel -I include --defsym WIDTH=8 kernel.s -o kernel.o";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The assembly file
    input: PathBuf,
    /// Where the object goes
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The target: x86_64, nacl64, or nacl32 for 32-bit code
    #[arg(long, default_value_t)]
    target: Target,
    /// Where .include and .incbin look
    #[arg(short = 'I', value_name = "DIR")]
    include_directories: Vec<PathBuf>,
    /// Define a symbol
    #[arg(long = "defsym", value_name = "NAME=VALUE")]
    definitions: Vec<OsString>,
    /// Start in Intel syntax, as after `.intel_syntax noprefix`
    #[arg(long)]
    intel: bool,
    /// Add line numbers for debuggers and backtraces
    #[arg(short = 'g')]
    debug: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { input, output, target, include_directories, definitions, intel, debug } = self;
        let assembled = assemble(&input, &AssemblyOptions { target, include_directories, definitions, intel, debug })?;
        check_outputs(&[&output], &assembled.files)?;
        assembled.warnings.iter().for_each(|warning| eprintln!("halite: warning: {warning}"));
        write_file(&output, &assembled.object, FileMode::Data)?;
        Ok(ExitCode::SUCCESS)
    }
}
