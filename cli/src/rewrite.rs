//! `halite rewrite`.

use anyhow::Context;
use halite_assembler::Cause;
use halite_linker::{FileMode, check_outputs, printable, write_file};
use halite_rewriter::{Options, Report, Rewritten, Target};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  halite rewrite inflate.o -o inflate.sbx.o
  halite rewrite /usr/lib/x86_64-linux-gnu/libz.a -o libz.a --report";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An object (.o) or archive (.a)
    input: PathBuf,
    /// Where the result goes
    #[arg(short, value_name = "FILE", required_unless_present = "report")]
    output: Option<PathBuf>,
    /// Print the growth by cause, and each instruction that became a trap
    #[arg(long)]
    report: bool,
    /// The target: x86_64, nacl64 or nacl32
    #[arg(long, default_value_t)]
    target: Target,
    /// Leave out DWARF
    #[arg(long, short = 'S')]
    strip_debug: bool,
    /// Keep every address of code original, and translate it at each indirect branch
    #[arg(long)]
    original_addresses: bool,
    /// Make this function keep %r11 and the flags for callers in other objects
    #[arg(long, value_name = "NAME")]
    preserve: Vec<std::ffi::OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        check_outputs(self.output.as_deref().as_slice(), [&self.input])?;
        let preserve = self.preserve.iter().map(|name| name.as_bytes().to_vec()).collect();
        let options = Options {
            target: self.target,
            strip_debug: self.strip_debug,
            list_traps: self.report,
            original_addresses: self.original_addresses,
            preserve,
            ..Options::default()
        };
        let rewritten = rewrite(&self.input, &options).with_context(|| printable(self.input.as_os_str().as_bytes()))?;
        for warning in &rewritten.report.warnings {
            eprintln!("halite: warning: {}: {warning}", printable(self.input.as_os_str().as_bytes()));
        }
        if let Some(output) = &self.output {
            write_file(output, &rewritten.bytes, FileMode::Data)?;
        }
        if self.report {
            match print_report(&rewritten.report, &mut std::io::BufWriter::new(std::io::stdout().lock())) {
                Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => return Err(error.into()),
                _ => {}
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn rewrite(input: &Path, options: &Options) -> anyhow::Result<Rewritten> {
    // The first bytes show whether the rest is worth reading.
    let (mut file, mut bytes) = (std::fs::File::open(input)?, Vec::new());
    (&mut file).take(8).read_to_end(&mut bytes)?;
    if halite_rewriter::is_archive(&bytes) || bytes.starts_with(&object::elf::ELFMAG) {
        file.read_to_end(&mut bytes)?;
    }
    if !halite_rewriter::is_archive(&bytes) {
        return Ok(halite_rewriter::rewrite_object(&bytes, options)?);
    }
    let members = halite_rewriter::members(&bytes, input.parent().unwrap_or(input))?;
    let progress = ProgressBar::new(members.len() as u64);
    progress.set_style(ProgressStyle::with_template("rewriting {bar:40} {pos}/{len} members")?);
    let rewritten = halite_rewriter::rewrite_archive(&members, options, || progress.inc(1));
    progress.finish_and_clear();
    Ok(rewritten?)
}

fn print_report(report: &Report, out: &mut impl Write) -> std::io::Result<()> {
    let growth = report.size as i64 - report.original_size as i64;
    let percent = |bytes: i64| 100.0 * bytes as f64 / report.original_size.max(1) as f64;
    writeln!(out, "code: {} bytes before, {} after ({:+.1}%)", report.original_size, report.size, percent(growth))?;
    let causes = Cause::ALL.map(|cause| (cause.name(), report.growth[cause]));
    let rest = growth - causes.iter().map(|(_, bytes)| bytes).sum::<i64>();
    for (name, bytes) in causes.into_iter().chain([("unreached code and data", rest)]) {
        writeln!(out, "  {name:<26}{bytes:>+10} {:>+7.1}%", percent(bytes))?;
    }
    writeln!(out, "instructions that became traps: {}", report.traps.len())?;
    report.traps.iter().try_for_each(|trap| writeln!(out, "  {}: {}", trap.place, trap.instruction))?;
    out.flush()
}
