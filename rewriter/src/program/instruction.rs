//! An instruction of the original code, with symbolic operands.

use crate::read::{Address, Place};
use halite_assembler::Class;
use halite_assembler::elf::SymbolId;
use iced_x86::{Code, Instruction, Mnemonic, Register};

/// An instruction of the original code.
#[derive(Clone, Copy)]
pub struct Lifted {
    /// The instruction, with its address as its IP.
    pub instruction: Instruction,
    pub class: Class,
    /// The branch target or memory displacement.
    pub address: Option<LinkId>,
    pub immediate: Option<LinkId>,
    /// Whether `instruction` differs from the original bytes.
    pub changed: bool,
    pub role: Role,
    pub certainty: Certainty,
}

/// How sure it is that some bytes are an instruction. Those that only may be are decoded all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// Direct branches lead here from a function's entry, a landing pad or a compiler's table.
    Sure,
    /// Only a computed branch could arrive here. If the instruction cannot be sandboxed, it becomes a trap.
    Possible,
    /// The same, and it starts inside another instruction, so it is emitted out of line.
    Overlapping,
}

/// What an instruction is for, where that changes how it is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// Puts a variable's offset from the thread pointer in `%rdi`, for the call to `__tls_get_addr` that comes next.
    TlsArgument,
    /// A call whose target pops the return address at once, which `immediate` links to.
    PushesAddress,
    /// A call whose callee reads or changes its return address. It pushes the original one, which `immediate` links to.
    CallsWithOriginal,
    /// An indirect branch through a table of offsets.
    Dispatch,
    /// An indirect jump to some other sum.
    JumpsToSum,
    /// An indirect call or jump to a pointer plus a small or scaled number.
    BranchesToOffset,
    /// Stands for the end of a section, where a label or the flow of control can arrive.
    SectionEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(std::num::NonZeroU32);

/// A symbolic operand.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Where it points, if that is in this object's code sections.
    pub place: Option<Place>,
    /// The symbol and the offset from it, if there is a relocation.
    pub symbol: Option<(SymbolId, i64)>,
    /// The relocation type, if the value is something other than the address.
    pub relocation: Option<u32>,
    /// The address of the field, if it holds the distance from there to the target and is not `%rip`-relative.
    pub distance_from: Option<Address>,
}

impl From<Place> for Link {
    fn from(place: Place) -> Self {
        Self { place: Some(place), symbol: None, relocation: None, distance_from: None }
    }
}

#[derive(Default)]
pub struct Links(Vec<Link>);

impl Links {
    pub fn add(&mut self, link: Link) -> LinkId {
        self.0.push(link);
        LinkId((self.0.len() as u32).try_into().expect("it was just pushed"))
    }
}

impl std::ops::Index<LinkId> for Links {
    type Output = Link;
    fn index(&self, id: LinkId) -> &Link {
        &self.0[id.0.get() as usize - 1]
    }
}

impl std::ops::IndexMut<LinkId> for Links {
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.0[id.0.get() as usize - 1]
    }
}

impl Lifted {
    pub fn start(&self) -> Address {
        self.instruction.ip() as Address
    }

    pub fn end(&self) -> Address {
        self.instruction.next_ip() as Address
    }

    pub fn is_indirect(&self) -> bool {
        matches!(self.class, Class::IndirectJump | Class::IndirectCall)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.class, Class::Call | Class::IndirectCall)
    }

    pub fn may_not_return(&self) -> bool {
        self.is_call() || self.instruction.code() == Code::Syscall
    }

    /// Whether the next instruction can run after this one.
    pub fn falls_through(&self) -> bool {
        match self.class {
            Class::Jump => !self.instruction.is_jmp_short_or_near(),
            Class::IndirectJump | Class::Return | Class::Trap | Class::Forbidden => false,
            _ => self.role != Role::SectionEnd,
        }
    }

    /// Whether it is a direct jump or call.
    pub fn is_direct(&self) -> bool {
        matches!(self.class, Class::Jump | Class::Call)
    }

    pub fn jumps_to_sum(&self) -> bool {
        self.class == Class::IndirectJump && matches!(self.role, Role::JumpsToSum | Role::BranchesToOffset)
    }

    /// Whether it is a call that has become a push and a jump.
    pub fn pushes_and_jumps(&self) -> bool {
        matches!(self.role, Role::PushesAddress | Role::CallsWithOriginal)
    }

    /// Whether it accesses the memory at `link`, its own `address`, as opposed to taking that address.
    pub fn accesses(&self, link: &Link) -> bool {
        self.class != Class::Lea && !self.is_direct() && link.relocation.is_none()
    }

    /// The register and the constant whose sum it puts in its first operand, if it does just that.
    pub fn copies_pointer(&self) -> Option<(Register, i32)> {
        let instruction = &self.instruction;
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let constant =
            || (from == Register::None && self.immediate.is_none()).then(|| instruction.try_immediate(1).ok())?;
        let (source, offset) = match instruction.mnemonic() {
            _ if !to.is_gpr64() && !to.is_gpr32() => return None,
            Mnemonic::Mov if from.is_gpr() => (from, 0),
            Mnemonic::Lea if instruction.memory_index() == Register::None && self.address.is_none() => {
                (instruction.memory_base(), instruction.memory_displacement32() as i32)
            }
            Mnemonic::Add => (to, constant()? as i32),
            Mnemonic::Sub => (to, (constant()? as i32).wrapping_neg()),
            _ => return None,
        };
        Some((source.full_register(), offset))
    }

    /// The constant that it adds to `%rsp`, given that it writes that register.
    pub fn stack_change(&self) -> Option<i32> {
        let is_target = self.instruction.op0_register().full_register() == Register::RSP;
        match self.instruction.stack_pointer_increment() {
            0 => self.copies_pointer().filter(|&(source, _)| source == Register::RSP).map(|(_, offset)| offset),
            _ if is_target && self.instruction.mnemonic() == Mnemonic::Pop => None,
            change => Some(change),
        }
    }

    pub fn change(&mut self, code: Code) {
        self.instruction.set_code(code);
        (self.class, self.changed) = (Class::of(code), true);
    }

    /// Replaces the instruction, keeping its place.
    pub fn replace(&mut self, mut instruction: Instruction) {
        instruction.set_len(self.instruction.len());
        instruction.set_next_ip(self.instruction.next_ip());
        self.instruction = instruction;
        self.change(instruction.code());
    }

    pub fn become_trap(&mut self) {
        self.replace(Instruction::with(Code::Ud2));
        (self.address, self.immediate) = (None, None);
    }

    /// Makes this `mov $value,REGISTER` on its first operand, where the value is zero or the `immediate` link.
    pub fn become_move(&mut self, immediate: Option<LinkId>) {
        let register = self.instruction.op0_register();
        let code = if register.is_gpr64() { Code::Mov_rm64_imm32 } else { Code::Mov_r32_imm32 };
        self.replace(Instruction::with2(code, register, 0).expect("the operands suit the opcode"));
        (self.address, self.immediate) = (None, immediate);
    }
}

/// A direct branch whose target a link gives.
pub fn direct(code: Code) -> Instruction {
    Instruction::with_branch(code, 0).expect("the opcode is a direct branch")
}
