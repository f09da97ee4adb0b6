//! Emits one instruction.

use super::emitter::Emitter;
use crate::analyse::cancellation::is_cancellation_point;
use crate::analyse::parkable;
use crate::program::{Decoded, Lifted, Marks, Role};
use halite_assembler::{Class, Error, Live, Op, Reference, Shortcut};
use halite_verifier::Target;
use iced_x86::{Code as Opcode, Instruction, MemoryOperand, Mnemonic, Register};

impl Emitter<'_, '_> {
    /// Emits the instruction at `index` if that takes neither its operands nor liveness. Returns whether it did.
    #[inline]
    pub fn take_shortcut(&mut self, index: usize, lifted: &Lifted) -> Result<bool, Error> {
        let (unit, size) = (self.found.unit, lifted.size.into());
        if lifted.role != Role::Ordinary
            || self.in_tls_sequence
            || self.is_listed_call(lifted)
            || (!self.fetches.is_empty() && self.fetches.contains_key(&index))
        {
            return Ok(false);
        }
        match (lifted.shortcut, lifted.address) {
            (Shortcut::Copied(traits), _) => {
                let bytes =
                    unit.text.bytes[lifted.start() as usize..].first_chunk().expect("a gap follows each section");
                self.asm.emit_copied(traits, bytes, size);
            }
            (Shortcut::Branch, Some(link)) => {
                let target = self.branch_target(&unit.code.links.get(link));
                self.asm.emit_branch(lifted.code, size, target);
                self.after_call(index, lifted)?;
            }
            (Shortcut::Dropped, _) if !self.precedes_first_landing_pad(lifted) => self.asm.emit_dropped(size),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether what is live after an instruction may make a difference to its guard.
    pub fn needs_live(&self, index: usize, lifted: &Decoded) -> bool {
        let effects = self.found.unit.code.effects[index];
        let is_direct_access = matches!(lifted.class, Class::Plain | Class::Lea)
            && lifted.instruction.memory_base() == Register::RIP
            && !(effects.reads | effects.writes).has(Register::RSP);
        !(is_direct_access || lifted.class == Class::Return)
            || self.asm.target() != Target::X86_64
            || self.fetches.contains_key(&index)
    }

    /// Emits the instruction at `index`, keeping `live` intact.
    pub fn instruction(&mut self, index: usize, lifted: &Decoded, live: Live) -> Result<(), Error> {
        let found = self.found;
        let (unit, code) = (found.unit, &found.unit.code);
        let mut op = Op {
            instruction: lifted.instruction,
            encoding: if lifted.changed {
                &[]
            } else {
                &unit.text.bytes[lifted.start() as usize..lifted.end() as usize]
            },
            address: None,
            immediate: None,
            live,
        };
        let mut distance_from = None;
        if let Some(link) = lifted.address.map(|link| code.links.get(link)) {
            op.address = Some(if lifted.is_direct() {
                self.branch_target(&link)
            } else {
                self.operand(&link, lifted.accesses(&link))
            });
            distance_from = link.distance_from;
        }
        if let Some(link) = lifted.immediate.map(|link| code.links.get(link)) {
            op.immediate = Some(self.operand(&link, lifted.role == Role::CallsWithOriginal));
            distance_from = distance_from.or(link.distance_from);
        }
        if self.in_tls_sequence {
            return self.tls_sequence(lifted, &op);
        }

        if let Some(&(base, offset)) = self.fetches.get(&index) {
            let hidden = if lifted.class == Class::Plain { Live::NONE } else { Live::ALL };
            self.asm.make_return_address_an_offset(base, offset, code.effects[index].before(live) | hidden)?;
        }

        if self.is_listed_call(lifted) {
            let end = self.original(lifted.end().into());
            self.push(Some(end))?;
            (op.instruction, op.encoding) = (jump_after_push(op.instruction), &[]);
        }

        match (lifted.class, lifted.role) {
            (_, Role::TlsArgument) => self.in_tls_sequence = true,
            (_, Role::PushesAddress | Role::CallsWithOriginal) => self.push(op.immediate.take())?,
            (Class::Emulated, _) if code.target == Target::X86_64 && is_cancellation_point(unit, lifted) => {
                return self.asm.system_call_into_next();
            }
            // Compilers put a `nop` before a landing pad that would start its function, as offset zero means "none".
            (Class::Nop, Role::Ordinary) if self.precedes_first_landing_pad(lifted) => self.asm.keep_nop(),
            (Class::IndirectJump | Class::IndirectCall | Class::Return, _) => {
                let parked;
                (parked, op.live) = found.at_branch(index);
                self.asm.park_for(&op.instruction, parked)?;
            }
            _ => {}
        }
        let origin = distance_from.map(|field| self.original(field.into()));
        self.asm.count_distance_from(origin);
        if (lifted.is_indirect() || lifted.class == Class::Return) && found.addresses.translates(unit, index) {
            self.asm.emit_translated(&op)?;
        } else {
            self.asm.emit_ref(&op)?;
        }
        self.after_call(index, lifted)
    }

    #[inline]
    fn is_listed_call(&self, lifted: &Lifted) -> bool {
        lifted.is_call() && self.found.unit.requests.listed_calls.contains(&lifted.start())
    }

    fn push(&mut self, immediate: Option<Reference>) -> Result<(), Error> {
        let opcode = if self.asm.target().bitness() == 32 { Opcode::Pushd_imm32 } else { Opcode::Pushq_imm32 };
        let push = Instruction::with1(opcode, 0).expect("the operand suits the opcode");
        self.asm.emit(Op { immediate, ..push.into() })
    }

    /// Reloads what the callee has parked, if `lifted` is a call.
    #[inline]
    fn after_call(&mut self, index: usize, lifted: &Lifted) -> Result<(), Error> {
        if !lifted.is_call() {
            return Ok(());
        }
        let unit = self.found.unit;
        self.asm
            .unpark(parkable(&unit.code, self.found.state.liveness.kept_across_call(unit, unit.graph.block_of(index))))
    }

    fn precedes_first_landing_pad(&self, nop: &Lifted) -> bool {
        let outline = &self.found.unit.code.outline;
        outline.has(nop.end(), Marks::LANDING) && !outline.has(nop.end(), Marks::FUNCTION)
    }

    /// Emits the part of a TLS sequence after its argument: nothing for the callee's address, and a sum for the call.
    fn tls_sequence(&mut self, lifted: &Lifted, op: &Op) -> Result<(), Error> {
        if !lifted.is_call() {
            return if op.immediate.is_some() && lifted.mnemonic() == Mnemonic::Mov {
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
}

/// The jump that completes `call` once its return address has been pushed.
fn jump_after_push(mut call: Instruction) -> Instruction {
    if matches!(call.memory_base(), Register::RSP | Register::ESP) {
        let pushed = call.stack_pointer_increment().unsigned_abs();
        call.set_memory_displacement64(call.memory_displacement64().wrapping_add(pushed.into()));
        call.set_memory_displ_size(call.memory_displ_size().max(1));
    }
    call.set_code(match call.code() {
        Opcode::Call_rm64 => Opcode::Jmp_rm64,
        Opcode::Call_rm32 => Opcode::Jmp_rm32,
        _ => Opcode::Jmp_rel32_64,
    });
    call
}
