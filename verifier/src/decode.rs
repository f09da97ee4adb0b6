//! Finds an instruction's length and fields.
//!
//! The result means nothing unless [`Instruction::check_encoding`] passes. For an encoding that
//! does, Intel and AMD processors must read the same length and operands as this decoder.

use crate::policy::Origin;
use crate::table::{self, Form, TABLE};
use crate::{Rule, prefix};

/// [`prefix::legacy`] as a table, which spares the decoder a hard-to-predict jump.
static LEGACY_PREFIXES: [u32; 256] = {
    let (mut bits, mut byte) = ([0; 256], 0);
    while byte < 256 {
        bits[byte] = prefix::legacy(byte as u8);
        byte += 1;
    }
    bits
};

/// By ModRM byte: the size of that byte, the SIB byte and the displacement. A SIB byte with no base
/// register adds four more.
static OPERAND_SIZES: [u8; 256] = {
    let (mut sizes, mut modrm) = ([1; 256], 0);
    while modrm < 0xc0 {
        let displacement = if modrm & 0xc7 == 0x05 { 4 } else { [0, 1, 4][modrm >> 6] };
        sizes[modrm] += (modrm & 7 == 4) as u8 + displacement;
        modrm += 1;
    }
    sizes
};

const MAX_LENGTH: usize = 15;
/// One more would fit before a one-byte opcode, but decoders disagree about that.
const MAX_PREFIXES: usize = 13;
pub(crate) const RSP: u8 = 4;
pub(crate) const RBP: u8 = 5;
pub(crate) const RSI: u8 = 6;
pub(crate) const RDI: u8 = 7;
pub(crate) const R15: u8 = 15;

/// A text, readable 32 bytes at a time even near its end.
pub(crate) struct Code<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) origin: Origin,
    /// The last 32 bytes of the text, then zeros.
    tail: [u8; 64],
}

impl<'a> Code<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        let (mut tail, size) = ([0; 64], text.len().min(32));
        tail[32 - size..32].copy_from_slice(&text[text.len() - size..]);
        Code { text, origin: Origin::default(), tail }
    }

    /// The same text, loaded elsewhere.
    pub(crate) fn at(self, origin: Origin) -> Self {
        Code { origin, ..self }
    }

    /// The sandbox offset that lies `displacement` bytes past the end of `i`.
    pub(crate) fn relative(&self, i: &Instruction, displacement: i64) -> i64 {
        i64::from(self.origin.0) + i.end() as i64 + displacement
    }

    /// The instruction that starts `offset` bytes into the text.
    #[inline(always)]
    pub(crate) fn decode(&self, offset: usize) -> Instruction<'_> {
        let bytes = match self.text.get(offset..offset + 32) {
            Some(bytes) => bytes,
            None => &self.tail[offset + 32 - self.text.len()..][..32],
        };
        Instruction::decode(bytes.try_into().expect("32 bytes"), offset)
    }
}

/// A decoded instruction. Fields that it does not have hold whatever bytes follow.
#[derive(Clone, Copy)]
pub(crate) struct Instruction<'a> {
    pub(crate) bytes: &'a [u8; 32],
    /// Its offset in the text.
    pub(crate) start: usize,
    pub(crate) length: usize,
    pub(crate) prefixes: u32,
    /// `W`, `R`, `X` and `B` in the low bits, from REX, VEX or EVEX.
    pub(crate) rex: u8,
    pub(crate) vvvv: u8,
    /// 0 for one-byte opcodes; 1 to 3 for `0f`, `0f 38` and `0f 3a`; 5 to 7 for their VEX forms; 9 to 11 and
    /// 13 to 15 for their EVEX forms, without and with `W`.
    pub(crate) map: u8,
    pub(crate) opcode: u8,
    pub(crate) modrm: u8,
    pub(crate) sib: u8,
    pub(crate) modrm_at: usize,
    pub(crate) immediate_size: usize,
    pub(crate) form: &'static Form,
}

