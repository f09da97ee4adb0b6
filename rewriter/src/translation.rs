//! Tables that take a label in the original layout to its rewritten code, for functions that compute their jump targets.
//!
//! Known targets are aligned where they stand. Any other instruction might be a target too, and gets a stub at the end of
//! its section. A byte that starts no instruction translates to zero, which traps.

use crate::Error;
use crate::discover::Marks;
use crate::emit::{Analysis, Emitter, jump};
use crate::originals::beside;
use crate::parking::needed_at;
use crate::text::{Address, TextSection};
use halite_assembler::elf::{Section, SectionId};
use halite_assembler::{Class, Reference};
use object::elf;
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Translation {
    /// The first translated byte, in the copy of the original code.
    pub origin: Reference,
    pub table: Reference,
    section: SectionId,
    span: Range<Address>,
}

impl Emitter<'_, '_> {
    /// Makes an empty table for each group of functions that needs one.
    pub fn plan_translations(&mut self) -> Result<(), Error> {
        let Analysis { text, code, graph, .. } = self.found;
        let mut spans: BTreeMap<usize, Range<Address>> = BTreeMap::new();
        for &function in &code.computed {
            let span = code.outline.span(text, function);
            let whole = spans.entry(graph.group_at(code, span.start)).or_insert(span.clone());
            if text.index_at(whole.start) != text.index_at(span.start) {
                let reason = "this function computes jumps into another section; keep the jump and its targets in one";
                return Err(text.refuse(self.asm.object(), span.start, reason));
            }
            whole.end = span.end;
        }
        for (group, span) in spans {
            let object = self.asm.object();
            let origin = self.originals.reference(object, text, span.start.into());
            let empty = beside(object, text.section_at(span.start).id, b".rodata.translation");
            let section = object.add_section(Section { data: vec![0; 4 * span.len()].into(), align: 4, ..empty });
            let table = object.section_symbol(section).into();
            self.translations.insert(group, Translation { origin, table, section, span });
        }
        Ok(())
    }

    /// Fills the tables for the code of `section`, which has just been emitted.
    pub fn emit_translation_stubs(&mut self, section: &TextSection) -> Result<(), Error> {
        let Analysis { text, code, graph, liveness, parking, .. } = self.found;
        let functions = code.outline.function_at(section.start)..=code.outline.function_at(section.end);
        for &function in code.computed.range(functions) {
            let span = code.outline.span(text, function);
            let group = graph.group_at(code, span.start);
            let (table, start) = (self.translations[&group].section, self.translations[&group].span.start);
            // Padding is dropped, so it shares the entry of the code after it.
            let mut entry = None;
            for (address, index) in span.rev().filter_map(|address| Some((address, code.at(address)?))) {
                let block = graph.block_of(index);
                let needed = needed_at(code, liveness, block);
                if code.outline.has(address, Marks::TAKEN) {
                    entry = Some(self.entry(block));
                } else if !(needed - parking.of_group(group)).is_empty() {
                    entry = None;
                } else if code.instructions[index].class != Class::Nop {
                    let stub = *entry.insert(self.asm.label());
                    self.asm.bind_entry(stub);
                    self.asm.unpark(needed)?;
                    self.asm.emit(jump(self.labels[block as usize]))?;
                }
                if let Some(entry) = entry {
                    let reference = Reference { relocation: Some(elf::R_X86_64_32), ..entry.into() };
                    self.asm.pointer(table, 4 * u64::from(address - start), reference);
                }
            }
        }
        Ok(())
    }
}
