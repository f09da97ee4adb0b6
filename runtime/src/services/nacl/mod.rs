//! Native Client's service runtime, on top of the handlers of the Linux calls.
//!
//! Every argument and result has 32 bits on both targets, so a pointer is always an offset. The
//! error numbers, and the flags that are let through, have Linux's values.

mod sync;

use super::call::{Call, Reply, fail, refuse};
use super::linux::Timespec;
use crate::core::crossing::Registers;
use crate::core::memory::Transfer;
use crate::core::os::PAGE;
use halite_verifier::Target;
use halite_verifier::layout::BUNDLE_SIZE;
use libc::*;
use std::io::IsTerminal;
use std::os::fd::AsFd;

const CWD: u64 = AT_FDCWD as u64;
const OPEN_FLAGS: u64 = (O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_DIRECTORY) as u64;
const MAP_FLAGS: c_int = MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS;
/// The size of a page, as far as the guest's mappings go.
const MAP_UNIT: u64 = 64 << 10;

/// Defines `service`. Each row has a service's number, name, arguments and handler.
macro_rules! services {
    ($call:ident: $($number:literal $name:ident($($argument:ident),*) => $handler:expr,)*) => {
        impl Call<'_> {
            fn service(&self, number: u32) -> Reply {
                let $call = self;
                match number {
                    $($number => {
                        let [$($argument),*] = self.arguments()?;
                        self.traced(stringify!($name), &[$(stringify!($argument)),*], &[$($argument),*], || $handler)
                    })*
                    _ => self.traced("service", &["count"], &[number.into()], || {
                        refuse(ENOSYS, "the sandbox does not serve this call")
                    }),
                }
            }
        }
    };
}

services! { c:
    1 null() => Ok(0),

    8 dup(fd) => c.duplicate(fd, 0, false),
    9 dup2(fd, new_fd) => c.duplicate_onto(fd, new_fd, None),
    10 open(path, flags, mode) => c.open(CWD, path, flags & OPEN_FLAGS, mode),
    11 close(fd) => c.close_object(fd).unwrap_or_else(|| c.close(fd)),
    12 read(fd, buffer, size) => c.transfer(Transfer::Read(None), fd, buffer, size),
    13 write(fd, buffer, size) => c.transfer(Transfer::Write(None), fd, buffer, size),
    14 lseek(fd, address, whence) => c.store(address, &c.seek(fd, c.load(address)?, whence)?),
    19 isatty(fd) => c.is_terminal(fd),
    49 unlink(path) => c.unlink(CWD, path, 0),

    20 brk(address) => c.brk(address),
    21 mmap(address, size, access, flags, fd, offset_address) =>
        c.map_units(address, size, access as c_int, flags as c_int & MAP_FLAGS, [fd, offset_address]),
    22 munmap(address, size) => c.munmap(address, size.next_multiple_of(MAP_UNIT)),
    24 mprotect(address, size, access) => c.mprotect(address, size.next_multiple_of(MAP_UNIT), access as c_int),

    30 exit(status) => c.exit(status as c_int),
    31 getpid() => Ok(c.process_id().into()),
    32 sched_yield() => c.yield_processor(),
    33 sysconf(resource, buffer) => c.configuration(resource, buffer),
    150 get_random_bytes(buffer, size) => c.fill_randomly(buffer, size),

    40 gettimeofday(buffer) => c.store_time(buffer, c.read_clock(CLOCK_REALTIME as u64)?, 1000),
    41 clock() => c.read_clock(CLOCK_PROCESS_CPUTIME_ID as u64)
        .map(|[seconds, nanoseconds]| (seconds * 1_000_000 + nanoseconds / 1000) as u64),
    42 nanosleep(timeout) => c.sleep(CLOCK_MONOTONIC as u64, 0, c.load_time(timeout)?, 0),
    43 clock_getres(clock, buffer) => c.store_time(buffer, c.resolution(clock)?, 1),
    44 clock_gettime(clock, buffer) => c.store_time(buffer, c.read_clock(clock)?, 1),

    70 mutex_create() => c.create_mutex(),
    71 mutex_lock(id) => c.lock_mutex(id),
    72 mutex_trylock(id) => c.try_mutex(id),
    73 mutex_unlock(id) => c.unlock_mutex(id),
    74 cond_create() => c.create_condition(),
    75 cond_wait(id, mutex) => c.await_condition(id, mutex, None),
    76 cond_signal(id) => c.signal_condition(id, 1),
    77 cond_broadcast(id) => c.signal_condition(id, c_int::MAX),
    79 cond_timed_wait_abs(id, mutex, deadline) => c.await_condition(id, mutex, Some(c.load_time(deadline)?)),
    120 futex_wait_abs(address, value, deadline) => c.await_word(address, value, deadline),
    121 futex_wake(address, count) => c.futex(address, FUTEX_WAKE, [count.min(c_int::MAX as u64), 0, 0, 0]),

    80 thread_create(function, stack, pointer) => c.create_thread(function, stack, pointer),
    81 thread_exit(address) => c.set_id_address(address).and_then(|_| c.exit_thread(0)),
    82 tls_init(pointer) => c.set_thread_pointer(pointer),
    84 tls_get() => Ok(c.thread.parked().pointer.into()),
}

