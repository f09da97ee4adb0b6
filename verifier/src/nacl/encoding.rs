//! How Native Client's instruction set differs from the allow-list.

use crate::Rule;
use crate::Target::{self, Nacl32, Nacl64};
use crate::decode::Instruction;
use crate::policy::require;
use crate::prefix;
use crate::table::*;

/// A set of opcodes for each of the decoder's maps but those of EVEX.
pub(super) struct Opcodes([[bool; 256]; 8]);

impl Opcodes {
    pub(super) const fn new(mut lists: &[(u16, &str)]) -> Self {
        let mut maps = [[false; 256]; 8];
        while let [(map, list), rest @ ..] = lists {
            maps[map.ilog2() as usize] = parse(list);
            lists = rest;
        }
        Opcodes(maps)
    }

    pub(super) fn contains(&self, i: &Instruction) -> bool {
        self.0[usize::from(i.map)][usize::from(i.opcode)]
    }
}

#[rustfmt::skip]
static REFUSED: Opcodes = Opcodes::new(&[
    (ONE, "9c ac ad c3"),             // pushf, lods, ret
    (X0F, "01 a3 ab b3 bb"),          // xgetbv, rdtscp, bit tests by a register
    (X38, "c8-cf db-df f6"),          // SHA, GFNI, AES, ADX
    (X3A, "44 cc-cf df"),             // PCLMUL, SHA, GFNI, AES
    (V38, "13 50-53 90-93 cf db-df f2-f7"), // F16C, VNNI, gathers, GFNI, AES, BMI
    (V3A, "1d 44 ce cf df f0"),       // F16C, PCLMUL, GFNI, AES, BMI
]);

/// `arpl`, `loop` and bit tests.
static REFUSED_32: Opcodes = Opcodes::new(&[(ONE, "63 e0-e2"), (X0F, "ba")]);

/// Where `VEX.W` selects a 64-bit general register.
static WIDE_VEX_64: Opcodes = Opcodes::new(&[(V0F, "2a 2c 2d 6e 7e"), (V3A, "16 22")]);
/// Where `VEX.W` is part of the opcode. Elsewhere it must be clear.
static WIDE_VEX: Opcodes = Opcodes::new(&[(V38, "45 47 8c 8e 96-bf"), (V3A, "00 01")]);

/// The one- and two-byte opcodes of which this file says nothing on `nacl64`, unless they have a legacy prefix.
#[rustfmt::skip]
static USUAL_64: Opcodes = Opcodes::new(&[
    (ONE, "00-3d 50-5f 63 68-6b 80-8d 90-99 a8 a9 b0-c1 c6 c7 d0-d3 f4-f7 fe ff"),
    (X0F, "10-17 1f 28-2f 40-4f 90-9f af b6 b7 be bf"),
]);

/// Whether [`check`] would ask no more of `i` than the allow-list does. That is so for most instructions.
#[inline(always)]
pub(super) fn is_usual(i: &Instruction, target: Target) -> bool {
    let is_bare_branch = i.has(DIRECT) & (i.prefixes == 0);
    (target == Nacl64) & (i.prefixes & !prefix::REX == 0) && USUAL_64.contains(i) | is_bare_branch
}

/// Returns the instruction, with its true length, if `target` allows its encoding.
#[inline(never)]
pub(super) fn check(mut i: Instruction, target: Target) -> Result<Instruction, Rule> {
    if let Some(length) = extra_length(&i, target) {
        return Ok(Instruction { length, form: &Form::REFUSED, prefixes: 0, ..i });
    }
    if is_masked_move(&i) {
        static MASKED_MOVE: Form = Form { traits: (VIA_RDI | X87 | XMM) as u32, ..Form::REFUSED };
        return Ok(Instruction { length: i.length + 1, form: &MASKED_MOVE, ..i });
    }
    let is_conditional = matches!((i.map, i.opcode), (0, 0x70..=0x7f | 0xe3) | (1, 0x80..=0x8f));
    match i.legacy_prefixes() {
        [] | [0x66 | 0xf0 | 0xf2 | 0xf3] | [0x66, 0xf0] => {}
        [0xf0, 0x66] if target == Nacl64 => {}
        [0x66, 0xf2] | [0xf2, 0x66] if i.map == 2 => {} // crc32
        [0x2e | 0x3e] if is_conditional => i = i.without(prefix::CS | prefix::OTHER_SEGMENT), // hints
        _ => return Err(Rule::Prefix),
    }
    if target == Nacl64 && i.has(DIRECT) {
        i = i.without(prefix::REX);
    }
    i.check_encoding()?;
    require(!i.has(AVX512) && !is_refused(&i, target), Rule::Instruction)?;
    Ok(i)
}

/// The length of an instruction that is safe as it stands, but that the allow-list lacks or would
/// read differently.
fn extra_length(i: &Instruction, target: Target) -> Option<usize> {
    match (target, &i.bytes[..]) {
        (_, [0x0f, 0xa2, ..]) => Some(2), // cpuid
        (_, [0x66, 0x66 | 0x2e | 0x0f, ..]) if (i.map, i.opcode) == (1, 0x1f) => long_nop(i.bytes),
        (_, [0x66, 0x50..=0x5b | 0x5e | 0x5f, ..]) => Some(2), // 16-bit push and pop
        (_, [0x66, 0x68, ..]) => Some(4),
        (Nacl32, [0x40..=0x4f | 0xc9, ..]) => Some(1), // inc, dec, leave
        (Nacl32, [0x66, 0x40..=0x4f, ..]) => Some(2),
        (Nacl32, [0xa0..=0xa3, ..]) => Some(5), // mov with an absolute address
        (Nacl32, [0x66, 0xa1 | 0xa3, ..]) => Some(6),
        (Nacl32, [0x65, 0xa1, 0 | 4, 0, 0, 0, ..]) => Some(6), // loads of the two thread pointers
        (Nacl32, [0x65, 0x8b, modrm, 0 | 4, 0, 0, 0, ..]) if modrm & 0xc7 == 5 => Some(7),
        _ => None,
    }
}

