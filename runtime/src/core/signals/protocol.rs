//! Which signals the runtime uses, and how it knows its own.

use crate::core::os::{address_of, address_of_mut, mask, syscall};
use libc::siginfo_t;
use std::ffi::c_int;

/// The signals that an instruction can raise.
pub(super) const FAULTS: u64 = mask(&[libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP]);
/// The signal that stops a running guest. By default it is ignored, and debuggers pass it on.
pub(super) const INTERRUPT: c_int = libc::SIGURG;
/// The signals that a guest's `write` can raise, which must not end the host.
pub(super) const WRITE_ERRORS: u64 = mask(&[libc::SIGPIPE, libc::SIGXFSZ]);
/// The signals that must reach a thread while it runs a guest.
pub(super) const URGENT: u64 = FAULTS | mask(&[INTERRUPT]);
/// The signals that the runtime must see before the host does.
pub(super) const SHARED: u64 = URGENT | WRITE_ERRORS;
/// glibc's own signals, for `pthread_cancel` and for `setuid`, which waits until every thread has taken it.
pub(super) const INTERNAL: [c_int; 2] = [32, 33];
/// The signals that the runtime's own threads block.
pub(crate) const BACKGROUND: u64 = !mask(&[INTERNAL[1]]);

/// The signals in `set`.
pub(super) fn members(set: u64) -> impl Iterator<Item = c_int> {
    (1..=64).filter(move |&signal| set & mask(&[signal]) != 0)
}

/// What the runtime has to say to its own handler, as an `si_code`. Negative codes are free for a process to use.
#[derive(Clone, Copy)]
pub(super) enum Message {
    /// Look at the guest's status.
    Interrupt = -0x4a2,
    /// Say that this got through. It is never sent, but passed to the handler of another copy of the runtime.
    Probe = -0x4a3,
}

/// The start of a `siginfo_t` that holds a [`Message`]. Every copy of the runtime in a process agrees on this.
#[repr(C)]
pub(super) struct Envelope {
    head: [c_int; 6],
    /// Which copy of the runtime it is from and for.
    owner: usize,
    /// For a probe, one more than the number of the entry that it reached.
    pub answer: usize,
    rest: [u64; 11],
}

const _: () = assert!(size_of::<Envelope>() == size_of::<siginfo_t>());

impl Envelope {
    pub fn new(signal: c_int, message: Message) -> Self {
        Self { head: [signal, 0, message as c_int, 0, 0, 0], owner: identity(), answer: 0, rest: [0; _] }
    }

    /// Whether it holds this `message`, from any copy of the runtime.
    pub fn holds(&self, message: Message) -> bool {
        self.head[2] == message as c_int
    }

    pub fn is_ours(&self) -> bool {
        self.owner == identity()
    }
}

/// A number that no other copy of the runtime has.
fn identity() -> usize {
    static ANCHOR: u8 = 0;
    (&raw const ANCHOR).addr()
}

/// Makes the host thread `id` look at its guest's status, even from a blocked system call.
pub(crate) fn interrupt(id: i32) {
    let envelope = Envelope::new(INTERRUPT, Message::Interrupt);
    let arguments = [std::process::id().into(), id as u64, INTERRUPT as u64, address_of(&envelope)];
    // SAFETY: the kernel only reads the envelope. A thread that has moved on ignores the signal.
    let _ = unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
}

/// Whether this process has a thread with this `id`.
pub(crate) fn exists(id: i32) -> bool {
    // SAFETY: signal zero is never sent.
    unsafe { syscall(libc::SYS_tgkill, [std::process::id().into(), id as u64, 0]) }.is_ok()
}

/// Exchanges an action in the kernel's form, which is the only way for glibc's own signals.
pub(super) fn raw_action(signal: c_int, new: Option<[u64; 4]>) -> [u64; 4] {
    let mut old = [0; 4];
    let arguments = [signal as u64, new.as_ref().map_or(0, address_of), address_of_mut(&mut old), 8];
    // SAFETY: both have the kernel's layout, and the one caller that sets an action changes only a flag.
    let _ = unsafe { syscall(libc::SYS_rt_sigaction, arguments) };
    old
}