impl<'a> Instruction<'a> {
    #[inline(always)]
    fn decode(bytes: &'a [u8; 32], start: usize) -> Self {
        let (mut prefixes, mut at) = (0, 0);
        while LEGACY_PREFIXES[usize::from(bytes[at])] != 0 && at < MAX_PREFIXES {
            prefixes |= LEGACY_PREFIXES[usize::from(bytes[at])];
            at += 1;
        }
        let (mut rex, mut vvvv, mut map) = (0, 0, 0);
        if let 0xc4 | 0xc5 | 0x62 = bytes[at] {
            // The two-byte VEX is the three-byte one with X, B and W clear, in map 1. EVEX starts as the three-byte one.
            let (head, tail, size) = match (bytes[at], bytes[at + 1]) {
                (0xc5, only) => (only & 0x80 | 0x61, only & 0x7f, 2),
                (lead, head) => (head, bytes[at + 2], if lead == 0xc4 { 3 } else { 4 }),
            };
            map = match size {
                _ if prefixes & prefix::COLUMN != 0 => table::EMPTY_MAP,
                2 | 3 if head & 0x1f < 4 => 4 + head % 4,
                // APX and AVX10 use the other values of these bits.
                4 if head & 0x0f < 4 && tail & 0x04 != 0 => 8 + tail / 0x80 * 4 + head % 4,
                _ => table::EMPTY_MAP,
            };
            (rex, vvvv) = (tail / 0x80 * 8 + (!head >> 5), !tail >> 3 & 15);
            prefixes |= [0, prefix::SIZE16, prefix::REP, prefix::REPNE][usize::from(tail & 3)];
            prefixes |= match size {
                4 => prefix::evex(head, bytes[at + 3], bytes[at + 5] < 0xc0),
                _ if tail & 0x04 == 0 => prefix::VEX_L0,
                _ => prefix::VEX_L1,
            };
            prefixes |= if tail & 0x80 == 0 { prefix::VEX_W0 } else { prefix::VEX_W1 };
            prefixes |= if vvvv == 0 { 0 } else { prefix::VEX_VVVV };
            prefixes |= if vvvv < 8 { 0 } else { prefix::VEX_HIGH_VVVV };
            prefixes |= if rex & 4 == 0 { 0 } else { prefix::VEX_HIGH_REG };
            at += size;
        } else {
            // A prefix after REX is looked up as an opcode, and so refused.
            if let 0x40..=0x4f = bytes[at] {
                (rex, prefixes, at) = (bytes[at], prefixes | prefix::REX, at + 1);
            }
            if bytes[at] == 0x0f {
                (map, at) = match bytes[at + 1] {
                    0x38 => (2, at + 2),
                    0x3a => (3, at + 2),
                    _ => (1, at + 1),
                };
            }
        }
        let (opcode, modrm, sib) = (bytes[at], bytes[at + 1], bytes[at + 2]);
        let column = (prefixes & prefix::COLUMN) as usize;
        let group = TABLE.groups[usize::from(map)][column][usize::from(opcode)];
        let form = &TABLE.forms[usize::from(group)][usize::from(modrm >> 3 & 7) + 8 * usize::from(modrm >= 0xc0)];

        let has_no_base = (modrm & 0xc7 == 0x04) & (sib & 7 == 5);
        let operand_size = usize::from(OPERAND_SIZES[usize::from(modrm)]) + 4 * usize::from(has_no_base);
        let immediate_size = form.immediate[column & 1 | usize::from(rex >> 2 & 2)].into();
        let length = at + 1 + immediate_size + if form.has_modrm { operand_size } else { 0 };
        let modrm_at = at + 1;
        Instruction {
            bytes,
            start,
            length,
            prefixes,
            rex,
            vvvv,
            map,
            opcode,
            modrm,
            sib,
            modrm_at,
            immediate_size,
            form,
        }
    }

    /// Whether the allow-list has this instruction, with these prefixes.
    #[inline(always)]
    pub(crate) fn check_encoding(&self) -> Result<(), Rule> {
        if self.form.rm >> (self.modrm & 7) & 1 == 0 {
            Err(Rule::Instruction)
        } else if self.prefixes & !self.form.prefixes != 0 || self.length > MAX_LENGTH {
            Err(Rule::Prefix)
        } else {
            Ok(())
        }
    }

