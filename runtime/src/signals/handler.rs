//! The signal handler, which decides whose signal it is.
//!
//! A fault is the guest's only if the thread's status, the program counter and the stack pointer
//! all say so. The handler then ends the activation. It resumes at a fixed host address, on a
//! frame named by a host thread-local: never at anything that the guest could write. The one fault
//! that a guest survives is the one that wakes its dormant text.

use super::{FAULTS, HOST_ACTIONS, INTERRUPT, WRITE_ERRORS, change_mask, mask};
use crate::Target;
use crate::control::{Attention, Place};
use crate::crossing::{self, HostThread, segments};
use crate::sys::{self, address_of};
use crate::thread::Thread;
use crate::trap::{Fault, Position};
use libc::{REG_CSGSFS, REG_RBP, REG_RIP, REG_RSP, SIG_DFL, SIG_IGN, mcontext_t, siginfo_t, ucontext_t};
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

/// The `si_code` of the runtime's interrupts. Negative codes are free for a process to send.
const INTERRUPT_CODE: c_int = -0x4a1;

/// Makes the host thread `id` look at its guest's status, even from a blocked system call.
pub(crate) fn interrupt(id: i32) {
    // SAFETY: zeros are a valid `siginfo_t`.
    let mut info: siginfo_t = unsafe { std::mem::zeroed() };
    (info.si_signo, info.si_code) = (INTERRUPT, INTERRUPT_CODE);
    let process = std::process::id().into();
    let arguments = [process, id as u64, INTERRUPT as u64, address_of(&info)];
    // SAFETY: the kernel only reads `info`. A thread that has moved on ignores the signal.
    let _ = unsafe { sys::syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
}

pub(super) unsafe extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the kernel passes a valid description and context, which only this call uses.
    unsafe {
        if !claim(signal, &*info, &mut (*context).uc_mcontext) {
            forward(signal, info, context);
        }
    }
}

/// Deals with the signal if it is the guest's or the runtime's.
fn claim(signal: c_int, info: &siginfo_t, context: &mut mcontext_t) -> bool {
    let (host, registers) = (HostThread::current(), &mut context.gregs);
    // SAFETY: a thread is current only while its activation, which borrows it, is on this stack.
    let thread = unsafe { host.current.get().as_ref() };
    let [pc, rsp, rbp] = [REG_RIP, REG_RSP, REG_RBP].map(|name| registers[name as usize] as u64);
    let code_selector = registers[REG_CSGSFS as usize] as u16;
    let running = thread.filter(|thread| {
        let cage = &thread.sandbox.cage;
        let in_sandbox = pc.wrapping_sub(cage.base()) < cage.size() || crossing::is_guest_push(pc);
        let in_sandbox = in_sandbox || is_in_segment(thread, code_selector);
        thread.status.place() == Place::Guest && in_sandbox && host.is_ordinary_stack(rsp)
    });
    let mut leave = |thread: &Thread| {
        let pc = match crossing::is_guest_push(pc) {
            true => registers[libc::REG_R11 as usize] as u64,
            false if is_in_segment(thread, code_selector) => pc,
            false => pc.wrapping_sub(thread.sandbox.cage.base()),
        };
        thread.position.set(Some(thread.outside_calls(Position::new(pc, rsp, rbp))));
        registers[REG_RIP as usize] = crossing::leave_address(thread.target) as i64;
        if thread.target == Target::Nacl32 {
            // The stack selector is in the top 16 bits. The two between are not restored.
            registers[REG_CSGSFS as usize] = i64::from(segments::HOST.data) << 48 | i64::from(segments::HOST.code);
        }
        registers[REG_RSP as usize] = host.frame.get() as i64;
    };

    if signal == INTERRUPT && info.si_code == INTERRUPT_CODE {
        if let Some(thread) = running.filter(|thread| thread.status.has(Attention::STOPPED)) {
            leave(thread);
        }
        return true;
    }
    if WRITE_ERRORS.contains(&signal) {
        return thread.is_some_and(|thread| thread.status.place() == Place::Kernel);
    }
    if !is_fault(signal, info) {
        return false;
    }
    if let Some(thread) = running {
        let may_be_hlt = (signal, info.si_code) == (libc::SIGSEGV, libc::SI_KERNEL) && !crossing::is_guest_push(pc);
        if may_be_hlt && thread.wake(pc as u32) {
            // SAFETY: the kernel has saved the state there, and the thread was dormant until now.
            unsafe { crossing::switch_floats_late(host, thread, &mut *context.fpregs) };
            return true;
        }
        thread.fault.set(Some(Fault {
            signal,
            code: info.si_code,
            // SAFETY: a fault's description has this field.
            address: (unsafe { info.si_addr() } as u64).wrapping_sub(thread.sandbox.cage.base()),
        }));
        thread.status.raise(Attention::FAULTED);
        leave(thread);
        return true;
    }
    let recovery = crate::cage::recovery(pc).filter(|_| signal != libc::SIGTRAP);
    recovery.inspect(|&address| registers[REG_RIP as usize] = address as i64).is_some()
}

/// Whether `thread` runs 32-bit code, so that its program counter is an offset.
fn is_in_segment(thread: &Thread, code_selector: u16) -> bool {
    thread.target == Target::Nacl32 && u64::from(code_selector) << 32 == thread.origin
}

/// Whether an instruction raised the signal, as opposed to `kill`.
fn is_fault(signal: c_int, info: &siginfo_t) -> bool {
    FAULTS.contains(&signal) && info.si_code > 0
}

/// Does what the kernel would have done if the runtime were not there.
///
/// # Safety
///
/// The arguments are those that the kernel gave the handler.
unsafe fn forward(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let host = &HOST_ACTIONS[signal as usize];
    let (handler, flags) = (host.handler.load(SeqCst), host.flags.load(SeqCst));
    // SAFETY: passed on to the caller.
    let is_fault = is_fault(signal, unsafe { &*info });
    match handler {
        SIG_DFL if signal == INTERRUPT => {}
        SIG_IGN if !is_fault => {}
        // SAFETY: both functions are async-signal-safe.
        SIG_DFL | SIG_IGN => unsafe {
            super::__sigaction(signal, &super::action(SIG_DFL, 0, 0), std::ptr::null_mut());
            // A fault repeats itself on return, which keeps its address for the core dump.
            if !is_fault || signal == libc::SIGTRAP {
                libc::raise(signal);
            }
        },
        _ => {
            if flags & libc::SA_RESETHAND != 0 {
                host.handler.store(SIG_DFL, SeqCst);
            }
            if flags & libc::SA_NODEFER != 0 {
                change_mask(libc::SIG_UNBLOCK, mask(&[signal]));
            }
            change_mask(libc::SIG_BLOCK, host.mask.load(SeqCst));
            type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);
            // SAFETY: the host installed this handler. One that takes only the signal number
            // ignores the other registers, which the kernel passes to it too.
            unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        }
    }
}
