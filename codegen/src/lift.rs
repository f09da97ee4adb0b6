//! Hands a function that Cranelift compiled to the assembler, with its constants and tables moved to read-only data.
//!
//! The rewriter must work out what is live in code from any source. On the default target, Cranelift's code needs no
//! analysis:
//!
//! - Flags are never live across a call, a return, an indirect jump or a constant step of `%rsp`.
//! - No convention passes anything in `%rax`, `%r10` or `%r11`, or returns anything in `%r11`. None but `preserve_all`
//!   keeps them across a call, and [`crate::prepare`] sees to its callers.
//! - The registers that a table's dispatch writes are dead after it.
//! - An epilogue has undone the frame by the time it reaches `mov %rbp,%rsp`.
//!
//! So nothing comes between a call and its return address, which stack maps and handlers depend on.

use crate::batch::{Batch, Sections};
use crate::decode::{Arrival, DISPATCH, Listing};
use crate::function::{Facts, Function};
use crate::liveness;
use crate::relocation::Relocation;
use cranelift_codegen::FinalizedMachExceptionHandler as Handler;
use halite_assembler::elf::SectionId;
use halite_assembler::{Class, Error, Label, Live, Op, Reference, Target};
use iced_x86::{Code, Instruction, MemoryOperand, Register};
use object::elf;

/// The strictest alignment that Cranelift gives a constant.
pub const POOL_ALIGN: usize = 16;
/// The vector registers that System V passes arguments in.
const VECTOR_ARGUMENTS: i32 = 8;

pub struct Lifter<'a, 'b, 'm> {
    pub batch: &'a mut Batch<'b, 'm>,
    pub sections: &'a mut Sections,
    pub function: &'a Function,
    pub facts: &'a Facts,
    pub listing: &'a Listing,
    /// What the address map adds to the function's offsets.
    pub origin: u32,
    /// By offset. All `None` at first.
    pub labels: &'a mut [Option<Label>],
}

