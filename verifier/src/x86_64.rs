//! The rules of the default target, `x86_64`: all but where direct branches land.
//!
//! The invariant, at every instruction outside a guard sequence: `%rip` is the start of a checked
//! instruction, and `%rsp` is in the region, or one step outside it with a stack access to come.
//! Nothing is assumed of any other register. `docs/verifier.md` has the argument.

use crate::decode::{Base, Code, Instruction, RDI, RSI, RSP};
use crate::guard::Guard;
use crate::layout::*;
use crate::policy::{BUNDLE, Findings, Policy, require};
use crate::prefix;
use crate::table::*;
use crate::verified::Return;
use crate::{Mode, Rule, skim};

// EVEX scales a one-byte displacement by up to 64, so the rule for `%rsp` need not know by how much.
const _: () = assert!(128 * 64 <= MAX_STACK_DISPLACEMENT);

/// Applies the rules of the `x86_64` target.
pub(crate) struct Scanner<'a> {
    code: &'a Code<'a>,
    mode: Mode,
    pub(crate) findings: Findings,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(code: &'a Code<'a>, mode: Mode) -> Self {
        Scanner { code, mode, findings: Findings { origin: code.origin, ..Findings::default() } }
    }

    /// Checks one instruction. Returns the bytes that it makes the inside of a guard sequence.
    #[inline(always)]
    pub(crate) fn instruction(&mut self, i: &Instruction, starts: u32) -> Result<u32, Rule> {
        i.check_encoding()?;
        let reach = i.start % BUNDLE + i.length;
        require(reach <= BUNDLE, Rule::Bundle)?;
        self.findings.traits |= i.traits();
        self.findings.prefixes |= i.prefixes;

        let accesses_memory = i.has_memory_operand() && !i.has(NO_ACCESS);
        let is_masked = i.prefixes & prefix::ADDRESSING == prefix::GS | prefix::ADDR32;
        if accesses_memory && !is_masked {
            self.unmasked_operand(i)?;
        }
        if i.has(DIRECT) {
            require(!i.has(CALL) || reach == BUNDLE, Rule::CallAlignment)?;
            self.findings.branch(i.start, i.end(), i.immediate() as i32);
        }
        if i.has(INDIRECT | RETURN | VIA_RSI | VIA_RDI | GATHER) || i.sets(RSP) {
            let guard = Guard { code: self.code, start: i.start, starts };
            let sequence = self.own_rule(i, guard)?;
            return Ok(guard.inside(sequence));
        }
        Ok(0)
    }

    /// The memory operands that are safe without `%gs` and the address-size prefix together.
    #[inline(always)]
    fn unmasked_operand(&mut self, i: &Instruction) -> Result<(), Rule> {
        let address = i.address();
        let displacement = address.displacement;
        let is_confined = match (i.prefixes & prefix::ADDRESSING, address.base) {
            _ if address.index.is_some() => false,
            (0 | prefix::CS, Base::Register(RSP)) => displacement.abs() <= MAX_STACK_DISPLACEMENT.into(),
            // The text ends below 2 GiB, so the target cannot lie above the region.
            (0 | prefix::CS, Base::Rip) => self.code.relative(i, displacement) >= 0,
            (prefix::GS, Base::None) => {
                if is_word_load(i) && displacement == THREAD_POINTER_WORD.into() {
                    self.findings.thread_pointer_loads.push(self.code.origin.address_of(i.start));
                }
                displacement >= 0
            }
            (prefix::FS, Base::None) => {
                is_word_load(i) && self.mode == Mode::Threaded { fs_offset: displacement as i32 }
            }
            _ => false,
        };
        require(is_confined, Rule::MemoryOperand)
    }

    /// Checks an instruction that has a rule of its own. Returns the guard sequence that it ends,
    /// which may be the instruction alone.
    fn own_rule(&mut self, i: &Instruction, guard: Guard<'a>) -> Result<Guard<'a>, Rule> {
        if i.has(INDIRECT) {
            self.indirect_branch(i, guard)
        } else if i.has(RETURN) {
            match self.mode {
                Mode::Fast => guard.fast_return(),
                Mode::FastAtZero => guard.after(masks_return_address),
                _ => None,
            }
            .ok_or(Rule::Instruction)
        } else if i.has(VIA_RSI | VIA_RDI) {
            match (i.has(VIA_RSI), i.has(VIA_RDI)) {
                (true, true) => guard.rebase_both(),
                (true, false) => guard.rebase(RSI),
                (false, _) => guard.rebase(RDI),
            }
            .ok_or(Rule::StringPointer)
        } else if i.has(GATHER) {
            // A gather that names a register twice is undefined.
            let index = i.address().index.map(|(register, _)| register);
            let is_distinct = match (i.has(AVX512), i.prefixes & (prefix::EVEX_R | prefix::EVEX_V)) {
                (false, _) => i.reg() != i.vvvv && index != Some(i.reg()) && index != Some(i.vvvv),
                (true, prefix::EVEX_R | prefix::EVEX_V) => true,
                (true, _) => i.has(STORES) || index != Some(i.reg()),
            };
            require(is_distinct, Rule::Instruction).and(Ok(guard))
        } else if is_stack_step(i) {
            self.findings.windows.push(i.end()..self.probe_end(i.end()).ok_or(Rule::StackProbe)?);
            Ok(guard)
        } else {
            let is_switch = i.is_quad(0x89);
            is_switch.then(|| guard.rebase(i.reg())).flatten().ok_or(Rule::StackPointer)
        }
    }

    fn indirect_branch(&mut self, i: &Instruction, guard: Guard<'a>) -> Result<Guard<'a>, Rule> {
        require(i.has_minimal_rex(), Rule::Prefix)?;
        let (guard, x) = i.rm().and_then(|x| Some((guard.branch_target(x)?, x))).ok_or(Rule::IndirectBranch)?;
        if i.has(CALL) {
            require(i.end().is_multiple_of(BUNDLE), Rule::CallAlignment)?;
        } else if let Some(whole_return) = guard.pop(x) {
            let (start, length) = (whole_return.start, i.end() - whole_return.start);
            let bytes = *self.code.decode(start).bytes.first_chunk().expect("16 bytes");
            self.findings.returns.push(Return { start: start as u32, length: length as u8, bytes });
            return Ok(whole_return);
        }
        Ok(guard)
    }

    /// The end of the first stack access from `offset` on, unless a branch or a change of `%rsp` comes first.
    ///
    /// This looks ahead across bundles, which are each checked in their own turn. It stops at the
    /// next step, so no instruction is looked at twice.
    pub(crate) fn probe_end(&self, mut offset: usize) -> Option<usize> {
        while offset < self.code.text.len() {
            let i = self.code.decode(offset);
            if i.check_encoding().is_err() || i.sets(RSP) {
                return None;
            } else if i.has(PUSH_POP) || i.has(PROBES) && stack_displacement(&i).is_some() {
                return Some(i.end());
            } else if i.has(DIRECT | INDIRECT | RETURN) {
                return None;
            }
            offset = i.end();
        }
        None
    }
}

/// The displacement of a plain `disp(%rsp)` operand.
fn stack_displacement(i: &Instruction) -> Option<i64> {
    let is_plain = i.has_memory_operand() && i.prefixes & prefix::ADDRESSING & !prefix::CS == 0;
    let address = is_plain.then(|| i.address())?;
    (address.base == Base::Register(RSP) && address.index.is_none()).then_some(address.displacement)
}

/// Whether an instruction that writes `%rsp` moves it by no more than [`MAX_STACK_STEP`].
fn is_stack_step(i: &Instruction) -> bool {
    let i = i.without(prefix::CS);
    let is_arithmetic = i.is_quad(0x81) || i.is_quad(0x83);
    let step = match i.digit() {
        _ if i.is_quad(0x8d) => stack_displacement(&i),
        0 | 5 if is_arithmetic => Some(i.immediate()), // add, sub
        4 if is_arithmetic && i.immediate() < 0 => Some(i.immediate()), // and
        _ => None,
    };
    step.is_some_and(|step| step.abs() <= MAX_STACK_STEP.into())
}

/// `andq $0x7fffffe0,(%rsp)`
fn masks_return_address(i: &Instruction) -> bool {
    i.is_quad(0x81) && i.digit() == 4 && stack_displacement(i) == Some(0) && i.immediate() == ZERO_BASE_MASK.into()
}

/// Whether a segment-relative access is `mov %seg:disp32,%rX` in nine bytes.
fn is_word_load(i: &Instruction) -> bool {
    i.length == 9 && i.without(prefix::GS | prefix::FS).is_quad(0x8b)
}

impl Policy for Scanner<'_> {
    fn check(&mut self, start: usize, starts: u32) -> Result<(usize, u32), Rule> {
        let instruction = self.code.decode(start);
        Ok((instruction.end(), self.instruction(&instruction, starts)?))
    }

    fn findings(&mut self) -> &mut Findings {
        &mut self.findings
    }

    fn scan(&mut self, bundles: impl Iterator<Item = usize>, first: usize, landings: &mut [u32]) {
        skim::scan(self, self.code.text, bundles, first, landings);
    }
}
