//! What one instance has for one request: its own streams, files, grants, environment and budget.
//!
//! None of it reaches another instance, and a reset takes all of it away.

use super::guest::Guest;
use super::values::Argument;
use crate::error::{Error, Result};
use crate::services::Captured;
use crate::services::supervisor::Budget;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What a guest has used since its budget was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spent {
    /// The time on the clock.
    pub wall: Duration,
    /// The processor time of its threads, and of the host functions that they called.
    pub processor: Duration,
    /// The most bytes that have counted against its memory limit.
    pub peak_memory: u64,
}

impl Guest {
    /// Makes `bytes` the guest's standard input. They are charged to its memory.
    pub fn set_stdin(&mut self, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.0.host().task.forget_file();
        self.shared().process.grant_bytes(0, bytes.into())
    }

    /// Collects what the guest writes to the descriptor `number`, such as 1 for its standard output.
    ///
    /// At most `limit` bytes wait for [`Guest::take_output`], and they are charged to the guest's memory.
    pub fn capture(&mut self, number: u16, limit: u64) -> Result<()> {
        self.0.host().task.forget_file();
        self.shared().process.capture(number, limit)
    }

    /// Takes what has been collected from the descriptor `number`. A library's C streams are flushed first.
    pub fn take_output(&mut self, number: u16) -> Result<Captured> {
        self.flush()?;
        self.shared().process.take_captured(number)
    }

    /// Has a library write what waits in its C streams, unless it is poisoned.
    fn flush(&mut self) -> Result<()> {
        let flush = self.module().export("fflush").ok().filter(|_| !self.is_poisoned());
        flush.map_or(Ok(()), |flush| self.call_raw(flush, [Argument::Integer(0)]).map(drop))
    }

    /// Like [`crate::Config::descriptor`], for this instance alone.
    pub fn set_descriptor(&mut self, number: u16, descriptor: impl Into<OwnedFd>) -> Result<()> {
        self.0.host().task.forget_file();
        self.shared().process.grant_descriptor(number, descriptor.into().into())
    }

    /// Like [`crate::Config::dir`], for this instance alone.
    pub fn grant_dir(&mut self, path: impl Into<PathBuf>) -> Result<()> {
        self.shared().process.grant_directory(path.into(), true)
    }

    /// Like [`crate::Config::dir_read_only`], for this instance alone.
    pub fn grant_dir_read_only(&mut self, path: impl Into<PathBuf>) -> Result<()> {
        self.shared().process.grant_directory(path.into(), false)
    }

    /// Sets a variable of this instance's environment, through its C library.
    pub fn set_env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Result<()> {
        let (name, value) = (name.as_ref().as_bytes(), value.as_ref().as_bytes());
        if name.is_empty() || name.contains(&b'=') || name.contains(&0) || value.contains(&0) {
            return Err(Error::Usage("a variable needs a name without `=`, and can hold no zero byte"));
        }
        let set = self.module().export("setenv").or(Err(Error::Usage(
            "the module does not export `setenv`; link the library again, or use `Config::env`",
        )))?;
        let (name, value) = (self.alloc_c_string(name)?, self.alloc_c_string(value)?);
        match self.call_raw(set, [name.ptr().offset(), value.ptr().offset(), 1].map(Argument::Integer))?.integers[0]
            as i32
        {
            0 => Ok(()),
            _ => Err(Error::Limit("memory")),
        }
    }

    /// Gives the guest a file that holds `bytes`, at an absolute `path` that is in no granted directory.
    ///
    /// The file and any new directories above it exist only in memory, and are charged to the guest's.
    pub fn put_file(&mut self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.shared().process.put_file(path.as_ref(), bytes.into())
    }

    /// Removes a file in memory, such as one that the guest has made in `/tmp`, and returns its bytes.
    /// A library's C streams are flushed first.
    pub fn take_file(&mut self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.flush()?;
        self.shared().process.take_file(path.as_ref())
    }

    /// The paths of the files in memory, in order. The guest chose some of them.
    pub fn files(&self) -> Vec<PathBuf> {
        self.shared().process.file_paths()
    }

    /// Limits the time from now until the next reset or budget, and starts counting for [`Guest::spent`].
    ///
    /// Once it is used up, the guest stops as after a timeout.
    pub fn set_budget(&mut self, budget: Budget) -> Result<()> {
        if self.0.is_in_call() {
            return Err(Error::Usage("a budget is set between calls"));
        }
        self.0.host().memory().pages().forget_peak();
        self.shared().process.supervisor.set_budget(budget)
    }

    /// What the guest has used since [`Guest::set_budget`].
    pub fn spent(&self) -> Result<Spent> {
        let times = self.shared().process.supervisor.spent();
        let [wall, processor] = times.ok_or(Error::Usage("nothing is counted until `set_budget` is called"))?;
        Ok(Spent { wall, processor, peak_memory: self.0.host().memory().pages().peak() })
    }
}
