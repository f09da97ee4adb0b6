//! Remembers what common instructions were lifted to, so that most need no decoding.
//!
//! Apart from their constants, compilers use the same few thousand instructions over and over. One that is simply copied
//! into the sandbox is lifted the same way whatever its constants are, so it is looked up by the bytes before them. So is
//! a conditional jump, but for its target.

use crate::program::{Decoded, Lifted};
use halite_assembler::{Class, Effects, Shortcut};
use iced_x86::{Code, ConstantOffsets, Mnemonic, Register};
use std::cell::RefCell;

const SLOT_BITS: u32 = 13;
const SLOTS: usize = 1 << SLOT_BITS;

pub struct Memo {
    known: Box<[Known; SLOTS]>,
    /// The size of each. The next lookup waits only for that, so the sizes are kept where they stay in the nearest cache.
    sizes: Box<[u8; SLOTS]>,
}

#[derive(Clone, Copy)]
pub struct Known {
    key: Key,
    pub effects: Effects,
    code: Code,
    class: Class,
    shortcut: Shortcut,
}

/// The first bytes of an instruction, with their number in the top byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key(u64);

/// For each opcode, false if it is a push, a pop, a short jump, or an operation on a register that it implies.
static HAS_MODRM: [bool; 256] = {
    let (mut table, mut opcode) = ([true; 256], 0);
    while opcode < 256 {
        table[opcode] = !matches!(opcode, 0x50..=0x5f | 0x70..=0x7f | 0x98 | 0x99 | 0xa8 | 0xa9 | 0xb0..=0xbf)
            && opcode & 0xc6 != 0x04;
        opcode += 1;
    }
    table
};

impl Key {
    /// Guesses where the constants start in `bytes`. A wrong guess only keeps the instruction from being remembered.
    #[inline]
    pub fn of(bytes: [u8; 8]) -> Self {
        let word = u64::from_le_bytes(bytes);
        let byte = |at: u32| (word >> (8 * at)) as u8;
        let mut opcode = u32::from((byte(0) == 0x66) | (byte(0) & 0xfe == 0xf2));
        opcode += u32::from(byte(opcode) & 0xf0 == 0x40);
        let is_long_jump = (byte(opcode) == 0x0f) & (byte(opcode + 1) & 0xf0 == 0x80);
        let has_modrm = HAS_MODRM[usize::from(byte(opcode))] & !is_long_jump;
        opcode += u32::from(byte(opcode) == 0x0f);
        let has_sib = has_modrm & (byte(opcode + 1) < 0xc0) & (byte(opcode + 1) & 7 == 4);
        let size = opcode + 1 + u32::from(has_modrm) + u32::from(has_sib);
        Self(word & !(u64::MAX << (8 * size)) | u64::from(size) << 56)
    }

    fn size(self) -> usize {
        (self.0 >> 56) as usize
    }

    fn slot(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
    }
}

impl Known {
    /// If it is a conditional jump, how far that goes from its end, given the `bytes` that it starts and its `size`.
    #[inline]
    pub fn distance(&self, bytes: [u8; 8], size: u8) -> Option<i32> {
        let field = (u64::from_le_bytes(bytes) >> (8 * self.key.size())) as i32;
        let is_short = usize::from(size) == self.key.size() + 1;
        (self.class == Class::Jump).then_some(if is_short { (field as i8).into() } else { field })
    }

    /// `place` with what does not depend on the place filled in.
    #[inline]
    pub fn at(&self, place: Lifted) -> Lifted {
        Lifted { code: self.code, class: self.class, shortcut: self.shortcut, ..place }
    }
}

impl Memo {
    /// Lends this thread's memo.
    pub fn with(work: impl FnOnce(&mut Self)) {
        thread_local!(static MEMO: RefCell<Memo> = RefCell::new(Memo::new()));
        MEMO.with_borrow_mut(work);
    }

    fn new() -> Self {
        let Lifted { code, class, shortcut, .. } = Lifted::BLANK;
        let known = vec![Known { key: Key(0), effects: Effects::default(), code, class, shortcut }; SLOTS];
        Self { known: known.try_into().ok().expect("the lengths are the same"), sizes: Box::new([0; SLOTS]) }
    }

    /// The instruction that starts as `key` does, and its size.
    #[inline]
    pub fn recall(&self, key: Key) -> Option<(&Known, u8)> {
        Some((&self.known[key.slot()], self.sizes[key.slot()])).filter(|(known, _)| known.key == key)
    }

    /// Remembers an instruction that is copied or a conditional jump, unless something that is not in `key` matters to it.
    pub fn remember(
        &mut self,
        key: Key,
        decoded: &Decoded,
        constants: ConstantOffsets,
        (lifted, effects): (Lifted, Effects),
    ) {
        use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
        let Lifted { code, size, class, shortcut, .. } = lifted;
        let head_size = usize::from(size) - constants.displacement_size() - constants.immediate_size();
        // A shift by zero keeps the flags, and a large offset from `%rsp` takes a mask.
        let may_keep_flags = matches!(code.mnemonic(), Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd);
        let may_be_far = decoded.instruction.memory_base() == Register::RSP && constants.displacement_size() > 1;
        let fits = if class == Class::Jump { head_size == key.size() } else { head_size <= key.size() };
        if fits && !may_keep_flags && !may_be_far {
            self.known[key.slot()] = Known { key, effects, code, class, shortcut };
            self.sizes[key.slot()] = size;
        }
    }
}
