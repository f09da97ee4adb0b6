//! What one instruction does with a value.

use super::operation::Operation;
use super::value::{Action, Event, Fact, Form, Holder, Origin, Value};
use crate::analyse::references::References;
use crate::program::{Binding, Decoded, LinkId, Location, Operand, Point, Program, Unit, relative_size};
use crate::read::ADDRESS_FROM_GOT;
use halite_assembler::elf::Home;
use halite_assembler::{Class, Live};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use std::collections::VecDeque;

/// How far past a pointer the memory that it is used to reach is taken to extend.
const OBJECT_SIZE: i32 = 1024;

/// A trace in progress.
#[derive(Default)]
pub struct Trace {
    pub origins: Vec<Origin>,
    /// The facts that are yet to be carried forward.
    pub facts: VecDeque<Fact>,
    pub events: Vec<Event>,
}

impl Trace {
    pub fn restart(&mut self, origin: Origin) {
        self.origins.clear();
        self.facts.clear();
        self.events.clear();
        self.origins.push(origin);
    }

    fn value(&mut self, origin: Origin, form: Form) -> Value {
        let index = self.origins.iter().position(|&known| known == origin).unwrap_or_else(|| {
            self.origins.push(origin);
            self.origins.len() - 1
        });
        Value { origin: index as u32, form }
    }
}

pub struct Step<'a> {
    program: Program<'a>,
    references: &'a References,
    trace: &'a mut Trace,
    fact: Fact,
    unit: &'a Unit,
    lifted: &'a Decoded,
    instruction: &'a Instruction,
    operation: Operation,
}

impl<'a> Step<'a> {
    pub fn new(
        program: Program<'a>,
        references: &'a References,
        trace: &'a mut Trace,
        fact: Fact,
        lifted: &'a Decoded,
    ) -> Self {
        let unit = program.unit(fact.unit);

        let (instruction, operation) = (&lifted.instruction, Operation::of(lifted));
        Self { program, references, trace, fact, unit, lifted, instruction, operation }
    }

    /// Notes what the instruction does with the fact's value, and updates the fact. Returns whether it still holds.
    pub fn run(mut self, fact: &mut Fact) -> bool {
        let value = fact.value;
        match fact.holder {
            Holder::Register(register) => return self.on_register(fact, register),
            Holder::Slot(base, offset) => return self.on_slot(fact, base, offset),
            Holder::Immediate => self.flow(value, self.instruction.op_count() - 1),
            Holder::Memory => self.on_memory(value),
            Holder::Displacement => {
                let terms = [self.instruction.memory_base(), self.instruction.memory_index()];
                let count = terms.iter().filter(|term| term.is_gpr()).count();
                // On i386, one of the registers holds the GOT's address, which is zero.
                let adds_got = value.form == Form::FromGot;
                let value = if adds_got { Value { form: Form::Exact(0), ..value } } else { value };
                self.in_address(value, (count <= usize::from(adds_got)).then_some(0));
            }
        }
        false
    }

    fn on_register(&mut self, fact: &mut Fact, register: Register) -> bool {
        let (instruction, value) = (self.instruction, fact.value);
        let effects = self.unit.code.effects[fact.next as usize];
        let is_operand = |operand| instruction.op_register(operand).full_register() == register;
        if instruction.mnemonic() == Mnemonic::Cdqe {
            return true;
        }
        if self.lifted.class == Class::String && matches!(register, Register::RSI | Register::RDI) {
            self.report(value, Action::Read);
        }
        let (base, index) = (instruction.memory_base().full_register(), instruction.memory_index().full_register());
        if base == register || (index == register && instruction.memory_index_scale() == 1) {
            let is_alone = (base == Register::None || index == Register::None) && self.lifted.address.is_none();
            self.in_address(value, is_alone.then_some(instruction.memory_displacement32() as i32));
            fact.is_used = true;
        }
        let mut is_named = false;
        for operand in (0..instruction.op_count().min(4)).filter(|&operand| is_operand(operand)) {
            is_named = true;
            let is_wide = instruction.op_register(operand).size() >= 4 || value.form == Form::Entry;
            if is_wide && (effects.reads.has(register) || !register.is_gpr()) {
                self.flow(value, operand);
                fact.is_used |= operand > 0 || matches!(self.operation, Operation::Branch | Operation::Compare);
            }
        }
        if is_named && self.decides_branch() {
            return false;
        }
        match self.operation {
            Operation::Merge | Operation::Compare => true,
            _ if register.is_gpr() => !effects.writes.has(register),
            _ => !is_operand(0),
        }
    }

