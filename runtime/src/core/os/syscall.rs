//! System calls that `rustix` cannot make for the runtime, since their memory or signals are not Rust's.

use rustix::io::Errno;
use std::ffi::{c_int, c_long};

/// Makes a system call. It leaves `errno` alone, is async-signal-safe and is no cancellation point.
///
/// # Safety
///
/// The call must not break Rust's assumptions about memory that it is given or unmaps.
#[inline(always)]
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
        -4095..0 => Err(Errno::from_raw_os_error(-result as c_int)),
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

/// The kernel's set of these signals.
pub(crate) const fn mask(signals: &[c_int]) -> u64 {
    match signals {
        [] => 0,
        [signal @ 1..=64, rest @ ..] => 1 << (*signal - 1) | mask(rest),
        [_, rest @ ..] => mask(rest),
    }
}

/// Changes this thread's signal mask and returns the old one. glibc's wrapper would leave out its own two signals.
pub(crate) fn change_mask(how: c_int, set: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both sets have the kernel's size.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, [how as u64, address_of(&set), address_of_mut(&mut old), 8]) };
    old
}

/// Puts this thread under a seccomp filter.
///
/// `seccompiler` could do so too, but not with the flag that keeps older kernels from turning store forwarding off.
pub(crate) fn install_filter(filter: seccompiler::BpfProgramRef) -> Result<(), Errno> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, address_of(&program)];
    // SAFETY: the kernel only reads the program.
    unsafe { syscall(libc::SYS_seccomp, arguments) }.map(drop)
}
