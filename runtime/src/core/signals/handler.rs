//! The signal handler, which decides whose signal it is. It locks nothing, allocates nothing and maps nothing.
//!
//! A fault is the guest's only if the thread is in an activation and the program counter is in that sandbox. The
//! handler then takes the thread out of the guest, to be served or to end the activation. It resumes at a fixed host
//! address, on a frame named by a host thread-local: never at anything that the guest could write.
//!
//! Any other signal goes on to the action that the handler took the place of. The handler has several *entries*, each
//! with its own record of that action. So a handler of the host's that chains to the entry that it found, or puts it
//! back, reaches what came before it and never itself.

use super::protocol::{Envelope, FAULTS, INTERRUPT, Message, WRITE_ERRORS};
use crate::core::crossing::{self, Attention, Context, HostThread};
use crate::core::os::{change_mask, copy, mask};
use crate::error::{Fault, Position};
use libc::{REG_RBP, REG_RIP, REG_RSP, SIG_DFL, SIG_IGN, siginfo_t, ucontext_t};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize, Ordering::SeqCst};

pub(super) type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);

/// The entries of the handler. The kernel runs them with every signal blocked.
pub(super) static ENTRIES: [Handler; 8] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>, handle::<6>, handle::<7>];

/// What is to be done with a signal.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Action {
    pub handler: usize,
    pub flags: c_int,
    pub mask: u64,
}

unsafe extern "C" {
    /// The C library's `sigaction`, under the name that is not interposed.
    pub(super) fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

impl Action {
    /// With a full mask, these flags mean nothing for the signals that the runtime needs. They mark its handler.
    pub const MARK: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_NOCLDSTOP;

    /// The one that the kernel has for `signal`.
    pub fn current(signal: c_int) -> Self {
        let mut action = Self::default().to_c();
        // SAFETY: this only reads the action.
        unsafe { __sigaction(signal, std::ptr::null(), &mut action) };
        Self::from_c(&action)
    }

    /// # Safety
    ///
    /// The handler is fit to be one.
    pub unsafe fn install(self, signal: c_int) -> c_int {
        // SAFETY: passed on to the caller.
        unsafe { __sigaction(signal, &self.to_c(), null_mut()) }
    }

    /// Whether it is an entry of some copy of the runtime. No mask can hold `SIGKILL` or `SIGSTOP`.
    pub fn is_marked(self) -> bool {
        self.flags & Self::MARK == Self::MARK && self.mask | mask(&[libc::SIGKILL, libc::SIGSTOP]) == !0
    }

    pub fn from_c(action: &libc::sigaction) -> Self {
        // SAFETY: a signal set starts with the kernel's 64 bits.
        let mask = unsafe { (&raw const action.sa_mask).cast::<u64>().read() };
        Self { handler: action.sa_sigaction, flags: action.sa_flags, mask }
    }

    pub fn to_c(self) -> libc::sigaction {
        // SAFETY: as in `from_c`, and zeros are a valid `sigaction`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (self.handler, self.flags);
            (&raw mut action.sa_mask).cast::<u64>().write(self.mask);
            action
        }
    }
}

/// An [`Action`] that signal handlers can read and write.
pub(super) struct Displaced(AtomicUsize, AtomicI32, AtomicU64);

/// For each signal, the action that each entry took the place of.
pub(super) static DISPLACED: [[Displaced; ENTRIES.len()]; 65] =
    [const { [const { Displaced(AtomicUsize::new(SIG_DFL), AtomicI32::new(0), AtomicU64::new(0)) }; _] }; _];

impl Displaced {
    pub fn get(&self) -> Action {
        Action { handler: self.0.load(SeqCst), flags: self.1.load(SeqCst), mask: self.2.load(SeqCst) }
    }

    pub fn set(&self, action: Action) {
        self.2.store(action.mask, SeqCst);
        self.1.store(action.flags, SeqCst);
        self.0.store(action.handler, SeqCst);
    }
}

