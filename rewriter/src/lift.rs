//! Decodes one instruction and makes its operands symbolic.
//!
//! A module is linked statically, so GOT and TLS sequences are relaxed here: a linker that patched opcodes later would undo
//! the guards.

use crate::Error;
use crate::text::{Address, Place, Text, TextSection};
use halite_assembler::elf::{Object, Relocation, SymbolId};
use halite_assembler::{Class, att_syntax};
use iced_x86::{Code, CodeSize, Decoder, DecoderOptions, Instruction, Register};
use object::elf;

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
}

/// What an instruction is for, where that changes how it is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// Puts a variable's offset from the thread pointer in `%rdi`, for the call to `__tls_get_addr` that comes next.
    TlsArgument,
    /// A call whose target pops the return address at once, which `immediate` links to.
    PushesAddress,
    /// An indirect branch through a table of offsets.
    Dispatch,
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
    /// Whether it means the original bytes at `place`, rather than the rewritten code.
    pub original: bool,
}

impl From<Place> for Link {
    fn from(place: Place) -> Self {
        Self { place: Some(place), symbol: None, relocation: None, original: false }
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

    fn change(&mut self, code: Code) {
        self.instruction.set_code(code);
        (self.class, self.changed) = (Class::of(code), true);
    }

    /// Replaces the instruction, keeping its place.
    fn replace(&mut self, mut instruction: Instruction) {
        instruction.set_len(self.instruction.len());
        instruction.set_next_ip(self.instruction.next_ip());
        self.instruction = instruction;
        self.change(instruction.code());
    }

    /// Makes this `mov $value,REGISTER` on its first operand, where the value is zero or the `immediate` link.
    fn become_move(&mut self, immediate: Option<LinkId>) {
        let register = self.instruction.op0_register();
        let code = if register.is_gpr64() { Code::Mov_rm64_imm32 } else { Code::Mov_r32_imm32 };
        self.replace(Instruction::with2(code, register, 0).expect("the operands suit the opcode"));
        (self.address, self.immediate) = (None, immediate);
    }
}

pub struct Lifter<'a> {
    object: &'a Object<'a>,
    text: &'a Text,
    decoder: Decoder<'a>,
    /// The relocations at and after the decoder's position.
    relocations: &'a [Relocation],
    /// The large code model finds the GOT with `1: lea 1b(%rip),%rX; movabs $_GLOBAL_OFFSET_TABLE_-1b,%rY; add`.
    /// These are such labels, in order. The `lea` becomes zero and the immediate absolute.
    anchors: Vec<u64>,
    pub links: Links,
}

impl<'a> Lifter<'a> {
    pub fn new(object: &'a Object<'a>, text: &'a Text) -> Self {
        let decoder = Decoder::new(object.target.bitness(), &text.bytes, DecoderOptions::NONE);
        let to_got = text.relocations.iter().filter(|relocation| relocation.kind == elf::R_X86_64_GOTPC64);
        let mut anchors: Vec<u64> =
            to_got.map(|relocation| relocation.offset.wrapping_sub(relocation.addend as u64)).collect();
        anchors.sort_unstable();
        Self { object, text, decoder, anchors, relocations: &text.relocations, links: Links::default() }
    }

    /// Decodes the bytes at `address` without regard to relocations.
    pub fn peek(&mut self, address: Address) -> Instruction {
        self.decoder_at(address).decode()
    }

