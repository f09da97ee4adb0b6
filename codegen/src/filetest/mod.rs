//! Runs the `; run:` and `; print:` lines of a CLIF file in a sandbox, as Cranelift's `test run` does natively.

mod harness;

use crate::clif::{self, Source, catch_panic};
use crate::prepare::why_not_nacl;
use crate::{Error, Result, Target, target};
use cranelift_codegen::data_value::DisplayDataValues;
use cranelift_codegen::isa::TargetIsa;
use cranelift_reader::{IsaSpec, RunCommand, TestFile, parse_run_command};
use halite_runtime::{Config, Instance};
use harness::Harness;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// How to run a file.
#[derive(Clone, Debug)]
pub struct Options {
    /// The target. Only the default one can be at base zero.
    pub target: Target,
    /// Whether to run at base zero as well as at another base.
    pub zero_base: bool,
    /// How long one line may run.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: Target::X86_64, zero_base: true, timeout: Duration::from_secs(10) }
    }
}

/// How a file fared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every line held, on every target that this processor can serve.
    Passed,
    /// Each message names the file and the line.
    Failed(Vec<String>),
    /// Nothing ran, for this reason.
    Skipped(String),
}

/// The outcome of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How it fared.
    pub verdict: Verdict,
    /// What its `; print:` lines gave, and what was left out of a file that ran.
    pub notes: Vec<String>,
}

/// A `; run:` or `; print:` line.
struct Command {
    /// Its function's position in the file.
    function: usize,
    line: usize,
    command: RunCommand,
}

/// Runs the file at `path`.
pub fn run_file(path: &Path, options: &Options) -> Report {
    match clif::read(path) {
        Ok((name, text)) => run(&name, &text, options),
        Err(error) => Report { verdict: Verdict::Failed(vec![error.to_string()]), notes: Vec::new() },
    }
}

/// Runs CLIF text for each of its x86-64 targets. Messages call it `name`.
pub fn run(name: &str, text: &str, options: &Options) -> Report {
    let mut notes = Vec::new();
    let verdict = Source::new(name, text).and_then(|source| judge(&source, options, &mut notes));
    Report { verdict: verdict.unwrap_or_else(|error| Verdict::Failed(vec![error.to_string()])), notes }
}

fn judge(source: &Source, options: &Options, notes: &mut Vec<String>) -> Result<Verdict> {
    let file = source.parse()?;
    let skip = |reason: &str| Ok(Verdict::Skipped(reason.to_owned()));
    if !file.commands.is_empty() && file.commands.iter().all(|test| test.command != "run") {
        return skip("none of its `test` lines is `test run`");
    }
    let IsaSpec::Some(targets) = &file.isa_spec else { return skip("it has no `target x86_64` line") };
    let commands = commands(source, &file)?;
    if commands.is_empty() {
        return skip("it has no `; run:` line");
    }
    let (functions, details): (Vec<_>, Vec<_>) = file.functions.into_iter().unzip();
    if options.target == Target::Nacl64
        && let Some(problem) = functions.iter().find_map(why_not_nacl)
    {
        return skip(&format!("it {problem}"));
    }

    let (mut failures, mut unserved) = (Vec::new(), Vec::new());
    for (isa, (line, words)) in targets.iter().zip(&source.targets) {
        let isa = target::confine(isa.clone(), options.target).map_err(|error| source.error(Some(*line), error))?;
        if let Some(feature) = missing_feature(&*isa)? {
            unserved.push(format!("this processor lacks {feature}, which `{words}` needs"));
            continue;
        }
        let called = commands.iter().map(|command| command.function);
        let mut runner = Runner { source, target_line: words, options, failures: &mut failures, notes };
        match Harness::new(isa, options.target, source, &functions, &details, called) {
            Ok(harness) => runner.run_in_each_mode(&harness, &commands),
            Err(error) => failures.push(format!("{error} ({words})")),
        }
    }
    if unserved.len() == targets.len() {
        return skip(&unserved.join("; "));
    }
    notes.extend(unserved);
    Ok(if failures.is_empty() { Verdict::Passed } else { Verdict::Failed(failures) })
}

