//! Finds the targets of indirect branches that no relocation names: tables among the code, and sums of labels.

use super::evidence::{Source, Usage, is_padding, stops};
use super::{Discovery, Marks, Outline, covers};
use crate::Error;
use crate::lift::{LinkId, Role};
use crate::pointers::{Pointer, Site};
use crate::text::Address;
use object::elf;
use std::collections::{BTreeMap, BTreeSet};

/// What is known of labels whose addresses are taken, and of the branches that might use them.
#[derive(Default)]
pub struct Labels {
    functions: BTreeMap<usize, Facts>,
    /// Operands that take the address of a label in the code.
    operands: Vec<LinkId>,
    /// Tables among the code that are yet to be read, with the branches that use them.
    inline_tables: Vec<(Address, Address)>,
    read_tables: BTreeSet<Address>,
    pub computed: BTreeSet<usize>,
    pub ties: Vec<(Address, Address)>,
}

#[derive(Clone, Default)]
struct Facts {
    has_indirect_branch: bool,
    jumps_to_sum: bool,
    /// The places in the function whose addresses its code takes.
    labels: Vec<Address>,
    has_label_in_data: bool,
    adds_to_label: bool,
    /// Whether its unreached bytes have been searched for code.
    searched: bool,
}

impl Labels {
    fn facts(&mut self, outline: &Outline, address: Address) -> &mut Facts {
        self.functions.entry(outline.function_at(address)).or_default()
    }

    pub fn has_indirect_branch(&self, function: usize) -> bool {
        self.functions.get(&function).is_some_and(|facts| facts.has_indirect_branch)
    }

    pub fn note_in_data(&mut self, outline: &Outline, address: Address) {
        if !outline.has(address, Marks::FUNCTION) {
            self.facts(outline, address).has_label_in_data = true;
        }
    }
}