/// Serves a call of a service, and returns its result.
pub(super) fn serve(call: &Call) -> u64 {
    let reply = if call.thread.is_stopped() { fail(EINTR) } else { call.service(call.registers.rax as u32) };
    reply.map_or_else(|failure| -failure.errno as u32, |value| value as u32).into()
}

impl Call<'_> {
    #[inline(always)]
    fn arguments<const N: usize>(&self) -> Reply<[u64; N]> {
        let r = self.registers;
        let words: [u32; N] = match self.thread.target() {
            Target::Nacl32 => self.load((r.rsp as u32).into())?,
            _ => std::array::from_fn(|index| [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9][index] as u32),
        };
        Ok(words.map(u64::from))
    }

    #[inline(always)]
    fn traced(&self, name: &str, parameters: &[&str], arguments: &[u64], handler: impl FnOnce() -> Reply) -> Reply {
        let traced = self.policy().trace.then(|| self.describe(name, parameters, arguments));
        let reply = handler();
        traced.inspect(|description| self.trace(description, reply));
        reply
    }

    /// `mmap`, of whole units that start on one.
    fn map_units(&self, mut address: u64, size: u64, access: c_int, flags: c_int, [fd, offset]: [u64; 2]) -> Reply {
        let size = size.next_multiple_of(MAP_UNIT);
        let offset = if flags & MAP_ANONYMOUS == 0 { self.load(offset)? } else { 0 };
        if flags & MAP_FIXED != 0 {
            return self.mmap(address, size, access, flags, [fd, offset]);
        }
        loop {
            address = self.memory().pages().find_free(size + MAP_UNIT - PAGE)?.start.next_multiple_of(MAP_UNIT);
            match self.mmap(address, size, access, flags | MAP_FIXED_NOREPLACE, [fd, offset]) {
                // Another thread took the place first.
                Err(failure) if failure.errno == EEXIST && !self.thread.is_stopped() => {}
                reply => return reply,
            }
        }
    }

    fn is_terminal(&self, fd: u64) -> Reply {
        if self.host_file(fd, ENOTTY)?.as_fd().is_terminal() { Ok(1) } else { fail(ENOTTY) }
    }

    fn configuration(&self, name: u64, buffer: u64) -> Reply {
        match name {
            1 => self.store(buffer, &rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count())),
            2 => self.store(buffer, &(MAP_UNIT as u32)),
            _ => fail(EINVAL),
        }
    }

    fn fill_randomly(&self, buffer: u64, size: u64) -> Reply {
        let mut done = 0;
        while done < size && !self.thread.is_stopped() {
            done += self.random(buffer + done, size - done, 0)?;
        }
        Ok(0)
    }

    /// Reads 64 bits of seconds and 32 of nanoseconds.
    fn load_time(&self, address: u64) -> Reply<Timespec> {
        Ok([self.load(address)?, self.load::<i32>(address + 8)?.into()])
    }

    /// Writes a time whose fraction counts in this `unit` of nanoseconds, unless `address` is null.
    fn store_time(&self, address: u64, [seconds, nanoseconds]: Timespec, unit: i64) -> Reply {
        self.store_optional(address, &[seconds as i32, (seconds >> 32) as i32, (nanoseconds / unit) as i32])
    }

    fn create_thread(&self, function: u64, stack: u64, pointer: u64) -> Reply {
        if !function.is_multiple_of(BUNDLE_SIZE.into()) || !self.thread.sandbox.code.text.contains(&function) {
            return fail(EFAULT);
        }
        // The stack is to look as it does after a call.
        let word = self.thread.target().word_size();
        let stack = ((stack as u32).wrapping_add(word) & !15).wrapping_sub(word);
        let registers = Registers { pc: function, rsp: stack.into(), ..Registers::default() };
        self.start_thread(self.admit_thread()?, pointer as u32, registers).map(|_| 0)
    }
}
