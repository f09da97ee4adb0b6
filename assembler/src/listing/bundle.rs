//! Disassembles one bundle, and points out its guard sequences and padding.

use super::BUNDLE;
use super::program::{Code, Program};
use halite_verifier::layout::{HLT, PAGE_SIZE, TEXT_START, THREAD_POINTER_WORD};
use iced_x86::{
    ConstantOffsets, Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, Mnemonic, OpKind, Register,
    SymbolResolver, SymbolResult,
};
use std::{cell::RefCell, fmt, ops::Range, rc::Rc};

/// One instruction of a listing. It displays with its address and bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Line {
    /// Its address in a module, or its offset in an object's section.
    pub address: u64,
    /// Its encoding.
    pub bytes: Vec<u8>,
    /// The instruction in AT&T syntax, without padding prefixes.
    pub text: String,
    /// Whether it is part of a guard sequence.
    pub in_guard: bool,
    note: String,
    is_padding: bool,
}

impl Line {
    /// The guard mark, the instruction and any comment.
    pub(super) fn annotated(&self) -> String {
        let mark = if self.in_guard { '|' } else { ' ' };
        match self.note.as_str() {
            "" => format!("{mark} {}", self.text),
            note => format!("{mark} {:<39} # {note}", self.text),
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: String = self.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        write!(f, "{:6x}  {bytes:<30} {}", self.address, self.annotated())
    }
}

/// Joins each run of `nop` or `hlt` into one line.
pub(super) fn merge_padding(lines: &mut Vec<Line>) {
    for line in lines.iter_mut().filter(|line| line.is_padding && line.bytes != [HLT]) {
        line.text = "nop".into();
    }
    lines.dedup_by(|next, run| {
        let continues = run.is_padding && next.text == run.text;
        run.bytes.extend(next.bytes.iter().filter(|_| continues));
        continues
    });
    for line in lines.iter_mut().filter(|line| line.is_padding) {
        line.note = format!("padding, {}", count(line.bytes.len(), "byte", "bytes"));
    }
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// The names for the current instruction's numbers.
#[derive(Default)]
struct Names {
    displacement: Option<String>,
    immediate: Option<String>,
}

struct Resolver(Rc<RefCell<Names>>);

impl SymbolResolver for Resolver {
    fn symbol(
        &mut self,
        i: &Instruction,
        _: u32,
        operand: Option<u32>,
        value: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let names = self.0.borrow();
        let name = if i.op_kind(operand?) == OpKind::Memory { &names.displacement } else { &names.immediate };
        Some(SymbolResult::with_string(value, name.clone()?))
    }
}

pub(super) struct Disassembler<'a> {
    program: &'a Program<'a>,
    code: &'a Code<'a>,
    /// Whether to show what is there, rather than what is stable.
    pub is_literal: bool,
    formatter: GasFormatter,
    names: Rc<RefCell<Names>>,
}

impl<'a> Disassembler<'a> {
    pub fn new(program: &'a Program<'a>, code: &'a Code<'a>, is_literal: bool) -> Self {
        let names = Rc::default();
        let mut formatter = GasFormatter::with_options(Some(Box::new(Resolver(Rc::clone(&names)))), None);
        let options = formatter.options_mut();
        options.set_uppercase_hex(false);
        options.set_signed_immediate_operands(true);
        options.set_rip_relative_addresses(true);
        options.set_branch_leading_zeros(false);
        Disassembler { program, code, is_literal, formatter, names }
    }

    fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.code.bytes.get((address - self.code.address) as usize..).unwrap_or_default()
    }

    /// Whether `range` is `hlt` to the end of the code, and no more than pads it to a page.
    pub fn only_padding_remains(&self, range: Range<u64>) -> bool {
        let rest = self.bytes_from(range.start);
        range.end == self.code.range().end && rest.len() <= PAGE_SIZE as usize && rest.iter().all(|&byte| byte == HLT)
    }

    pub fn bundle(&mut self, address: u64) -> Vec<Line> {
        let bytes = self.bytes_from(address);
        let mut decoder = Decoder::with_ip(self.program.bitness, bytes, address, DecoderOptions::NONE);
        let (mut instructions, mut lines) = (Vec::new(), Vec::new());
        while decoder.can_decode() && decoder.position() < BUNDLE as usize {
            let start = decoder.position();
            let instruction = decoder.decode();
            let fields = decoder.get_constant_offsets(&instruction);
            lines.push(self.line(instruction, &bytes[start..decoder.position()], fields));
            instructions.push(instruction);
        }
        for last in 0..lines.len() {
            if let Some((name, length)) = guard(&instructions[..=last]) {
                let sequence = &mut lines[last + 1 - length..=last];
                sequence.iter_mut().for_each(|line| line.in_guard = true);
                sequence[0].note = name.into();
            }
        }
        lines
    }

