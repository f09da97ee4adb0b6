//! Decodes instructions, and finds what addresses they name.

use super::file::LinkedFile;
use iced_x86::{
    Code as Opcode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use std::ops::Range;

/// How many instructions before an indirect branch are searched for the value that it goes to.
const LOOK_BACK: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It takes the address.
    Address,
    /// It reads or writes there.
    Access,
    Call,
    Jump,
}

/// A `%rip`-relative operand, or that of a direct branch.
#[derive(Clone, Copy)]
pub struct Operand {
    /// Where its instruction starts, where its distance is, and where the instruction ends, from which that counts.
    pub start: u64,
    pub field: u64,
    pub end: u64,
    pub destination: u64,
    pub kind: Use,
}

#[derive(Clone, Copy)]
pub struct Decoded {
    pub instruction: Instruction,
    pub operand: Option<Operand>,
}

/// An indirect branch to what may be a base plus an entry of a table.
pub struct Dispatch {
    pub at: u64,
    pub is_call: bool,
    /// The instruction that takes the base, if that is in a straight line before the branch.
    pub base: Option<Operand>,
}

/// The instructions from the start of `range`, as far as it holds valid ones.
pub fn decode<'a>(file: &LinkedFile<'a>, range: Range<u64>) -> impl Iterator<Item = Decoded> + use<'a> {
    let bytes = file.bytes_from(range.start);
    let bytes = &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)];
    let mut decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
    std::iter::from_fn(move || {
        let instruction = Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())?;
        let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
        let has_operand = is_direct || (instruction.memory_base() == Register::RIP && !is_padding(&instruction));
        let operand = has_operand.then(|| {
            let offsets = decoder.get_constant_offsets(&instruction);
            let (offset, destination) = match is_direct {
                true => (offsets.immediate_offset(), instruction.near_branch_target()),
                false => (offsets.displacement_offset(), instruction.ip_rel_memory_address()),
            };
            let kind = match instruction.mnemonic() {
                Mnemonic::Lea => Use::Address,
                _ if !is_direct => Use::Access,
                Mnemonic::Call => Use::Call,
                _ => Use::Jump,
            };
            let (start, end) = (instruction.ip(), instruction.next_ip());
            Operand { start, field: start + offset as u64, end, destination, kind }
        });
        Some(Decoded { instruction, operand })
    })
}

/// Whether control never goes on to the next instruction.
pub fn stops(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        || instruction.code() == Opcode::Hlt
}

pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether an instruction is far likelier to be data than a part of a linked file's code. The rewriter can run some of
/// these, so it has a narrower test of its own.
pub fn suggests_data(instruction: &Instruction) -> bool {
    use Mnemonic::{Enter, Int, Int1, Iret, Iretd, Iretq, Retf, Xlatb};
    (instruction.code() == Opcode::Add_rm8_r8 && instruction.op0_kind() == OpKind::Memory && instruction.len() == 2)
        || (instruction.is_privileged() && instruction.code() != Opcode::Hlt)
        || instruction.is_jmp_far_indirect()
        || instruction.is_call_far_indirect()
        || matches!(instruction.mnemonic(), Enter | Int | Int1 | Iret | Iretd | Iretq | Retf | Xlatb)
}

pub fn is_indirect(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Opcode::Jmp_rm64 | Opcode::Call_rm64)
}

/// The constants of an instruction that are large enough to be absolute addresses.
pub fn numbers(instruction: &Instruction) -> impl Iterator<Item = u64> {
    (0..instruction.op_count()).filter_map(|index| match instruction.op_kind(index) {
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => Some(instruction.immediate(index)),
        OpKind::Memory if !instruction.is_ip_rel_memory_operand() => Some(instruction.memory_displacement64()),
        _ => None,
    })
}

