//! `halite run`.

mod cache;
mod environment;
mod executable;
mod loading;
mod profile;
mod signals;
mod source;

use crate::io::{name, warn, warning_lines};
use crate::values::{Returns, parse_size};
use anyhow::{Context, Result, anyhow, bail};
use environment::Environment;
use halite_runtime::{Config, Error, Program, TrapKind};
use halite_verifier::ModuleError;
use loading::Loading;
use profile::ProfileFile;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

const TIMEOUT_STATUS: u8 = 124;

/// How long after the timeout a trap's message may wait for someone to read standard error.
const MESSAGE_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Exit status:
  the guest's own, 128 plus the signal after a trap, 124 after a timeout, 125 if halite fails

Examples:
  halite run hello.c
  halite run --dir-ro . /usr/bin/jq . data.json
  halite run --dir data --timeout 10s --max-memory 64M tool.sbx data/input.txt")]
pub struct Args {
    /// Grant a directory, under the path as typed
    #[arg(long, value_name = "PATH")]
    dir: Vec<PathBuf>,
    /// Grant a directory for reading only
    #[arg(long, value_name = "PATH")]
    dir_ro: Vec<PathBuf>,
    /// Set an environment variable; a bare NAME passes on the host's
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// End the guest after this long, such as 500ms or 1m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Make allocation fail past this size, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Make thread creation fail past this many threads
    #[arg(long, value_name = "COUNT", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    max_threads: u16,
    /// Size of the first thread's stack, and the default for others
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = parse_size)]
    stack_size: u64,
    /// Do not put the sandbox at address zero
    #[arg(long)]
    no_zero_base: bool,
    /// How functions return while there is one thread [default: what suits the processor]
    #[arg(long, value_name = "HOW")]
    returns: Option<Returns>,
    /// Do not put seccomp and Landlock around the process
    #[arg(long)]
    no_second_wall: bool,
    /// Print each system call, and why it was refused
    #[arg(long)]
    trace: bool,
    /// Write how often each part of the code ran, for `--profile`; the module must be linked with `--instrument`
    #[arg(long, value_name = "FILE")]
    write_profile: Option<PathBuf>,
    /// Be the child process that builds a source file
    #[arg(long, hide = true)]
    only_build: bool,
    /// A module, a native executable or a source file, then the guest's arguments
    #[arg(value_names = ["MODULE", "ARGS"], num_args = 1.., required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    executable: executable::Args,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if self.only_build {
            return source::build_confined(self.path(), &self.dir_ro);
        }
        let name = || self.name();
        let environment = Environment::new(&self.env);
        let (head, mut config) = (executable::head(self.path()), self.config(&environment));
        if halite_linker::is_linked(&head) {
            config = config.executable(executable::guest_path(self.path(), self.dir.iter().chain(&self.dir_ro))?);
        }
        // The runtime reports a grant that does not exist.
        let grants = Vec::from_iter(self.dir.iter().chain(&self.dir_ro).filter_map(|grant| grant.canonicalize().ok()));
        warn(environment.warnings(&grants).iter().map(|warning| warning.escape_debug()));
        let Some(loading) = self.load(&head, &grants, &environment, &config)? else {
            return Ok(crate::RUN_FAILURE.into());
        };
        let (forwarded, finish) = (signals::wanted(), || loading.finish().map_err(|error| self.explain(error, &head)));
        let (module, profile) = match &self.write_profile {
            Some(path) => {
                let module = finish()?;
                let profile = ProfileFile::open(path, &module, self.path())?;
                self.prepare_process(&config).map(|()| (module, Some(profile)))?
            }
            None => (self.prepare_process(&config).and_then(|()| finish())?, None),
        };
        let (start, mut program) = (Instant::now(), Program::new(&module, &config).with_context(name)?);
        signals::forward(forwarded, program.canceller())?;
        let outcome = program.run();
        if module.has_changed() {
            bail!("{}: it was overwritten while it ran, so its results may be wrong; replace it by `mv`", name());
        }
        profile.map(|profile| profile.write(&program)).transpose()?;
        let (status, message) = match outcome {
            Ok(status) => {
                // A status alone may be an answer, as `grep`'s is.
                let cause = refusal(&program).filter(|_| status != 0 && program.has_complained());
                (status as u8, warning_lines(lost_files(&program).into_iter().chain(cause)))
            }
            Err(Error::Trap(trap)) => {
                let kind = trap.kind();
                signals::die_if_forwarded(kind.signal());
                let cause = warning_lines(refusal(&program).filter(|_| kind != TrapKind::Timeout));
                let message = format!("halite: {}: {:#}\n{cause}", name(), trap.without_stderr());
                let status = if kind == TrapKind::Timeout { TIMEOUT_STATUS } else { 128 + kind.signal() as u8 };
                // A native program dies silently when its reader goes away.
                (status, if kind == TrapKind::BrokenPipe { String::new() } else { message })
            }
            Err(error) => return Err(error).with_context(name),
        };
        if !message.is_empty() {
            report(&message, self.timeout.map(|timeout| timeout.saturating_sub(start.elapsed())));
        }
        Ok(status.into())
    }

    fn path(&self) -> &Path {
        Path::new(&self.command[0])
    }

    fn name(&self) -> String {
        name(self.path())
    }

    /// Starts to load the module, unless a build has said why there is none. `head` is the start of the file, and
    /// `grants` are real paths.
    fn load(
        &self,
        head: &[u8],
        grants: &[PathBuf],
        environment: &Environment,
        config: &Config,
    ) -> Result<Option<Loading>> {
        let (path, name) = (self.path(), self.name());
        if halite_linker::is_linked(head) {
            self.executable.load(path, grants, environment, config).map(Some)
        } else if head.starts_with(b"#!") {
            bail!("{name}: it is a script; run its interpreter, and give that the script and a grant for it");
        } else if self.executable.are_given() {
            bail!(
                "{name}: options such as --plugin are for a native executable; give them to `halite link` or `halite cc`"
            );
        } else if halite_build::is_source(path) {
            let built = source::build(path, self.dir.iter().chain(&self.dir_ro)).context(name)?;
            built.map(|bytes| Loading::of_bytes(bytes, config)).transpose()
        } else {
            let file = File::open(path).with_context(|| format!("cannot read the module {path:?}"))?;
            Loading::of_file(file, path.into(), config).map(Some)
        }
    }

    /// Says why the file that starts with `head` could not be loaded.
    fn explain(&self, error: Error, head: &[u8]) -> anyhow::Error {
        match error {
            // The runtime names the file only if it cannot read it.
            Error::Read(_) => error.into(),
            Error::Format(ModuleError::NotSandboxed) if executable::is_32_bit(head) => {
                anyhow!("{}: it is a 32-bit executable; install or build the program for x86-64", self.name())
            }
            _ => anyhow::Error::from(error).context(self.name()),
        }
    }

    /// Does the work that needs no module, and so can be done while that is loaded.
    fn prepare_process(&self, config: &Config) -> Result<()> {
        if !self.no_second_wall {
            halite_runtime::confine_process(config)?;
        }
        // The first sandbox would install the runtime's signal handlers otherwise.
        halite_runtime::secure_signal_handlers();
        Ok(())
    }

    fn config(&self, environment: &Environment) -> Config {
        // The guest has the process to itself, so it gets nearly all of the usual limits.
        let mut config = Config::new()
            .args(&self.command)
            .dedicated(true)
            .inherit_stdio()
            .max_descriptors(1024)
            .max_mappings(60_000)
            .max_memory(self.max_memory.unwrap_or(u64::MAX))
            .max_threads(self.max_threads.into())
            .stack_size(self.stack_size)
            .zero_base(!self.no_zero_base)
            .trace(self.trace);
        config = self.dir.iter().fold(config, Config::dir);
        config = self.dir_ro.iter().fold(config, Config::dir_read_only);
        config = self.timeout.into_iter().fold(config, Config::timeout);
        config = self.returns.map(|how| how == Returns::Jump).into_iter().fold(config, Config::return_by_jump);
        environment.0.iter().fold(config, |config, (name, value)| config.env(name, value))
    }
}

