//! `halite verify`: judges a module and explains each violation.

use crate::io::{name, print, read};
use anyhow::{Context, ensure};
use halite_assembler::Target;
use halite_assembler::listing::Program;
use halite_verifier::{Job, Module, ModuleError, Rule, Violation, nacl};
use rayon::prelude::*;
use serde_json::json;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Starting a thread costs about as much as checking a tenth of this.
const BYTES_PER_JOB: usize = 512 << 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  halite verify hello.sbx
  halite verify --target nacl64 hello.nexe
  halite verify --raw --target nacl32 --json code.bin")]
pub struct Args {
    /// The module
    file: PathBuf,
    /// Take bare code, as if loaded at 0x20000 and padded to a bundle with `hlt`
    #[arg(long)]
    raw: bool,
    /// The sandbox whose rules the code must obey: x86_64, nacl64 or nacl32 [default: the module's own, or x86_64 with --raw]
    #[arg(long)]
    target: Option<Target>,
    /// Print the verdict and the violations as JSON
    #[arg(long)]
    json: bool,
    /// Show at most this many violations
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_violations: usize,
}

/// What the verifier found, and by which target's rules.
struct Verdict {
    target: Target,
    violations: Vec<Violation>,
}

impl Verdict {
    /// The constraint of the Native Client paper that `rule` enforces on this target.
    fn constraint(&self, rule: Rule) -> Option<&'static str> {
        nacl::constraint(rule).filter(|_| self.target != Target::X86_64)
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut file = read(&self.file)?;
        let verdict = if self.raw {
            file.resize(file.len().next_multiple_of(halite_verifier::layout::BUNDLE_SIZE as usize), 0xf4);
            check_text(&file, self.target.unwrap_or_default())
        } else {
            check_module(&file, self.target).with_context(|| name(&self.file))?
        };
        let is_accepted = verdict.violations.is_empty();
        // Symbols only explain, so a file without usable ones still gets its verdict.
        let program = match (is_accepted, self.raw) {
            (false, false) => Program::parse(&file).ok(),
            (false, true) => Some(Program::raw(&file, verdict.target.bitness() == 64)),
            (true, _) => None,
        };
        let program = program.unwrap_or_else(|| Program::raw(&[], true));
        let report = if self.json { Self::json } else { Self::text };
        print(&report(&self, &program, &verdict))?;
        Ok(ExitCode::from(u8::from(!is_accepted)))
    }

    fn text(&self, program: &Program, verdict: &Verdict) -> String {
        let violations = &verdict.violations;
        let (mut out, file) = (String::new(), name(&self.file));
        for &Violation { address, rule } in violations.iter().take(self.max_violations) {
            let symbol = program.symbol(address).map_or(String::new(), |symbol| format!(" in {symbol}"));
            let constraint = verdict.constraint(rule).map_or(String::new(), |name| format!(" ({name})"));
            let _ =
                writeln!(out, "{file}: rule `{}`{constraint} at {address:#x}{symbol}: {}", rule.name(), rule.meaning());
            let mut lines = program.bundle(address);
            lines.dedup_by(|next, line| next.text == "hlt" && line.text == "hlt");
            for line in lines {
                let _ = writeln!(out, "{} {line}", if line.address == address { '>' } else { ' ' });
            }
            out.push('\n');
        }
        let _ = match violations.len() {
            0 => writeln!(out, "{file}: accepted"),
            1 => writeln!(out, "{file}: rejected, 1 violation"),
            all if all <= self.max_violations => {
                writeln!(out, "{file}: rejected, {all} violations")
            }
            all => writeln!(out, "{file}: rejected, {all} violations; --max-violations shows more"),
        };
        out
    }

    fn json(&self, program: &Program, verdict: &Verdict) -> String {
        let violations = &verdict.violations;
        let explain = |&Violation { address, rule }: &Violation| {
            let bundle = program.bundle(address).into_iter().map(|line| {
                let bytes: String = line.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                json!({ "address": line.address, "bytes": bytes, "text": line.text })
            });
            json!({
                "rule": rule.name(),
                "constraint": verdict.constraint(rule),
                "message": rule.meaning(),
                "address": address,
                "symbol": program.symbol(address),
                "bundle": Vec::from_iter(bundle),
            })
        };
        let report = json!({
            "file": self.file.to_string_lossy(),
            "accepted": violations.is_empty(),
            "violation_count": violations.len(),
            "violations": Vec::from_iter(violations.iter().take(self.max_violations).map(explain)),
        });
        format!("{report}\n")
    }
}

fn check_module(file: &[u8], wanted: Option<Target>) -> anyhow::Result<Verdict> {
    let target = match Module::target_of(file) {
        Ok(target) => target,
        Err(ModuleError::NotSandboxed) => {
            let violation = Violation { address: 0, rule: Rule::FormatNote };
            return Ok(Verdict { target: wanted.unwrap_or_default(), violations: vec![violation] });
        }
        Err(unreadable) => return Err(unreadable.into()),
    };
    if let Some(wanted) = wanted {
        ensure!(wanted == target, "the module is for {target}, not {wanted}; build it with `--target {wanted}`");
    }
    match Module::parse(file) {
        Ok(module) => Ok(verdict(target, module.verify(module.text.len() / BYTES_PER_JOB, spread))),
        Err(ModuleError::Layout(violation)) => Ok(Verdict { target, violations: vec![violation] }),
        Err(unreadable) => Err(unreadable.into()),
    }
}

fn check_text(text: &[u8], target: Target) -> Verdict {
    verdict(target, target.verify_in_parallel(text, text.len() / BYTES_PER_JOB, spread))
}

fn spread(jobs: &mut [Job]) {
    if jobs.len() > 1 {
        jobs.par_iter_mut().for_each(Job::run);
    }
}

fn verdict<T>(target: Target, outcome: Result<T, halite_verifier::Rejection>) -> Verdict {
    Verdict { target, violations: outcome.err().map_or(Vec::new(), |rejection| rejection.violations().into()) }
}
