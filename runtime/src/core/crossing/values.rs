//! The registers that carry values across.

use crate::error::Position;

/// All of a guest thread's registers. The general ones are in the order of their encodings.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(crate) struct Registers {
    /// Without AVX-512, only the low halves of the first sixteen are used, and no mask.
    pub vectors: [[u64; 8]; 32],
    pub masks: [u64; 8],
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

impl Registers {
    /// The position of a thread in a system call: just before its return address.
    pub fn caller(&self) -> Position {
        Position::new(self.pc.wrapping_sub(1), self.rsp, self.rbp)
    }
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

/// The floating-point controls of a guest thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FloatControls {
    // Host code loads this, so no reserved bit may get here.
    pub(super) mxcsr: u32,
    pub x87: u16,
}

impl FloatControls {
    /// Those of a new process: every exception masked, rounding to nearest, full precision.
    pub const DEFAULT: Self = Self { mxcsr: 0x1f80, x87: 0x37f };

    pub fn mxcsr(self) -> u32 {
        self.mxcsr
    }

    /// The same with another MXCSR, less the reserved bits, on which loading it would fault.
    pub fn with_mxcsr(self, mxcsr: u32) -> Self {
        Self { mxcsr: mxcsr & 0xffff, ..self }
    }
}