impl Discovery<'_> {
    pub(super) fn note_indirect_branch(&mut self, index: usize) {
        let (source, address) = (self.source(index), self.instructions[index].start());
        let facts = self.labels.facts(&self.outline, address);
        facts.has_indirect_branch = true;
        facts.jumps_to_sum |= source == Source::Sum && !self.instructions[index].is_call();
        if matches!(source, Source::Table(_)) {
            self.instructions[index].role = Role::Dispatch;
        }
        if let Source::Table(Some(table)) = source {
            self.labels.inline_tables.push((table, address));
        }
    }

    /// Notes that the instruction at `index` takes an address in a code section.
    pub(super) fn note_label(&mut self, index: usize, link: LinkId, is_code: bool, usage: Usage) {
        let Some(place) = self.lifter.links[link].place else { return };
        let (user, label) = (self.instructions[index].start(), place.address);
        let functions = [user, label].map(|address| self.outline.function_at(address));
        if is_code && usage.computes && usage.branches_to_sum {
            self.lifter.links[link].original = true;
            self.labels.computed.extend(functions);
            self.labels.ties.push((user, label));
            self.labels.facts(&self.outline, label);
        } else if !self.outline.has(label, Marks::FUNCTION) {
            if is_code {
                self.labels.operands.push(link);
            }
            if functions[0] == functions[1] {
                let facts = self.labels.facts(&self.outline, label);
                facts.labels.push(label);
                facts.adds_to_label |= is_code && usage.computes;
            }
        }
    }

    /// Reads jump tables that lie among the code. One ends where code or other data is known to start.
    pub(super) fn read_inline_tables(&mut self) -> Result<(), Error> {
        while let Some((table, user)) = self.labels.inline_tables.pop() {
            if !self.labels.read_tables.insert(table) {
                continue;
            }
            let section = self.text.section_at(table);
            for entry in (table..section.end.saturating_sub(3)).step_by(4) {
                let other = Marks::DATA | Marks::FUNCTION | Marks::LEADER;
                if (entry != table && self.outline.has(entry, other))
                    || covers(&self.index, &self.instructions, entry + 3)
                {
                    break;
                }
                let (site, distance) = (Site::Text(entry), i64::from(entry - table));
                let pointer = match self.text.relocations_in(entry..entry + 4) {
                    [] => {
                        let offset = self.text.bytes[entry as usize..]
                            .first_chunk()
                            .map_or(0, |bytes| i32::from_le_bytes(*bytes));
                        let target = section.place(i64::from(table - section.start) + i64::from(offset));
                        // Padding reads as zero or as far out of range.
                        if target.overshoot != 0 || (table..entry + 4).contains(&target.address) {
                            break;
                        }
                        Pointer {
                            site,
                            kind: elf::R_X86_64_PC32,
                            target,
                            global: None,
                            distance,
                            user: None,
                            original: false,
                        }
                    }
                    [relocation, ..] => match Pointer::new(self.object, self.text, site, relocation, distance) {
                        Some(pointer) => pointer,
                        None => continue,
                    },
                };
                self.pointers.push(Pointer { user: Some(user), ..pointer });
                self.take_address(pointer.target.address);
                self.explore()?;
            }
        }
        Ok(())
    }

    /// Finds the functions that branch to sums of their labels, and queues the code that only such a branch reaches.
    pub(super) fn find_computed_functions(&mut self) {
        let functions: Vec<usize> = self.labels.functions.keys().copied().collect();
        for function in functions {
            let facts = &self.labels.functions[&function];
            let has_label = facts.labels.iter().any(|label| !self.labels.read_tables.contains(label));
            let has_code_label = facts.labels.iter().any(|&label| self.index.get(label).is_some());
            let sure = self.labels.computed.contains(&function)
                || (facts.has_indirect_branch && facts.adds_to_label)
                || (facts.jumps_to_sum && (has_code_label || facts.has_label_in_data));
            if facts.searched || !(sure || (facts.has_indirect_branch && has_label)) {
                continue;
            }
            let orphans = self.orphans(function);
            if sure || !orphans.is_empty() {
                self.labels.computed.insert(function);
                self.labels.functions.entry(function).or_default().searched = true;
                orphans.into_iter().for_each(|orphan| self.take_address(orphan));
            }
        }
    }

    /// The starts of the runs of code in a function that nothing is known to reach.
    fn orphans(&mut self, function: usize) -> Vec<Address> {
        let span = self.outline.span(self.text, function);
        let declared = self.outline.in_extent(span.start);
        let mut orphans = Vec::new();
        // Nothing shows where data ends, so after it any byte may start code, up to the next unconditional branch.
        let (mut in_orphan, mut after_data) = (false, false);
        let mut address = span.start;
        while address < span.end && (!declared || self.outline.in_extent(address)) {
            if let Some(index) = self.index.get(address) {
                (address, in_orphan, after_data) = (self.instructions[index].end(), false, false);
                continue;
            }
            let instruction = self.lifter.peek(address);
            if !in_orphan && !is_padding(&instruction) {
                in_orphan = self.is_code(address);
                if !in_orphan {
                    (address, after_data) = (address + 1, true);
                    continue;
                }
                orphans.push(address);
            }
            let end = instruction.next_ip() as Address;
            if after_data {
                orphans.extend((address + 1..end.min(span.end)).filter(|&inside| self.is_code(inside)));
            }
            if in_orphan && stops(&instruction) {
                (in_orphan, after_data) = (false, false);
            }
            address = end;
        }
        orphans
    }

    /// Points the labels of computed functions into the copy of the original code. Any instruction there may be a target.
    pub(super) fn keep_old_layout(&mut self) {
        if self.labels.computed.is_empty() {
            return;
        }
        let (outline, computed) = (&self.outline, &self.labels.computed);
        let is_label =
            |address| computed.contains(&outline.function_at(address)) && !outline.has(address, Marks::FUNCTION);
        for &id in &self.labels.operands {
            let link = &mut self.lifter.links[id];
            link.original |= link.place.is_some_and(|place| is_label(place.address));
        }
        for pointer in self.pointers.iter_mut().filter(|pointer| !pointer.is_relative()) {
            pointer.original |= is_label(pointer.target.address);
        }
        for &function in &self.labels.computed {
            for address in self.outline.span(self.text, function).filter(|&address| self.index.get(address).is_some()) {
                self.outline.set(address, Marks::LEADER);
            }
        }
    }
}
