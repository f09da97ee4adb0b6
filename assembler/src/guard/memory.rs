//! Masks memory operands, thread-local ones and string instructions included.

use super::build::{known, lea, low, truncate};
use super::fixed::Fixed;
use super::scratch::Borrowed;
use crate::atom::{ADDRESS_SIZE_PREFIX, GS_PREFIX, MAX_INSTRUCTION, Shape, has_narrow_address};
use crate::{Assembler, Cause, Error, Live, Op, Reference, Target};
use halite_verifier::layout::{MAX_STACK_DISPLACEMENT, THREAD_POINTER_WORD};
use iced_x86::{Code, EncodingKind, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

/// Offsets in the C library's thread control block.
const SELF_POINTER: u64 = 0;
pub const STACK_GUARD: u64 = 0x28;
const POINTER_GUARD: u64 = 0x30;

impl Assembler<'_> {
    /// Guards an instruction whose only hazard is its memory operand, if it has one.
    pub(super) fn guard_access(&mut self, op: &Op) -> Result<Cause, Error> {
        let instruction = &op.instruction;
        let has_memory = (0..4).fold(false, |found, operand| found | (instruction.op_kind(operand) == OpKind::Memory));
        if has_memory && instruction.segment_prefix() == Register::FS {
            return self.guard_thread_local(op).map(|()| Cause::ThreadPointer);
        }
        if let Some(clean) = without_hints(instruction) {
            return self.guard_access(&op.replace(clean));
        }
        if !has_memory || instruction.memory_base() == Register::RIP {
            self.put_safe(op)?;
        } else if op.address.is_none() && is_near_stack_pointer(instruction) {
            self.put_safe(op)?;
            // The verifier takes no EVEX instruction for a probe, since a masked one need not fault.
            if always_accesses_memory(instruction.mnemonic()) && instruction.encoding() != EncodingKind::EVEX {
                self.stack_was_accessed();
            }
        } else if instruction.memory_base() == Register::EIP {
            return Ok(self.trap(instruction));
        } else if self.target() == Target::Nacl64 {
            self.put_based_on_r15(op)?;
        } else {
            self.put_masked(op)?;
        }
        Ok(Cause::MemoryMasks)
    }

    fn put_masked(&mut self, op: &Op) -> Result<(), Error> {
        self.stream.put_bytes(&[GS_PREFIX]);
        if !has_narrow_address(&op.instruction) {
            self.stream.put_bytes(&[ADDRESS_SIZE_PREFIX]);
        }
        self.put_safe(op)?;
        match self.stream.atoms.last() {
            Some(atom) if usize::from(atom.size) > MAX_INSTRUCTION => Err(Error::refuse(
                &op.instruction,
                "with its mask it is over 15 bytes long; remove its redundant prefixes",
            )),
            _ => Ok(()),
        }
    }

    /// Turns `%fs:address` into an ordinary operand based on the thread pointer.
    fn guard_thread_local(&mut self, op: &Op) -> Result<(), Error> {
        let mut instruction = without_hints(&op.instruction).unwrap_or(op.instruction);
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if instruction.is_ip_rel_memory_operand() || instruction.is_vsib() || has_narrow_address(&instruction) {
            self.trap(&op.instruction);
            return Ok(());
        }
        if base == Register::None && index == Register::None && op.address.is_none() {
            let word = match instruction.memory_displacement64() {
                SELF_POINTER if instruction.code() == Code::Mov_r64_rm64 => {
                    return self.load_thread_pointer(instruction.op0_register());
                }
                STACK_GUARD => Some(Fixed::StackGuard),
                POINTER_GUARD => Some(Fixed::PointerGuard),
                _ => None,
            };
            if let Some(word) = word {
                instruction.set_memory_base(Register::RIP);
                let address = Some(Reference::from(self.fixed(word)));
                return self.put_safe(&Op { address, ..op.replace(instruction) });
            }
        }

        let effects = self.effects(&op.instruction);
        let mut borrowed = Borrowed::around(self, &op.instruction, op.live);
        let pointer = match (effects.kills - effects.reads).pick() {
            Some(destination) => destination,
            None => borrowed.take(self)?,
        };
        self.load_thread_pointer(pointer)?;
        if base != Register::None && index != Register::None {
            self.put_safe(&lea(low(pointer), MemoryOperand::with_base_index(base, pointer)).into())?;
        }
        if base != Register::None && index == Register::None {
            instruction.set_memory_index(pointer);
            instruction.set_memory_index_scale(1);
        } else {
            instruction.set_memory_base(pointer);
        }
        self.put_masked(&op.replace(instruction))?;
        borrowed.give_back(self, instruction.stack_pointer_increment().into())
    }

    pub(super) fn load_thread_pointer(&mut self, register: Register) -> Result<(), Error> {
        let mut word = MemoryOperand::with_displ(THREAD_POINTER_WORD.into(), 8);
        word.segment_prefix = Register::GS;
        self.put_raw(known(Instruction::with2(Code::Mov_r64_rm64, register, word)))?;
        self.stream.end(Shape::Exact);
        Ok(())
    }

    /// Re-bases the pointers of a string instruction, and makes them offsets again afterwards.
    pub(super) fn guard_string(&mut self, op: &Op) -> Result<(), Error> {
        let instruction = plain_string(op.instruction);
        let pointers: Vec<Register> = [(OpKind::MemorySegRSI, Register::RSI), (OpKind::MemoryESRDI, Register::RDI)]
            .into_iter()
            .filter(|(kind, _)| op.instruction.op_kinds().any(|operand| operand == *kind))
            .map(|(_, register)| register)
            .collect();
        if pointers.is_empty() || op.instruction.segment_prefix() == Register::FS {
            self.trap(&op.instruction);
            return Ok(());
        }

        let mut borrowed = Borrowed::around(self, &instruction, op.live);
        if self.target() == Target::Nacl64 {
            self.put_string_bases(&pointers)?;
        } else {
            let keep_flags = self.effects(&instruction).before(op.live).meets(Live::FLAGS);
            let spare = if keep_flags { Some(borrowed.take(self)?) } else { None };
            self.put_rebase(&pointers, spare)?;
        }
        self.put_raw(instruction)?;
        self.stream.end(Shape::Exact);
        for &pointer in pointers.iter().filter(|&&pointer| op.live.has(pointer)) {
            self.put_safe(&truncate(pointer, pointer).into())?;
        }
        borrowed.give_back(self, 0)
    }
}

