//! The vocabulary of the allow-list, and the look-up table that the compiler builds from it.
//!
//! The table starts out refusing everything, and each row opens what it names. Two rows that claim
//! the same encoding fail the build.

use crate::allow_list::{GENERAL, VECTOR, X87_AND_MMX};
use crate::avx512::{EVEX, MASKS};
use crate::prefix;

// Opcode maps. Bit `n` is the decoder's map `n`.
pub(crate) const ONE: u16 = 1 << 0;
pub(crate) const X0F: u16 = 1 << 1;
pub(crate) const X38: u16 = 1 << 2;
pub(crate) const X3A: u16 = 1 << 3;
pub(crate) const V0F: u16 = 1 << 5;
pub(crate) const V38: u16 = 1 << 6;
pub(crate) const V3A: u16 = 1 << 7;
// With EVEX, `W` is part of the map: clear for `D`, set for `Q`, and either for `E`.
pub(crate) const D0F: u16 = 1 << 9;
pub(crate) const D38: u16 = 1 << 10;
pub(crate) const D3A: u16 = 1 << 11;
pub(crate) const Q0F: u16 = 1 << 13;
pub(crate) const Q38: u16 = 1 << 14;
pub(crate) const Q3A: u16 = 1 << 15;
pub(crate) const E0F: u16 = D0F | Q0F;
pub(crate) const E38: u16 = D38 | Q38;
pub(crate) const E3A: u16 = D3A | Q3A;
/// The number of a map that has no instruction.
pub(crate) const EMPTY_MAP: u8 = 4;

// Combinations of `66`, `f3` and `f2`, whether as prefixes or in `VEX.pp`.
pub(crate) const NP: u8 = 1;
pub(crate) const P66: u8 = 1 << prefix::SIZE16;
pub(crate) const PF3: u8 = 1 << prefix::REP;
pub(crate) const PF2: u8 = 1 << prefix::REPNE;
pub(crate) const P66_F3: u8 = 1 << (prefix::SIZE16 + prefix::REP);
pub(crate) const P66_F2: u8 = 1 << (prefix::SIZE16 + prefix::REPNE);
pub(crate) const ALL: u8 = NP | P66 | PF3 | PF2;

// Sets of ModRM bytes. The low half has a bit for each `reg` and `rm` of the memory forms, and the
// high half one for each register form.
/// The instruction has no ModRM byte.
pub(crate) const NONE: u128 = 0;
pub(crate) const MEM: u128 = u64::MAX as u128;
pub(crate) const REG: u128 = !MEM;
pub(crate) const ANY: u128 = MEM | REG;
/// The memory forms that have a SIB byte.
pub(crate) const SIB: u128 = 0x1010_1010_1010_1010;

/// The ModRM bytes whose `reg` field is listed: the manuals' `/digit`.
pub(crate) const fn digits(list: &str) -> u128 {
    let (listed, mut set, mut bit) = (parse(list), 0, 0);
    while bit < 128 {
        set |= (listed[bit / 8 % 8] as u128) << bit;
        bit += 1;
    }
    set
}

/// The listed register-form ModRM bytes.
pub(crate) const fn bytes(list: &str) -> u128 {
    let (listed, mut set, mut bit) = (parse(list), 0, 64);
    while bit < 128 {
        set |= (listed[0x80 + bit] as u128) << bit;
        bit += 1;
    }
    set
}

// The general registers that an instruction may write through each field.
pub(crate) const SETS_REG: u64 = 1 << 0;
pub(crate) const SETS_RM: u64 = 1 << 1;
pub(crate) const SETS_OPCODE_REG: u64 = 1 << 2;
pub(crate) const SETS_VVVV: u64 = 1 << 3;
/// What it writes is one byte, so without REX register 4 is `%ah`.
pub(crate) const BYTE: u64 = 1 << 4;

// Control flow.
pub(crate) const DIRECT: u64 = 1 << 5;
pub(crate) const INDIRECT: u64 = 1 << 6;
pub(crate) const CALL: u64 = 1 << 7;
pub(crate) const RETURN: u64 = 1 << 8;

// Memory.
/// Its memory operand is only an address.
pub(crate) const NO_ACCESS: u64 = 1 << 9;
/// It always reads or writes its memory operand, so it faults on a guard.
pub(crate) const PROBES: u64 = 1 << 10;
/// It moves `%rsp` by one word, and always reads or writes that word.
pub(crate) const PUSH_POP: u64 = 1 << 11;
pub(crate) const VIA_RSI: u64 = 1 << 12;
pub(crate) const VIA_RDI: u64 = 1 << 13;
/// Its index register is a vector.
pub(crate) const GATHER: u64 = 1 << 14;
/// It writes its memory operand under a mask, and so cannot zero the other elements.
pub(crate) const STORES: u64 = 1 << 22;

