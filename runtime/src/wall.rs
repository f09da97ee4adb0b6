//! A second wall, around a process that exists only to run a guest.
//!
//! If the verifier or the runtime had a hole, code that escaped would still be held by the kernel:
//! Landlock keeps it to the granted directories, and seccomp to the calls that the runtime makes.

use crate::sys::{self, Errno, address_of};
use crate::{Config, Error, Result};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset};
use landlock::{RulesetAttr, RulesetCreatedAttr, RulesetStatus};
use libc::*;
use std::io;
use std::mem::offset_of;

/// The calls that the runtime and the libraries below it make, with any arguments.
#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_read, SYS_write, SYS_pread64, SYS_pwrite64, SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_lseek,
    SYS_getdents64, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_fsync, SYS_fdatasync, SYS_flock, SYS_close,
    SYS_pipe2, SYS_eventfd2, SYS_ppoll, SYS_memfd_create,

    SYS_openat, SYS_openat2, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_faccessat2, SYS_readlink,
    SYS_readlinkat, SYS_getcwd,

    SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_mremap, SYS_madvise, SYS_msync,

    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_times, SYS_getrusage,

    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_getcpu, SYS_exit,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_pause,

    SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getrandom, SYS_exit_group,
];

/// The calls that only a writable directory needs. Landlock does not cover all of them.
#[rustfmt::skip]
const CALLS_THAT_CHANGE: &[c_long] = &[
    SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_chmod, SYS_fchmod, SYS_utimensat,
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
/// for `config`. That cannot be undone, so load the module first. Other threads stay outside the
/// wall, within reach of code that escapes, so the process should have none.
pub fn confine_process(config: &Config) -> Result<Wall> {
    // SAFETY: this takes no pointer. Both walls require it.
    unsafe { sys::syscall(SYS_prctl, [PR_SET_NO_NEW_PRIVS as u64, 1]) }
        .map_err(|errno| errno.during("give up privileges"))?;
    let landlock = restrict_files(config).map_err(Error::system("set up Landlock"))?;
    let filter = filter(config);

    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Without this flag, older kernels also turn off store forwarding, which slows the guest.
    let arguments = [SECCOMP_SET_MODE_FILTER.into(), SECCOMP_FILTER_FLAG_SPEC_ALLOW, address_of(&program)];
    // SAFETY: the kernel only reads the program.
    match unsafe { sys::syscall(SYS_seccomp, arguments) } {
        Ok(_) => Ok(Wall { landlock, seccomp: true }),
        Err(Errno(ENOSYS | EINVAL | EPERM)) => Ok(Wall { landlock, seccomp: false }),
        Err(errno) => Err(errno.during("set up seccomp")),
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
        for device in crate::linux::DEVICES.iter().filter_map(|path| PathFd::new(path.to_str().ok()?).ok()) {
            ruleset = ruleset
                .add_rule(PathBeneath::new(device, AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev))?;
        }
        ruleset.restrict_self()
    };
    Ok(restrict().map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
}

/// The seccomp program. The kernel takes about 2 µs to install each instruction, so calls are tested
/// as ranges: a general compiler's output is four times as long.
fn filter(config: &Config) -> Vec<sock_filter> {
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    let instruction = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let skip = |test: u32, value: u32, if_so: usize, if_not: usize| {
        let [if_so, if_not] = [if_so, if_not].map(|count| u8::try_from(count).expect("the program is short"));
        instruction(BPF_JMP | test | BPF_K, value, if_so, if_not)
    };
    let allow = instruction(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0);
    // The C library takes this error as a cue to use an older call, such as `clone` for `clone3`.
    let deny = instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0, 0);

    let architecture = load(offset_of!(seccomp_data, arch));
    let mut program =
        vec![architecture, skip(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), deny, load(offset_of!(seccomp_data, nr))];

    // The calls that depend on one argument, with the test that it must pass against some value.
    let process = [std::process::id() as c_int];
    let requests = [TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO].map(|request| request as c_int);
    let operations =
        [F_GETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC, F_GETPIPE_SZ, F_ADD_SEALS, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW];
    for (call, argument, test, values) in [
        (SYS_clone, 0, BPF_JSET, &[CLONE_THREAD][..]),
        (SYS_tgkill, 0, BPF_JEQ, &process),
        (SYS_rt_tgsigqueueinfo, 0, BPF_JEQ, &process),
        (SYS_prctl, 0, BPF_JEQ, &[PR_SET_NAME, PR_SET_VMA]),
        (SYS_ioctl, 1, BPF_JEQ, &requests),
        (SYS_fcntl, 1, BPF_JEQ, &operations),
    ] {
        program.extend([
            skip(BPF_JEQ, call as u32, 0, values.len() + 3),
            load(offset_of!(seccomp_data, args) + 8 * argument),
        ]);
        program
            .extend(values.iter().enumerate().map(|(index, &value)| skip(test, value as u32, values.len() - index, 0)));
        program.extend([deny, allow]);
    }

    // The others, from the highest range down. A number above a range is in none of the rest.
    let can_change = config.directories.iter().any(|&(_, is_writable)| is_writable);
    let mut calls = [CALLS, if can_change { CALLS_THAT_CHANGE } else { &[] }].concat();
    calls.sort_unstable();
    let ranges: Vec<_> = calls.chunk_by(|low, high| low + 1 == *high).collect();
    for (left, range) in ranges.iter().enumerate().rev() {
        program.push(skip(BPF_JGT, range[range.len() - 1] as u32, 2 * left + 1, 0));
        program.push(skip(BPF_JGE, range[0] as u32, 2 * left + 1, 0));
    }
    program.extend([deny, allow]);
    program
}