/// The forms of `nop` with prefixes that assemblers pad with.
fn long_nop(bytes: &[u8]) -> Option<usize> {
    let count = bytes.iter().take(6).take_while(|&&byte| byte == 0x66).count();
    match bytes[count..] {
        [0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, ..] => Some(count + 9),
        [0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, ..] if count == 1 => Some(9),
        [0x0f, 0x1f, 0x44, 0, 0, ..] if count == 1 => Some(6),
        _ => None,
    }
}

/// `maskmovq` and `maskmovdqu`, which store through `%rdi`.
fn is_masked_move(i: &Instruction) -> bool {
    let is_plain = || matches!(i.legacy_prefixes(), [] | [0x66]) && i.prefixes & prefix::REX == 0;
    (i.map, i.opcode) == (1, 0xf7) && i.modrm >= 0xc0 && is_plain()
}

fn is_refused(i: &Instruction, target: Target) -> bool {
    let has = |prefixes| i.prefixes & prefixes != 0;
    let is_foreign = match target {
        // In 32-bit code these bytes are other instructions, or the bits are ignored.
        Nacl32 => REFUSED_32.contains(i) || has(prefix::REX) || i.rex & 7 != 0 || i.vvvv > 7,
        _ => has(prefix::SIZE16) && i.is_wide() && !i.has(XMM),
    };
    let is_odd_form = match (i.map, i.opcode) {
        (0, 0xa4..=0xa7 | 0xaa..=0xaf) => has(prefix::REX) && (i.rex != 0x48 || i.opcode & 1 == 0), // strings
        (0, 0xdf) => (0xc0..0xc8).contains(&i.modrm),                                               // ffreep
        (1, 0x0b) => has(prefix::REX),                                                              // ud2
        (1, 0x1f) => has(prefix::SIZE16),                                                           // nop
        (1, 0xc7) => i.digit() != 1,                                                                // rdrand, rdseed
        (5.., _) => is_refused_vex(i, target),
        _ => false,
    };
    REFUSED.contains(i) || is_foreign || is_odd_form
}

/// A VEX bit that the instruction ignores must be clear, and some ordinary forms are left out.
fn is_refused_vex(i: &Instruction, target: Target) -> bool {
    let has = |prefixes| i.prefixes & prefixes != 0;
    let is_register = i.form.has_modrm && !i.has_memory_operand();
    let is_vector_movq = i.opcode == 0x7e && has(prefix::REP);
    let uses_w = WIDE_VEX.contains(i) || target == Nacl64 && WIDE_VEX_64.contains(i) && !is_vector_movq;
    let uses_r = i.form.has_modrm && !matches!((i.map, i.opcode), (5, 0x71..=0x73 | 0xae));
    let uses_x = i.has_memory_operand() && i.modrm & 7 == 4;
    let uses_b = i.form.has_modrm && i.modrm & 0xc7 != 5;
    let used = [uses_w, uses_r, uses_x, uses_b].into_iter().fold(0, |bits, is_used| 2 * bits + u8::from(is_used));
    let is_left_out = match (i.map, i.opcode) {
        (5, 0x10 | 0x11) => is_register && has(prefix::REP | prefix::REPNE), // vmovss, vmovsd
        (5, 0x73) => i.digit() & 1 == 1 && has(prefix::VEX_L1),              // vpsrldq, vpslldq
        (5, 0xc2) => has(prefix::REPNE),                                     // vcmpsd
        (7, 0x17) => is_register,                                            // vextractps
        (7, 0x4a..=0x4c) => i.immediate() & if target == Nacl32 { 0x8f } else { 0x0f } != 0, // vblendv
        _ => false,
    };
    i.rex & !used != 0 || is_left_out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::Code;

    #[test]
    fn the_full_check_says_the_same_of_each_usual_instruction() {
        let rexes = [None].into_iter().chain((0x40..=0x4f).map(Some));
        let leads = rexes.flat_map(|rex| [None, Some(0x0f)].map(|escape| [rex, escape]));
        let mut count = 0;
        for (lead, [opcode, modrm]) in leads.flat_map(|lead| (0..=u16::MAX).map(move |it| (lead, it.to_be_bytes()))) {
            let mut text = [0; 32];
            text.iter_mut().zip(lead.into_iter().flatten().chain([opcode, modrm])).for_each(|(to, byte)| *to = byte);
            let code = Code::new(&text);
            let (i, facts) = (code.decode(0), |i: Instruction| (i.length, i.prefixes, i.traits()));
            if is_usual(&i, Nacl64) {
                assert_eq!(i.check_encoding().map(|()| facts(i)), check(i, Nacl64).map(facts), "{text:02x?}");
                count += 1;
            }
        }
        assert!(count > 500_000);
    }
}
