//! Evidence of what an address is for: how its bytes decode, and how the program uses it.

use super::{Discovery, Marks, covers};
use crate::lift::{Lifted, Role, is_i386_nop};
use crate::read::ADDRESS_FROM_GOT;
use crate::text::Address;
use halite_assembler::elf::{Home, SymbolId};
use halite_assembler::{Class, Conventions, Effects, Live};
use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far to follow a value, in instructions.
const REACH: usize = 48;
/// Code comes to an unconditional branch within this many instructions.
const LONGEST_RUN: usize = 1 << 14;
/// Data hardly ever decodes as this many sensible instructions and then an unconditional branch.
const CONVINCING_RUN: usize = 8;

/// What the instructions just after it do with an address.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// They access memory through it.
    pub loads: bool,
    /// They add to it.
    pub computes: bool,
    /// They branch to what they computed.
    pub branches_to_sum: bool,
}

/// Where the target of an indirect branch comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// It is loaded whole, or comes from elsewhere.
    Pointer,
    /// It is a table's address plus one of its 32-bit entries. The table is given if it lies among the code.
    Table(Option<Address>),
    /// It is some other sum.
    Sum,
}

/// Whether an instruction is of the kind that fills the space between functions.
pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) || is_i386_nop(instruction)
}

/// Whether an instruction never falls through.
pub fn stops(instruction: &Instruction) -> bool {
    use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return)
        || Class::of(instruction.code()) == Class::Trap
}

/// Whether an instruction is one that data decodes to and programs do not use.
fn is_senseless(instruction: &Instruction) -> bool {
    use CpuidFeature::{INTEL186, INTEL286, INTEL386, INTEL8086, X64};
    let is_ancient = matches!(instruction.cpuid_features(), [] | [INTEL8086 | INTEL186 | INTEL286 | INTEL386 | X64]);
    let is_zeros = instruction.code() == Code::Add_rm8_r8
        && instruction.memory_base().full_register() == Register::RAX
        && instruction.len() == 2;
    is_zeros || (is_ancient && Class::of(instruction.code()) == Class::Forbidden && !is_padding(instruction))
}

