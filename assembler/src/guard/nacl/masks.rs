//! `nacl64`'s memory operands: `%r15` plus a register that the instruction before has cut to 32 bits.

use crate::atom::{Shape, has_narrow_address};
use crate::guard::build::{known, lea, low, memory_operand, truncate};
use crate::guard::memory::{always_accesses_memory, is_near};
use crate::guard::scratch::Borrowed;
use crate::{Assembler, Error, Live, Op};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, Register};

impl Assembler<'_> {
    pub(in crate::guard) fn put_based_on_r15(&mut self, op: &Op) -> Result<(), Error> {
        let instruction = &op.instruction;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let displacement = instruction.memory_displacement64() as i64;
        let is_simple = index == Register::None && !has_narrow_address(instruction);
        let high_byte =
            (0..2).find(|&operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand)));
        if is_simple && matches!(base, Register::RSP | Register::RBP) {
            return self.put_safe(op);
        } else if let Some(operand) = high_byte {
            return self.put_with_high_byte(op, operand);
        } else if is_simple && base == Register::None && displacement >= 0 {
            return self.put_safe(&op.replace(with_address(instruction, Register::None, displacement)));
        }

        // An address is at least a guard away from both ends, so a base this near to it fits in 32 bits.
        let is_near = is_simple && base != Register::None && op.address.is_none() && is_near(instruction);
        let mut borrowed = Borrowed::around(self, instruction, op.live);
        let offset = match self.overwritten(instruction) {
            Some(destination) => destination,
            None if is_near && !borrowed.has_dead() && always_accesses_memory(instruction.mnemonic()) => base,
            None => borrowed.take(self)?,
        };
        if is_near {
            self.put_raw(truncate(offset, base))?;
        } else {
            self.put_address(op, offset)?;
        }
        self.put_access(op, with_address(instruction, offset, if is_near { displacement } else { 0 }))?;
        borrowed.give_back(self, instruction.stack_pointer_increment().into())
    }

    /// A register that the instruction overwrites, and reads at most for its address.
    fn overwritten(&mut self, instruction: &Instruction) -> Option<Register> {
        use Mnemonic::{Mov, Movsx, Movsxd, Movzx};
        let effects = self.effects(instruction);
        let only_loads = matches!(instruction.mnemonic(), Mov | Movsx | Movsxd | Movzx);
        (effects.kills - if only_loads { Live::NONE } else { effects.reads }).pick()
    }

    /// `lea ADDRESS,%eOFFSET`
    fn put_address(&mut self, op: &Op, offset: Register) -> Result<(), Error> {
        let mut address = memory_operand(&op.instruction);
        // The address-size prefix is refused, and the result is cut to 32 bits anyway.
        (address.base, address.index) = (address.base.full_register(), address.index.full_register());
        if has_narrow_address(&op.instruction) {
            (address.displacement, address.displ_size) = ((address.displacement as i32).into(), 8);
        }
        self.stream.put(&Op { immediate: None, ..op.replace(lea(low(offset), address)) })
    }

    fn put_access(&mut self, op: &Op, access: Instruction) -> Result<(), Error> {
        self.stream.put(&Op { address: None, ..op.replace(access) })?;
        self.stream.end(Shape::Exact);
        Ok(())
    }

    /// `%r15` needs a REX prefix, which `%ah` cannot have. So the byte goes through `%al`.
    fn put_with_high_byte(&mut self, op: &Op, operand: u32) -> Result<(), Error> {
        let high = op.instruction.op_register(operand);
        let low_byte = Register::AL + (high as u32 - Register::AH as u32);
        if op.instruction.mnemonic() == Mnemonic::Cmpxchg {
            return Err(Error::refuse(&op.instruction, "nacl64 cannot encode a high byte here; use a low one"));
        }
        let mut borrowed = Borrowed::new(self, op.live, Live::of(high));
        let offset = borrowed.take(self)?;
        let swap = known(Instruction::with2(Code::Xchg_rm8_r8, high, low_byte));
        self.put_address(op, offset)?;
        self.stream.end(Shape::Exact);
        self.put_safe(&swap.into())?;
        let mut access = with_address(&op.instruction, offset, 0);
        access.set_op_register(operand, low_byte);
        self.put_raw(truncate(offset, offset))?;
        self.put_access(op, access)?;
        self.put_safe(&swap.into())?;
        borrowed.give_back(self, 0)
    }

    /// `mov %eX,%eX; lea (%r15,%rX),%rX` for each pointer of a string instruction.
    pub(in crate::guard) fn put_string_bases(&mut self, pointers: &[Register]) -> Result<(), Error> {
        pointers.iter().try_for_each(|&pointer| {
            self.put_raw(truncate(pointer, pointer))?;
            self.put_raw(lea(pointer, MemoryOperand::with_base_index(Register::R15, pointer)))
        })
    }
}

/// The instruction with the operand `displacement(%r15,offset)`.
fn with_address(instruction: &Instruction, offset: Register, displacement: i64) -> Instruction {
    let mut changed = *instruction;
    changed.set_memory_base(Register::R15);
    changed.set_memory_index(offset);
    changed.set_memory_index_scale(1);
    changed.set_memory_displacement64(displacement as u64);
    changed.set_memory_displ_size(u32::from(displacement != 0));
    changed
}