unsafe extern "C" fn handle<const ENTRY: usize>(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    // SAFETY: the kernel passes a valid description and context, which only this call uses. A probe has no context.
    unsafe {
        let (envelope, displaced) = (&mut *info.cast::<Envelope>(), &DISPLACED[signal as usize][ENTRY]);
        if envelope.holds(Message::Probe) && context.is_null() {
            match displaced.get() {
                _ if envelope.is_ours() => envelope.answer = ENTRY + 1,
                next if next.is_marked() => std::mem::transmute::<usize, Handler>(next.handler)(signal, info, context),
                _ => {}
            }
        } else if signal == INTERRUPT {
            // An interrupt may have merged with another signal of this number, or lost its envelope to a limit.
            attend(&mut *context);
            if !(envelope.holds(Message::Interrupt) && envelope.is_ours()) {
                forward(displaced, signal, info, context);
            }
        } else if !claim(signal, &*info, &mut *context) {
            forward(displaced, signal, info, context);
        }
    }
}

/// Answers an interrupt, which is sent to stop a thread, to alert it, or to let it take the signals that were withheld.
fn attend(context: &mut ucontext_t) {
    // SAFETY: the activation lasts until this handler returns.
    let Some(guest) = (unsafe { HostThread::current().running() }) else { return };
    if guest.status.has(Attention::MASKED) && !guest.status.has(Attention::STOPPED) {
        // The kernel delivers them here, on the signal stack, whatever the flags of their handlers.
        // SAFETY: the context is the kernel's.
        unsafe { as_host(context, guest.host_mask.get(), || {}) };
    }
    if guest.status.has(Attention::STOPPED | Attention::ALERTED) {
        leave(guest, context, None);
    }
}

/// Deals with the signal if the guest or a copy of its memory caused it.
fn claim(signal: c_int, info: &siginfo_t, context: &mut ucontext_t) -> bool {
    // SAFETY: as in `attend`.
    let guest = unsafe { HostThread::current().running() };
    if !is_fault(signal, info) {
        // The kernel sends these in the process's own name.
        // SAFETY: every description has room for this field.
        let is_own = || info.si_code == libc::SI_USER && unsafe { info.si_pid() } as u32 == std::process::id();
        return WRITE_ERRORS & mask(&[signal]) != 0 && guest.is_some_and(|guest| guest.is_serving.get()) && is_own();
    }
    // SAFETY: a fault's description has this field.
    let (address, code) = (unsafe { info.si_addr() } as u64, info.si_code);
    let cause = [libc::REG_ERR, libc::REG_TRAPNO].map(|name| context.uc_mcontext.gregs[name as usize] as u64);
    let fault = |guest: &Context| Fault { signal, code, address: address.wrapping_sub(guest.addresses.start), cause };
    if guest.is_some_and(|guest| leave(guest, context, Some(fault(guest)))) {
        return true;
    }
    let pc = &mut context.uc_mcontext.gregs[REG_RIP as usize];
    let recovery = copy::recovery(*pc as u64).filter(|_| signal != libc::SIGTRAP);
    recovery.inspect(|&address| *pc = address as i64).is_some()
}

/// Takes the thread out of the guest's code, if it was running that. Returns whether it did.
fn leave(guest: &Context, context: &mut ucontext_t, fault: Option<Fault>) -> bool {
    let registers = &mut context.uc_mcontext.gregs;
    let [pc, rsp, rbp] = [REG_RIP, REG_RSP, REG_RBP].map(|name| registers[name as usize] as u64);
    let offset = match pc {
        _ if guest.is_serving.get() => return false,
        // In a segment of its own, the program counter is an offset already.
        _ if guest.target.bitness() == 32
            && u64::from(registers[libc::REG_CSGSFS as usize] as u16) << 32 == guest.origin =>
        {
            pc
        }
        _ if crossing::is_guest_push(pc) => registers[libc::REG_R11 as usize] as u64,
        _ if guest.addresses.contains(&pc) => pc - guest.addresses.start,
        _ => return false,
    };
    let is_in_module = guest.addresses.contains(&pc) && !crossing::slots::RANGE.contains(&(offset as u32));
    let is_served = guest.target == halite_verifier::Target::X86_64 && is_in_module;
    // SAFETY: a bundle that a branch may land on is code, which is readable.
    let first_byte = || unsafe { *std::ptr::with_exposed_provenance::<u8>(pc as usize) };
    let is_repeating = || guest.room.may_resume(offset as u32 & !31) && matches!(first_byte(), 0xf2 | 0xf3 | 0x66);
    let exit = match fault {
        None if guest.status.has(Attention::STOPPED) => crossing::leave_address(guest),
        // An alert waits for the next interrupt, unless the guest could go on from here or is in a long instruction.
        None if !(is_served && (guest.room.may_resume(offset as u32) || is_repeating())) => return false,
        _ if is_served => crossing::interruption_address(),
        _ => crossing::leave_address(guest),
    };
    guest.interruption.set(Some((Position::new(offset, rsp, rbp), fault)));
    guest.status.raise(Attention::INTERRUPTED);
    registers[REG_RIP as usize] = exit as i64;
    registers[REG_RSP as usize] = HostThread::current().frame.get() as i64;
    #[cfg(feature = "nacl")]
    if guest.target.bitness() == 32 {
        // The stack selector is in the top 16 bits. The two between are not restored.
        let host = crossing::segments::HOST;
        registers[libc::REG_CSGSFS as usize] = i64::from(host.data) << 48 | i64::from(host.code);
    }
    true
}