impl Discovery<'_> {
    /// Whether the bytes at `start` are code.
    pub(super) fn is_code(&mut self, start: Address) -> bool {
        if self.index.get(start).is_some() {
            return true;
        }
        if self.outline.has(start, Marks::DATA) || covers(&self.index, &self.instructions, start) {
            return false;
        }
        let vouched = self.outline.has(start, Marks::ENTRY) || self.outline.in_extent(start);
        let mut path = Vec::new();
        let is_code = self.runs_like_code(start, vouched, &mut path);
        // Many pointers may lead into one long stretch of data, which should be searched once.
        if !is_code {
            self.dead_ends.extend(path.into_iter().skip(CONVINCING_RUN).map(|address| (address, vouched)));
        }
        is_code
    }

    /// Decodes from `start` until the bytes prove to be code or not, noting each instruction in `path`.
    fn runs_like_code(&mut self, start: Address, vouched: bool, path: &mut Vec<Address>) -> bool {
        let section = self.text.section_at(start);
        let is_named = self.outline.has(start, Marks::ENTRY);
        let (mut address, mut count, mut furthest) = (start, 0, 0);
        // Whether there has been a call, which need not return.
        let mut may_have_ended = false;
        while count < LONGEST_RUN {
            let leaves = address == section.end || (address != start && self.outline.has(address, Marks::FUNCTION));
            if leaves || self.index.get(address).is_some() {
                // With nothing but padding, this is the end of the code before it.
                if count == 0 {
                    return start == section.start || covers(&self.index, &self.instructions, start - 1);
                }
                let falls_in = if leaves { is_named && self.outline.has(address, Marks::ENTRY) } else { vouched };
                return count >= CONVINCING_RUN || falls_in || (vouched && may_have_ended);
            }
            if self.dead_ends.contains(&(address, vouched)) {
                return vouched && may_have_ended;
            }
            let instruction = self.lifter.peek(address);
            let end = instruction.next_ip() as Address;
            let is_skipped = vouched && furthest >= end.into() && !instruction.is_invalid();
            let mut is_sound = (is_skipped || !is_senseless(&instruction))
                && end <= section.end
                && self.lifter.fits_relocations(&instruction);
            if matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64)
                && self.text.relocations_in(address..end).is_empty()
            {
                let target = instruction.near_branch_target();
                is_sound &= (section.start.into()..=section.end.into()).contains(&target);
                furthest = furthest.max(target);
            }
            if !is_sound {
                return vouched && may_have_ended;
            }
            if !is_padding(&instruction) {
                count += 1;
                path.push(address);
            }
            may_have_ended |= matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            if stops(&instruction) {
                let boundary = Marks::FUNCTION | Marks::LEADER | Marks::DATA | Marks::END;
                let tidy = end == section.end
                    || self.outline.has(end, boundary)
                    || self.pointed_at.contains(&end)
                    || is_padding(&self.lifter.peek(end));
                if tidy || vouched || count >= CONVINCING_RUN || furthest >= end.into() {
                    return true;
                }
            }
            address = end;
        }
        false
    }

    /// What the code does with the address that the instruction at `index` makes.
    pub(super) fn usage(&mut self, mut index: usize) -> Usage {
        let mut usage = Usage::default();
        if self.instructions[index].role == Role::PushesAddress {
            let Some(pop) = self.successor(index) else { return usage };
            index = pop;
        }
        let first = &self.instructions[index].instruction;
        let bytes = first.ip() as Address..first.next_ip() as Address;
        let adds_got = self.object.target.bitness() == 32
            && self.text.relocations_in(bytes).iter().any(|field| field.kind == ADDRESS_FROM_GOT);
        usage.computes =
            first.mnemonic() == Mnemonic::Add || (first.mnemonic() == Mnemonic::Lea && is_sum(first) && !adds_got);
        // The registers that hold the address or a sum of it, and those that hold a sum.
        let mut holders = Live::of(first.op0_register());
        let mut sums = if usage.computes { holders } else { Live::NONE };
        for _ in 0..REACH {
            let Some(next) = self.successor(index).filter(|_| !holders.is_empty()) else { break };
            index = next;
            let lifted = &self.instructions[index];
            let instruction = &lifted.instruction;
            let (destination, source) = (instruction.op0_register(), instruction.op1_register());
            let in_address = holders.meets(Live::all_of([instruction.memory_base(), instruction.memory_index()]));
            let effects = Effects::of(instruction, &mut self.info);
            usage.branches_to_sum |= lifted.is_indirect() && sums.has(destination);
            match lifted.class {
                Class::Lea | Class::Nop => {}
                Class::String => usage.loads |= (holders & effects.reads).has(Register::RSI),
                _ => usage.loads |= in_address,
            }
            let adds = match instruction.mnemonic() {
                Mnemonic::Add | Mnemonic::Sub => holders.has(source) || holders.has(destination),
                Mnemonic::Lea => in_address,
                _ => false,
            };
            usage.computes |= adds;
            let copies = instruction.mnemonic() == Mnemonic::Mov || instruction.condition_code() as u8 != 0;
            let lost = if lifted.is_call() { Live::ALL - self.object.target.callee_saved() } else { effects.kills };
            for set in [&mut holders, &mut sums] {
                let gained = if adds || (copies && set.has(source)) { Live::of(destination) } else { Live::NONE };
                *set = (*set - lost) | gained;
            }
        }
        usage
    }

    /// The instruction that runs after the one at `index` when no conditional branch is taken.
    fn successor(&self, index: usize) -> Option<usize> {
        let lifted = &self.instructions[index];
        match lifted.class {
            _ if self.outline.continues_after(lifted) => self.index.get(lifted.end()),
            Class::Jump => self.index.get(self.lifter.links[lifted.address?].place?.address),
            _ => None,
        }
    }

    /// Where the indirect branch at `index` gets its target.
    pub(super) fn source(&mut self, index: usize) -> Source {
        let Some((sum_index, sum)) = self.definition(index, self.instructions[index].instruction.op0_register()) else {
            return Source::Pointer;
        };
        if self.loads_offset_from_got(&sum) {
            return Source::Table(None);
        }
        let sum = &sum.instruction;
        let terms = match sum.mnemonic() {
            Mnemonic::Add | Mnemonic::Sub => [sum.op0_register(), sum.op1_register()],
            Mnemonic::Lea if is_sum(sum) => [sum.memory_base(), sum.memory_index()],
            _ => return Source::Pointer,
        };
        for [entry, table] in [terms, [terms[1], terms[0]]] {
            if self.definition(sum_index, entry).is_some_and(|(_, load)| self.loads_offset_from_got(&load)) {
                return Source::Table(None);
            }
            let lea = self.definition(sum_index, table).filter(|(_, lifted)| lifted.class == Class::Lea);
            let link = lea.and_then(|(_, lea)| lea.address).map(|link| self.lifter.links[link]);
            let is_data = |(symbol, _): (SymbolId, i64)| matches!(self.object[symbol].home, Home::Section(id) if !self.object[id].is_code());
            if link.is_some_and(|link| link.symbol.is_some_and(is_data)) {
                return Source::Table(None);
            }
            if let Some((load_index, Lifted { instruction: load, .. })) = self.definition(sum_index, entry)
                && load.code() == Code::Movsxd_r64_rm32
                && (load.memory_base(), load.memory_index_scale(), load.memory_displacement64()) == (table, 4, 0)
            {
                let lea = self.definition(load_index, table).filter(|(_, lifted)| lifted.class == Class::Lea);
                let place = lea.and_then(|(_, lea)| self.lifter.links[lea.address?].place);
                return Source::Table(place.filter(|place| place.overshoot == 0).map(|place| place.address));
            }
        }
        Source::Sum
    }

    /// Whether 32-bit code reads a table of `label@GOTOFF`. The GOT that it then adds is zero.
    fn loads_offset_from_got(&self, lifted: &Lifted) -> bool {
        let table = lifted.address.filter(|_| self.object.target.bitness() == 32 && lifted.class == Class::Plain);
        let Some((symbol, offset)) = table.and_then(|link| self.lifter.links[link].symbol) else { return false };
        let Home::Section(section) = self.object[symbol].home else { return false };
        let first = self.object[symbol].value.wrapping_add_signed(offset);
        self.object[section].relocations.binary_search_by_key(&first, |relocation| relocation.offset).is_ok()
    }

    /// The instruction, in the straight line before the one at `index`, that made the value in `register`.
    fn definition(&mut self, index: usize, mut register: Register) -> Option<(usize, Lifted)> {
        for earlier in (index.saturating_sub(REACH)..index).rev() {
            let lifted = self.instructions[earlier];
            let adjacent = lifted.end() == self.instructions[earlier + 1].start();
            if !register.is_gpr() || !adjacent || !lifted.falls_through() || lifted.is_call() {
                break;
            }
            if Effects::of(&lifted.instruction, &mut self.info).writes.has(register) {
                match lifted.instruction.op1_register() {
                    source if lifted.instruction.mnemonic() == Mnemonic::Mov && source.is_gpr() => register = source,
                    _ => return Some((earlier, lifted)),
                }
            }
        }
        None
    }
}

/// Whether a `lea` adds a register to something.
fn is_sum(lea: &Instruction) -> bool {
    lea.memory_base().is_gpr() || lea.memory_index().is_gpr()
}
