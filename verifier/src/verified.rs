//! What the verifier proves about accepted code, and the loader's patches.

use crate::layout::*;
use crate::policy::Origin;
use crate::prefix;
use crate::table;
use alloc::vec::Vec;
use core::ops::Range;

/// Which image of a module is being checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The code as the module file holds it.
    Module,
    /// For the loader only: a return may end in `push %rX; ret`. That is safe only while nothing
    /// but the running thread can write the instance's memory.
    Fast,
    /// For the loader only: a return may be `andq $0x7fffffe0,(%rsp); ret`. That is safe under
    /// the same condition as [`Mode::Fast`], and only in a sandbox at base zero.
    FastAtZero,
    /// For the loader only: the thread pointer may be loaded from one host thread-local.
    Threaded {
        /// The thread-local's offset from the host's `%fs` base. The guest reads 8 bytes there.
        fs_offset: i32,
    },
}

/// The machine state that some instruction of the text can touch. A crossing may skip the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MachineState {
    /// Reads or writes x87 or MMX registers, or the x87 control, status or tag word.
    pub x87: bool,
    /// Can see the address of the last x87 instruction and operand (`fnstenv`, `fnsave`).
    pub x87_pointers: bool,
    /// Reads or writes `%xmm` registers. Arithmetic on them obeys MXCSR and sets its status bits.
    pub xmm: bool,
    /// Reads the upper half of a `%ymm` register, or makes one non-zero.
    pub ymm: bool,
    /// Has an instruction of AVX-512, and so may use `%zmm` and mask registers.
    pub avx512: bool,
    /// Reads MXCSR (`stmxcsr`).
    pub reads_mxcsr: bool,
    /// Changes MXCSR's control bits (`ldmxcsr`).
    pub writes_mxcsr: bool,
    /// Sets the direction flag (`std`).
    pub direction_flag: bool,
}

impl MachineState {
    /// All the state that any accepted code can touch.
    pub fn all() -> Self {
        Self::new(!0, !0)
    }

    /// From the union of some instructions' traits and prefixes.
    pub(crate) fn new(traits: u64, prefixes: u32) -> Self {
        MachineState {
            x87: traits & table::X87 != 0,
            x87_pointers: traits & table::X87_POINTERS != 0,
            xmm: traits & table::XMM != 0,
            ymm: prefixes & prefix::VEX_L1 != 0 || traits & table::AVX512 != 0,
            avx512: traits & table::AVX512 != 0,
            reads_mxcsr: traits & table::READS_MXCSR != 0,
            writes_mxcsr: traits & table::WRITES_MXCSR != 0,
            direction_flag: traits & table::DIRECTION != 0,
        }
    }
}

/// A return as the module has it, from its `pop` to its `jmp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Return {
    pub(crate) start: u32,
    pub(crate) length: u8,
    pub(crate) bytes: [u8; 16],
}

/// Whether a text is all the code of its sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Whole,
    Addition,
}

/// The facts about a text that obeys every rule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    pub(crate) origin: Origin,
    pub(crate) kind: Kind,
    pub(crate) returns: Vec<Return>,
    pub(crate) thread_pointer_loads: Vec<u32>,
    pub(crate) traits: u64,
    pub(crate) prefixes: u32,
    /// For each bundle, where branches may land: one bit for each byte.
    pub(crate) landings: Vec<u32>,
    /// For each stack step, the part of the text from its end through its stack access.
    pub(crate) windows: Vec<Range<usize>>,
}

/// Whether a branch may land at `address`, if that is in the bundles from `start` on that `landings` describes.
#[inline]
pub(crate) fn is_landing(landings: &[u32], start: u32, address: u32) -> Option<bool> {
    let bundle = landings.get((address.wrapping_sub(start) / BUNDLE_SIZE) as usize)?;
    Some(bundle >> (address % BUNDLE_SIZE) & 1 == 1)
}

impl Verified {
    /// The address of each return, in order.
    pub fn returns(&self) -> impl Iterator<Item = u32> {
        self.returns.iter().map(|site| self.origin.0 + site.start)
    }

    /// The address of each `mov %gs:0x1e000,%rX`, in order.
    pub fn thread_pointer_loads(&self) -> &[u32] {
        &self.thread_pointer_loads
    }

    /// The machine state that the code can touch.
    pub fn state(&self) -> MachineState {
        MachineState::new(self.traits, self.prefixes)
    }

    /// Whether this text touches the same machine state as the one that `other` is of, and keeps its landing places.
    pub fn upholds(&self, other: &Self) -> bool {
        let keeps = |(own, others): (&u32, &u32)| others & !own == 0;
        let is_as_long = (self.origin, self.landings.len()) == (other.origin, other.landings.len());
        self.state() == other.state() && is_as_long && self.landings.iter().zip(&other.landings).all(keeps)
    }

    /// Whether a branch may land at `address`: on an instruction of the text that is not inside a
    /// guard sequence, or on a trampoline slot.
    #[inline]
    pub fn may_land(&self, address: u32) -> bool {
        let is_slot = || (TRAMPOLINE_START..TRAMPOLINE_END).contains(&address) && address.is_multiple_of(BUNDLE_SIZE);
        is_landing(&self.landings, self.origin.0, address).unwrap_or_else(is_slot)
    }

    /// Turns a copy of the text that was verified, or of any of its images, into the image for
    /// `mode`. The loader then checks that with [`Self::verify_patched`] or [`crate::verify`].
    ///
    /// # Panics
    ///
    /// If `text` is shorter than the text that was verified.
    pub fn patch(&self, text: &mut [u8], mode: Mode) {
        for Return { start, length, bytes } in &self.returns {
            let site = &mut text[*start as usize..][..usize::from(*length)];
            site.copy_from_slice(&bytes[..site.len()]);
            match (mode, site) {
                // `jmp *%rX` and `push %rX` take the same REX prefix.
                (Mode::Fast, [.., opcode, modrm]) => (*opcode, *modrm) = (0x50 + *modrm % 8, 0xc3),
                (Mode::FastAtZero, site) => {
                    let [a, b, c, d] = ZERO_BASE_MASK.to_le_bytes();
                    site.fill(0xf4);
                    site[..9].copy_from_slice(&[0x48, 0x81, 0x24, 0x24, a, b, c, d, 0xc3]);
                }
                _ => {}
            }
        }
        let (segment, offset) = match mode {
            Mode::Threaded { fs_offset } => (0x64, fs_offset.to_le_bytes()),
            _ => (0x65, THREAD_POINTER_WORD.to_le_bytes()),
        };
        for &address in &self.thread_pointer_loads {
            let site = &mut text[(address - self.origin.0) as usize..];
            site[0] = segment;
            site[5..9].copy_from_slice(&offset);
        }
    }
}
