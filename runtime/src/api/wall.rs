//! A second wall, around a process that exists only to run a guest.
//!
//! If the verifier or the runtime had a hole, code that escaped would still be held by the kernel:
//! Landlock keeps it to the granted directories, and seccomp to the calls that the runtime makes.

use super::config::Config;
use crate::core::os::{Errno, install_filter};
use crate::error::{Error, Result};
use crate::services::{DEVICES, host_umask};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset};
use landlock::{RulesetAttr, RulesetCreatedAttr, RulesetStatus};
use libc::*;
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule, TargetArch};
use std::collections::BTreeMap;
use std::io;

/// The calls that the runtime and the libraries below it make, with any arguments.
#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_lseek,
    SYS_getdents64, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_fsync, SYS_fdatasync, SYS_flock, SYS_close,
    SYS_pipe2, SYS_eventfd2, SYS_ppoll, SYS_memfd_create, SYS_recvfrom, SYS_shutdown,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,

    SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_faccessat2, SYS_readlink, SYS_readlinkat,
    SYS_getcwd, SYS_getxattr, SYS_fgetxattr, SYS_listxattr, SYS_flistxattr,

    SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_mremap, SYS_madvise, SYS_msync, SYS_munlock,

    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep,

    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_getcpu, SYS_exit,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigtimedwait, SYS_sigaltstack,
    SYS_restart_syscall,

    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups, SYS_getrandom,
    SYS_exit_group,
];

/// The calls that only a writable directory needs. Landlock does not cover all of them.
#[rustfmt::skip]
const CALLS_THAT_CHANGE: &[c_long] = &[
    SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_fchmodat, SYS_fchmod, SYS_utimensat,
    SYS_mknodat, SYS_syncfs,
];

/// Which parts of the wall this kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wall {
    /// Files outside the granted directories cannot be opened. It takes Linux 5.19.
    pub landlock: bool,
    /// System calls that the runtime does not need fail.
    pub seccomp: bool,
}

/// Takes from this thread, and the threads that it starts, all that [`crate::run`] does not need
/// for `config`. That cannot be undone, so open the module first. Other threads stay outside the
/// wall, within reach of code that escapes, so join them all before a guest runs.
pub fn confine_process(config: &Config) -> Result<Wall> {
    // Inside the wall, only what is read now is known.
    host_umask(true);
    // Both walls require this.
    rustix::thread::set_no_new_privs(true).map_err(Error::system("give up privileges"))?;
    let landlock = restrict_files(config).map_err(Error::system("set up Landlock"))?;
    match install_filter(&filter(config).map_err(io::Error::other).map_err(Error::system("compile a seccomp filter"))?)
    {
        Ok(()) => Ok(Wall { landlock, seccomp: true }),
        Err(Errno::NOSYS | Errno::INVAL | Errno::PERM) => Ok(Wall { landlock, seccomp: false }),
        Err(errno) => Err(Error::system("set up seccomp")(errno)),
    }
}

fn restrict_files(config: &Config) -> io::Result<bool> {
    const NEWEST: ABI = ABI::V5;
    let restrict = || {
        // The first version would forbid every rename between two directories.
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::SoftRequirement);
        let ruleset = ruleset.handle_access(AccessFs::Refer)?.set_compatibility(CompatLevel::BestEffort);
        let mut ruleset = ruleset.handle_access(AccessFs::from_all(NEWEST))?.create()?;
        let reading = AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::IoctlDev;
        let never = AccessFs::Execute | AccessFs::MakeChar | AccessFs::MakeBlock;
        for (path, is_writable) in &config.directories {
            // The runtime reports a directory that cannot be opened.
            if let Ok(directory) = PathFd::new(path) {
                let access = if *is_writable { AccessFs::from_all(NEWEST) & !never } else { reading };
                ruleset = ruleset.add_rule(PathBeneath::new(directory, access))?;
            }
        }
        for device in DEVICES.iter().filter_map(|path| PathFd::new(path).ok()) {
            ruleset = ruleset
                .add_rule(PathBeneath::new(device, AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev))?;
        }
        ruleset.restrict_self()
    };
    Ok(restrict().map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
}

/// The seccomp program.
fn filter(config: &Config) -> Result<BpfProgram, BackendError> {
    let can_change = config.directories.iter().any(|&(_, is_writable)| is_writable);
    let calls = CALLS.iter().chain(if can_change { CALLS_THAT_CHANGE } else { &[] });
    let mut rules: BTreeMap<_, _> = calls.map(|&call| (call, Vec::new())).collect();

    // The calls that depend on one argument, with the test that it must pass against some value.
    let (process, thread) = ([std::process::id() as c_int], SeccompCmpOp::MaskedEq(CLONE_THREAD as u64));
    let requests = [TCGETS, TIOCGWINSZ, FIONREAD].map(|request| request as c_int);
    let operations = [F_GETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_GETPIPE_SZ, F_ADD_SEALS, F_GET_SEALS];
    let operations = [&operations[..], &[F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW]].concat();
    for (call, argument, test, values) in [
        (SYS_clone, 0, thread, &[CLONE_THREAD][..]),
        (SYS_tgkill, 0, SeccompCmpOp::Eq, &process),
        (SYS_rt_tgsigqueueinfo, 0, SeccompCmpOp::Eq, &process),
        (SYS_prlimit64, 0, SeccompCmpOp::Eq, &[0]),
        (SYS_sched_setaffinity, 0, SeccompCmpOp::Eq, &[0]),
        (SYS_sched_getscheduler, 0, SeccompCmpOp::Eq, &[0]),
        (SYS_sched_setscheduler, 0, SeccompCmpOp::Eq, &[0]),
        (SYS_socketpair, 0, SeccompCmpOp::Eq, &[AF_UNIX]),
        // The length of an address, which could otherwise name a socket outside.
        (SYS_sendto, 5, SeccompCmpOp::Eq, &[0]),
        (SYS_prctl, 0, SeccompCmpOp::Eq, &[PR_SET_NAME, PR_SET_VMA]),
        (SYS_ioctl, 1, SeccompCmpOp::Eq, &requests),
        (SYS_fcntl, 1, SeccompCmpOp::Eq, &operations),
    ] {
        let condition = |&value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test.clone(), value as u64);
        rules.insert(
            call,
            values.iter().map(|value| SeccompRule::new(vec![condition(value)?])).collect::<Result<_, _>>()?,
        );
    }
    // The C library takes this error as a cue to use an older call, such as `clone` for `clone3`.
    SeccompFilter::new(rules, SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow, TargetArch::x86_64)?.try_into()
}
