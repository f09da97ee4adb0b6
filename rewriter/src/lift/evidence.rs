//! Evidence from the bytes near an address: whether they look like code, and what shape an indirect branch has.
//!
//! This only decides what is decoded first. A wrong verdict costs time, because `analyse` has the rest decoded
//! wherever a branch might arrive.

use super::discovery::Discovery;
use super::kinds::{is_padding, is_senseless, stops};
use crate::program::{Decoded, Lifted, Marks, Role};
use crate::read::Address;
use halite_assembler::Class;
use halite_assembler::elf::{Home, SymbolId};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far to follow a value, in instructions.
const REACH: usize = 48;
/// Code comes to an unconditional branch within this many instructions.
const LONGEST_RUN: usize = 1 << 14;
/// Data hardly ever decodes as this many sensible instructions and then an unconditional branch.
const CONVINCING_RUN: usize = 8;

impl Discovery<'_> {
    /// Whether the bytes at `start` are code.
    pub(super) fn is_code(&mut self, start: Address) -> bool {
        if self.list.has(start) {
            return true;
        }
        if self.outline.has(start, Marks::DATA) || self.list.covers(start) {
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
            if leaves || self.list.has(address) {
                // With nothing but padding, this is the end of the code before it.
                if count == 0 {
                    return start == section.start || self.list.covers(start - 1);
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

    /// The role of the indirect branch at `index`, by where it gets its target.
    pub(super) fn role_of_branch(&self, index: usize) -> Role {
        let Some((sum_index, sum)) = self.definition(index, self.list.decode(index).instruction.op0_register()) else {
            return Role::Ordinary;
        };
        if self.loads_offset_from_got(&sum) {
            return Role::Dispatch;
        }
        let sum = &sum.instruction;
        let terms = match sum.mnemonic() {
            Mnemonic::Add | Mnemonic::Sub => [sum.op0_register(), sum.op1_register()],
            Mnemonic::Lea if is_sum(sum) => [sum.memory_base(), sum.memory_index()],
            _ => return Role::Ordinary,
        };
        for [entry, table] in [terms, [terms[1], terms[0]]] {
            let load = self.definition(sum_index, entry).map(|(_, load)| load);
            if load.is_some_and(|load| self.loads_offset_from_got(&load)) {
                return Role::Dispatch;
            }
            let lea = self.definition(sum_index, table).filter(|(_, lifted)| lifted.class == Class::Lea);
            let link = lea.and_then(|(_, lea)| lea.address).map(|link| self.lifter.links.get(link));
            let is_data = |(symbol, _): (SymbolId, i64)| matches!(self.object[symbol].home, Home::Section(id) if !self.object[id].is_code());
            let reads_entry = load.map(|load| load.instruction).is_some_and(|load| {
                table.is_gpr()
                    && load.code() == Code::Movsxd_r64_rm32
                    && (load.memory_base(), load.memory_index_scale(), load.memory_displacement64()) == (table, 4, 0)
            });
            if link.map_or(reads_entry, |link| link.symbol.is_some_and(is_data)) {
                return Role::Dispatch;
            }
        }
        let makes_offset = |(_, term): (usize, Decoded)| {
            use Mnemonic::{Cdqe, Imul, Movsx, Movsxd, Movzx, Shl};
            let term = &term.instruction;
            matches!(term.mnemonic(), Movsx | Movsxd | Movzx | Cdqe | Shl | Imul) || term.op0_register().is_gpr32()
        };
        let is_scaled = sum.mnemonic() == Mnemonic::Lea && sum.memory_index_scale() > 1;
        let has_offset =
            is_scaled || terms.into_iter().any(|it| self.definition(sum_index, it).is_some_and(makes_offset));
        match (has_offset && self.object.target.bitness() == 64, self.list.instructions[index].is_call()) {
            (true, _) => Role::BranchesToOffset,
            (false, true) => Role::Ordinary,
            (false, false) => Role::JumpsToSum,
        }
    }

    /// Whether 32-bit code reads a table of `label@GOTOFF`. The GOT that it then adds is zero.
    fn loads_offset_from_got(&self, lifted: &Lifted) -> bool {
        let table = lifted.address.filter(|_| self.object.target.bitness() == 32 && lifted.class == Class::Plain);
        let Some((symbol, offset)) = table.and_then(|link| self.lifter.links.get(link).symbol) else { return false };
        let Home::Section(section) = self.object[symbol].home else { return false };
        let first = self.object[symbol].value.wrapping_add_signed(offset);
        self.object[section].relocations.binary_search_by_key(&first, |relocation| relocation.offset).is_ok()
    }

    /// The instruction, in the straight line before the one at `index`, that made the value in `register`.
    fn definition(&self, index: usize, mut register: Register) -> Option<(usize, Decoded)> {
        for earlier in (index.saturating_sub(REACH)..index).rev() {
            let lifted = self.list.instructions[earlier];
            let adjacent = lifted.end() == self.list.instructions[earlier + 1].start();
            if !register.is_gpr() || !adjacent || !lifted.falls_through() || lifted.is_call() {
                break;
            }
            if self.list.effects[earlier].writes.has(register) {
                let lifted = self.list.decode(earlier);
                match lifted.instruction.op1_register() {
                    source if lifted.mnemonic() == Mnemonic::Mov && source.is_gpr() => register = source,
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
