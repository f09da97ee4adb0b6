//! Every system call that a guest may make, and its handler.

use super::memory::NO_LOCKING;
use super::sockets::NO_NETWORK;
use super::threads::NO_PROCESSES;
use super::time::{Countdown, from_milliseconds};
use crate::core::memory::Query;
use crate::core::memory::Transfer::{Entries, Read, Write};
use crate::services::call::{Call, Reply, fail, refuse};
use libc::*;
use rustix::{fs, process};

const CWD: u64 = AT_FDCWD as u64;
const NO_FOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
const CREATE: u64 = (O_CREAT | O_WRONLY | O_TRUNC) as u64;

#[expect(non_upper_case_globals)]
const SYS_save_vectors: c_long = halite_verifier::layout::SAVE_VECTORS as c_long;
#[expect(non_upper_case_globals)]
const SYS_restore_vectors: c_long = halite_verifier::layout::RESTORE_VECTORS as c_long;

const NO_OTHER_PROCESS: &str = "a guest has no other process to wait for or to control";
const NO_ATTRIBUTES: &str = "a guest cannot change extended attributes";
const NO_SCHEDULING: &str = "the host schedules a guest's threads";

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
    SYS_preadv2(fd, vector, count, offset, high, flags) => c.transfer_with_flags(Read, [fd, vector, count, offset, high, flags]),
    SYS_pwritev2(fd, vector, count, offset, high, flags) =>
        c.transfer_with_flags(Write, [fd, vector, count, offset, high, flags]),
    SYS_lseek(fd, offset, whence) => c.seek(fd, offset, whence),
    SYS_ftruncate(fd, size) => if (size as i64) < 0 { fail(EINVAL) } else { c.resize(&c.file(fd)?, size) },
    SYS_fallocate(fd, flags, offset, size) => c.allocate(fd, flags, offset, size),
    SYS_fadvise64(fd, offset, size, advice) => c.advise(fd, offset, size, advice),
    SYS_fsync(fd) => c.on_file(fd, |file| fs::fsync(file)),
    SYS_fdatasync(fd) => c.on_file(fd, |file| fs::fdatasync(file)),
    SYS_syncfs(fd) => c.sync_file_system(&c.file(fd)?),
    SYS_sync() => c.sync_grants(),
    SYS_flock(fd, operation) => c.flock(fd, operation as c_int),
    SYS_fstat(fd, buffer) => c.with_file(fd, |file| c.status(file, buffer)),
    SYS_fstatfs(fd, buffer) => c.file_system(&c.file(fd)?, buffer),
    SYS_fcntl(fd, operation, argument) => c.fcntl(fd, operation as c_int, argument),
    SYS_ioctl(fd, request, argument) => c.ioctl(fd, request as u32, argument),
    SYS_close(fd) => c.close(fd),
    SYS_close_range(fd, last, flags) => c.close_range(fd as u32, last as u32, flags as u32),
    SYS_dup(fd) => c.duplicate(fd, 0, false),
    SYS_dup2(fd, new_fd) => c.duplicate_onto(fd, new_fd, None),
    SYS_dup3(fd, new_fd, flags) => c.duplicate_onto(fd, new_fd, Some(flags as c_int)),
    SYS_pipe(buffer) => c.pipe(buffer, 0),
    SYS_pipe2(buffer, flags) => c.pipe(buffer, flags as c_int),
    SYS_eventfd2(count, flags) => c.eventfd(count, flags as c_int),
    SYS_memfd_create(path, flags) => c.create_memory_file(path, flags as u32),
    SYS_socketpair(family, kind, protocol, buffer) => c.socket_pair(family as c_int, kind as c_int, protocol as c_int, buffer),
    SYS_sendto(fd, buffer, size, flags, address) => c.send(fd, buffer, size, flags as c_int, address),
    SYS_recvfrom(fd, buffer, size, flags, address, address_size) => c.receive(fd, buffer, size, flags as c_int, address_size),
    SYS_shutdown(fd, operation) => c.shut_down(fd, operation as c_int),

    // Waiting for descriptors
    SYS_poll(vector, count, milliseconds) =>
        c.poll(vector, count, &Countdown::start(from_milliseconds(milliseconds as c_int))?),
    SYS_ppoll(vector, count, timeout, set, size) =>
        c.counting_down(timeout, 1, |time| c.with_mask(set, size, || c.poll(vector, count, time))),
    SYS_select(count, read, write, except, timeout) =>
        c.counting_down(timeout, 1000, |time| c.select(count as c_int, [read, write, except], time)),
    SYS_pselect6(count, read, write, except, timeout, mask) => {
        let ([set, size], sets) = (c.load_optional::<[u64; 2]>(mask)?.unwrap_or_default(), [read, write, except]);
        c.counting_down(timeout, 1, |time| c.with_mask(set, size, || c.select(count as c_int, sets, time)))
    },
    SYS_epoll_create(count) => if count as c_int > 0 { c.create_epoll(0) } else { fail(EINVAL) },
    SYS_epoll_create1(flags) => c.create_epoll(flags as c_int),
    SYS_epoll_ctl(fd, operation, new_fd, event) => c.control_epoll(fd, operation as c_int, new_fd, event),
    SYS_epoll_wait(fd, buffer, count, milliseconds) =>
        c.await_epoll(fd, buffer, count as c_int, from_milliseconds(milliseconds as c_int)),
    SYS_epoll_pwait(fd, buffer, count, milliseconds, set, size) =>
        c.with_mask(set, size, || c.await_epoll(fd, buffer, count as c_int, from_milliseconds(milliseconds as c_int))),
    SYS_epoll_pwait2(fd, buffer, count, timeout, set, size) =>
        c.with_mask(set, size, || c.await_epoll(fd, buffer, count as c_int, c.load_optional(timeout)?)),

    // Paths
    SYS_open(path, flags, mode) => c.open(CWD, path, flags, mode),
    SYS_creat(path, mode) => c.open(CWD, path, CREATE, mode),
    SYS_openat(fd, path, flags, mode) => c.open(fd, path, flags, mode),
    SYS_stat(path, buffer) => c.stat(CWD, path, buffer, 0),
    SYS_lstat(path, buffer) => c.stat(CWD, path, buffer, NO_FOLLOW),
    SYS_newfstatat(fd, path, buffer, flags) => c.stat(fd, path, buffer, flags),
    SYS_statx(fd, path, flags, mask, buffer) => c.statx(fd, path, flags, mask, buffer),
    SYS_statfs(path, buffer) => c.file_system(&c.inspect(CWD, path, 0)?, buffer),
    SYS_access(path, mode) => c.access(CWD, path, mode, 0),
    SYS_faccessat(fd, path, mode) => c.access(fd, path, mode, 0),
    SYS_faccessat2(fd, path, mode, flags) => c.access(fd, path, mode, flags),
    SYS_readlink(path, buffer, size) => c.read_link(CWD, path, buffer, size),
    SYS_readlinkat(fd, path, buffer, size) => c.read_link(fd, path, buffer, size),
    SYS_mkdir(path, mode) => c.make_directory(CWD, path, mode),
    SYS_mkdirat(fd, path, mode) => c.make_directory(fd, path, mode),
    SYS_mknod(path, mode) => c.make_node(CWD, path, mode),
    SYS_mknodat(fd, path, mode) => c.make_node(fd, path, mode),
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
    SYS_chown(path, user, group) => c.change_owner(CWD, Some(path), [user, group], 0),
    SYS_lchown(path, user, group) => c.change_owner(CWD, Some(path), [user, group], NO_FOLLOW),
    SYS_fchown(fd, user, group) => c.change_owner(fd, None, [user, group], 0),
    SYS_fchownat(fd, path, user, group, flags) => c.change_owner(fd, Some(path), [user, group], flags),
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
    SYS_mremap(address, size, new_size, flags, target) => c.mremap([address, size, new_size], flags as c_int, target),
    SYS_madvise(address, size, advice) => c.madvise(address, size, advice as c_int),
    SYS_msync(address, size, flags) => c.msync(address, size, flags),

    // Time
    SYS_clock_gettime(clock, buffer) => c.store(buffer, &c.read_clock(clock)?),
    SYS_clock_getres(clock, buffer) => c.store_optional(buffer, &c.resolution(clock)?),
    SYS_gettimeofday(buffer, zone) => c.time_of_day(buffer, zone),
    SYS_time(buffer) => c.seconds(buffer),
    SYS_nanosleep(timeout, rest) => c.sleep(CLOCK_MONOTONIC as u64, 0, c.load(timeout)?, rest),
    SYS_clock_nanosleep(clock, flags, timeout, rest) => c.sleep(clock, flags, c.load(timeout)?, rest),
    SYS_times(buffer) => c.times(buffer),
    SYS_getrusage(who, buffer) => c.resource_usage(who, buffer),

    // Timers
    SYS_alarm(count) => c.alarm(count as u32),
    SYS_getitimer(which, old) => c.interval_timer(which as c_int, None, old),
    SYS_setitimer(which, new, old) => c.interval_timer(which as c_int, Some(new), old),
    SYS_timer_create(clock, event, buffer) => c.create_timer(clock, event, buffer),
    SYS_timer_settime(id, flags, new, old) => c.set_timer(id, flags as c_int, new, old),
    SYS_timer_gettime(id, buffer) => c.read_timer(id, buffer),
    SYS_timer_getoverrun(id) => Ok(c.timer(id, None)?.overruns()),
    SYS_timer_delete(id) => c.delete_timer(id),
    SYS_timerfd_create(clock, flags) => c.create_timer_file(clock as c_int, flags as c_int),
    SYS_timerfd_settime(fd, flags, new, old) => c.timer_file(fd, Some([flags, new]), old),
    SYS_timerfd_gettime(fd, buffer) => c.timer_file(fd, None, buffer),

    // Threads
    SYS_clone(flags, stack, parent, child, pointer) => c.clone_thread(flags, stack, [parent, child], pointer),
    SYS_exit(status) => c.exit_thread(status as c_int),
    SYS_futex(address, operation, value, timeout, other, mask) =>
        c.futex(address, operation as c_int, [value, timeout, other, mask]),
    SYS_arch_prctl(request, address) => c.arch_prctl(request as c_int, address),
    SYS_set_tid_address(address) => c.set_id_address(address),
    SYS_set_robust_list(address, size) => c.set_robust_list(address, size),
    SYS_get_robust_list(id, buffer, size_buffer) => c.robust_list(id as u32, buffer, size_buffer),
    SYS_gettid() => Ok(c.task.state().id.into()),
    SYS_prctl(operation, argument) => c.prctl(operation as c_int, argument),
    SYS_sched_yield() => c.yield_processor(),
    SYS_sched_getaffinity(id, size, buffer) => c.own_thread(id).and_then(|()| c.query(Query::Affinity(size as u32), buffer)),
    SYS_sched_getscheduler(id) => c.own_thread(id).map(|()| SCHED_OTHER as u64),
    SYS_sched_getparam(id, buffer) => c.own_thread(id).and_then(|()| c.store(buffer, &0_i32)),
    SYS_sched_get_priority_min(policy) => Ok(c.priorities(policy)?[0]),
    SYS_sched_get_priority_max(policy) => Ok(c.priorities(policy)?[1]),
    SYS_getcpu(processor, node) => c.processor(processor, node),

    // Extended attributes
    SYS_getxattr(path, name, buffer, size) => c.attribute(CWD, Some(path), 0, [name, buffer, size]),
    SYS_lgetxattr(path, name, buffer, size) => c.attribute(CWD, Some(path), NO_FOLLOW, [name, buffer, size]),
    SYS_fgetxattr(fd, name, buffer, size) => c.attribute(fd, None, 0, [name, buffer, size]),
    SYS_listxattr(path, buffer, size) => c.attribute_names(CWD, Some(path), 0, [buffer, size]),
    SYS_llistxattr(path, buffer, size) => c.attribute_names(CWD, Some(path), NO_FOLLOW, [buffer, size]),
    SYS_flistxattr(fd, buffer, size) => c.attribute_names(fd, None, 0, [buffer, size]),

    // Signals
    SYS_rt_sigaction(signal, new, old, size) => c.signal_action(signal as c_int, new, old, size),
    SYS_rt_sigprocmask(operation, new, old, size) => c.signal_mask(operation as c_int, new, old, size),
    SYS_rt_sigpending(buffer, size) => c.pending_signals(buffer),
    SYS_rt_sigsuspend(set, size) => c.suspend(set, size),
    SYS_rt_sigtimedwait(set, buffer, timeout, size) => c.await_signal(set, buffer, timeout, size),
    SYS_sigaltstack(new, old) => c.signal_stack(new, old),
    SYS_kill(id, signal) => c.kill(Some(id), None, signal as c_int, None),
    SYS_tgkill(id, thread_id, signal) => c.kill(Some(id), Some(thread_id), signal as c_int, None),
    SYS_tkill(thread_id, signal) => c.kill(None, Some(thread_id), signal as c_int, None),
    SYS_rt_sigqueueinfo(id, signal, details) => c.kill(Some(id), None, signal as c_int, Some(details)),
    SYS_rt_tgsigqueueinfo(id, thread_id, signal, details) => c.kill(Some(id), Some(thread_id), signal as c_int, Some(details)),
    SYS_pause() => c.pause(),
    // It has no result: `delivery.rs` replaces all the registers.
    SYS_rt_sigreturn() => Ok(0),

    // The process
    SYS_exit_group(status) => c.exit(status as c_int),
    SYS_getpid() => Ok(c.process_id().into()),
    SYS_getppid() => Ok(1),
    SYS_getpgrp() => Ok(c.process_id().into()),
    SYS_getpgid(id) => c.own_thread(id).map(|()| c.process_id().into()),
    SYS_getsid(id) => c.own_thread(id).map(|()| c.process_id().into()),
    SYS_getuid() => Ok(process::getuid().as_raw().into()),
    SYS_geteuid() => Ok(process::geteuid().as_raw().into()),
    SYS_getgid() => Ok(process::getgid().as_raw().into()),
    SYS_getegid() => Ok(process::getegid().as_raw().into()),
    SYS_getresuid(real, effective, saved) =>
        c.store_ids([real, effective, saved], process::getuid().as_raw(), c.process_owner().0),
    SYS_getresgid(real, effective, saved) =>
        c.store_ids([real, effective, saved], process::getgid().as_raw(), c.process_owner().1),
    SYS_getgroups(count, buffer) => c.groups(count as c_int, buffer),
    SYS_uname(buffer) => c.uname(buffer),
    SYS_sysinfo(buffer) => c.system_info(buffer),
    SYS_getrlimit(resource, old) => c.resource_limit(resource as u32, 0, old),
    SYS_setrlimit(resource, new) => c.resource_limit(resource as u32, new, 0),
    SYS_prlimit64(id, resource, new, old) => c.own_thread(id).and_then(|()| c.resource_limit(resource as u32, new, old)),
    SYS_getrandom(buffer, size, flags) => c.random(buffer, size, flags),

    // Refused, but common enough to deserve a name and a reason in the trace
    // These two are Halite's own. Restoring changes registers, so it is done on the way back.
    SYS_save_vectors(first, second, request) => c.save_asked_vectors(request),
    SYS_restore_vectors(first, second, request) => Ok(0),
    SYS_rseq(address) => refuse(ENOSYS, "it would let the kernel redirect the program counter"),
    SYS_clone3(address) => refuse(ENOSYS, "threads are made with clone"),
    SYS_copy_file_range(fd) => refuse(ENOSYS, "files are copied with read and write"),
    // Callers go on to read and write after this error, which says that the files do not allow the call.
    SYS_sendfile(fd) => refuse(EINVAL, "files are copied with read and write"),
    SYS_fork() => refuse(EPERM, NO_PROCESSES),
    SYS_vfork() => refuse(EPERM, NO_PROCESSES),
    SYS_execve(path) => refuse(EPERM, NO_PROCESSES),
    SYS_wait4(id) => refuse(EPERM, NO_OTHER_PROCESS),
    SYS_ptrace() => refuse(EPERM, NO_OTHER_PROCESS),
    SYS_socket() => refuse(EPERM, NO_NETWORK),
    SYS_connect(fd) => refuse(EPERM, NO_NETWORK),
    SYS_mlock(address, size) => refuse(EPERM, NO_LOCKING),
    SYS_mlockall() => refuse(EPERM, NO_LOCKING),
    SYS_sched_setaffinity(id) => refuse(EPERM, NO_SCHEDULING),
    SYS_sched_setscheduler(id) => refuse(EPERM, NO_SCHEDULING),
    SYS_sched_setparam(id) => refuse(EPERM, NO_SCHEDULING),
    SYS_setxattr(path) => refuse(ENOTSUP, NO_ATTRIBUTES),
    SYS_lsetxattr(path) => refuse(ENOTSUP, NO_ATTRIBUTES),
    SYS_fsetxattr(fd) => refuse(ENOTSUP, NO_ATTRIBUTES),
    SYS_removexattr(path) => refuse(ENOTSUP, NO_ATTRIBUTES),
    SYS_lremovexattr(path) => refuse(ENOTSUP, NO_ATTRIBUTES),
    SYS_fremovexattr(fd) => refuse(ENOTSUP, NO_ATTRIBUTES),
}
