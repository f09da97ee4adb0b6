//! Raw Linux calls that the rest of the runtime builds on.

use crate::{Error, Result};
use std::ffi::{CStr, c_int, c_long};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};

/// The size of a page.
pub(crate) const PAGE: u64 = halite_verifier::layout::PAGE_SIZE as u64;
/// Readable and writable.
pub(crate) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
/// Readable and executable.
pub(crate) const READ_EXECUTE: c_int = libc::PROT_READ | libc::PROT_EXEC;
/// Private zeroed memory that counts against no commit limit.
pub(crate) const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// A Linux error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub c_int);

impl Errno {
    /// Explains this as a failure to do `action`, naming the kernel limit if one was reached.
    pub fn during(self, action: &'static str) -> Error {
        if self.0 == libc::ENOMEM
            && let Some(limit) = exhausted_map_count()
        {
            return Error::MapCount(limit);
        }
        Error::system(action)(io::Error::from_raw_os_error(self.0))
    }
}

/// `vm.max_map_count`, if the process has all but reached it.
fn exhausted_map_count() -> Option<usize> {
    use io::BufRead;
    let limit = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?;
    let limit: usize = limit.trim().parse().ok()?;
    // Line by line, because no large buffer can be mapped at the limit.
    let maps = io::BufReader::new(File::open("/proc/self/maps").ok()?);
    (maps.split(b'\n').count() + 16 >= limit).then_some(limit)
}

/// Makes a system call, leaving `errno` alone. Async-signal-safe.
///
/// # Safety
///
/// The call must not break Rust's assumptions about memory that it is given or unmaps.
#[inline]
pub(crate) unsafe fn syscall<const N: usize>(number: c_long, arguments: [u64; N]) -> Result<u64, Errno> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: i64;
    // SAFETY: this is the kernel's calling convention; the caller answers for the call's effects.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    match result {
        -4095..0 => Err(Errno(-result as c_int)),
        _ => Ok(result as u64),
    }
}

/// The address of `value`, for the kernel to read.
pub(crate) fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

/// The address of `value`, for the kernel to write.
pub(crate) fn address_of_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

/// `mmap`, of `file` at an offset if there is one.
///
/// # Safety
///
/// With `MAP_FIXED`, the caller owns the range and no Rust reference points into it.
pub(crate) unsafe fn map(
    address: u64,
    size: u64,
    protection: c_int,
    flags: c_int,
    file: Option<(c_int, u64)>,
) -> Result<u64, Errno> {
    let (descriptor, offset) = file.unwrap_or((-1, 0));
    let (protection, flags, descriptor) = (protection as u64, flags as u64, descriptor as u64);
    let arguments = [address, size, protection, flags, descriptor, offset];
    // SAFETY: passed on to the caller.
    unsafe { syscall(libc::SYS_mmap, arguments) }
}

/// `munmap`. It can fail only by splitting a mapping at the kernel's limit, which leaks the range.
///
/// # Safety
///
/// The caller owns the range and nothing uses it any more.
pub(crate) unsafe fn unmap(address: u64, size: u64) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(libc::SYS_munmap, [address, size]) };
}

/// An in-memory file that holds `parts` end to end and can never change.
pub(crate) fn sealed_file(name: &CStr, parts: &[&[u8]]) -> Result<File> {
    Unsealed::new(name)?.seal(parts)
}

/// An in-memory file that is yet to be written.
pub(crate) struct Unsealed(File);

impl Unsealed {
    const ACTION: &str = "create an in-memory file";

    pub fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string.
        match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) } {
            -1 => Err(Error::system(Self::ACTION)(io::Error::last_os_error())),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
        }
    }

    /// Gets pages for `size` bytes in advance, which is most of the work of writing them.
    pub fn reserve(&self, size: usize) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::fallocate(self.0.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, size as i64) };
    }

    /// Writes `parts` end to end, and forbids any change.
    pub fn seal(mut self, parts: &[&[u8]]) -> Result<File> {
        const SEALS: c_int = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL;
        parts.iter().try_for_each(|part| self.0.write_all(part)).map_err(Error::system(Self::ACTION))?;
        // SAFETY: this command takes no pointer.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_ADD_SEALS, SEALS) } {
            0 => Ok(self.0),
            _ => Err(Error::system(Self::ACTION)(io::Error::last_os_error())),
        }
    }
}

/// Locks `mutex`. No host code runs under the runtime's locks, so poisoning means nothing.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}

/// A set of processors.
#[derive(Clone, Copy)]
pub(crate) struct Processors(pub libc::cpu_set_t);

impl Processors {
    /// Those that this thread may run on, or none if the kernel has too many to say.
    pub fn allowed() -> Self {
        // SAFETY: zeros are an empty set, and no more than the given size is written.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &mut set);
            Self(set)
        }
    }

    /// How many there are, but at least one.
    pub fn count(&self) -> usize {
        // SAFETY: this only reads the set.
        unsafe { libc::CPU_COUNT(&self.0) }.max(1) as usize
    }

    /// The same, but for the one that this thread is on.
    pub fn without_current(mut self) -> Self {
        // SAFETY: the first call takes no pointer, and the second gets a number that is in the set's range.
        unsafe {
            if let current @ 0..libc::CPU_SETSIZE = libc::sched_getcpu() {
                libc::CPU_CLR(current as usize, &mut self.0);
            }
        }
        self
    }
}
