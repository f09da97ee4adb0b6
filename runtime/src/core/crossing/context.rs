//! What `switch.s` and the signal handler know of a guest thread.

use super::room::Room;
use super::status::Status;
use super::values::{FloatControls, Registers, Returned};
use crate::core::os::machine::Machine;
use crate::error::{Fault, Position};
use halite_verifier::{MachineState, Target};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

/// How many callbacks a thread can reach without a lock. It is a power of two.
pub(crate) const CACHE_SIZE: usize = 16;

/// The start of a guest thread.
#[repr(C)]
pub(crate) struct Context {
    /// What a crossing adds to an offset, and puts in `%gs`. It is the base, except on `nacl32`, whose segments add
    /// that. There it is the code selector, above 32 zero bits.
    pub origin: u64,
    // The host addresses of the trampolines that the host enters.
    pub call_springboard: u64,
    pub resume_springboard: u64,
    pub x87_stamp: u64,
    /// The host address of the sandbox's imports, as [`Callee`]s, and how many `switch.s` may call directly.
    pub imports: u64,
    pub import_count: u32,
    pub touches: Touches,
    pub target: Target,
    pub floats: Cell<FloatControls>,
    /// A guest stack pointer above the start and up to the end is in an outer activation's frames.
    pub outer_start: Cell<u64>,
    pub outer_end: Cell<u64>,
    pub status: Arc<Status>,
    /// Where any other host function is called.
    pub dispatch: Entry,
    /// Where a guest arrives with all its registers saved.
    pub serve: unsafe extern "C" fn(&Context, Request) -> !,
    /// The slot number of each callback that `switch.s` may call directly, at that number modulo the size.
    pub cached_indices: [Cell<u32>; CACHE_SIZE],
    pub cached: [Cell<Option<Callee>>; CACHE_SIZE],
    /// What the next resumption masks the program counter with. Each puts back the mask that leaves a bundle.
    pub pc_mask: Cell<i32>,
    pub room: Arc<Room>,
    /// The host addresses of the sandbox.
    pub addresses: Range<u64>,
    /// Whether the runtime is serving a system call.
    pub is_serving: Cell<bool>,
    /// The host's signal mask, while [`super::Attention::MASKED`] is raised.
    pub host_mask: Cell<u64>,
    /// Where a signal made the guest leave, and the fault if it was one.
    pub interruption: Cell<Option<(Position, Option<Fault>)>>,
    /// Valid while the guest waits in a system call or is unwound, and before it is started.
    pub registers: UnsafeCell<Registers>,
}

/// The machine state that a module's code can touch, as the bits that `switch.s` tests.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Touches(u8);

impl Touches {
    /// Vector registers, and with them MXCSR, which their arithmetic obeys.
    pub const VECTORS: u8 = 1;
    /// MXCSR's control bits.
    pub(super) const MXCSR_CONTROLS: u8 = 2;
    pub const X87: u8 = 4;
    /// An x87 data pointer that only `fninit` clears.
    pub(super) const X87_DATA_POINTER: u8 = 8;
    /// The `%zmm` and mask registers, on a processor that has them.
    pub const AVX512: u8 = 16;

    pub fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }

    /// From what the verifier proved. On `nacl32`, the trampolines use the x87 unit too.
    pub fn new(state: MachineState, target: Target) -> Self {
        let bit = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let x87 = state.x87 || state.x87_pointers || target == Target::Nacl32;
        // `switch.s` looks at the other bits only if the first is set. AVX-512 implies `ymm`.
        let any = x87 || state.xmm || state.ymm || state.reads_mxcsr || state.writes_mxcsr || state.direction_flag;
        Self(
            bit(any, Self::VECTORS)
                | bit(state.writes_mxcsr, Self::MXCSR_CONTROLS)
                | bit(x87, Self::X87)
                | bit(state.avx512 && Machine::get().has_avx512, Self::AVX512)
                | bit(state.x87_pointers && Machine::get().keeps_x87_data_pointer, Self::X87_DATA_POINTER),
        )
    }
}

/// A host function as `switch.s` calls it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Callee {
    /// It is compiled for the type of the closure, which it inlines.
    pub entry: Entry,
    /// The address of the closure.
    pub closure: usize,
}

/// A call from the guest to a host function. It lies on the host's stack, just below the activation's frame.
#[repr(C)]
pub(crate) struct HostCall {
    pub context: NonNull<Context>,
    /// That of the [`Callee`], if `switch.s` found one.
    pub closure: MaybeUninit<usize>,
    /// The number of the slot that the guest called.
    pub index: u32,
    /// The guest's stack pointer, at its first stack argument.
    pub rsp: u64,
    pub rbp: u64,
    pub return_address: u64,
    /// Written unless the guest is to leave or resume.
    pub results: MaybeUninit<Returned>,
}

impl HostCall {
    /// How far it lies above the stack pointer, where the pointer to it is passed.
    pub(super) const OFFSET: usize = 16;
    /// How far that stack pointer lies below the activation's frame.
    pub(super) const DEPTH: usize = (Self::OFFSET + size_of::<Self>()).next_multiple_of(16);

    /// The address of the activation's frame.
    #[inline(always)]
    pub fn frame(&self) -> u64 {
        (std::ptr::from_ref(self).addr() + Self::DEPTH - Self::OFFSET) as u64
    }
}

/// Where `switch.s` enters Rust for a host function, with the guest's own argument registers.
#[rustfmt::skip]
pub(crate) type Entry =
    unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, &mut HostCall) -> Reply;

/// What an [`Entry`] returns: the first integer result, and how to go on.
#[repr(C)]
pub(crate) struct Reply(pub u64, pub Next);

/// Why the guest stopped with all its registers saved.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Request {
    /// A system call of Linux, or Native Client's service `%eax`.
    Syscall,
    Cpuid,
    /// A fault or an alert took it out of its code.
    Interruption,
    /// It returned from an outer activation's call, having left this one by `longjmp`.
    UnwoundReturn,
    /// It called host function `%eax` from an outer activation's frames.
    UnwoundCall,
}

/// How to go on after a host function or a system call. `switch.s` depends on the order.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Next {
    /// Return with `ret`, which is safe only in an instance with one thread.
    Return,
    /// Return with a jump.
    Jump,
    /// Be served as if interrupted just after the return.
    Interrupt,
    /// End the activation.
    Leave,
    /// Switch the floating-point state as after a host function, and continue from the thread's saved registers.
    Resume,
    /// Continue from the saved registers, after a system call.
    Restore,
}
