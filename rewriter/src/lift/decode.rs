//! Decodes one instruction and makes its operands symbolic.
//!
//! A module is linked statically, so GOT and TLS sequences are relaxed here: a linker that patched opcodes later would undo
//! the guards.

use super::kinds::is_i386_nop;
use crate::program::{Certainty, Decoded, Lifted, Link, LinkId, Links, Role, direct};
use crate::read::{Address, Text, TextSection};
use halite_assembler::elf::{Object, Relocation};
use halite_assembler::{Class, att_syntax};
use iced_x86::{Code, ConstantOffsets, Decoder, DecoderOptions, Instruction, Register};
use object::elf;

/// A `%rip`-relative operand that lies further than this outside its section, with no relocation, is data.
const FURTHEST_BIAS: u32 = 1 << 16;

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
    /// For each of [`Text::relocations`], whether it is an operand of a lifted instruction.
    pub is_operand: Vec<bool>,
    /// Why instructions cannot be kept right. They have become traps, and are refused if the program needs them.
    pub refusals: Vec<(Address, String)>,
}

impl<'a> Lifter<'a> {
    pub fn new(object: &'a Object<'a>, text: &'a Text) -> Self {
        let decoder = Decoder::new(object.target.bitness(), &text.bytes, DecoderOptions::NONE);
        let to_got = text.relocations.iter().filter(|relocation| relocation.kind == elf::R_X86_64_GOTPC64);
        let mut anchors: Vec<u64> =
            to_got.map(|relocation| relocation.offset.wrapping_sub(relocation.addend as u64)).collect();
        anchors.sort_unstable();
        Self {
            object,
            text,
            decoder,
            anchors,
            relocations: &text.relocations,
            links: Links::with_capacity(text.relocations.len()),
            is_operand: vec![false; text.relocations.len()],
            refusals: Vec::new(),
        }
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
                    size >= field_size(relocation.kind) && instruction.ip() + offset as u64 == relocation.offset
                };
                relocation.kind == elf::R_X86_64_TLSDESC_CALL || fields.iter().any(on)
            },
        )
    }

    /// Prepares to lift a run of instructions.
    pub fn seek(&mut self, address: Address) {
        self.relocations = self.text.relocations_from(address);
    }

    /// Where the bytes end, from the decoder's position on, that are in `section` and have no relocation.
    pub fn end_of_plain_bytes(&self, section: &TextSection) -> Address {
        self.relocations.first().map_or(section.end, |next| section.end.min(next.offset as Address))
    }

    /// Where the constants are in the instruction that was just lifted.
    pub fn constants(&self, instruction: &Instruction) -> ConstantOffsets {
        self.decoder.get_constant_offsets(instruction)
    }

    /// Lifts the instruction at `address`, which follows the previous one or a [`Lifter::seek`].
    ///
    /// It is built in place: copying what the decoder has only just written stalls the processor.
    #[inline]
    pub fn lift(&mut self, section: &TextSection, address: Address, certainty: Certainty, lifted: &mut Decoded) {
        self.decoder_at(address).decode_out(&mut lifted.instruction);
        let (code, size) = (lifted.instruction.code(), lifted.instruction.len() as u8);
        let class = Class::of(code);
        lifted.changed = false;
        lifted.lifted = Lifted { start: address, size, code, class, certainty, ..Lifted::BLANK };
        if lifted.end() > section.end {
            lifted.size = (section.end - address) as u8;
            lifted.instruction.set_len(lifted.lifted.size.into());
            lifted.instruction.set_next_ip(section.end.into());
            let at_end = address == section.end;
            lifted.replace(Instruction::with(if at_end { Code::Nopd } else { Code::INVALID }));
            lifted.role = if at_end { Role::SectionEnd } else { Role::Ordinary };
            return;
        }

        let count = self.relocations.iter().take_while(|relocation| relocation.offset < lifted.end().into()).count();
        if class == Class::Lea && count == 0 && is_i386_nop(&lifted.instruction) {
            lifted.replace(Instruction::with(Code::Nopd));
            return;
        }
        let first = self.text.relocations.len() - self.relocations.len();
        let relocations = self.relocations.split_off(..count).unwrap_or_default();
        if matches!(class, Class::Forbidden | Class::Nop) {
            return;
        }
        if count > 0 {
            if let Err(reason) = self.link_fields(lifted, relocations) {
                if certainty == Certainty::Sure {
                    self.refusals.push((address, format!("`{}` {reason}", att_syntax(&lifted.instruction))));
                }
                return lifted.become_trap();
            }
            // What starts inside another instruction takes no relocation from it, or from data.
            let is_distance = [lifted.address, lifted.immediate]
                .iter()
                .flatten()
                .any(|&it| self.links.get(it).distance_from.is_some());
            if certainty != Certainty::Overlapping {
                self.is_operand[first..][..count].fill(true);
            } else if !relocations.iter().all(|field| self.stands_alone(field))
                || (is_distance && self.is_operand[first])
            {
                return lifted.become_trap();
            }
        }

        match lifted.address {
            Some(link) if self.links.get(link).relocation.is_some() => self.relax(lifted, link),
            Some(_) => {}
            None => self.link_within_section(lifted, section),
        }
        if let (Some(link), true) = (lifted.address, lifted.is_direct()) {
            self.see_through_thunk(lifted, link);
        }
        if let (Some(link), true) = (lifted.address, lifted.is_direct()) {
            self.check_branch(lifted, link);
        }
    }

    /// Whether a field means something outside a TLS sequence, which is only ever relaxed whole.
    fn stands_alone(&self, field: &Relocation) -> bool {
        !matches!(field.kind, elf::R_X86_64_TLSGD | elf::R_X86_64_TLSLD | elf::R_X86_64_GOTPC32_TLSDESC)
            && *self.object[field.symbol].name != *b"__tls_get_addr"
    }

    fn link_fields(&mut self, lifted: &mut Decoded, relocations: &[Relocation]) -> Result<(), &'static str> {
        let instruction = lifted.instruction;
        let offsets = self.decoder.get_constant_offsets(&instruction);
        for relocation in relocations {
            let field = (relocation.offset - instruction.ip()) as usize;
            if relocation.kind == elf::R_X86_64_TLSDESC_CALL {
                lifted.replace(Instruction::with(Code::Nopd));
            } else if offsets.displacement_size() >= field_size(relocation.kind)
                && field == offsets.displacement_offset()
            {
                let relative = instruction.is_ip_rel_memory_operand();
                lifted.address = Some(self.link(relocation, relative.then_some(lifted.end()))?);
            } else if offsets.immediate_size() >= field_size(relocation.kind) && field == offsets.immediate_offset() {
                let is_branch = lifted.is_direct();
                let link = Some(self.link(relocation, is_branch.then_some(lifted.end()))?);
                *(if is_branch { &mut lifted.address } else { &mut lifted.immediate }) = link;
            } else {
                return Err("has a relocation that is not on an operand; move data out of the instruction stream");
            }
        }
        Ok(())
    }

    /// Makes a trap of a direct branch to where no code is known to be.
    fn check_branch(&mut self, lifted: &mut Decoded, link: LinkId) {
        let Link { place, symbol, .. } = self.links.get(link);
        if place.map_or(symbol.is_some_and(|(_, offset)| offset == 0), |place| place.overshoot == 0) {
            return;
        }
        // With no relocation, it is data that only looks like a branch.
        if symbol.is_some() && lifted.certainty == Certainty::Sure {
            let reason = "this branches to an offset in code of another object, which moves; give the target a symbol";
            self.refusals.push((lifted.start(), reason.into()));
        }
        lifted.become_trap();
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
        let mut distance_from = None;
        if relocation.kind == R_X86_64_GOTPC64 && origin.is_none() {
            offset = 0;
        } else if matches!(relocation.kind, R_X86_64_PC32 | R_X86_64_PLT32) && origin.is_none() {
            distance_from = Some(relocation.offset as Address);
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
            distance_from,
        }))
    }

    /// Links a branch or `%rip`-relative operand that the assembler resolved.
    fn link_within_section(&mut self, lifted: &mut Decoded, section: &TextSection) {
        let target = match lifted.class {
            Class::Jump | Class::Call => lifted.instruction.near_branch_target(),
            _ if lifted.instruction.memory_base() == Register::RIP => lifted.instruction.memory_displacement64(),
            _ => return,
        };
        if lifted.class == Class::Lea && self.anchors.binary_search(&target).is_ok() {
            return lifted.become_move(None);
        }
        let place = section.place((target as i64).wrapping_sub(section.start.into()));
        if place.overshoot.unsigned_abs() > FURTHEST_BIAS {
            return lifted.become_trap();
        }
        lifted.address = Some(self.links.add_place(place));
    }

    fn relax(&mut self, lifted: &mut Decoded, id: LinkId) {
        use elf::*;
        let link = self.links.get_mut(id);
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
    fn see_through_thunk(&self, lifted: &mut Decoded, link: LinkId) {
        const REGISTERS: [&[u8]; 16] = [
            b"rax", b"rcx", b"rdx", b"rbx", b"rsp", b"rbp", b"rsi", b"rdi", b"r8", b"r9", b"r10", b"r11", b"r12",
            b"r13", b"r14", b"r15",
        ];
        if self.object.target.bitness() == 32 {
            return;
        }
        let Some((symbol, 0)) = self.links.get(link).symbol else { return self.see_through_inline_thunk(lifted, link) };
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
    fn see_through_inline_thunk(&self, lifted: &mut Decoded, link: LinkId) {
        const PAUSE: &[u8] = &[0xf3, 0x90];
        let is_thunk = lifted.class == Class::Call && self.text.bytes[lifted.end() as usize..].starts_with(PAUSE);
        let Some(target) = self.links.get(link).place.filter(|_| is_thunk) else { return };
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

/// The least size of an operand that a relocation of this type fits in.
fn field_size(kind: u32) -> usize {
    match kind {
        elf::R_X86_64_8 | elf::R_X86_64_PC8 => 1,
        elf::R_X86_64_16 | elf::R_X86_64_PC16 => 2,
        elf::R_X86_64_64 | elf::R_X86_64_PC64 => 8,
        _ => 4,
    }
}