    /// Follows only the way that an address takes after a test of it. It is not null, and if it is in a C++ pointer to a
    /// member function it is even. Returns whether this is such a test.
    fn decides_branch(&mut self) -> bool {
        let (code, instruction) = (&self.unit.code, self.instruction);
        let is_zero = match instruction.mnemonic() {
            Mnemonic::Test if instruction.op0_register() == instruction.op1_register() => false,
            Mnemonic::Test if instruction.try_immediate(1).ok() == Some(1) => true,
            _ => return false,
        };
        let (index, last) = (self.fact.next as usize, self.unit.graph.last(self.fact.block));
        let watched = Live::FLAGS | Live::of(instruction.op0_register());
        let way = match (code.instructions[last].mnemonic(), is_zero) {
            _ if self.fact.value.form != Form::Exact(0)
                || index == last
                || code.effects.of(index + 1..last).any(|it| it.writes.meets(watched)) =>
            {
                None
            }
            (Mnemonic::Je, true) | (Mnemonic::Jne, false) => code.target(code.instructions[last].address),
            (Mnemonic::Jne, true) | (Mnemonic::Je, false) => code.next(last),
            _ => None,
        };
        let Some(way) = way else { return false };
        self.trace.facts.push_back(Fact { block: self.unit.graph.block_of(way), next: way as u32, ..self.fact });
        true
    }

    fn on_slot(&mut self, fact: &mut Fact, base: Register, offset: i32) -> bool {
        let (instruction, value) = (self.instruction, fact.value);
        let mut holds = true;
        if let Some((_, added)) = self.lifted.copies_pointer().filter(|&(source, _)| source == base) {
            let (copy, offset) = (instruction.op0_register().full_register(), offset.wrapping_sub(added));
            if copy != base && (-OBJECT_SIZE..OBJECT_SIZE).contains(&offset) && (offset >= 0 || added == 0) {
                self.spawn(Holder::Slot(copy, offset), value);
                if !matches!(copy, Register::RSP | Register::RBP) && offset >= 0 {
                    self.report(value, Action::Lose);
                }
            }
        } else if instruction.memory_base().full_register() == base && self.lifted.address.is_none() {
            let distance = offset.wrapping_sub(instruction.memory_displacement32() as i32);
            let is_store = instruction.op0_kind() == OpKind::Memory && self.operation == Operation::Move;
            if instruction.memory_index() != Register::None {
                if !is_store && (0..OBJECT_SIZE).contains(&distance) {
                    self.report(value, Action::Lose);
                }
            } else if (-7..instruction.memory_size().size() as i32).contains(&distance)
                && self.lifted.class != Class::Lea
            {
                let is_inside = distance < 0;
                if !is_store && (!is_inside || self.origin(value) == Origin::ReturnAddress) {
                    self.report(value, Action::Fetch(base, offset));
                }
                if !is_inside {
                    self.fact.is_blurred = distance > 0;
                    self.on_memory(value);
                    fact.is_used = true;
                    holds = instruction.op0_kind() != OpKind::Memory
                        || matches!(self.operation, Operation::Compare | Operation::Push | Operation::Branch);
                }
            }
        }
        if (base, offset, instruction.mnemonic()) == (Register::RSP, 0, Mnemonic::Pop) {
            self.report(value, Action::Fetch(base, offset));
            self.put(value, 0);
            return false;
        }
        if !self.unit.code.effects[fact.next as usize].writes.has(base)
            || self.lifted.is_call()
            || self.lifted.is_direct()
            || self.lifted.class == Class::Return
        {
            return holds;
        }
        let word = self.unit.code.target.bitness() as i32 / 8;
        let change = match instruction.mnemonic() {
            Mnemonic::Leave if base == Register::RBP => {
                self.spawn(Holder::Slot(Register::RSP, offset.wrapping_sub(word)), value);
                None
            }
            _ if base == Register::RSP => self.lifted.stack_change(),
            _ => self.lifted.copies_pointer().filter(|&(source, _)| source == base).map(|(_, added)| added),
        };
        let Some(change) = change else { return false };
        fact.holder = Holder::Slot(base, offset.wrapping_sub(change));
        let is_pushed_over = self.operation == Operation::Push && offset == change;
        holds && !is_pushed_over
    }

