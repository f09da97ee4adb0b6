//! The registers that carry values across.

/// All of a guest thread's registers. The general ones are in the order of their encodings.
#[derive(Clone, Copy, Default)]
#[repr(C, align(32))]
pub(crate) struct Registers {
    pub vectors: [[u64; 4]; 16],
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12_to_r15: [u64; 4],
    pub flags: u64,
    pub pc: u64,
}

/// The register arguments of a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Arguments {
    pub integers: [u64; 6],
    pub floats: [u64; 8],
    /// How many of `floats` a call into the guest uses, which a variadic function wants to know.
    pub float_count: usize,
}

/// The registers that a function returns values in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Returned {
    /// `%rax` and `%rdx`.
    pub integers: [u64; 2],
    /// The low halves of `%xmm0` and `%xmm1`.
    pub floats: [u64; 2],
}

/// The form of a [`crate::Value`] in the 32-bit calling convention of the `nacl32` target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cdecl {
    /// Up to 32 bits: a pointer or `usize` too.
    Word,
    /// 32 bits that extend with their sign, as `isize` does.
    SignedWord,
    /// A 64-bit integer.
    Wide,
    /// An `f32`.
    Float,
    /// An `f64`.
    Double,
}

impl Cdecl {
    /// The bytes that it takes on the stack.
    pub(crate) fn size(self) -> usize {
        if matches!(self, Self::Wide | Self::Double) { 8 } else { 4 }
    }

    /// What a 64-bit register would hold for the value that starts at the low end of `bits`.
    pub(crate) fn extend(self, bits: u64) -> u64 {
        match self {
            Self::Word | Self::Float => (bits as u32).into(),
            Self::SignedWord => bits as i32 as u64,
            Self::Wide | Self::Double => bits,
        }
    }
}

/// The floating-point controls of a guest thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FloatControls {
    // Host code loads both, so only the processor's own values may get here.
    pub(super) mxcsr: u32,
    pub(super) x87: u16,
}

impl FloatControls {
    /// Those of a new process: every exception masked, rounding to nearest, full precision.
    pub const DEFAULT: Self = Self { mxcsr: 0x1f80, x87: 0x37f };
}

/// Where a guest thread was: the offsets that a backtrace starts from.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "diagnostics"), allow(dead_code))]
pub(crate) struct Position {
    pub pc: u32,
    pub rsp: u32,
    pub rbp: u32,
}

impl Position {
    pub fn new(pc: u64, rsp: u64, rbp: u64) -> Self {
        let [pc, rsp, rbp] = [pc, rsp, rbp].map(|address| address as u32);
        Self { pc, rsp, rbp }
    }

    /// The position of a thread in a system call: just before its return address.
    pub fn of(registers: &Registers) -> Self {
        Self::new(registers.pc.wrapping_sub(1), registers.rsp, registers.rbp)
    }
}
