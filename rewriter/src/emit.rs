//! Feeds the discovered code to the assembler, with labels for its addresses and liveness for its guards.

use crate::Error;
use crate::discover::{Code, Marks};
use crate::dispatch::{self, Copies};
use crate::graph::{Graph, Node};
use crate::lift::{Lifted, Link, Role, direct};
use crate::liveness::Liveness;
use crate::originals::Originals;
use crate::parking::{Parking, parkable};
use crate::pointers::{Site, holds_program_data};
use crate::text::{Address, Place, Text};
use crate::translation::Translation;
use crate::unused::Unused;
use crate::unwind::Unwind;
use halite_assembler::elf::{Object, Relocation, SectionId, SymbolId};
use halite_assembler::{Assembled, Assembler, Cause, Class, Conventions, Label, Live, Op, Reference, Target};
use halite_verifier::layout::BUNDLE_SIZE;
use iced_x86::{Code as Opcode, Instruction, MemoryOperand, Mnemonic, Register};
use object::elf;
use rustc_hash::FxHashMap;

/// What the earlier phases found out.
#[derive(Clone, Copy)]
pub struct Analysis<'a> {
    pub text: &'a Text,
    pub unwind: &'a Unwind,
    pub code: &'a Code,
    pub graph: &'a Graph,
    pub liveness: &'a Liveness,
    pub parking: &'a Parking,
    pub copies: &'a Copies,
    pub unused: &'a Unused,
}

pub struct Emitter<'a, 'o> {
    pub found: Analysis<'a>,
    pub asm: Assembler<'o>,
    pub originals: Originals,
    /// The label of each block.
    pub labels: Vec<Label>,
    /// The labels of the stubs in front of blocks.
    stubs: FxHashMap<Node, Label>,
    pub translations: FxHashMap<usize, Translation>,
    /// What is live after each instruction of the current block.
    live: Vec<Live>,
    /// Whether the next call is to `__tls_get_addr`.
    in_tls_sequence: bool,
    return_address_loads: Vec<Address>,
}

pub fn emit<'o>(object: Object<'o>, found: Analysis) -> Result<(Assembled<'o>, Originals), Error> {
    let Analysis { text, code, graph, .. } = found;
    let markers = marker_relocations(&object, text);
    let mut asm = Assembler::extending(object);
    asm.reserve(code.instructions.len());
    let labels = (0..graph.block_count()).map(|_| asm.label()).collect();
    let mut emitter = Emitter {
        found,
        asm,
        originals: Originals::default(),
        labels,
        stubs: FxHashMap::default(),
        translations: FxHashMap::default(),
        live: Vec::new(),
        in_tls_sequence: false,
        return_address_loads: found.unwind.return_address_loads(code),
    };
    emitter.plan_translations()?;

    let mut blocks = (0..graph.block_count()).peekable();
    for section in &text.sections {
        emitter.asm.fill(section.id);
        let start_of = |block: Node| code.instructions[graph.instructions(block).start].start();
        while let Some(block) = blocks.next_if(|&block| start_of(block) <= section.end) {
            if found.unused.has(code, graph, start_of(block)) {
                emitter.leave_out(block, section.start)?;
            } else {
                emitter.block(block, section.start)?;
            }
        }
        emitter.emit_translation_stubs(section)?;
    }
    emitter.pointers();

    let Emitter { mut asm, mut originals, .. } = emitter;
    crate::relocate::copy_exported_data(asm.object(), text, code, &mut originals);
    originals.relocate(asm.object(), text, code);
    let mut assembled = asm.assemble()?;
    markers.into_iter().for_each(|(section, marker)| assembled.object[section].relocations.push(marker));
    assembled.growth[Cause::IndirectBranches] += dispatch::growth(code, graph, found.copies);
    Ok((assembled, originals))
}

/// Relocations in the code that only keep another section from being dropped.
fn marker_relocations(object: &Object, text: &Text) -> Vec<(SectionId, Relocation)> {
    let of = |id: SectionId| {
        let markers = object[id].relocations.iter().filter(|relocation| relocation.kind == elf::R_X86_64_NONE);
        markers.map(move |marker| (id, Relocation { offset: 0, addend: 0, ..*marker }))
    };
    text.sections.iter().flat_map(|section| of(section.id)).collect()
}

