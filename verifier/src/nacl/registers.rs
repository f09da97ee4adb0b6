//! `nacl64`'s rules about registers and addresses.
//!
//! `%r15` is the base and never changes. `%rsp` and `%rbp` point into the sandbox, except between
//! a 32-bit write and the addition of `%r15` that must follow it. An address is one of these or
//! `%rip`, plus at most an index whose upper half the instruction before has cleared.

use super::encoding::Opcodes;
use crate::Rule;
use crate::decode::{Address, Base, Instruction, R15, RBP, RDI, RSI, RSP};
use crate::guard::Guard;
use crate::policy::{BUNDLE, require};
use crate::prefix;
use crate::table::*;

/// The instructions that Native Client trusts to clear a register's upper half.
#[rustfmt::skip]
static CLEARING: Opcodes = Opcodes::new(&[
    // add, or, and, sub, xor, movsxd, imul, xchg, mov, lea, not, neg, inc, dec
    (ONE, "01 03 05 09 0b 0d 21 23 25 29 2b 2d 31 33 35 63 69 6b 81 83 87 89 8b 8d 91-97 b8-bf c7 f7 ff"),
    // movd, imul, movzx, movsx, xadd
    (X0F, "7e af b6 b7 be bf c1"),
    (V0F, "7e"),
]);

const RESERVED: u16 = 1 << RSP | 1 << RBP | 1 << R15;

/// Checks one instruction. Returns the guard sequence that it ends, which may be itself alone.
#[inline(always)]
pub(super) fn check<'a>(i: &Instruction, guard: Guard<'a>) -> Result<Guard<'a>, Rule> {
    if i.has(INDIRECT) {
        let sequence = |x| guard.after(|i| adds_base(i, x))?.bundle_mask(x);
        return i.rm().filter(|x| ![RSP, RBP].contains(x)).and_then(sequence).ok_or(Rule::IndirectBranch);
    } else if i.has(VIA_RDI) {
        let rsi = |guard| if i.has(VIA_RSI) { string_pointer(guard, RSI) } else { Some(guard) };
        return string_pointer(guard, RDI).and_then(rsi).ok_or(Rule::StringPointer);
    }
    // The second operand of an exchange is written too, and never counts as cleared.
    if (i.traits() & (SETS_RM | SETS_REG) == SETS_RM | SETS_REG) | ((i.map == 1) & (i.opcode & !1 == 0xb0)) {
        let is_high_byte = i.has(BYTE) && i.prefixes & prefix::REX == 0;
        require(is_high_byte || RESERVED >> i.reg() & 1 == 0, Rule::ReservedRegister)?;
    }
    if i.destinations() & RESERVED != 0 {
        require(!i.sets(R15), Rule::ReservedRegister)?;
        for x in [RSP, RBP].into_iter().filter(|&x| i.sets(x)) {
            if restores(i, x) {
                return guard.after(|i| cleared(i) == Some(x)).ok_or(Rule::ReservedRegister);
            }
            let is_restored = || !i.end().is_multiple_of(BUNDLE) && restores(&guard.code.decode(i.end()), x);
            require(keeps_frame(i) || cleared(i) == Some(x) && is_restored(), Rule::ReservedRegister)?;
        }
    }
    let is_prefetch = (i.map == 1) & matches!(i.opcode, 0x0d | 0x18);
    if !i.has_memory_operand() | i.has(NO_ACCESS) | is_prefetch {
        return Ok(guard);
    }
    let address = i.address();
    require(matches!(address.base, Base::Rip | Base::Register(RSP | RBP | R15)), Rule::MemoryOperand)?;
    match address.index {
        // `%rbp` and `%r15` are never left cleared, so neither passes as an index.
        Some((index, _)) => guard.after(|i| cleared(i) == Some(index)).ok_or(Rule::MemoryOperand),
        None => Ok(guard),
    }
}

/// The register whose upper half `i` counts as clearing.
fn cleared(i: &Instruction) -> Option<u8> {
    let is_32 = !i.is_wide() && (i.prefixes & prefix::SIZE16 == 0 || i.has(XMM));
    let is_carrying = i.map == 0 && matches!((i.opcode, i.digit()), (0x81 | 0x83, 2 | 3));
    if !CLEARING.contains(i) || !is_32 || is_carrying {
        None
    } else if i.has(SETS_RM) {
        i.rm()
    } else if i.has(SETS_OPCODE_REG) {
        Some(i.opcode_reg())
    } else if i.has(SETS_REG) {
        // An exchange with memory does not count.
        (i.form.prefixes & prefix::LOCK == 0).then(|| i.reg())
    } else {
        (!i.form.has_modrm).then_some(0) // the forms for `%eax`
    }
}

/// Whether it is this operation on `%rSOURCE` and `%rTARGET`, in either of its two encodings.
fn is_operation(i: &Instruction, opcode: u8, source: u8, target: u8) -> bool {
    i.is_quad(opcode) && (i.reg(), i.rm()) == (source, Some(target))
        || i.is_quad(opcode + 2) && (i.rm(), i.reg()) == (Some(source), target)
}

/// `add %r15,%rX`
fn adds_base(i: &Instruction, x: u8) -> bool {
    is_operation(i, 0x01, R15, x)
}

/// `lea (%rBASE,%rINDEX),%rX`
fn is_sum(i: &Instruction, base: u8, index: u8, x: u8) -> bool {
    let sum = Address { base: Base::Register(base), index: Some((index, 1)), displacement: 0 };
    i.is_quad(0x8d) && i.reg() == x && i.has_memory_operand() && i.address() == sum
}

/// Whether it puts the base back into `%rsp` or `%rbp`.
fn restores(i: &Instruction, x: u8) -> bool {
    adds_base(i, x) || is_sum(i, x, R15, x) || x == RSP && is_operation(i, 0x09, R15, x)
}

/// `mov %rsp,%rbp`, `mov %rbp,%rsp`, or `and` of `%rsp` with a negative byte.
fn keeps_frame(i: &Instruction) -> bool {
    let aligns = i.is_quad(0x83) && i.rex == 0x48 && i.digit() == 4 && i.rm() == Some(RSP) && i.immediate() < 0;
    aligns || is_operation(i, 0x89, RSP, RBP) || is_operation(i, 0x89, RBP, RSP)
}

/// `mov %eX,%eX; lea (%r15,%rX),%rX`
fn string_pointer(guard: Guard, x: u8) -> Option<Guard> {
    let masks = |i: &Instruction| (i.is_narrow(0x89) || i.is_narrow(0x8b)) && (i.reg(), i.rm()) == (x, Some(x));
    guard.after(|i| is_sum(i, R15, x, x) && i.length == 4)?.after(|i| masks(i) && i.length == 2)
}