    /// The bytes before REX, VEX, EVEX or the opcode.
    pub(crate) fn legacy_prefixes(&self) -> &'a [u8] {
        let count = self.bytes.iter().take_while(|&&byte| LEGACY_PREFIXES[usize::from(byte)] != 0).count();
        &self.bytes[..count]
    }

    pub(crate) fn end(&self) -> usize {
        self.start + self.length
    }

    /// What the allow-list says of it.
    pub(crate) fn traits(&self) -> u64 {
        self.form.traits.into()
    }

    /// Whether it has any of these traits.
    pub(crate) fn has(&self, traits: u64) -> bool {
        self.traits() & traits != 0
    }

    pub(crate) fn is_wide(&self) -> bool {
        self.rex & 8 != 0
    }

    /// The `reg` field as an opcode extension.
    pub(crate) fn digit(&self) -> u8 {
        self.modrm >> 3 & 7
    }

    pub(crate) fn reg(&self) -> u8 {
        self.digit() + 2 * (self.rex & 4)
    }

    /// The register that `rm` names, unless it names memory.
    pub(crate) fn rm(&self) -> Option<u8> {
        (self.modrm >= 0xc0).then_some(self.extend_base(self.modrm))
    }

    pub(crate) fn opcode_reg(&self) -> u8 {
        self.extend_base(self.opcode)
    }

    fn extend_base(&self, field: u8) -> u8 {
        (field & 7) + 8 * (self.rex & 1)
    }

    /// The registers from `%rsp` on that it names as destinations, one bit each. This takes no branch.
    #[inline(always)]
    pub(crate) fn destinations(&self) -> u16 {
        let bit = |traits, register: u8| u16::from(self.has(traits)) << register;
        let named = bit(table::SETS_REG, self.reg())
            | (bit(table::SETS_RM, self.extend_base(self.modrm)) * u16::from(self.modrm >= 0xc0))
            | bit(table::SETS_OPCODE_REG, self.opcode_reg())
            | bit(table::SETS_VVVV, self.vvvv);
        // Without REX, byte registers 4 to 7 are `%ah` to `%bh`.
        named * u16::from(!self.has(table::BYTE) | (self.prefixes & prefix::REX != 0))
    }

    /// Whether it names `register`, which is `%rsp` or a later one, as a destination.
    #[inline(always)]
    pub(crate) fn sets(&self, register: u8) -> bool {
        self.destinations() >> register & 1 != 0
    }

    pub(crate) fn has_memory_operand(&self) -> bool {
        self.form.has_modrm & (self.modrm < 0xc0)
    }

    /// The memory operand. It must have one. A one-byte displacement after EVEX counts in units of up to 64 bytes.
    pub(crate) fn address(&self) -> Address {
        let has_sib = self.modrm & 7 == 4;
        let base_field = if has_sib { self.sib } else { self.modrm };
        let index = (self.sib >> 3 & 7) + 4 * (self.rex & 2);
        Address {
            base: match (self.modrm < 0x40 && base_field & 7 == 5, has_sib) {
                (true, true) => Base::None,
                (true, false) => Base::Rip,
                (false, _) => Base::Register(self.extend_base(base_field)),
            },
            index: (has_sib && (index != RSP || self.has(table::GATHER))).then_some((index, 1 << (self.sib >> 6))),
            displacement: self.number(self.modrm_at + 1 + usize::from(has_sib), self.length - self.immediate_size),
        }
    }

    /// The immediate or branch displacement, sign-extended.
    #[inline(always)]
    pub(crate) fn immediate(&self) -> i64 {
        self.number(self.length - self.immediate_size, self.length)
    }

    /// The signed number in `bytes[from..to]`, which is at most eight bytes long.
    #[inline(always)]
    fn number(&self, from: usize, to: usize) -> i64 {
        let word = i64::from_le_bytes(*self.bytes[from % 16..].first_chunk().expect("8 bytes"));
        let unused = 64 - 8 * (to - from) as u32;
        word.unbounded_shl(unused).unbounded_shr(unused)
    }
}

/// A memory operand, before any segment or address-size prefix is applied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Address {
    pub(crate) base: Base,
    /// The register and its scale.
    pub(crate) index: Option<(u8, u8)>,
    pub(crate) displacement: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Base {
    None,
    Rip,
    Register(u8),
}