    fn origin(&self, value: Value) -> Origin {
        self.trace.origins[value.origin as usize]
    }

    fn report(&mut self, value: Value, action: Action) {
        self.trace.events.push(Event { value, point: Point { unit: self.fact.unit, index: self.fact.next }, action });
    }

    /// Whether the value's lane is unknown in what this instruction makes of it.
    fn blurs(&self) -> bool {
        use Mnemonic::*;
        let is_copy = matches!(
            self.instruction.mnemonic(),
            Movq | Movaps | Movups | Movdqa | Movdqu | Vmovq | Vmovaps | Vmovups | Vmovdqa | Vmovdqu
        );
        self.fact.is_blurred || !is_copy
    }

    /// Notes that `holder` has `value` after this instruction.
    fn spawn(&mut self, holder: Holder, value: Value) {
        let joins = self.fact.joins.or(matches!(holder, Holder::Slot(..)).then_some(0));
        let is_blurred = matches!(holder, Holder::Register(register) if !register.is_gpr()) && self.blurs();
        self.trace.facts.push_back(Fact {
            next: self.fact.next + 1,
            holder,
            value,
            is_used: false,
            is_blurred,
            joins,
            ..self.fact
        });
    }

    /// The value is a term of the memory operand's address. The rest is `constant`, if that is known.
    fn in_address(&mut self, value: Value, constant: Option<i32>) {
        let instruction = self.instruction;
        if self.lifted.class == Class::Lea {
            let has_displacement = constant.is_none() && instruction.memory_displacement32() != 0;
            if let Some(sum) = self.add(value, constant).filter(|_| !(has_displacement && value.form == Form::Entry)) {
                self.put(sum, 0);
            }
            return;
        }
        let is_store = instruction.op0_kind() == OpKind::Memory && self.operation == Operation::Move;
        let is_hint = matches!(
            instruction.mnemonic(),
            Mnemonic::Prefetcht0 | Mnemonic::Prefetcht1 | Mnemonic::Prefetcht2 | Mnemonic::Prefetchnta
        );
        if is_store || is_hint || value.form == Form::Entry {
            return;
        }
        let displacement = if self.lifted.address.is_some() { 0 } else { instruction.memory_displacement32() as i32 };
        let offset = if let Form::Exact(offset) = value.form { Some(offset.wrapping_add(displacement)) } else { None };
        let word = self.unit.code.target.bitness() as i32 / 8;
        match self.origin(value) {
            Origin::Data(data) => {
                let is_indexed = constant.is_none() || offset.is_none();
                let within = if let Form::Indexed(within) = value.form { within } else { 0 };
                self.load_field(data.plus(offset.unwrap_or(within.wrapping_add(displacement)).into()), is_indexed);
            }
            Origin::Frame if constant.is_some() && offset == Some(0) => {
                self.on_memory(Value { form: Form::Exact(0), ..value })
            }
            Origin::Frame if constant.is_some() && offset == Some(word) && instruction.memory_base().is_gpr() => {
                self.report(value, Action::Fetch(instruction.memory_base().full_register(), displacement));
            }
            Origin::Frame => {}
            _ => {
                self.report(value, Action::Read);
                if !matches!(value.form, Form::Case(_)) && instruction.op0_register().is_gpr() {
                    self.on_memory(Value { form: Form::Entry, ..value });
                }
            }
        }
    }