/// The instruction without prefixes that change nothing, if it has any.
pub fn without_hints(instruction: &Instruction) -> Option<Instruction> {
    (instruction.has_segment_prefix() || instruction.has_rep_prefix() || instruction.has_repne_prefix()).then(|| {
        let mut clean = *instruction;
        clean.set_segment_prefix(Register::None);
        clean.set_has_rep_prefix(false);
        clean.set_has_repne_prefix(false);
        clean
    })
}

/// A string instruction without the prefixes that change nothing.
pub fn plain_string(mut instruction: Instruction) -> Instruction {
    instruction.set_segment_prefix(Register::None);
    // Only compares tell `repne` from `rep`.
    if instruction.has_repne_prefix() && instruction.rflags_modified() == 0 {
        instruction.set_has_repne_prefix(false);
        instruction.set_has_rep_prefix(true);
    }
    instruction
}

/// Whether the memory operand is `disp(%rsp)` with a displacement that cannot pass a guard.
#[inline]
pub fn is_near_stack_pointer(instruction: &Instruction) -> bool {
    (instruction.memory_base() == Register::RSP) & is_near(instruction)
}

/// Whether the memory operand has no index, and a displacement that cannot pass a guard.
#[inline]
pub fn is_near(instruction: &Instruction) -> bool {
    (instruction.memory_index() == Register::None)
        & ((instruction.memory_displacement64() as i64).unsigned_abs() <= MAX_STACK_DISPLACEMENT.into())
}

/// Common instructions that fault if their operand is in a guard. Leaving one out only costs speed.
pub fn always_accesses_memory(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Mov | Movzx
            | Movsx
            | Movsxd
            | Add
            | Sub
            | And
            | Or
            | Xor
            | Cmp
            | Test
            | Movaps
            | Movups
            | Movapd
            | Movupd
            | Movdqa
            | Movdqu
            | Movss
            | Movsd
            | Movd
            | Movq
            | Vmovaps
            | Vmovups
            | Vmovapd
            | Vmovupd
            | Vmovdqa
            | Vmovdqu
            | Vmovss
            | Vmovsd
            | Vmovd
            | Vmovq
    )
}
