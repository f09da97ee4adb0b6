//! `halite compile`.

use halite_codegen::clif;
use halite_linker::{FileMode, Target, check_outputs, write_file};
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  halite compile main.clif -o main.o && halite link main.o -o main.sbx
  halite compile --set haswell --set opt_level=none kernel.clif -o kernel.o";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The CLIF file
    input: PathBuf,
    /// Where the object goes
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The target: x86_64 or nacl64
    #[arg(long, default_value_t)]
    target: Target,
    /// A Cranelift setting, processor feature or processor name; overrides the file
    #[arg(long = "set", value_name = "NAME[=VALUE]")]
    settings: Vec<String>,
    /// Use the features of this processor
    #[arg(long)]
    native: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        check_outputs(&[&self.output], [&self.input])?;
        let options = clif::Options { target: self.target, settings: self.settings, native: self.native };
        let object = clif::compile_file(&self.input, &options)?;
        write_file(&self.output, &object, FileMode::Data)?;
        Ok(ExitCode::SUCCESS)
    }
}
