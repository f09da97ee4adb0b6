//! Fills the tables that take an original address to its moved code.
//!
//! Functions and likely targets are aligned where they stand. In an open function any other instruction might be a target
//! too, and gets a stub at the end of its section. A byte that starts no instruction has no entry, and traps.

use super::emitter::{Emitter, jump};
use crate::analyse::needed_at;
use crate::error::Error;
use crate::program::Marks;
use crate::read::Address;
use halite_assembler::{Class, Reference};
use object::elf;

impl Emitter<'_, '_> {
    /// Whether `address` is a function or label whose original address has an entry.
    pub fn is_translated(&self, address: Address) -> bool {
        let (found, translated) = (self.found, &self.found.verdicts().translated);
        !translated.is_empty()
            && found.unit.code.outline.has(address, Marks::FUNCTION | Marks::TAKEN)
            && translated.contains(&found.unit.text.index_at(address))
            && (found.is_original(address.into()) || found.unit.code.is_open(address))
    }

    /// Fills the table of the code section with this index, which has just been emitted.
    pub fn translations(&mut self, index: usize) -> Result<(), Error> {
        let (found, unit) = (self.found, self.found.unit);
        let (code, section) = (&unit.code, &unit.text.sections[index]);
        self.asm.mark(section.end - section.start);
        let first_at = |address| code.instructions.partition_point(|lifted| lifted.start() < address);
        // Padding is dropped, so it shares the entry of the code after it.
        let mut following: Option<(Address, Reference)> = None;
        for index in (first_at(section.start)..first_at(section.end)).rev() {
            let (lifted, block) = (&code.instructions[index], unit.graph.block_of(index));
            let address = lifted.start();
            let entry = if !found.is_live(address) {
                continue;
            } else if self.is_translated(address) {
                self.entry(block)
            } else if !code.is_open(address) {
                continue;
            } else if let Some((_, entry)) =
                following.filter(|&(next, _)| lifted.class == Class::Nop && next == lifted.end())
            {
                entry
            } else {
                let needed = needed_at(code, &found.state.liveness, block);
                if !(needed - found.state.parking.of_group(unit.group_at(address))).is_empty() {
                    continue;
                }
                self.end_flow()?;
                let stub = self.asm.label();
                self.asm.begin_function();
                self.asm.bind_entry(stub);
                self.asm.unpark(needed)?;
                self.asm.emit(jump(self.labels[block as usize]))?;
                stub.into()
            };
            following = Some((address, entry));
            let (table, offset) = self.originals.entry(self.asm.object(), address);
            self.asm.pointer(table, offset, Reference { relocation: Some(elf::R_X86_64_32), ..entry });
        }
        Ok(())
    }
}