impl Lifter<'_, '_, '_> {
    pub fn lift(mut self) -> Result<(), Error> {
        let Self { function, listing, .. } = self;
        let constants = self.move_constants();
        self.list_handlers();
        self.batch.assembler.reserve(listing.instructions.len());
        self.batch.assembler.begin_function();
        self.batch.assembler.align_to_bundle();

        let is_nacl = self.batch.module.settings.target == Target::Nacl64;
        let live_after = if is_nacl { liveness::live_after(listing, function, self.facts) } else { Vec::new() };
        let mut relocations = function.relocations.iter().peekable();
        let mut tables = listing.tables.iter().peekable();
        let mut index = 0;
        while let rest @ [instruction, ..] = &listing.instructions[index..] {
            self.enter(instruction.ip() as u32);
            let relocation = relocations.next_if(|relocation| u64::from(relocation.offset) < instruction.next_ip());
            index += if let Some(table) = tables.next_if(|table| table.dispatch == index) {
                self.dispatch(rest, &listing.table_targets[table.targets.clone()])?;
                DISPATCH.len()
            } else if let Some(relocation) = relocation.filter(|relocation| relocation.kind == elf::R_X86_64_TLSGD) {
                // The call to `__tls_get_addr` goes too.
                relocations.next();
                self.thread_local_address(relocation)?;
                2
            } else {
                let is_needless = is_frame_reset(rest) || (is_nacl && saves_or_restores_r15(instruction));
                if !is_needless {
                    let live = live_after.get(index).copied().unwrap_or(Live::ALL);
                    self.instruction(instruction, live, relocation, constants)?;
                }
                1
            };
        }
        Ok(())
    }

    fn label(&mut self, offset: u32) -> Label {
        *self.labels[offset as usize].get_or_insert_with(|| self.batch.assembler.label())
    }

    /// Starts the instruction at `offset`.
    fn enter(&mut self, offset: u32) {
        let arrival = self.listing.arrivals[offset as usize];
        if arrival == Arrival::Indirect {
            self.batch.assembler.align_to_bundle();
        }
        if arrival != Arrival::None {
            let label = self.label(offset);
            self.batch.assembler.bind(label);
        }
        self.batch.assembler.mark(self.origin + offset);
    }

    /// `constants` is where the function would start if its constants lay after it still.
    fn instruction(
        &mut self,
        instruction: &Instruction,
        live: Live,
        relocation: Option<&Relocation>,
        constants: Option<Reference>,
    ) -> Result<(), Error> {
        let class = Class::of(instruction.code());
        let encoding = &self.function.bytes[instruction.ip() as usize..instruction.next_ip() as usize];
        let mut op = Op { instruction: *instruction, encoding, address: None, immediate: None, live };
        if let Some(relocation) = relocation {
            self.relocate(&mut op, relocation)?;
        } else if class == Class::Jump {
            op.address = Some(self.label(instruction.near_branch_target() as u32).into());
        } else if instruction.is_ip_rel_memory_operand() {
            let target = instruction.ip_rel_memory_address() as u32;
            let constant = constants.filter(|_| target >= self.function.info.size);
            op.address = Some(constant.map_or_else(|| self.label(target).into(), |start| start.plus(target.into())));
        }

        match class {
            Class::IndirectCall | Class::IndirectJump => op.live = liveness::into_callee(),
            Class::Return => {
                op.live = Live::ACROSS_CALLS;
                // A caller that went through the rewriter reloads it from there.
                if self.facts.preserves_all {
                    self.batch.assembler.park_for(instruction, Live::R11)?;
                }
            }
            _ if instruction.op0_register() == Register::RSP && is_step(instruction) => op.live = live - Live::FLAGS,
            _ => {}
        }
        self.batch.assembler.emit_ref(&op)
    }

    fn relocate(&mut self, op: &mut Op, relocation: &Relocation) -> Result<(), Error> {
        let target = Reference::from(self.batch.symbol(relocation.referent)).plus(relocation.addend);
        if relocation.kind == elf::R_X86_64_64 {
            op.immediate = Some(target);
            return Ok(());
        }
        op.address = Some(target.plus(op.instruction.next_ip() as i64 - i64::from(relocation.offset)));
        // An import may be variadic, and then reads from %al how many vector registers to save. Cranelift leaves there
        // whatever it last computed.
        if op.instruction.is_call_near()
            && self.facts.passes_vectors_to(relocation.referent)
            && self.batch.module.is_import(relocation.referent)
        {
            self.batch.assembler.emit(known(Instruction::with2(
                Code::Mov_r32_imm32,
                Register::EAX,
                VECTOR_ARGUMENTS,
            )))?;
        }
        Ok(())
    }

    /// In a static module, every thread-local variable is at a fixed distance from the thread pointer.
    fn thread_local_address(&mut self, variable: &Relocation) -> Result<(), Error> {
        let pointer = MemoryOperand { segment_prefix: Register::FS, ..MemoryOperand::with_displ(0, 8) };
        self.batch.assembler.emit(known(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, pointer)))?;
        let distance =
            Reference { relocation: Some(elf::R_X86_64_TPOFF32), ..self.batch.symbol(variable.referent).into() };
        let sum = known(Instruction::with2(Code::Lea_r64_m, Register::RAX, MemoryOperand::with_base(Register::RAX)));
        self.batch.assembler.emit(Op::with_address(sum, distance))
    }

    /// Returns where the function would start if its constants lay after it still.
    fn move_constants(&mut self) -> Option<Reference> {
        let code_size = self.function.info.size as usize;
        let constants = Some(&self.function.bytes[code_size..]).filter(|constants| !constants.is_empty())?;
        let pool = self.sections.pool(&mut self.batch.assembler);
        let object = self.batch.assembler.object();
        let bytes = object[pool].data.to_mut();
        let start = bytes.len() + code_size.wrapping_sub(bytes.len()) % POOL_ALIGN;
        bytes.resize(start, 0);
        bytes.extend(constants);
        Some(Reference::from(object.section_symbol(pool)).plus(start as i64 - code_size as i64))
    }

    /// A guest address fits in 32 bits, so the new table holds addresses and one load replaces three instructions.
    fn dispatch(&mut self, dispatch: &[Instruction], targets: &[u32]) -> Result<(), Error> {
        let pool = self.sections.pool(&mut self.batch.assembler);
        let object = self.batch.assembler.object();
        let start = object[pool].data.len().next_multiple_of(4);
        object[pool].data.to_mut().resize(start, 0);
        let table = Reference::from(object.section_symbol(pool)).plus(start as i64);
        targets.iter().for_each(|&target| self.push_address(pool, target));

        let (index, jump) = (dispatch[1].memory_index(), dispatch[3]);
        let (target, entry) = (jump.op0_register(), MemoryOperand::with_index_scale_displ_size(index, 4, 0, 8));
        let load = known(Instruction::with2(Code::Mov_r32_rm32, target.full_register32(), entry));
        self.batch.assembler.emit(Op::with_address(load, table))?;
        self.batch.assembler.emit(Op { live: Live::REGISTERS - Live::of(target), ..jump.into() })
    }

    /// Adds the function's records to the guest's table of exception handlers.
    fn list_handlers(&mut self) {
        for site in &self.function.info.call_sites {
            let table = self.sections.handlers(&mut self.batch.assembler);
            for handler in &site.handlers {
                let (tag, offset) = match *handler {
                    Handler::Tag(tag, offset) => (tag.as_u32(), offset),
                    Handler::Default(offset) => (u32::MAX, offset),
                    Handler::Context(_) => continue,
                };
                self.push_address(table, site.return_address);
                self.push_address(table, offset);
                let rest = [site.frame_offset, tag].map(u32::to_le_bytes);
                self.batch.assembler.object()[table].data.to_mut().extend(rest.as_flattened());
            }
        }
    }

    /// Appends to `section` the 32-bit address of the code that was at `offset`.
    fn push_address(&mut self, section: SectionId, offset: u32) {
        let address = Reference { relocation: Some(elf::R_X86_64_32), ..self.label(offset).into() };
        let bytes = self.batch.assembler.object()[section].data.to_mut();
        let field = bytes.len() as u64;
        bytes.extend([0; 4]);
        self.batch.assembler.pointer(section, field, address);
    }
}

/// Whether `code` starts with the `mov %rbp,%rsp` of an epilogue, which does nothing and would need a guard.
fn is_frame_reset(code: &[Instruction]) -> bool {
    matches!(code, [reset, pop, ..] if reset.code() == Code::Mov_rm64_r64
        && (reset.op0_register(), reset.op1_register()) == (Register::RSP, Register::RBP)
        && (pop.code(), pop.op0_register()) == (Code::Pop_r64, Register::RBP))
}

/// A `preserve_all` function does that around some calls, even if the register is pinned and so never changes.
fn saves_or_restores_r15(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_r64_rm64)
        && instruction.memory_base() == Register::RSP
        && [instruction.op0_register(), instruction.op1_register()].contains(&Register::R15)
}

fn is_step(instruction: &Instruction) -> bool {
    matches!(
        instruction.code(),
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32
    )
}

fn known(instruction: Result<Instruction, iced_x86::IcedError>) -> Instruction {
    instruction.expect("the operands suit the opcode")
}