// The fields of `MachineState`.
pub(crate) const X87: u64 = 1 << 15;
pub(crate) const X87_POINTERS: u64 = 1 << 16;
pub(crate) const XMM: u64 = 1 << 17;
pub(crate) const READS_MXCSR: u64 = 1 << 18;
pub(crate) const WRITES_MXCSR: u64 = 1 << 19;
pub(crate) const DIRECTION: u64 = 1 << 20;
pub(crate) const AVX512: u64 = 1 << 21;

// Immediates: a byte; 2 or 4 bytes by operand size; 2, 4 or 8 bytes by operand size.
pub(crate) const IB: u64 = 1 << 32;
pub(crate) const IZ: u64 = 1 << 33;
pub(crate) const IV: u64 = 1 << 34;

// Prefixes. Unless a row says otherwise, it may carry `2e` as padding and REX, and its memory
// operand may carry a segment and an address-size prefix, which the memory rule then judges.
/// Its memory forms may carry `lock`.
pub(crate) const LOCKS: u64 = 1 << 35;
/// It may carry the address-size prefix, which makes it count in `%ecx`.
pub(crate) const COUNTS: u64 = 1 << 36;
pub(crate) const NO_PADDING: u64 = 1 << 37;
pub(crate) const NO_REX: u64 = 1 << 38;

// VEX fields. Unless a row says otherwise, every length and `W` is permitted and `vvvv` is unused.
pub(crate) const VVVV: u64 = 1 << 39;
pub(crate) const L0: u64 = 1 << 40;
pub(crate) const L1: u64 = 1 << 41;
pub(crate) const W0: u64 = 1 << 42;
pub(crate) const W1: u64 = 1 << 43;
/// `reg` or `vvvv` names one of the eight mask registers.
pub(crate) const MASK_REG: u64 = 1 << 44;
pub(crate) const MASK_VVVV: u64 = 1 << 45;

// EVEX fields. Unless a row says otherwise, it may have a mask, and neither broadcasts nor rounds.
pub(crate) const L2: u64 = 1 << 46;
pub(crate) const NO_MASK: u64 = 1 << 47;
pub(crate) const BROADCASTS: u64 = 1 << 48;
/// It may choose its rounding, or suppress exceptions.
pub(crate) const ROUNDS: u64 = 1 << 49;

/// One line of the allow-list.
pub(crate) struct Row {
    maps: u16,
    columns: u8,
    opcodes: &'static str,
    modrm: u128,
    traits: u64,
}

pub(crate) const fn row(maps: u16, columns: u8, opcodes: &'static str, modrm: u128, traits: u64) -> Row {
    Row { maps, columns, opcodes, modrm, traits }
}

pub(crate) const fn also(modrm: u128, traits: u64) -> Row {
    row(0, 0, "", modrm, traits)
}

/// What is known of an instruction, given its opcode and its ModRM byte's `mod` and `reg`.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    /// The row's traits below `IB`. The later ones are folded into the other fields.
    pub(crate) traits: u32,
    /// The prefixes that it may carry.
    pub(crate) prefixes: u32,
    /// The permitted values of `rm`, one bit each. Zero if the instruction is not listed.
    pub(crate) rm: u8,
    pub(crate) has_modrm: bool,
    /// The immediate's size: by default, with `66`, with REX.W, and with both.
    pub(crate) immediate: [u8; 4],
}

impl Form {
    pub(crate) const REFUSED: Form = Form { traits: 0, prefixes: 0, rm: 0, has_modrm: false, immediate: [0; 4] };