/// A line belongs to the function that it is in or follows, whatever name it gives.
fn commands(source: &Source, file: &TestFile) -> Result<Vec<Command>> {
    let mut commands = Vec::new();
    let mut position = (0, 1);
    for (index, (function, details)) in file.functions.iter().enumerate() {
        for comment in &details.comments {
            let line = source.line_of(comment.text, &mut position);
            let parsed = catch_panic(|| parse_run_command(comment.text, &function.signature).map_err(|e| e.message));
            let command = parsed.flatten().map_err(|problem| source.error(Some(line), problem))?;
            commands.extend(command.map(|command| Command { function: index, line, command }));
        }
    }
    Ok(commands)
}

fn missing_feature(isa: &dyn TargetIsa) -> Result<Option<&'static str>> {
    let host = target::finish(&target::host(), target::default_settings())?;
    let available: Vec<_> = target::enabled_features(&*host).collect();
    Ok(target::enabled_features(isa).find(|feature| !available.contains(feature)))
}

/// Runs a file's lines for one target.
struct Runner<'a> {
    source: &'a Source<'a>,
    target_line: &'a str,
    options: &'a Options,
    failures: &'a mut Vec<String>,
    notes: &'a mut Vec<String>,
}

impl Runner<'_> {
    fn run_in_each_mode(&mut self, harness: &Harness, commands: &[Command]) {
        /// A process has one base zero.
        static ZERO_BASE: Mutex<()> = Mutex::new(());
        let earlier_failures = self.failures.len();
        let has_zero_base = self.options.zero_base && self.options.target == Target::X86_64;
        let modes = [(false, false), (false, true), (true, false), (true, true)];
        for (zero_base, by_jump) in modes.into_iter().filter(|&(zero_base, _)| has_zero_base || !zero_base) {
            let _turn = zero_base.then(|| ZERO_BASE.lock().unwrap_or_else(PoisonError::into_inner));
            let result = self.run(harness, commands, zero_base, by_jump);
            self.failures.extend(result.err().map(|error| self.source.error(None, error).to_string()));
            // A line that fails in one mode would be reported again in the next.
            if self.failures.len() > earlier_failures {
                return;
            }
        }
    }

    fn run(&mut self, harness: &Harness, commands: &[Command], zero_base: bool, by_jump: bool) -> Result<(), Error> {
        let config =
            Config::new().timeout(self.options.timeout).zero_base(zero_base).return_by_jump(by_jump).inherit_stdio();
        let mut instance = Instance::new(harness.module(), &config)?;
        if zero_base && instance.base() != 0 {
            let note = format!("base zero is taken in this process, so `{}` did not run there", self.target_line);
            self.notes.extend((!by_jump).then_some(note));
            return Ok(());
        }
        for Command { function, line, command } in commands {
            let mut call = |arguments: &[_]| {
                catch_panic(|| harness.call(&mut instance, *function, arguments).map_err(|e| e.to_string())).flatten()
            };
            let result = match command {
                RunCommand::Print(_) if zero_base || by_jump => Ok(()),
                RunCommand::Print(invocation) => call(&invocation.args)
                    .map(|results| self.notes.push(format!("{invocation} -> {}", DisplayDataValues(&results)))),
                RunCommand::Run(..) => command.run(|_, arguments| call(arguments)),
            };
            if let Err(problem) = result {
                let base = if zero_base { ", at base zero" } else { "" };
                let returns = if by_jump { ", returning by jump" } else { "" };
                let problem =
                    format!("{} ({}{base}{returns})", problem.trim_start_matches("Failed test: "), self.target_line);
                self.failures.push(self.source.error(Some(*line), problem).to_string());
                if instance.is_poisoned() {
                    instance.reset()?;
                }
            }
        }
        Ok(())
    }
}
