//! Every system call that a guest may make, and its handler.

use super::time::{read_clock, resolution};
use crate::core::memory::Query;
use crate::core::memory::Transfer::{Entries, Read, Write};
use crate::services::call::{Call, Reply, refuse};
use libc::*;
use rustix::{fs, process};
use std::os::fd::AsFd;

const CWD: u64 = AT_FDCWD as u64;
const NO_FOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
const CREATE: u64 = (O_CREAT | O_WRONLY | O_TRUNC) as u64;

const NO_PROCESSES: &str = "a guest cannot start or control processes";
const NO_SOCKETS: &str = "a guest has no sockets";
const NO_OWNERS: &str = "a guest cannot change owners or make devices";

/// Defines `dispatch` and `describe`. Each row names a call, its arguments and its handler.
/// The trace prints an argument according to its name.
macro_rules! calls {
    ($call:ident: $($name:ident($($argument:ident),*) => $handler:expr,)*) => {
        impl Call<'_> {
            #[allow(non_upper_case_globals, unused_variables)]
            #[inline(always)]
            pub(super) fn dispatch(&self, number: c_long, arguments: [u64; 6]) -> Reply {
                let $call = self;
                match number {
                    $($name => {
                        let [$($argument,)* ..] = arguments;
                        $handler
                    })*
                    _ => refuse(ENOSYS, "the sandbox does not serve this call"),
                }
            }
        }

        /// The name of a call and of its arguments.
        #[allow(non_upper_case_globals)]
        pub(super) fn describe(number: c_long) -> Option<(&'static str, &'static [&'static str])> {
            match number {
                $($name => Some((&stringify!($name)["SYS_".len()..], &[$(stringify!($argument)),*])),)*
                _ => None,
            }
        }
    };
}

