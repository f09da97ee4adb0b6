//! `halite test`.

use crate::io::name;
use anyhow::Context;
use halite_codegen::filetest::{self, Options, Verdict};
use halite_linker::{Target, printable};
use rayon::prelude::*;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  halite test add.clif
  halite test --timeout 1m filetests/";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// CLIF files, or directories to search for them
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The target: x86_64 or nacl64
    #[arg(long, default_value_t)]
    target: Target,
    /// How long one line may run
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Leave out the run at base zero
    #[arg(long)]
    no_zero_base: bool,
    /// Add the functions of all the files one at a time to one instance, as a JIT does
    #[arg(long)]
    jit: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut files = Vec::new();
        self.files.iter().try_for_each(|path| collect(path, &mut files))?;
        anyhow::ensure!(!files.is_empty(), "there is no .clif file in the directories given");
        let options = Options { target: self.target, zero_base: !self.no_zero_base, timeout: self.timeout };
        let reports = match self.jit {
            true => filetest::run_files_in_one_instance(&files, &options)?,
            false => files.par_iter().map(|file| filetest::run_file(file, &options)).collect(),
        };

        let mut output = std::io::stdout().lock();
        let (mut passed, mut failed, mut skipped) = (0, 0, 0);
        for (file, report) in files.iter().zip(reports) {
            let name = name(file);
            for note in &report.notes {
                writeln!(output, "{name}: {}", printable(note))?;
            }
            match report.verdict {
                Verdict::Passed => passed += 1,
                Verdict::Failed(messages) => {
                    failed += 1;
                    messages.iter().try_for_each(|message| writeln!(output, "FAIL {}", printable(message)))?;
                }
                Verdict::Skipped(reason) => {
                    skipped += 1;
                    writeln!(output, "SKIP {name}: {}", printable(reason))?;
                }
            }
        }
        writeln!(output, "{passed} passed, {failed} failed, {skipped} skipped")?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Adds `path` to `files` or, if it is a directory, the CLIF files below it. Links to directories are not followed.
fn collect(path: &Path, files: &mut Vec<PathBuf>) -> anyhow::Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", name(path)))?;
    entries
        .retain(|entry| if entry.is_dir() { !entry.is_symlink() } else { entry.extension() == Some("clif".as_ref()) });
    entries.sort();
    entries.iter().try_for_each(|entry| collect(entry, files))
}
