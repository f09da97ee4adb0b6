//! The mappings that all guests together leave to the host.

use crate::core::os::{Fd, Lock};
use crate::error::Error;
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::{Errno, retry_on_intr};
use std::time::Instant;

/// Who wants more mappings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// A guest that has many already. It leaves an eighth of the process's.
    Greedy,
    /// A new thread. It leaves as many, and needs a recent count, since it cannot survive finding none for its heap.
    Thread,
    /// A guest that has few. It leaves a sixty-fourth.
    Modest,
    /// The host, for a new sandbox. It leaves as many as a modest guest, and is never refused on an old count.
    Host,
    /// A guest that is giving memory back. It is never refused.
    Freeing,
}

/// The last count of the process's mappings.
///
/// Only the kernel knows which neighbours it has merged, and counting is slow. So each change is taken to add as many
/// mappings as it could, and the runtime counts again when those could have made a difference.
struct Census {
    limit: usize,
    free: usize,
    /// How many mappings may be added before the next count.
    allowance: usize,
    /// Until when it is recent, unless much has been freed since. That is twenty times as long as counting took, so that
    /// no guest can have the runtime count without end.
    recent_until: Option<Instant>,
    /// The size of the address space, which changes if the host frees mappings, but not if a guest does.
    size: Option<u64>,
}

static CENSUS: Lock<Census> = Lock::new(Census { limit: 0, free: 0, allowance: 512, recent_until: None, size: None });

/// Asks for up to `count` more mappings.
pub(crate) fn take_mappings(count: usize, need: Need) -> Result<(), Errno> {
    let mut census = CENSUS.lock();
    let is_old = || census.recent_until.is_none_or(|end| Instant::now() > end);
    let is_doubtful = match census.admits(need) {
        true => need == Need::Thread && is_old(),
        false => need == Need::Host || is_old() || address_space_size() != census.size,
    };
    if census.allowance < count || is_doubtful {
        census.count();
    }
    if !census.admits(need) {
        return Err(Errno::NOMEM);
    }
    census.allowance = census.allowance.saturating_sub(count);
    Ok(())
}

/// Notes that a guest has freed many mappings, so that the next refusal needs a new count.
pub(crate) fn note_freed_mappings() {
    let mut census = CENSUS.lock();
    if !census.admits(Need::Greedy) {
        census.recent_until = None;
    }
}

/// Asks for the mappings of a new cage's fixed parts, and makes it with `new`.
pub(crate) fn make_cage<T>(new: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    take_mappings(6, Need::Host).map_err(mapping_failed)?;
    new().map_err(|error| match &error {
        Error::System { action: "map a sandbox" | "map a guard", reason } => {
            Errno::from_io_error(reason).map_or(error, mapping_failed)
        }
        Error::AddressSpace(_) => near_limit().unwrap_or(error),
        _ => error,
    })
}

/// Explains a failure to map something in a cage for the host.
pub(crate) fn mapping_failed(errno: Errno) -> Error {
    match errno {
        Errno::NOMEM => near_limit().unwrap_or(Error::Limit("memory")),
        Errno::AGAIN => Error::Limit("locked memory (after mlockall, raise `ulimit -l`)"),
        _ => Error::system("map a sandbox")(errno),
    }
}

/// The error that names the kernel's limit, if the process is near it.
fn near_limit() -> Option<Error> {
    take_mappings(usize::MAX, Need::Host).err().map(|_| Error::MapCount(CENSUS.lock().limit))
}

impl Census {
    fn admits(&self, need: Need) -> bool {
        match need {
            Need::Greedy | Need::Thread => self.free >= self.limit / 8,
            Need::Modest | Need::Host => self.free >= self.limit / 64,
            Need::Freeing => true,
        }
    }

    /// Without `/proc`, the last count stands.
    fn count(&mut self) {
        let (start, mut used) = (Instant::now(), 0);
        let listed = read("/proc/self/maps", |text| used += text.iter().filter(|&&byte| byte == b'\n').count());
        if let Some(limit) = listed.and_then(|()| first_number("/proc/sys/vm/max_map_count")) {
            (self.limit, self.free) = (limit as usize, (limit as usize).saturating_sub(used));
        }
        // The allowance grows with the time that a count takes, and shrinks towards the next threshold.
        let threshold = self.limit / if self.admits(Need::Greedy) { 8 } else { 64 };
        self.allowance = (16 * used).min(self.free.saturating_sub(threshold) / 2) + 256;
        (self.size, self.recent_until) = (address_space_size(), Some(start + 20 * start.elapsed()));
    }
}

fn address_space_size() -> Option<u64> {
    first_number("/proc/self/statm")
}

fn first_number(path: &str) -> Option<u64> {
    let mut number = None;
    read(path, |text| number = number.or_else(|| str::from_utf8(text).ok()?.split_whitespace().next()?.parse().ok()))?;
    number
}

/// Gives `take` each piece of a file. It allocates nothing, since the process may have no mapping left for its heap.
fn read(path: &str, mut take: impl FnMut(&[u8])) -> Option<()> {
    let file = Fd::from(openat(CWD, path, OFlags::CLOEXEC, Mode::empty()).ok()?);
    let mut piece = [0; 4096];
    while let size @ 1.. = retry_on_intr(|| rustix::io::read(&file, &mut piece)).ok()? {
        take(&piece[..size]);
    }
    Some(())
}