    /// Follows what the memory operand loads from `field`, if that points to code.
    fn load_field(&mut self, field: Location, is_indexed: bool) {
        let relocations = &self.program.section(field).relocations;
        let Ok(index) = relocations.binary_search_by_key(&(field.offset as u64), |it| it.offset) else { return };
        let relocation = &relocations[index];
        if let Binding::At(target) = self.program.binding(field.object, relocation)
            && self.program.section(target).is_code()
            && relative_size(relocation.kind).is_none()
        {
            let is_from_got = self.unit.code.target.bitness() == 32 && relocation.kind == ADDRESS_FROM_GOT;
            let value = self
                .trace
                .value(Origin::Field { field, is_indexed }, if is_from_got { Form::FromGot } else { Form::Exact(0) });
            self.on_memory(value);
        }
    }

    fn on_memory(&mut self, value: Value) {
        let operand =
            (0..self.instruction.op_count()).find(|&operand| self.instruction.op_kind(operand) == OpKind::Memory);
        if let Some(operand) =
            operand.filter(|_| self.instruction.memory_size().size() >= 4 || value.form == Form::Entry)
        {
            self.flow(value, operand);
        }
    }

    /// The value with a constant, or something unknown, added to it.
    fn add(&mut self, value: Value, constant: Option<i32>) -> Option<Value> {
        let is_data = matches!(self.origin(value), Origin::Data(_));
        let form = match (value.form, constant) {
            (_, Some(0)) => return Some(value),
            (Form::FromGot, None) => return Some(Value { form: Form::Exact(0), ..value }),
            (Form::Entry, Some(_)) => return None,
            (Form::Entry, None) => return Some(Value { form: Form::Case(self.fact.next), ..value }),
            (Form::Exact(0), Some(constant)) => Form::Exact(constant),
            (Form::Exact(offset), Some(constant)) if offset.wrapping_add(constant) == 0 => Form::Exact(0),
            (Form::Exact(offset), None) if is_data => Form::Indexed(offset),
            (Form::Indexed(0), Some(offset)) => Form::Indexed(offset),
            _ => Form::Sum,
        };
        // A constant is often added only to compare a pointer with a range of special values.
        if form == Form::Sum {
            self.report(value, Action::Add);
        }
        Some(Value { form, ..value })
    }

    /// The value is this operand.
    fn flow(&mut self, value: Value, operand: u32) {
        let instruction = self.instruction;
        let is_last = operand + 1 == instruction.op_count();
        let constant = match instruction.mnemonic() {
            Mnemonic::Inc => Some(1),
            Mnemonic::Dec => Some(-1),
            _ if is_last || self.lifted.immediate.is_some() => None,
            _ => instruction.try_immediate(1).ok().map(|constant| constant as i32),
        };
        let is_replaced = operand == 0 && instruction.op_count() > 2;
        let result = match self.operation {
            Operation::Move | Operation::Merge if operand > 0 => Some(value),
            Operation::Exchange => return self.put(value, 1 - operand),
            Operation::Add if !is_replaced => self.add(value, constant),
            Operation::Subtract if is_last => return self.report(value, Action::Subtract),
            Operation::Subtract if constant.is_some() => self.add(value, constant.map(i32::wrapping_neg)),
            Operation::Subtract if !is_replaced && matches!(value.form, Form::Exact(_)) => {
                self.report(value, Action::SubtractFrom);
                Some(Value { form: Form::Sum, ..value })
            }
            Operation::Mask if instruction.mnemonic() == Mnemonic::Or || constant.is_some_and(|mask| mask < 0) => {
                Some(value)
            }
            Operation::Compare if instruction.mnemonic() == Mnemonic::Cmp && constant.is_none() => {
                return self.report(value, Action::Compare);
            }
            Operation::Mangle => return self.report(value, Action::Lose),
            // The jump that follows moves every slot, as a call would.
            Operation::Push if self.lifted.pushes_and_jumps() => {
                return self.spawn(Holder::Slot(Register::RSP, -(self.unit.code.target.bitness() as i32 / 8)), value);
            }
            Operation::Push => return self.spawn(Holder::Slot(Register::RSP, 0), value),
            Operation::Branch => return self.report(value, Action::Branch),
            _ => None,
        };
        result.into_iter().for_each(|result| self.put(result, 0));
    }

