//! Running a program.

use super::config::Config;
use super::first_stack;
use super::guest::Guest;
use super::local::Local;
use super::module::Module;
use crate::core::sandbox::{Ending, Owned};
use crate::error::{Error, Result};
use crate::services::abandon_mutexes;

/// Runs a program on this thread, and returns its exit status.
///
/// A trap, timeout or cancellation ends all its threads and is returned as [`Error::Trap`].
pub fn run(module: &Module, config: &Config) -> Result<i32> {
    Program::new(module, config)?.run()
}

/// A program in a sandbox of its own. It dereferences to [`Guest`], through which the host can give it streams and
/// files in memory before it runs, and take its results afterwards.
pub struct Program {
    first: Owned<Local>,
    has_run: bool,
}

impl Program {
    /// Loads `module` into a new sandbox.
    pub fn new(module: &Module, config: &Config) -> Result<Self> {
        if module.is_library() {
            return Err(Error::NotAProgram);
        }
        // No other process has the id of this thread while it lives.
        let (setup, id) = (config.set_up(module)?, rustix::thread::gettid().as_raw_pid() as u32);
        let first = Local::first_thread(&setup, Some(id))?;
        first.host().restore(&setup.first_process, first.host().task.state())?;
        first.host().shared.process.supervisor.meter_calls();
        setup.layout.load(first.host().memory(), module)?;
        setup.canceller.iter().for_each(|canceller| first.host().shared.attach(canceller));
        Ok(Self { first, has_run: false })
    }

    /// Like [`run`]. A program runs only once.
    pub fn run(&mut self) -> Result<i32> {
        if std::mem::replace(&mut self.has_run, true) {
            return Err(Error::Usage("the program has run already"));
        }
        let first = &mut self.first;
        let registers = first_stack::build(first.thread().memory(), &first.host().shared.setup)?;
        first.thread().home.set(registers.rsp as u32);
        // A first thread that exits alone leaves the others to finish.
        let shared = first.host().shared.clone();
        let ending = first.run(registers, Ending::AwaitsExit, || shared.process.workers.join(false))?;
        abandon_mutexes(first.host().memory(), &first.host().task.state());
        match (first.thread().outcome(), ending) {
            (Err(Error::Exit(status)), _) | (Ok(()), Ending::Exited(status)) => Ok(status),
            (Err(error), _) => Err(error),
            (Ok(()), _) => unreachable!("a program ends by exiting or being stopped"),
        }
    }

    /// The last system call by which it asked for a new process, executable memory or an address beyond the sandbox,
    /// and why that was refused. A program that then fails seldom names this cause itself.
    pub fn refusal(&self) -> Option<(&'static str, &'static str)> {
        self.first.host().shared.process.refusal()
    }

    /// Whether it has written to its standard error.
    pub fn has_complained(&self) -> bool {
        !self.first.host().shared.process.last_words.lock().is_empty()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.first.host().shared.process.workers.join(true);
    }
}

impl std::ops::Deref for Program {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        Guest::from_ref(&self.first)
    }
}

impl std::ops::DerefMut for Program {
    fn deref_mut(&mut self) -> &mut Guest {
        Guest::from_mut(&mut self.first)
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Program(at {:#x})", self.base())
    }
}