pub fn jump(target: impl Into<Reference>) -> Op<'static> {
    Op::with_address(direct(Opcode::Jmp_rel32_64), target)
}

impl<'o> Emitter<'_, 'o> {
    fn block(&mut self, block: Node, section_start: Address) -> Result<(), Error> {
        let Analysis { code, graph, text, copies, .. } = self.found;
        let range = graph.instructions(block);
        let (first, last) = (&code.instructions[range.start], range.end - 1);
        self.enter(block, first, section_start)
            .map_err(|error| text.refuse(self.asm.object(), first.start(), error))?;

        let Some(copied) = copies.get(&block) else {
            self.body(block, range.len(), section_start, Assembler::mark)?;
            if let Some(next) = code.next(last).filter(|&next| next != range.end) {
                self.asm.emit(jump(self.labels[graph.block_of(next) as usize]))?;
            }
            return Ok(());
        };
        self.body(block, range.len() - 1, section_start, Assembler::mark)?;
        let site = code.instructions[last].start() - section_start;
        self.asm.mark(site);
        for block in copied.clone() {
            self.body(block, graph.instructions(block).len(), section_start, Assembler::mark_copy)?;
        }
        self.asm.mark_copy(site);
        Ok(())
    }

    /// Binds the labels of a block that never runs. The last of a function becomes the trap that stands for it all.
    fn leave_out(&mut self, block: Node, section_start: Address) -> Result<(), Error> {
        let Analysis { code, graph, .. } = self.found;
        let (label, entry) = (self.labels[block as usize], self.entry(block));
        self.asm.bind(label);
        if entry != label {
            self.asm.bind(entry);
        }
        let end = graph.instructions(block).end;
        let function = |index: usize| code.instructions.get(index).map(|it| code.outline.function_at(it.start()));
        if function(end - 1) != function(end) {
            self.asm.mark(code.instructions[end - 1].start() - section_start);
            self.asm.emit(Instruction::with(Opcode::Ud2))?;
        }
        Ok(())
    }

    /// Emits the first `count` instructions of a block, and has `mark` record the offset of each.
    fn body(
        &mut self,
        block: Node,
        count: usize,
        section_start: Address,
        mark: impl Fn(&mut Assembler<'o>, u32),
    ) -> Result<(), Error> {
        let Analysis { code, graph, liveness, text, .. } = self.found;
        let range = graph.instructions(block);
        self.live.clear();
        let mut need = liveness.after[block as usize];
        for &effects in liveness.effects[range.clone()].iter().rev() {
            self.live.push(need.all());
            need = need.before(effects);
        }
        // A value that nothing here reads from %r11 may be a private argument of a function elsewhere.
        let (scratch, mut unread) = (Live::of(code.target.scratch_register()), Live::NONE);
        for index in range.clone().take(count) {
            let lifted = &code.instructions[index];
            let live = self.live[range.end - 1 - index];
            if liveness.effects[index].writes.meets(scratch) {
                unread = if live.meets(scratch) { Live::NONE } else { scratch };
            }
            mark(&mut self.asm, lifted.start() - section_start);
            self.instruction(index, lifted, live | unread)
                .map_err(|error| text.refuse(self.asm.object(), lifted.start(), error))?;
        }
        Ok(())
    }

    /// Binds a block's labels, and emits its stub if it has one.
    fn enter(&mut self, block: Node, first: &Lifted, section_start: Address) -> Result<(), Box<dyn std::error::Error>> {
        let has = |marks| self.found.code.outline.has(first.start(), marks);
        let (label, restored) = (self.labels[block as usize], self.found.parking.stub(block));
        if self.found.code.outline.likely_versions.contains(&first.start()) && self.asm.target() == Target::X86_64 {
            if self.asm.falls_through() {
                self.asm.emit(jump(label))?;
            }
            self.asm.align_after_gap();
        }
        if has(Marks::FUNCTION) {
            self.asm.begin_function();
            // The section's alignment is all that shows a function to have been aligned on purpose.
            let section = self.found.text.section_at(first.start());
            let align = self.asm.object()[section.id].align;
            if align > BUNDLE_SIZE.into() && has(Marks::ENTRY) {
                self.asm.align(1 << (align | u64::from(first.start() - section.start)).trailing_zeros().min(15));
            }
        }
        if !restored.is_empty() {
            if has(Marks::GLOBAL) {
                return Err(
                    "%r11 or the flags are live at this global label, which an indirect jump reaches; make it local"
                        .into(),
                );
            }
            if self.asm.falls_through() {
                self.asm.emit(jump(label))?;
            }
            let stub = self.entry(block);
            self.asm.bind_entry(stub);
            self.asm.unpark(restored)?;
        }
        if self.found.parking.checks_on_entry(block) {
            let entry = self.entry(block);
            self.asm.bind_entry(entry);
            self.asm.mark(first.start() - section_start);
            self.asm.unpark_if_entered_by(entry)?;
        } else if has(Marks::GLOBAL | Marks::LANDING) || (has(Marks::TAKEN) && restored.is_empty()) {
            self.asm.align_to_bundle();
        }
        self.asm.bind(label);
        Ok(())
    }

    /// The label that an indirect branch to `block` must go to.
    pub fn entry(&mut self, block: Node) -> Label {
        if self.found.parking.stub(block).is_empty() && !self.found.parking.checks_on_entry(block) {
            return self.labels[block as usize];
        }
        *self.stubs.entry(block).or_insert_with(|| self.asm.label())
    }

    fn instruction(&mut self, index: usize, lifted: &Lifted, live: Live) -> Result<(), halite_assembler::Error> {
        let Analysis { text, code, graph, liveness, parking, .. } = self.found;
        let is_branch = matches!(lifted.class, Class::Jump | Class::Call);
        let mut op = Op {
            instruction: lifted.instruction,
            encoding: if lifted.changed { &[] } else { &text.bytes[lifted.start() as usize..lifted.end() as usize] },
            address: lifted.address.map(|link| self.resolve(&code.links[link], is_branch)),
            immediate: lifted.immediate.map(|link| self.resolve(&code.links[link], false)),
            live,
        };
        if self.in_tls_sequence {
            return self.tls_sequence(lifted, &op);
        }
        match (lifted.class, lifted.role) {
            (_, Role::TlsArgument) => self.in_tls_sequence = true,
            (_, Role::PushesAddress) => {
                let opcode = if code.target.bitness() == 32 { Opcode::Pushd_imm32 } else { Opcode::Pushq_imm32 };
                let push = Instruction::with1(opcode, 0).expect("the operand suits the opcode");
                self.asm.emit(Op { immediate: op.immediate.take(), ..push.into() })?;
            }
            // Compilers put a `nop` before a landing pad that would start its function, as offset zero means "none".
            (Class::Nop, Role::Ordinary) if self.precedes_first_landing_pad(lifted) => self.asm.keep_nop(),
            (Class::Plain, _) if self.return_address_loads.binary_search(&lifted.start()).is_ok() => {
                if lifted.instruction.mnemonic() == Mnemonic::Push {
                    self.asm.emit(op)?;
                    let clear =
                        Instruction::with2(Opcode::Mov_rm32_imm32, MemoryOperand::with_base_displ(Register::RSP, 4), 0);
                    return self.asm.emit(clear.expect("the operands suit the opcode"));
                }
                op.instruction.set_code(Opcode::Mov_r32_rm32);
                op.instruction.set_op0_register(lifted.instruction.op0_register().full_register32());
                op.encoding = &[];
            }
            (Class::IndirectJump | Class::IndirectCall | Class::Return, _) => {
                let parked;
                (parked, op.live) = parking.at_branch(code, graph, liveness, index);
                self.asm.park_for(&lifted.instruction, parked)?;
            }
            _ => {}
        }

        let translates = lifted.is_indirect() && !self.translations.is_empty();
        match translates.then(|| self.translations.get(&graph.group_at(code, lifted.start()))).flatten() {
            Some(translation) => self.asm.emit_translated(&op, translation.origin, translation.table)?,
            None => self.asm.emit_ref(&op)?,
        }
        if lifted.is_call() {
            self.asm.unpark(parkable(code, liveness.kept_across_call(code, graph, graph.block_of(index))))?;
        }
        Ok(())
    }

    fn precedes_first_landing_pad(&self, nop: &Lifted) -> bool {
        let outline = &self.found.code.outline;
        outline.has(nop.end(), Marks::LANDING) && !outline.has(nop.end(), Marks::FUNCTION)
    }

    /// Emits the part of a TLS sequence after its argument: nothing for the callee's address, and a sum for the call.
    fn tls_sequence(&mut self, lifted: &Lifted, op: &Op) -> Result<(), halite_assembler::Error> {
        if !lifted.is_call() {
            return if op.immediate.is_some() && lifted.instruction.mnemonic() == Mnemonic::Mov {
                Ok(())
            } else {
                self.asm.emit(*op)
            };
        }
        self.in_tls_sequence = false;
        let thread_pointer = MemoryOperand { segment_prefix: Register::FS, ..MemoryOperand::with_displ(0, 8) };
        let sum = MemoryOperand::with_base_index(Register::RAX, Register::RDI);
        for (opcode, operand) in [(Opcode::Mov_r64_rm64, thread_pointer), (Opcode::Lea_r64_m, sum)] {
            self.asm.emit(Instruction::with2(opcode, Register::RAX, operand).expect("the operands suit the opcode"))?;
        }
        Ok(())
    }

    fn resolve(&mut self, link: &Link, is_branch: bool) -> Reference {
        let by_symbol = |(symbol, offset): (SymbolId, i64)| Reference::from(symbol).plus(offset);
        let object = self.asm.object();
        // The linker picks among definitions of a global symbol, and makes GOT entries for symbols only.
        let needs_symbol = |&(symbol, offset): &(SymbolId, i64)| {
            let by_table = link.relocation.is_some_and(|kind| kind != elf::R_X86_64_GOTOFF64);
            offset == 0 && (by_table || (!object[symbol].is_local() && !link.original))
        };
        let reference = match (link.place, link.symbol.filter(needs_symbol)) {
            (Some(place), None) if is_branch => self.labels[self.block_at(place.address) as usize].into(),
            (Some(place), None) => self.address_of(place, link.original),
            _ => by_symbol(link.symbol.expect("a link with no place has a symbol")),
        };
        Reference { relocation: link.relocation, ..reference }
    }

    pub fn block_at(&self, address: Address) -> Node {
        self.found.graph.block_of(self.found.code.at(address).expect("discovery decodes every target"))
    }

    /// The value of a pointer to `place`.
    fn address_of(&mut self, place: Place, original: bool) -> Reference {
        if original {
            return self.originals.reference(self.asm.object(), self.found.text, place);
        }
        Reference::from(self.entry(self.block_at(place.address))).plus(place.overshoot.into())
    }

    /// Replaces the relocations by which data points into the code.
    fn pointers(&mut self) {
        let Analysis { text, code, .. } = self.found;
        let object = self.asm.object();
        for id in (0..object.sections.len() as u32).map(SectionId) {
            if holds_program_data(object, id) {
                let mut relocations = std::mem::take(&mut object[id].relocations);
                relocations.retain(|relocation| text.target(object, relocation.symbol, 0).is_none());
                object[id].relocations = relocations;
            }
        }
        for pointer in &code.pointers {
            let target =
                pointer.global.map_or_else(|| self.address_of(pointer.target, pointer.original), Reference::from);
            let (section, offset) = match pointer.site {
                Site::Data(section, offset) => (section, offset),
                Site::Text(address) => self.originals.locate(self.asm.object(), text, address),
            };
            self.asm.pointer(
                section,
                offset,
                Reference { relocation: Some(pointer.kind), ..target.plus(pointer.distance) },
            );
        }
    }
}
