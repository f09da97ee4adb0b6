//! Runs the `; run:` and `; print:` lines of a CLIF file in a sandbox, as Cranelift's `test run` does natively.

mod harness;

use crate::clif::{self, Source, catch_panic};
use crate::prepare::why_not_nacl;
use crate::{Error, Library, Result, Target, target};
use cranelift_codegen::data_value::DisplayDataValues;
use cranelift_codegen::isa::TargetIsa;
use cranelift_reader::{IsaSpec, RunCommand, TestFile, parse_run_command};
use halite_runtime::{Config, Instance, Module};
use harness::{Harness, Subject};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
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
    report(clif::read(path), options, None)
}

/// Runs the files at `paths` as a JIT would. In each mode, all their functions are added one at a time to one instance.
pub fn run_files_in_one_instance(paths: &[PathBuf], options: &Options) -> Result<Vec<Report>> {
    if options.target != Target::X86_64 {
        return Err(Error::Text("code can be added only on the default target".to_owned()));
    }
    let (library, mut reports) = (Library::c()?, Vec::<Report>::new());
    for mode in Mode::all(options) {
        let _turn = mode.take_turn();
        let mut instance = Instance::new(library.module(), &mode.config(options).room_for_code(1 << 30))?;
        for (index, path) in paths.iter().enumerate() {
            let mut run = || report(clif::read(path), options, Some((&mut instance, mode)));
            match reports.get_mut(index) {
                None => reports.push(run()),
                Some(earlier) if earlier.verdict == Verdict::Passed => {
                    let Report { verdict, mut notes } = run();
                    notes.retain(|note| !earlier.notes.contains(note));
                    earlier.verdict = verdict;
                    earlier.notes.extend(notes);
                }
                Some(_) => {}
            }
        }
    }
    Ok(reports)
}

/// Runs CLIF text for each of its x86-64 targets. Messages call it `name`.
pub fn run(name: &str, text: &str, options: &Options) -> Report {
    report(Ok((name.to_owned(), text.to_owned())), options, None)
}

/// Runs a `file`, which is a name and a text. With a `live` instance it goes into that, and otherwise into new ones.
fn report(file: Result<(String, String)>, options: &Options, live: Option<(&mut Instance, Mode)>) -> Report {
    let mut notes = Vec::new();
    let verdict = file.and_then(|(name, text)| judge(&Source::new(&name, &text)?, options, live, &mut notes));
    Report { verdict: verdict.unwrap_or_else(|error| Verdict::Failed(vec![error.to_string()])), notes }
}

fn judge(
    source: &Source,
    options: &Options,
    mut live: Option<(&mut Instance, Mode)>,
    notes: &mut Vec<String>,
) -> Result<Verdict> {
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

    let called = commands.iter().map(|command| command.function).collect();
    let subject = Subject { source, functions: &functions, details: &details, called };
    let (mut failures, mut unserved) = (Vec::new(), Vec::new());
    for (isa, (line, words)) in targets.iter().zip(&source.targets) {
        let isa = target::confine(isa.clone(), options.target).map_err(|error| source.error(Some(*line), error))?;
        if let Some(feature) = missing_feature(&*isa)? {
            unserved.push(format!("this processor lacks {feature}, which `{words}` needs"));
            continue;
        }
        let mut runner = Runner { source, commands: &commands, target_line: words, failures: &mut failures, notes };
        let result = match &mut live {
            None => Harness::load(isa, options.target, &subject)
                .map(|(harness, module)| runner.run_in_each_mode(&harness, &module, options)),
            Some((instance, mode)) => Harness::add(isa, &subject, instance)
                .and_then(|harness| runner.run(&harness, instance, *mode, Instance::recover)),
        };
        failures.extend(result.err().map(|error| format!("{error} ({words})")));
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

/// A base and a kind of return.
#[derive(Clone, Copy)]
struct Mode {
    zero_base: bool,
    by_jump: bool,
}

impl Mode {
    fn all(options: &Options) -> impl Iterator<Item = Self> {
        let has_zero_base = options.zero_base && options.target == Target::X86_64;
        let bases = [false, true].into_iter().filter(move |&zero_base| has_zero_base || !zero_base);
        bases.flat_map(|zero_base| [false, true].map(|by_jump| Self { zero_base, by_jump }))
    }

    fn config(self, options: &Options) -> Config {
        Config::new().timeout(options.timeout).zero_base(self.zero_base).return_by_jump(self.by_jump).inherit_stdio()
    }

    /// A process has one base zero.
    fn take_turn(self) -> Option<MutexGuard<'static, ()>> {
        static ZERO_BASE: Mutex<()> = Mutex::new(());
        self.zero_base.then(|| ZERO_BASE.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Runs a file's lines for one target.
struct Runner<'a> {
    source: &'a Source<'a>,
    target_line: &'a str,
    commands: &'a [Command],
    failures: &'a mut Vec<String>,
    notes: &'a mut Vec<String>,
}

impl Runner<'_> {
    fn run_in_each_mode(&mut self, harness: &Harness, module: &Module, options: &Options) {
        let earlier_failures = self.failures.len();
        for mode in Mode::all(options) {
            let _turn = mode.take_turn();
            let instance = Instance::new(module, &mode.config(options)).map_err(Error::from);
            let result = instance.and_then(|mut instance| self.run(harness, &mut instance, mode, Instance::reset));
            self.failures.extend(result.err().map(|error| self.source.error(None, error).to_string()));
            // A line that fails in one mode would be reported again in the next.
            if self.failures.len() > earlier_failures {
                return;
            }
        }
    }

    /// After a trap, `revive` gets the instance going again.
    fn run(
        &mut self,
        harness: &Harness,
        instance: &mut Instance,
        Mode { zero_base, by_jump }: Mode,
        revive: fn(&mut Instance) -> halite_runtime::Result<()>,
    ) -> Result<()> {
        if zero_base && instance.base() != 0 {
            let note = format!("base zero is taken in this process, so `{}` did not run there", self.target_line);
            self.notes.extend((!by_jump).then_some(note));
            return Ok(());
        }
        for Command { function, line, command } in self.commands {
            let mut call = |arguments: &[_]| {
                catch_panic(|| harness.call(instance, *function, arguments).map_err(|e| e.to_string())).flatten()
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
                    revive(instance)?;
                }
            }
        }
        Ok(())
    }
}