/// The jump of the stub at `address`, which goes through a slot of the global offset table, if there is a stub.
pub fn jump_of_stub(file: &LinkedFile, address: u64) -> Option<Operand> {
    file.section_at(address).filter(|section| section.is_stubs())?;
    // lld's retpolines load the slot, and branch to code that goes there.
    let is_load = |it: &Instruction| it.code() == Opcode::Mov_r64_rm64 && it.op0_register() == Register::R11;
    // `endbr64` comes first in some, and mold loads a number.
    let is_end = |it: &Decoded| it.instruction.flow_control() != FlowControl::Next || is_load(&it.instruction);
    let jump = decode(file, address..u64::MAX).take(3).find(is_end)?;
    jump.operand.filter(|_| jump.instruction.code() == Opcode::Jmp_rm64 || is_load(&jump.instruction))
}

/// Follows values back through instructions that are in order of address.
pub struct Tracer<'a> {
    pub instructions: &'a [Decoded],
    pub info: &'a mut InstructionInfoFactory,
}

impl Tracer<'_> {
    /// The instruction at `index`, if it branches to a sum that may be a table's start and one of its entries.
    /// `joins` are the places, in order, where other paths arrive.
    pub fn dispatch(&mut self, index: usize, joins: &[u64]) -> Option<Dispatch> {
        let branch = Some(&self.instructions[index].instruction).filter(|it| is_indirect(it))?;
        let at = self.definition(index, branch.op0_register(), &[])?;
        let sum = &self.instructions[at].instruction;
        let terms = match sum.code() {
            Opcode::Add_rm64_r64 | Opcode::Add_r64_rm64 => [sum.op0_register(), sum.op1_register()],
            Opcode::Lea_r64_m if sum.memory_base().is_gpr() && sum.memory_index().is_gpr() => {
                [sum.memory_base(), sum.memory_index()]
            }
            _ => return None,
        };
        let definitions = terms.map(|term| self.definition(at, term, joins).map(|index| self.instructions[index]));
        let base =
            definitions.iter().flatten().find_map(|it| it.operand.filter(|operand| operand.kind == Use::Address));
        let is_entry =
            |it: &Decoded| matches!(it.instruction.mnemonic(), Mnemonic::Movsxd | Mnemonic::Cdqe | Mnemonic::Movsx);
        let may_be_table = base.is_some() || definitions.iter().any(|term| term.as_ref().is_none_or(is_entry));
        may_be_table.then(|| Dispatch { at: branch.ip(), is_call: branch.code() == Opcode::Call_rm64, base })
    }

    /// Whether the instruction at `index` branches to anything other than a constant or what a variable holds.
    pub fn is_computed_branch(&mut self, index: usize) -> bool {
        let Decoded { instruction: branch, operand } = &self.instructions[index];
        if !is_indirect(branch) || operand.is_some() {
            return false;
        }
        self.definition(index, branch.op0_register(), &[]).is_none_or(|at| {
            let Decoded { instruction, operand } = &self.instructions[at];
            instruction.mnemonic() != Mnemonic::Mov || (instruction.op1_kind() == OpKind::Memory && operand.is_none())
        })
    }

    /// The instruction that made the value which `register` has at `index`, if no other path leads between them.
    pub fn definition(&mut self, index: usize, mut register: Register, joins: &[u64]) -> Option<usize> {
        for earlier in (index.saturating_sub(LOOK_BACK)..index).rev() {
            let instruction = &self.instructions[earlier].instruction;
            if !register.is_gpr() || stops(instruction) || joins.binary_search(&instruction.next_ip()).is_ok() {
                break;
            }
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            let is_kept = matches!(register, Register::RBX | Register::RBP) || register >= Register::R12;
            let writes = self.info.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
            if instruction.mnemonic() == Mnemonic::Mov && writes && instruction.op1_register().is_gpr64() {
                register = instruction.op1_register();
            } else if writes || (is_call && !is_kept) {
                return Some(earlier);
            }
        }
        None
    }
}