    const fn new(traits: u64, rm: u8, has_modrm: bool, is_memory: bool) -> Form {
        const fn when(condition: bool, prefixes: u32) -> u32 {
            if condition { prefixes } else { 0 }
        }
        let lengths = if traits & (L0 | L1 | L2) == 0 { !0 } else { traits };
        let never_zeroes = NO_MASK | MASK_REG | GATHER | if is_memory { STORES } else { 0 };
        let prefixes = prefix::COLUMN
            | when(traits & NO_PADDING == 0, prefix::CS)
            | when(traits & NO_REX == 0, prefix::REX)
            | when(is_memory || traits & COUNTS != 0, prefix::ADDR32)
            | when(is_memory && traits & NO_ACCESS == 0, prefix::GS | prefix::FS)
            | when(is_memory && traits & LOCKS != 0, prefix::LOCK)
            | when(traits & VVVV != 0, prefix::VEX_VVVV)
            | when(traits & MASK_VVVV == 0, prefix::VEX_HIGH_VVVV)
            | when(traits & MASK_REG == 0, prefix::VEX_HIGH_REG)
            | when(traits & (VVVV | GATHER) != 0, prefix::EVEX_V)
            | when(traits & (MASK_REG | SETS_REG) == 0, prefix::EVEX_R)
            | when(lengths & L0 != 0, prefix::VEX_L0)
            | when(lengths & L1 != 0, prefix::VEX_L1)
            | when(lengths & L2 != 0, prefix::EVEX_L2)
            | when(traits & BROADCASTS != 0, prefix::EVEX_BROADCAST)
            | when(traits & ROUNDS != 0, prefix::EVEX_ROUNDING)
            | when(traits & GATHER == 0, prefix::EVEX_UNMASKED)
            | when(traits & NO_MASK == 0, prefix::EVEX_MERGING)
            | when(traits & never_zeroes == 0, prefix::EVEX_ZEROING)
            | when(traits & W1 == 0, prefix::VEX_W0)
            | when(traits & W0 == 0, prefix::VEX_W1);
        let immediate = match traits & (IB | IZ | IV) {
            0 => [0; 4],
            IB => [1; 4],
            IZ => [4, 2, 4, 4],
            IV => [4, 2, 8, 8],
            _ => panic!("a row has two immediates"),
        };
        let traits = if is_memory { traits & !SETS_RM } else { traits };
        Form { traits: traits as u32, prefixes, rm, has_modrm, immediate }
    }
}

/// The allow-list, arranged for the decoder.
pub(crate) struct Table {
    /// By map, prefix column and opcode: an index into `forms`, or 0 if the opcode is not listed.
    pub(crate) groups: [[[u16; 256]; 8]; 16],
    /// By `reg` for the memory forms, then by `reg` for the register forms.
    pub(crate) forms: [[Form; 16]; 352],
    used: u16,
}

pub(crate) static TABLE: Table = {
    let mut table = Table { groups: [[[0; _]; _]; _], forms: [[Form::REFUSED; _]; _], used: 0 };
    table.allow(GENERAL, 0);
    table.allow(X87_AND_MMX, X87);
    table.allow(VECTOR, XMM);
    table.allow(MASKS, AVX512);
    table.allow(EVEX, XMM | AVX512);
    table
};

impl Table {
    const fn allow(&mut self, mut rows: &[Row], traits: u64) {
        while let [row, rest @ ..] = rows {
            if row.maps != 0 {
                self.used += 1;
                self.open_opcodes(row);
            }
            self.open_forms(row.modrm, row.traits | traits);
            rows = rest;
        }
    }

    const fn open_opcodes(&mut self, row: &Row) {
        let (listed, mut page) = (parse(row.opcodes), 0);
        while page < 128 {
            let (map, column, mut opcode) = (page / 8, page % 8, 0);
            while row.maps >> map & row.columns as u16 >> column & 1 == 1 && opcode < 256 {
                if listed[opcode] {
                    assert!(self.groups[map][column][opcode] == 0, "an opcode is listed twice");
                    self.groups[map][column][opcode] = self.used;
                }
                opcode += 1;
            }
            page += 1;
        }
    }

    const fn open_forms(&mut self, modrm: u128, traits: u64) {
        let has_modrm = modrm != NONE;
        // Without a ModRM byte the decoder indexes by whatever follows, so every form is the same.
        let (rm, mut index) = (if has_modrm { modrm } else { ANY }.to_le_bytes(), 0);
        while index < 16 {
            if rm[index] != 0 {
                let form = &mut self.forms[self.used as usize][index];
                assert!(form.rm == 0, "a ModRM byte is listed twice");
                *form = Form::new(traits, rm[index], has_modrm, has_modrm && index < 8);
            }
            index += 1;
        }
    }
}

/// Reads hexadecimal numbers and ranges, such as `"04 50-57"`.
pub(crate) const fn parse(list: &str) -> [bool; 256] {
    let (list, mut listed, mut at) = (list.as_bytes(), [false; 256], 0);
    let (mut first, mut last) = (None, 0);
    while at <= list.len() {
        match if at == list.len() { b' ' } else { list[at] } {
            b'-' => (first, last) = (Some(last), 0),
            b' ' => {
                let mut number = if let Some(first) = first { first } else { last };
                while number <= last {
                    listed[number] = true;
                    number += 1;
                }
                (first, last) = (None, 0);
            }
            digit => last = last * 16 + (digit as char).to_digit(16).unwrap() as usize,
        }
        at += 1;
    }
    listed
}
