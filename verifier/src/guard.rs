//! Recognises the guard sequences of `docs/abi.md`.
//!
//! Only the last instruction of a sequence is dangerous, so matching starts there and walks back
//! over instructions that have already passed every rule. In particular none of them has a stray
//! write to `%rsp`. A match never leaves the bundle.

use crate::decode::{Base, Code, Instruction, RDI, RSI};
use crate::layout::{BASE_WORD, BUNDLE_SIZE};
use crate::prefix;

/// The first instruction of what has been matched so far.
#[derive(Clone, Copy)]
pub(crate) struct Guard<'a> {
    pub(crate) code: &'a Code<'a>,
    /// Its offset in the text.
    pub(crate) start: usize,
    /// The bundle's instruction starts, one bit for each byte.
    pub(crate) starts: u32,
}

impl<'a> Guard<'a> {
    /// Extends the match over the instruction before, if `test` finds something in it.
    pub(crate) fn find<T>(self, test: impl FnOnce(&Instruction) -> Option<T>) -> Option<(Self, T)> {
        let position = self.start % BUNDLE_SIZE as usize;
        let earlier = self.starts & ((1 << position) - 1);
        let start = self.start - position + earlier.checked_ilog2()? as usize;
        Some((Guard { start, ..self }, test(&self.code.decode(start))?))
    }

    /// Extends the match over the instruction before, if it passes `test`.
    pub(crate) fn after(self, test: impl FnOnce(&Instruction) -> bool) -> Option<Self> {
        Some(self.find(|i| test(i).then_some(()))?.0)
    }

    /// The bytes where no branch may land, if `sequence` runs from its start through this one.
    pub(crate) fn inside(self, sequence: Self) -> u32 {
        let beyond = |guard: Self| !1 << (guard.start % BUNDLE_SIZE as usize);
        beyond(sequence) & !beyond(self)
    }

    /// `and $-32,%eX; add base(%rip),%rX`
    pub(crate) fn branch_target(self, x: u8) -> Option<Self> {
        self.add_base(x)?.bundle_mask(x)
    }

    /// `and $-32,%eX`
    pub(crate) fn bundle_mask(self, x: u8) -> Option<Self> {
        self.after(|i| {
            let is_and = i.is_narrow(0x83) && i.digit() == 4;
            is_and && i.rm() == Some(x) && i.immediate() == -i64::from(BUNDLE_SIZE)
        })
    }

    /// `pop %rX`
    pub(crate) fn pop(self, x: u8) -> Option<Self> {
        self.after(|i| i.is_narrow(0x58 + x % 8) && i.opcode_reg() == x)
    }

    /// `pop %rX; and $-32,%eX; add base(%rip),%rX; push %rX`
    pub(crate) fn fast_return(self) -> Option<Self> {
        let (guard, x) = self.find(|i| {
            let is_push = i.is_narrow(0x50 + i.opcode % 8) && i.has_minimal_rex();
            is_push.then_some(i.opcode_reg())
        })?;
        guard.branch_target(x)?.pop(x)
    }

    /// A mask of `X`, then `add base(%rip),%rX` or `mov base(%rip),%rY; lea (%rX,%rY),%rX`
    pub(crate) fn rebase(self, x: u8) -> Option<Self> {
        let keeping_flags = || {
            let (guard, y) = self.add_register(x)?;
            guard.load_base(y)
        };
        self.add_base(x).or_else(keeping_flags)?.mask(x)
    }

    /// A re-base of `%rsi` and then of `%rdi`, or both with one load of the base.
    ///
    /// If `%rsi` is the scratch register for `%rdi` it ends up holding the base, which is safe.
    pub(crate) fn rebase_both(self) -> Option<Self> {
        let together = || {
            let (guard, y) = self.add_register(RDI)?;
            let (guard, same) = guard.add_register(RSI)?;
            (same == y).then_some(guard)?.load_base(y)?.mask(RDI)?.mask(RSI)
        };
        together().or_else(|| self.rebase(RDI)?.rebase(RSI))
    }

    /// `mov %eZ,%eX` or `lea ADDRESS,%eX`. Writing 32 bits clears the upper half.
    fn mask(self, x: u8) -> Option<Self> {
        self.after(|i| {
            let is_lea = i.without(prefix::ADDR32).is_narrow(0x8d) && i.reg() == x;
            is_lea || i.is_narrow(0x89) && i.rm() == Some(x)
        })
    }

    /// `add base(%rip),%rX`
    fn add_base(self, x: u8) -> Option<Self> {
        self.after(|i| i.is_quad(0x03) && i.reg() == x && i.reads_base_word(self.code))
    }

    /// `mov base(%rip),%rY`
    fn load_base(self, y: u8) -> Option<Self> {
        self.after(|i| i.is_quad(0x8b) && i.reg() == y && i.reads_base_word(self.code))
    }

    /// `lea (%rX,%rY),%rX` for some other register `Y`, which it returns.
    fn add_register(self, x: u8) -> Option<(Self, u8)> {
        self.find(|i| {
            let sum = (i.is_quad(0x8d) && i.reg() == x).then(|| i.address())?;
            match (sum.base, sum.index, sum.displacement) {
                (Base::Register(a), Some((b, 1)), 0) if a == x && b != x => Some(b),
                (Base::Register(a), Some((b, 1)), 0) if b == x && a != x => Some(a),
                _ => None,
            }
        })
    }
}

impl Instruction<'_> {
    /// Whether it is this one-byte opcode, with no prefix but REX, and without REX.W.
    pub(crate) fn is_narrow(&self, opcode: u8) -> bool {
        self.is_bare(opcode) && !self.is_wide()
    }

    /// Whether it is this one-byte opcode, with no prefix but REX.W.
    pub(crate) fn is_quad(&self, opcode: u8) -> bool {
        self.is_bare(opcode) && self.is_wide()
    }

    fn is_bare(&self, opcode: u8) -> bool {
        (self.map, self.opcode, self.prefixes & !prefix::REX) == (0, opcode, 0)
    }

    /// The same instruction, overlooking some prefixes.
    pub(crate) fn without(&self, prefixes: u32) -> Self {
        let mut instruction = *self;
        instruction.prefixes &= !prefixes;
        instruction
    }

    /// Whether it has REX only to reach `%r8` to `%r15`, as the loader's patch expects.
    pub(crate) fn has_minimal_rex(&self) -> bool {
        matches!(self.rex, 0 | 0x41)
    }

    fn reads_base_word(&self, code: &Code) -> bool {
        self.has_memory_operand() && {
            let address = self.address();
            address.base == Base::Rip && code.relative(self, address.displacement) == BASE_WORD.into()
        }
    }
}
