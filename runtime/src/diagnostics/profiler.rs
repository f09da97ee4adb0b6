//! Tells `perf` the names of a sandbox's functions.
//!
//! For code in anonymous memory, `perf` looks names up in the file `/tmp/perf-PID.map`. It is written only for a process
//! that `perf record` has started, which sets `PERF_BUILDID_DIR`, or that has `HALITE_PERF_MAP` set.

use super::symbols::Symbols;
use crate::core::os::{Fd, Lock};
use rustix::fs::{CWD, Mode, OFlags, fstat, openat};
use rustix::process::{geteuid, getuid};
use std::sync::Arc;

/// The file, with the process that it is for.
static MAP: Lock<Option<(u32, Arc<Fd>)>> = Lock::new(None);

/// Opens the file if it is wanted, which must come before the process is confined. Returns whether it is open.
pub(super) fn prepare() -> bool {
    let is_wanted = ["PERF_BUILDID_DIR", "HALITE_PERF_MAP"].iter().any(|name| std::env::var_os(name).is_some());
    is_wanted && getuid() == geteuid() && map().is_some()
}

/// Adds the functions of a sandbox at `base`.
pub(super) fn announce(symbols: &Symbols, base: u64) {
    let line = |(range, name): (std::ops::Range<u64>, String)| {
        format!("{:x} {:x} {name}\n", base.wrapping_add(range.start), range.end - range.start)
    };
    // A short write only loses names.
    map().inspect(|map| _ = rustix::io::write(map, String::from_iter(symbols.functions().map(line)).as_bytes()));
}

fn map() -> Option<Arc<Fd>> {
    let (mut map, process) = (MAP.lock(), std::process::id());
    if map.as_ref().is_none_or(|(owner, _)| *owner != process) {
        // Anybody can put a link, a pipe or a file of their own there.
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = Fd::from(openat(CWD, format!("/tmp/perf-{process}.map"), flags, Mode::RUSR | Mode::WUSR).ok()?);
        let is_own = fstat(&file).is_ok_and(|status| status.st_uid == geteuid().as_raw() && status.st_nlink == 1);
        *map = is_own.then(|| (process, file.into()));
    }
    map.as_ref().map(|(_, file)| file.clone())
}
