//! The structures that Linux puts on the stack for a signal handler.

use super::signals::INFO_SIZE;
use crate::core::crossing::{FloatControls, Registers};
use crate::core::sandbox::{X87, empty_x87};
use crate::services::state::AlternateStack;
use crate::services::supervisor::Info;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// `struct rt_sigframe`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Frame {
    return_address: u64,
    pub context: Context,
    pub info: Info,
    rest_of_info: [u8; INFO_SIZE - size_of::<Info>()],
}

impl Frame {
    pub fn new(return_address: u64, context: Context, info: Info) -> Self {
        Self { return_address, context, info, rest_of_info: [0; _] }
    }
}

/// The kernel's `struct ucontext`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Context {
    flags: u64,
    link: u64,
    pub stack: AlternateStack,
    /// In the order of [`general`].
    general: [u64; 18],
    selectors: u64,
    /// A fault's error code and vector.
    cause: [u64; 2],
    old_mask: u64,
    fault_address: u64,
    /// The address of the [`FloatState`].
    pub floats: u64,
    /// The return address of a system call that is to be made again, or zero. Linux reserves this word.
    repeated_call: u64,
    reserved: [u64; 7],
    pub blocked: u64,
}

/// Where the program counter is among the general registers.
const PC: usize = 16;

/// The registers that a context holds, in its order.
fn general(registers: &mut Registers) -> [&mut u64; 18] {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12_to_r15, flags, pc, .. } = registers;
    let [r12, r13, r14, r15] = r12_to_r15;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, pc, flags]
}

impl Context {
    pub fn new(registers: &mut Registers, stack: AlternateStack, blocked: u64, floats: u64) -> Self {
        /// It has extended state and a stack selector.
        const FLAGS: u64 = 7;
        /// Linux's selectors of the stack and of 64-bit code.
        const SELECTORS: u64 = 0x2b << 48 | 0x33;
        let general = general(registers).map(|register| *register);
        Self {
            flags: FLAGS,
            stack,
            general,
            selectors: SELECTORS,
            old_mask: blocked,
            floats,
            blocked,
            ..Self::new_zeroed()
        }
    }

    /// Notes the `cause` of a fault, and its `address` if it is a page fault.
    pub fn note_fault(&mut self, cause: [u64; 2], address: u64) {
        const PAGE_FAULT: u64 = 14;
        (self.cause, self.fault_address) = (cause, if cause[1] == PAGE_FAULT { address } else { 0 });
    }

    /// Notes that the program counter is the return address of a system call that is to be made again. As on Linux, the
    /// handler sees one that is still within the call, which is how the C library decides on cancelling a thread.
    pub fn note_repeated_call(&mut self) {
        self.repeated_call = self.general[PC];
        self.general[PC] = self.repeated_call.wrapping_sub(1);
    }

    /// Puts the registers back. Returns whether a system call is to be made again before going on.
    pub fn restore(&self, registers: &mut Registers) -> bool {
        general(registers).into_iter().zip(self.general).for_each(|(register, value)| *register = value);
        let repeats_call = self.repeated_call != 0 && registers.pc == self.repeated_call - 1;
        registers.pc += u64::from(repeats_call);
        repeats_call
    }
}

/// What `xsave` stores of the x87 and SSE registers, with the mark by which Linux announces the components that follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct FloatState {
    control: u16,
    status: u16,
    /// A bit for each x87 register that holds a value.
    tags: u16,
    last_instruction: [u16; 9],
    pub mxcsr: u32,
    mxcsr_mask: u32,
    stack: [[u16; 8]; 8],
    xmm: [[u64; 2]; 16],
    reserved: [u64; 6],
    announcement: [u32; 12],
    header: [u64; 8],
}

/// Where `fnsave` puts the status word, the tags and the registers, in 16-bit words. Each register takes five.
const STATUS: usize = 2;
const TAGS: usize = 4;
const STACK: usize = 14;
/// The tag of an empty register.
const EMPTY: u16 = 3;

impl FloatState {
    /// What follows the last component.
    pub const END_MARK: u32 = 0x4650_5845;

    /// The other `components` are still to be stored, and the whole has this `size`.
    pub fn new(x87: &X87, mxcsr: u32, registers: &Registers, (components, size): (u32, u32)) -> Self {
        const X87_AND_SSE: u32 = 3;
        let mut state = Self { control: x87[0], status: x87[STATUS], mxcsr, mxcsr_mask: 0xffff, ..Self::new_zeroed() };
        state.tags = (0..8).map(|index| u16::from(x87[TAGS] >> (2 * index) & EMPTY != EMPTY) << index).sum();
        state.stack.iter_mut().zip(x87[STACK..].chunks(5)).for_each(|(slot, value)| slot[..5].copy_from_slice(value));
        state.xmm.iter_mut().zip(&registers.vectors).for_each(|(low, vector)| low.copy_from_slice(&vector[..2]));
        state.announcement[..5].copy_from_slice(&[0x4650_5853, size + 4, X87_AND_SSE | components, 0, size]);
        state.header[0] = X87_AND_SSE.into();
        state
    }

    /// That of a new process.
    pub fn initial() -> Self {
        Self::new(&empty_x87(FloatControls::DEFAULT.x87), FloatControls::DEFAULT.mxcsr(), &Registers::default(), (0, 0))
    }

    /// Gives `registers` these `%xmm` registers, and zeros in all else that is a vector or a mask.
    pub fn restore_xmm(&self, registers: &mut Registers) {
        (registers.vectors, registers.masks) = Default::default();
        registers.vectors.iter_mut().zip(&self.xmm).for_each(|(vector, low)| vector[..2].copy_from_slice(low));
    }

    /// The x87 unit as `frstor` takes it. That only asks of each tag whether it means empty, so all others are zero here.
    pub fn x87(&self) -> X87 {
        let mut x87 = empty_x87(self.control);
        x87[STATUS] = self.status;
        x87[TAGS] = (0..8).filter(|index| self.tags >> index & 1 == 0).map(|index| EMPTY << (2 * index)).sum();
        x87[STACK..].chunks_mut(5).zip(&self.stack).for_each(|(value, slot)| value.copy_from_slice(&slot[..5]));
        x87
    }
}

const _: () = assert!(size_of::<Context>() == 304 && std::mem::offset_of!(FloatState, header) == 512);
