//! An instruction of the original code, with symbolic operands.

use crate::read::{Address, Place};
use halite_assembler::elf::SymbolId;
use halite_assembler::{Class, Shortcut};
use iced_x86::{Code, Instruction, Mnemonic};
use std::num::NonZeroU32;

/// What is kept of each instruction of the original code. [`Unit::decode`](super::Unit::decode) gives the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifted {
    pub start: Address,
    pub size: u8,
    pub code: Code,
    pub class: Class,
    pub shortcut: Shortcut,
    /// The branch target or memory displacement.
    pub address: Option<LinkId>,
    pub immediate: Option<LinkId>,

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

/// Names a [`Link`]. One that is just a place in the code, as most are, is the address with [`IS_ADDRESS`] set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(NonZeroU32);

const IS_ADDRESS: NonZeroU32 = NonZeroU32::new(1 << 31).unwrap();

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

pub struct Links(Vec<Link>);

impl Links {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn add(&mut self, link: Link) -> LinkId {
        self.0.push(link);
        LinkId((self.0.len() as u32).try_into().expect("it was just pushed"))
    }

    pub fn add_place(&mut self, place: Place) -> LinkId {
        if place.overshoot == 0 { LinkId(IS_ADDRESS | place.address) } else { self.add(place.into()) }
    }

    #[inline]
    pub fn get(&self, id: LinkId) -> Link {
        match id.0.get().checked_sub(IS_ADDRESS.get()) {
            Some(address) => Place::from(address).into(),
            None => self.0[id.0.get() as usize - 1],
        }
    }

    /// A link that [`Links::add`] made.
    pub fn get_mut(&mut self, id: LinkId) -> &mut Link {
        &mut self.0[id.0.get() as usize - 1]
    }
}

impl Lifted {
    pub const BLANK: Self = Self {
        start: 0,
        size: 0,
        code: Code::INVALID,
        class: Class::Forbidden,
        shortcut: Shortcut::None,
        address: None,
        immediate: None,
        role: Role::Ordinary,
        certainty: Certainty::Sure,
    };

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn end(&self) -> Address {
        self.start + Address::from(self.size)
    }

    pub fn mnemonic(&self) -> Mnemonic {
        self.code.mnemonic()
    }

    /// Whether it is of the kind that fills the space between functions.
    pub fn is_padding(&self) -> bool {
        matches!(self.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    pub fn is_indirect(&self) -> bool {
        matches!(self.class, Class::IndirectJump | Class::IndirectCall)
    }

    pub fn is_call(&self) -> bool {
        matches!(self.class, Class::Call | Class::IndirectCall)
    }

    pub fn may_not_return(&self) -> bool {
        self.is_call() || self.code == Code::Syscall
    }

    /// Whether the next instruction can run after this one.
    pub fn falls_through(&self) -> bool {
        // Without branches, which would often be mispredicted.
        let stops = matches!(self.class, Class::IndirectJump | Class::Return | Class::Trap | Class::Forbidden);
        !(stops | self.code.is_jmp_short_or_near() | (self.role == Role::SectionEnd))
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
}

/// A direct branch whose target a link gives.
pub fn direct(code: Code) -> Instruction {
    Instruction::with_branch(code, 0).expect("the opcode is a direct branch")
}