    fn decoder_at(&mut self, address: Address) -> &mut Decoder<'a> {
        self.decoder.set_position(address as usize).expect("addresses are inside the text");
        self.decoder.set_ip(address.into());
        &mut self.decoder
    }

    /// Whether each relocation in the instruction just peeked at is on one of its operands.
    pub fn fits_relocations(&self, instruction: &Instruction) -> bool {
        let offsets = self.decoder.get_constant_offsets(instruction);
        let fields = [
            (offsets.displacement_offset(), offsets.displacement_size()),
            (offsets.immediate_offset(), offsets.immediate_size()),
        ];
        self.text.relocations_in(instruction.ip() as Address..instruction.next_ip() as Address).iter().all(
            |relocation| {
                let on = |&(offset, size): &(usize, usize)| {
                    size > 0 && instruction.ip() + offset as u64 == relocation.offset
                };
                relocation.kind == elf::R_X86_64_TLSDESC_CALL || fields.iter().any(on)
            },
        )
    }

    /// Prepares to lift a run of instructions.
    pub fn seek(&mut self, address: Address) {
        self.relocations = self.text.relocations_from(address);
    }

    /// Lifts the instruction at `address`, which follows the previous one or a [`Lifter::seek`].
    ///
    /// It is built in place at the end of `list`: copying what the decoder has only just written stalls the processor.
    pub fn lift(&mut self, section: &TextSection, address: Address, list: &mut Vec<Lifted>) -> Result<(), Error> {
        let lifted = list.push_mut(Lifted {
            instruction: Instruction::new(),
            class: Class::Forbidden,
            address: None,
            immediate: None,
            changed: false,
            role: Role::Ordinary,
        });
        self.decoder_at(address).decode_out(&mut lifted.instruction);
        let class = Class::of(lifted.instruction.code());
        lifted.class = class;
        if lifted.end() > section.end {
            lifted.instruction.set_len((section.end - address) as usize);
            lifted.instruction.set_next_ip(section.end.into());
            let at_end = address == section.end;
            lifted.replace(Instruction::with(if at_end { Code::Nopd } else { Code::INVALID }));
            lifted.role = if at_end { Role::SectionEnd } else { Role::Ordinary };
            return Ok(());
        }

        let count = self.relocations.iter().take_while(|relocation| relocation.offset < lifted.end().into()).count();
        if class == Class::Lea && count == 0 && is_i386_nop(&lifted.instruction) {
            lifted.replace(Instruction::with(Code::Nopd));
            return Ok(());
        }
        let relocations = self.relocations.split_off(..count).unwrap_or_default();
        if matches!(class, Class::Forbidden | Class::Nop) {
            return Ok(());
        }
        for relocation in relocations {
            let instruction = lifted.instruction;
            let refuse = |reason| {
                self.text.refuse(self.object, address, format_args!("`{}` {reason}", att_syntax(&instruction)))
            };
            let offsets = self.decoder.get_constant_offsets(&instruction);
            let field = (relocation.offset - u64::from(address)) as usize;
            let is_branch = matches!(class, Class::Jump | Class::Call);
            if relocation.kind == elf::R_X86_64_TLSDESC_CALL {
                lifted.replace(Instruction::with(Code::Nopd));
            } else if offsets.has_displacement() && field == offsets.displacement_offset() {
                let relative = instruction.is_ip_rel_memory_operand();
                lifted.address = Some(self.link(relocation, relative.then_some(lifted.end())).map_err(refuse)?);
            } else if offsets.has_immediate() && field == offsets.immediate_offset() {
                let link = Some(self.link(relocation, is_branch.then_some(lifted.end())).map_err(refuse)?);
                *(if is_branch { &mut lifted.address } else { &mut lifted.immediate }) = link;
            } else {
                return Err(refuse(
                    "has a relocation that is not on an operand; move data out of the instruction stream",
                ));
            }
        }

        match lifted.address {
            Some(link) if self.links[link].relocation.is_some() => self.relax(lifted, link),
            Some(_) => {}
            None => self.link_within_section(lifted, section),
        }
        if let (Some(link), Class::Jump | Class::Call) = (lifted.address, lifted.class) {
            self.see_through_thunk(lifted, link);
        }
        Ok(())
    }

    /// Links a relocated field. `origin` is the address that a `%rip`-relative field counts from.
    fn link(&mut self, relocation: &Relocation, origin: Option<Address>) -> Result<LinkId, &'static str> {
        use elf::*;
        let relative = matches!(
            relocation.kind,
            R_X86_64_PC8
                | R_X86_64_PC16
                | R_X86_64_PC32
                | R_X86_64_PC64
                | R_X86_64_PLT32
                | R_X86_64_GOTPC32
                | R_X86_64_GOTPC64
                | R_X86_64_GOTPCREL
                | R_X86_64_GOTPCRELX
                | R_X86_64_REX_GOTPCRELX
                | R_X86_64_GOTPCREL64
                | R_X86_64_GOTTPOFF
                | R_X86_64_TLSGD
                | R_X86_64_TLSLD
                | R_X86_64_GOTPC32_TLSDESC
        );
        let mut offset =
            relocation.addend.wrapping_add(origin.map_or(0, |origin| i64::from(origin) - relocation.offset as i64));
        if relocation.kind == R_X86_64_GOTPC64 && origin.is_none() {
            offset = 0;
        } else if relative != origin.is_some() {
            return Err("holds a distance from a place in the code, which moves; use a %rip-relative operand");
        }
        let is_address = matches!(
            relocation.kind,
            R_X86_64_64 | R_X86_64_32 | R_X86_64_32S | R_X86_64_PC8 | R_X86_64_PC32 | R_X86_64_PLT32 | R_X86_64_GOTPC64
        );
        Ok(self.links.add(Link {
            place: self.text.target(self.object, relocation.symbol, offset),
            symbol: Some((relocation.symbol, offset)),
            relocation: (!is_address).then_some(relocation.kind),
            original: false,
        }))
    }

    /// Links a branch or `%rip`-relative operand that the assembler resolved.
    fn link_within_section(&mut self, lifted: &mut Lifted, section: &TextSection) {
        let target = match lifted.class {
            Class::Jump | Class::Call => lifted.instruction.near_branch_target(),
            _ if lifted.instruction.memory_base() == Register::RIP => lifted.instruction.memory_displacement64(),
            _ => return,
        };
        if lifted.class == Class::Lea && self.anchors.binary_search(&target).is_ok() {
            return lifted.become_move(None);
        }
        lifted.address = Some(self.links.add(section.place(target as i64 - i64::from(section.start)).into()));
    }

    fn relax(&mut self, lifted: &mut Lifted, id: LinkId) {
        use elf::*;
        let link = &mut self.links[id];
        let exact = link.symbol.is_some_and(|(_, offset)| offset == 0);
        match (link.relocation.unwrap_or_default(), lifted.instruction.code()) {
            (R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX, code) if exact => {
                match code {
                    Code::Mov_r64_rm64 => lifted.change(Code::Lea_r64_m),
                    Code::Mov_r32_rm32 => lifted.change(Code::Lea_r32_m),
                    Code::Call_rm64 => lifted.replace(direct(Code::Call_rel32_64)),
                    Code::Jmp_rm64 => lifted.replace(direct(Code::Jmp_rel32_64)),
                    _ => return,
                }
                link.relocation = None;
            }
            (R_X86_64_GOTTPOFF, Code::Mov_r64_rm64) | (R_X86_64_GOTPC32_TLSDESC, Code::Lea_r64_m) => {
                link.relocation = Some(R_X86_64_TPOFF32);
                lifted.become_move(Some(id));
            }
            (kind @ (R_X86_64_TLSGD | R_X86_64_TLSLD), Code::Lea_r64_m) => {
                link.relocation = Some(R_X86_64_TPOFF32);
                lifted.become_move((kind == R_X86_64_TLSGD).then_some(id));
                lifted.role = Role::TlsArgument;
            }
            _ => {}
        }
    }

    /// Turns a branch to a retpoline thunk back into the branch that it stands for, so that liveness can follow it.
    fn see_through_thunk(&self, lifted: &mut Lifted, link: LinkId) {
        const REGISTERS: [&[u8]; 16] = [
            b"rax", b"rcx", b"rdx", b"rbx", b"rsp", b"rbp", b"rsi", b"rdi", b"r8", b"r9", b"r10", b"r11", b"r12",
            b"r13", b"r14", b"r15",
        ];
        if self.object.target.bitness() == 32 {
            return;
        }
        let Some((symbol, 0)) = self.links[link].symbol else { return self.see_through_inline_thunk(lifted, link) };
        let name = &*self.object[symbol].name;
        if !name.starts_with(b"__") || (lifted.class == Class::Jump && lifted.falls_through()) {
            return;
        }
        let register = name.strip_prefix(b"__x86_indirect_thunk_").or(name.strip_prefix(b"__llvm_retpoline_"));
        if let Some(number) = REGISTERS.iter().position(|&known| Some(known) == register) {
            let code = if lifted.class == Class::Call { Code::Call_rm64 } else { Code::Jmp_rm64 };
            lifted.replace(
                Instruction::with1(code, Register::RAX + number as u32).expect("the operand suits the opcode"),
            );
            lifted.address = None;
        } else if name == b"__x86_return_thunk" && lifted.class == Class::Jump {
            lifted.replace(Instruction::with(Code::Retnq));
            lifted.address = None;
        }
    }

    /// An inline thunk is `call 1f; pause; ...; 1:`, and then `mov %rX,(%rsp); ret` or `lea 8(%rsp),%rsp; ret`.
    fn see_through_inline_thunk(&self, lifted: &mut Lifted, link: LinkId) {
        const PAUSE: &[u8] = &[0xf3, 0x90];
        let is_thunk = lifted.class == Class::Call && self.text.bytes[lifted.end() as usize..].starts_with(PAUSE);
        let Some(target) = self.links[link].place.filter(|_| is_thunk) else { return };
        lifted.replace(match self.text.bytes[target.address as usize..] {
            [0x48, 0x8d, 0x64, 0x24, 8, 0xc3, ..] => Instruction::with(Code::Retnq),
            [rex @ (0x48 | 0x4c), 0x89, modrm, 0x24, 0xc3, ..] if modrm & 0xc7 == 0x04 => {
                let register = Register::RAX + u32::from((rex & 4) << 1 | modrm >> 3);
                Instruction::with1(Code::Jmp_rm64, register).expect("the operand suits the opcode")
            }
            _ => return,
        });
        lifted.address = None;
    }
}

/// A direct branch whose target a link gives.
pub fn direct(code: Code) -> Instruction {
    Instruction::with_branch(code, 0).expect("the opcode is a direct branch")
}

/// Assemblers pad 32-bit code with `lea 0(%esi),%esi`.
pub fn is_i386_nop(instruction: &Instruction) -> bool {
    instruction.code() == Code::Lea_r32_m
        && instruction.code_size() == CodeSize::Code32
        && instruction.memory_base() == instruction.op0_register()
        && (instruction.memory_index(), instruction.memory_displacement64()) == (Register::None, 0)
}