    fn line(&mut self, mut i: Instruction, bytes: &[u8], fields: ConstantOffsets) -> Line {
        let run = |prefix| bytes.iter().take_while(|&&byte| byte == prefix).count();
        let is_padding = i.mnemonic() == Mnemonic::Nop || bytes == [HLT];
        let prefixes = if is_padding { 0 } else { run(0x2e) + run(0x65).saturating_sub(1) };
        if prefixes != 0 && i.segment_prefix() == Register::CS {
            i.set_segment_prefix(Register::None);
        }
        *self.names.borrow_mut() = self.names(&i, bytes, fields);
        let mut text = String::new();
        self.formatter.format(&i, &mut text);
        let note =
            if prefixes == 0 { String::new() } else { format!("padding, {}", count(prefixes, "prefix", "prefixes")) };
        Line { address: i.ip(), bytes: bytes.into(), text, in_guard: false, note, is_padding }
    }

    fn names(&self, i: &Instruction, bytes: &[u8], fields: ConstantOffsets) -> Names {
        let relocated = |offset: usize| {
            let relocations = &self.code.relocations;
            let index = relocations.binary_search_by_key(&(i.ip() + offset as u64), |&(at, _)| at).ok()?;
            let field = bytes[offset..].first_chunk().copied().map_or(0, i32::from_le_bytes);
            self.program.target(&relocations[index].1, field, bytes.len() - offset)
        };
        let named = |address| self.program.name(self.code, address);
        // A module does not say which numbers are addresses. Round ones are mostly sizes and masks.
        let guessed = |value: u64| {
            let is_round = value.trailing_zeros().max(value.trailing_ones()) >= 12;
            let is_linked = self.code.address != 0;
            (is_linked && !self.is_literal && value > TEXT_START.into() && !is_round).then(|| named(value))?
        };
        let displacement = fields.has_displacement().then(|| {
            let resolve = if i.is_ip_rel_memory_operand() { &named as &dyn Fn(_) -> _ } else { &guessed };
            relocated(fields.displacement_offset()).or_else(|| resolve(i.memory_displacement64()))
        });
        let immediate = fields.has_immediate().then(|| {
            relocated(fields.immediate_offset()).or_else(|| match (i.op0_kind(), i.mnemonic()) {
                (OpKind::NearBranch32 | OpKind::NearBranch64, _) => named(i.near_branch_target()),
                (_, Mnemonic::Mov | Mnemonic::Push) => guessed(i.try_immediate(i.op_count() - 1).ok()?),
                _ => None,
            })
        });
        Names { displacement: displacement.flatten(), immediate: immediate.flatten() }
    }
}

/// The name and length of what looks like a guard sequence at the end of `code`.
fn guard(code: &[Instruction]) -> Option<(&'static str, usize)> {
    let (last, earlier) = code.split_last()?;
    let register = last.op0_register();
    let sets = |i: &Instruction, mnemonic| {
        i.mnemonic() == mnemonic && i.op0_register().full_register() == register.full_register()
    };
    if register != Register::None && (last.is_jmp_near_indirect() || last.is_call_near_indirect()) {
        let length = 2 + earlier.iter().rev().take(2).position(|i| sets(i, Mnemonic::And))?;
        return Some(match code.iter().rev().nth(length) {
            _ if last.is_call_near_indirect() => ("indirect call", length),
            Some(i) if sets(i, Mnemonic::Pop) => ("return", length + 1),
            _ => ("indirect jump", length),
        });
    }
    if last.is_string_instruction() {
        let pointers = last.op_kinds().filter(|&kind| kind != OpKind::Register).count();
        return Some(("string instruction", 1 + rebase_length(earlier, pointers)?));
    }
    let is_move = last.mnemonic() == Mnemonic::Mov;
    if is_move && register == Register::RSP {
        return Some(("stack switch", 1 + rebase_length(earlier, 1)?));
    }
    let is_absolute = last.segment_prefix() == Register::GS && last.memory_base() == Register::None;
    let reads_word = is_absolute && last.memory_displacement64() == THREAD_POINTER_WORD.into();
    (is_move && register.is_gpr64() && reads_word).then_some(("thread pointer", 1))
}

/// How many instructions at the end of `code` mask and re-base that many registers.
fn rebase_length(code: &[Instruction], registers: usize) -> Option<usize> {
    let is_step = |i: &&Instruction| matches!(i.mnemonic(), Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Add);
    let steps = code.iter().rev().take_while(is_step).enumerate();
    let (index, _) = steps.filter(|(_, i)| i.op0_register().is_gpr32()).nth(registers - 1)?;
    (index != 0).then_some(index + 1)
}