    /// The instruction writes the value to this operand.
    fn put(&mut self, value: Value, operand: u32) {
        let instruction = self.instruction;
        let (register, base) = (instruction.op_register(operand), instruction.memory_base().full_register());
        if self.fact.is_blurred && (register.is_gpr() || register == Register::None) {
            return self.report(value, Action::Lose);
        } else if instruction.op_kind(operand) == OpKind::Register {
            if register.full_register() != Register::RSP {
                self.spawn(Holder::Register(register.full_register()), value);
            }
            return;
        }
        let is_plain = instruction.memory_index() == Register::None && instruction.segment_prefix() != Register::FS;
        let slot = Holder::Slot(base, instruction.memory_displacement32() as i32);
        let is_framed = || self.unit.stack.framed_groups.contains(&self.unit.group_at(self.lifted.start()));
        if is_plain
            && self.lifted.address.is_none()
            && (base == Register::RSP || (base == Register::RBP && is_framed()))
        {
            return self.spawn(slot, value);
        }
        if self.origin(value) == Origin::Frame {
            return self.report(value, Action::Lose);
        } else if !matches!(self.origin(value), Origin::Code(_) | Origin::Field { .. } | Origin::ReturnAddress)
            || value.form == Form::Entry
        {
            return;
        }
        let named = self.lifted.address.filter(|_| !base.is_gpr()).or_else(|| self.address_in(base));
        match named.map(|link| self.program.resolve(self.fact.unit, &self.unit.code.links.get(link))) {
            Some(Binding::At(variable)) if is_plain => {
                if base.is_gpr() {
                    self.spawn(slot, value);
                }
                return self.store_in_variable(value, variable);
            }
            None if is_plain && self.lifted.address.is_none() && base.is_gpr() => self.spawn(slot, value),
            _ => {}
        }
        self.report(value, Action::Lose);
    }

    /// What the memory operand names, if it is just `base` and that was loaded in this block, as from the GOT.
    fn address_in(&self, base: Register) -> Option<LinkId> {
        let code = &self.unit.code;
        let mut earlier = (self.unit.graph.instructions(self.fact.block).start..self.fact.next as usize).rev().take(8);
        let load = self.unit.decode(earlier.find(|&index| code.effects[index].writes.has(base))?);
        let is_whole = self.lifted.address.is_none() && self.instruction.memory_displacement32() == 0;
        load.address.filter(|_| is_whole && load.class == Class::Lea && load.instruction.is_ip_rel_memory_operand())
    }

    fn store_in_variable(&mut self, value: Value, variable: Location) {
        // Only a variable that is one word long cannot also be reached from a neighbour's address.
        let is_word = || {
            let mut symbols = self.program.objects[variable.object as usize].symbols.iter();
            symbols.any(|it| {
                (it.home, it.value as i64) == (Home::Section(variable.section), variable.offset)
                    && (1..=8).contains(&it.size)
            })
        };
        let mut is_lost = value.form == Form::Exact(0) || !is_word();
        let references = self.references.to(variable);
        for reference in references.iter().take(OBJECT_SIZE as usize) {
            if reference.operand == Operand::Displacement
                && self.program.instruction(reference.from).class != Class::Lea
            {
                self.trace.facts.push_back(Fact {
                    joins: Some(0),
                    ..Fact::at(self.program, reference.from, Holder::Memory, value)
                });
            } else {
                is_lost = true;
                let taker = self.program.decode(reference.from);
                if taker.class == Class::Lea && taker.instruction.is_ip_rel_memory_operand() {
                    let holder = Holder::Slot(taker.instruction.op0_register().full_register(), 0);
                    let fact = Fact::at(self.program, reference.from, holder, value);
                    self.trace.facts.push_back(Fact { next: fact.next + 1, joins: Some(0), ..fact });
                }
            }
        }
        if is_lost || references.len() > OBJECT_SIZE as usize {
            self.report(value, Action::Lose);
        }
    }
}