calls! { c:
    // Descriptors
    SYS_read(fd, buffer, size) => c.transfer(Read(None), fd, buffer, size),
    SYS_write(fd, buffer, size) => c.transfer(Write(None), fd, buffer, size),
    SYS_pread64(fd, buffer, size, offset) => c.transfer(Read(Some(offset)), fd, buffer, size),
    SYS_pwrite64(fd, buffer, size, offset) => c.transfer(Write(Some(offset)), fd, buffer, size),
    SYS_getdents64(fd, buffer, size) => c.transfer(Entries, fd, buffer, (size as u32).into()),
    SYS_readv(fd, vector, count) => c.transfer_vector(Read(None), fd, vector, count),
    SYS_writev(fd, vector, count) => c.transfer_vector(Write(None), fd, vector, count),
    SYS_preadv(fd, vector, count, offset) => c.transfer_vector(Read(Some(offset)), fd, vector, count),
    SYS_pwritev(fd, vector, count, offset) => c.transfer_vector(Write(Some(offset)), fd, vector, count),
    SYS_lseek(fd, offset, whence) => c.seek(fd, offset, whence),
    SYS_ftruncate(fd, size) => c.resize(&*c.file(fd)?, |file| fs::ftruncate(file, size)),
    SYS_fallocate(fd, flags, offset, size) => c.allocate(fd, flags, offset, size),
    SYS_fadvise64(fd, offset, size, advice) => c.advise(fd, offset, size, advice),
    SYS_fsync(fd) => c.on_file(fd, |file| fs::fsync(file)),
    SYS_fdatasync(fd) => c.on_file(fd, |file| fs::fdatasync(file)),
    SYS_flock(fd, operation) => c.flock(fd, operation as c_int),
    SYS_fstat(fd, buffer) => c.with_file(fd, |file| c.query(Query::Status(file.as_fd()), buffer)),
    SYS_fstatfs(fd, buffer) => c.with_file(fd, |file| c.query(Query::FileSystem(file.as_fd()), buffer)),
    SYS_fcntl(fd, operation, argument) => c.fcntl(fd, operation as c_int, argument),
    SYS_ioctl(fd, request, argument) => c.ioctl(fd, request as u32, argument),
    SYS_close(fd) => c.close(fd),
    SYS_dup(fd) => c.duplicate(fd, 0, false),
    SYS_dup2(fd, new_fd) => c.duplicate_onto(fd, new_fd, None),
    SYS_dup3(fd, new_fd, flags) => c.duplicate_onto(fd, new_fd, Some(flags as c_int)),
    SYS_pipe(buffer) => c.pipe(buffer, 0),
    SYS_pipe2(buffer, flags) => c.pipe(buffer, flags as c_int),
    SYS_eventfd2(count, flags) => c.eventfd(count, flags as c_int),
    SYS_poll(vector, count, milliseconds) => c.poll(vector, count, milliseconds as c_int),
    SYS_ppoll(vector, count, timeout) => c.ppoll(vector, count, timeout),
    SYS_select(count, read, write, except, timeout) => c.select(count, [read, write, except], timeout, 1000),
    SYS_pselect6(count, read, write, except, timeout) => c.select(count, [read, write, except], timeout, 1),

    // Paths
    SYS_open(path, flags, mode) => c.open(CWD, path, flags, mode),
    SYS_creat(path, mode) => c.open(CWD, path, CREATE, mode),
    SYS_openat(fd, path, flags, mode) => c.open(fd, path, flags, mode),
    SYS_stat(path, buffer) => c.stat(CWD, path, buffer, 0),
    SYS_lstat(path, buffer) => c.stat(CWD, path, buffer, NO_FOLLOW),
    SYS_newfstatat(fd, path, buffer, flags) => c.stat(fd, path, buffer, flags),
    SYS_statx(fd, path, flags, mask, buffer) => c.statx(fd, path, flags, mask, buffer),
    SYS_statfs(path, buffer) => c.statfs(path, buffer),
    SYS_access(path, mode) => c.access(CWD, path, mode, 0),
    SYS_faccessat(fd, path, mode) => c.access(fd, path, mode, 0),
    SYS_faccessat2(fd, path, mode, flags) => c.access(fd, path, mode, flags),
    SYS_readlink(path, buffer, size) => c.read_link(CWD, path, buffer, size),
    SYS_readlinkat(fd, path, buffer, size) => c.read_link(fd, path, buffer, size),
    SYS_mkdir(path, mode) => c.make_directory(CWD, path, mode),
    SYS_mkdirat(fd, path, mode) => c.make_directory(fd, path, mode),
    SYS_rmdir(path) => c.unlink(CWD, path, AT_REMOVEDIR as u64),
    SYS_unlink(path) => c.unlink(CWD, path, 0),
    SYS_unlinkat(fd, path, flags) => c.unlink(fd, path, flags),
    SYS_rename(path, new_path) => c.rename([CWD, path], [CWD, new_path], 0),
    SYS_renameat(fd, path, new_fd, new_path) => c.rename([fd, path], [new_fd, new_path], 0),
    SYS_renameat2(fd, path, new_fd, new_path, flags) => c.rename([fd, path], [new_fd, new_path], flags),
    SYS_link(path, new_path) => c.link([CWD, path], [CWD, new_path], 0),
    SYS_linkat(fd, path, new_fd, new_path, flags) => c.link([fd, path], [new_fd, new_path], flags),
    SYS_symlink(path, new_path) => c.symlink(path, CWD, new_path),
    SYS_symlinkat(path, new_fd, new_path) => c.symlink(path, new_fd, new_path),
    SYS_truncate(path, size) => c.truncate(path, size),
    SYS_chmod(path, mode) => c.change_mode(CWD, Some(path), mode),
    SYS_fchmod(fd, mode) => c.change_mode(fd, None, mode),
    SYS_fchmodat(fd, path, mode) => c.change_mode(fd, Some(path), mode),
    SYS_utimensat(fd, path, times, flags) => c.change_times(fd, path, times, flags),
    SYS_getcwd(buffer, size) => c.current_directory(buffer, size),
    SYS_chdir(path) => c.change_directory(CWD, Some(path)),
    SYS_fchdir(fd) => c.change_directory(fd, None),
    SYS_umask(mode) => c.umask(mode),

    // Memory
    SYS_brk(address) => c.brk(address),
    SYS_mmap(address, size, access, flags, fd, offset) =>
        c.mmap(address, size, access as c_int, flags as c_int, [fd, offset]),
    SYS_munmap(address, size) => c.munmap(address, size),
    SYS_mprotect(address, size, access) => c.mprotect(address, size, access as c_int),
    SYS_mremap(address, size, new_size, flags) => c.mremap(address, size, new_size, flags as c_int),
    SYS_madvise(address, size, advice) => c.madvise(address, size, advice as c_int),
    SYS_msync(address, size, flags) => c.msync(address, size, flags),

    // Time
    SYS_clock_gettime(clock, buffer) => c.store(buffer, &read_clock(clock)?),
    SYS_clock_getres(clock, buffer) => c.store_optional(buffer, &resolution(clock)?),
    SYS_gettimeofday(buffer, zone) => c.time_of_day(buffer, zone),
    SYS_time(buffer) => c.seconds(buffer),
    SYS_nanosleep(timeout) => c.sleep(CLOCK_MONOTONIC as u64, 0, timeout),
    SYS_clock_nanosleep(clock, flags, timeout) => c.sleep(clock, flags, timeout),
    SYS_times(buffer) => c.query(Query::Times, buffer),
    SYS_getrusage(who, buffer) => c.resource_usage(who, buffer),

    // Threads
    SYS_clone(flags, stack, parent, child, pointer) => c.clone_thread(flags, stack, [parent, child], pointer),
    SYS_exit(status) => c.exit_thread(status as c_int),
    SYS_futex(address, operation, value, timeout, other, mask) =>
        c.futex(address, operation as c_int, [value, timeout, other, mask]),
    SYS_arch_prctl(request, address) => c.arch_prctl(request as c_int, address),
    SYS_set_tid_address(address) => c.set_id_address(address),
    SYS_set_robust_list(address, size) => Ok(0),
    SYS_gettid() => Ok(c.task.state().id.into()),
    SYS_prctl(operation, argument) => c.prctl(operation as c_int, argument),
    SYS_sched_yield() => c.yield_processor(),
    SYS_sched_getaffinity(id, size, buffer) => c.query(Query::Affinity(size as u32), buffer),
    SYS_getcpu(processor, node) => c.processor(processor, node),

    // Signals
    SYS_rt_sigaction(signal, new, old, size) => c.signal_action(signal, new, old),
    SYS_rt_sigprocmask(operation, new, old, size) => c.signal_mask(operation as c_int, new, old),
    SYS_rt_sigpending(buffer, size) => c.store(buffer, &c.task.state().pending),
    SYS_sigaltstack(new, old) => c.signal_stack(old),
    SYS_kill(id, signal) => c.kill(Some(id), signal),
    SYS_tgkill(id, thread_id, signal) => c.kill(Some(id), signal),
    SYS_tkill(thread_id, signal) => c.kill(None, signal),
    SYS_pause() => c.pause(),

    // The process
    SYS_exit_group(status) => c.exit(status as c_int),
    SYS_getpid() => Ok(c.process_id().into()),
    SYS_getppid() => Ok(1),
    SYS_getuid() => Ok(process::getuid().as_raw().into()),
    SYS_geteuid() => Ok(process::geteuid().as_raw().into()),
    SYS_getgid() => Ok(process::getgid().as_raw().into()),
    SYS_getegid() => Ok(process::getegid().as_raw().into()),
    SYS_uname(buffer) => c.uname(buffer),
    SYS_sysinfo(buffer) => c.system_info(buffer),
    SYS_getrlimit(resource, old) => c.resource_limit(resource, 0, old),
    SYS_setrlimit(resource, new) => c.resource_limit(resource, new, 0),
    SYS_prlimit64(id, resource, new, old) => c.resource_limit(resource, new, old),
    SYS_getrandom(buffer, size, flags) => c.random(buffer, size, flags),

    // Refused, but common enough to deserve a name and a reason in the trace
    SYS_rseq(address) => refuse(ENOSYS, "it would let the kernel redirect the program counter"),
    SYS_clone3(address) => refuse(ENOSYS, "threads are made with clone"),
    SYS_copy_file_range(fd) => refuse(ENOSYS, "files are copied with read and write"),
    SYS_sendfile(fd) => refuse(ENOSYS, "files are copied with read and write"),
    SYS_fork() => refuse(EPERM, NO_PROCESSES),
    SYS_vfork() => refuse(EPERM, NO_PROCESSES),
    SYS_execve(path) => refuse(EPERM, NO_PROCESSES),
    SYS_wait4(id) => refuse(EPERM, NO_PROCESSES),
    SYS_ptrace() => refuse(EPERM, NO_PROCESSES),
    SYS_socket() => refuse(EPERM, NO_SOCKETS),
    SYS_socketpair() => refuse(EPERM, NO_SOCKETS),
    SYS_connect(fd) => refuse(EPERM, NO_SOCKETS),
    SYS_chown(path) => refuse(EPERM, NO_OWNERS),
    SYS_lchown(path) => refuse(EPERM, NO_OWNERS),
    SYS_fchown(fd) => refuse(EPERM, NO_OWNERS),
    SYS_fchownat(fd, path) => refuse(EPERM, NO_OWNERS),
    SYS_mknodat(fd, path) => refuse(EPERM, NO_OWNERS),
    SYS_alarm(count) => refuse(ENOSYS, "no guest signal handler ever runs"),
    SYS_setitimer() => refuse(ENOSYS, "no guest signal handler ever runs"),
}