/// A warning of the files that the guest has left in its private `/tmp`, which the user would look for in the real one.
fn lost_files(program: &Program) -> Option<String> {
    let files = program.files();
    let others = if files.len() > 1 { format!(" So are {} more.", files.len() - 1) } else { String::new() };
    Some(format!(
        "{:?} was only in the guest's memory, and is gone; grant its directory with --dir.{others}",
        files.first()?
    ))
}

/// A warning of what the guest has asked for in vain, which may be why it failed.
fn refusal(program: &Program) -> Option<String> {
    let (call, reason) = program.refusal()?;
    Some(format!("before it failed, `{call}` was refused: {reason}"))
}

/// Prints a message, but gives up soon after the time that is `left`: the guest may have filled a pipe that nobody reads.
fn report(message: &str, left: Option<Duration>) {
    let print = |message: &str| _ = std::io::stderr().write_all(message.as_bytes());
    let Some(left) = left else { return print(message) };
    let (copy, (printed, wait)) = (message.to_owned(), std::sync::mpsc::channel());
    match std::thread::Builder::new().spawn(move || {
        print(&copy);
        printed.send(())
    }) {
        Ok(_) => _ = wait.recv_timeout(left.saturating_add(MESSAGE_GRACE)),
        Err(_) => print(message),
    }
}