/// Whether an instruction raised the signal, as opposed to `kill`.
fn is_fault(signal: c_int, info: &siginfo_t) -> bool {
    FAULTS & mask(&[signal]) != 0 && info.si_code > 0
}

/// Does what the kernel would have done if the runtime were not there.
///
/// # Safety
///
/// The other arguments are those that the kernel gave the handler.
unsafe fn forward(displaced: &Displaced, signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let action = displaced.get();
    // SAFETY: the host installed the handler. One that takes only the signal number ignores the other registers, which
    // the kernel passes to it too. The rest is async-signal-safe, and a signal set starts with the kernel's 64 bits.
    unsafe {
        let is_fault = is_fault(signal, &*info);
        match action.handler {
            SIG_DFL if signal == INTERRUPT => {}
            SIG_IGN if !is_fault => {}
            SIG_DFL | SIG_IGN => {
                Action::default().install(signal);
                // A fault repeats itself on return, which keeps its address for the core dump.
                if !is_fault || signal == libc::SIGTRAP {
                    libc::raise(signal);
                }
            }
            handler => {
                if action.flags & libc::SA_RESETHAND != 0 {
                    displaced.set(Action::default());
                }
                let itself = if action.flags & libc::SA_NODEFER == 0 { mask(&[signal]) } else { 0 };
                let blocked = (&raw const (*context).uc_sigmask).cast::<u64>().read() | action.mask | itself;
                as_host(context, blocked, || std::mem::transmute::<usize, Handler>(handler)(signal, info, context));
            }
        }
    }
}

/// Runs the host's handlers under the mask `blocked`, as if the guest had called a host function.
///
/// They see the activation's frame in place of the guest's registers, so that a profiler's backtrace follows nothing
/// that the guest chose. If they never return, nothing of the activation is left on the thread.
///
/// # Safety
///
/// `context` is the one that the kernel gave the handler.
unsafe fn as_host(context: *mut ucontext_t, blocked: u64, work: impl FnOnce()) {
    let host = HostThread::current();
    // SAFETY: the activation outlasts this call, and the host's handlers do not run while the registers are changed.
    unsafe {
        let (frame, guest) = (host.frame.get(), host.running());
        let registers = &raw mut (*context).uc_mcontext.gregs;
        let (true_registers, runner) = (*registers, guest.map_or(0, |guest| guest.status.runner()));
        let hidden = guest.filter(|guest| !guest.is_serving.get());
        if let Some(guest) = hidden {
            (*registers)[REG_RIP as usize] = crossing::leave_address(guest) as i64;
            (*registers)[REG_RSP as usize] = frame as i64;
            (*registers)[REG_RBP as usize] = 0;
        }
        if let Some(guest) = guest {
            guest.status.set_runner(-runner);
            host.frame.set(HostThread::IN_HOST_FUNCTION);
        }
        host.doubt();
        let own_mask = change_mask(libc::SIG_SETMASK, blocked);
        work();
        change_mask(libc::SIG_SETMASK, own_mask);
        // The kernel is about to put back the signal stack, and undo any that a call from the handler has set up.
        host.forget_signal_stack();
        host.frame.set(frame);
        guest.inspect(|guest| guest.status.set_runner(runner));
        if hidden.is_some() {
            *registers = true_registers;
        }
    }
}
