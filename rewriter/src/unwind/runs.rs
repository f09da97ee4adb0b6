//! Unwind entries and exception tables for optimised code, whose instructions come from anywhere.
//!
//! Each *run* of instructions from one function gets an entry of its own, under a copy of that function's common entry.
//! Its landing pads stay in the function's own object.

use super::Unwind;
use super::bytes::{copy_range, put_uleb};
use super::exceptions::ExceptionTable;
use super::program::Writer;
use super::rules::Rules;
use crate::error::Error;
use crate::read::Address;
use halite_assembler::ReturnSequence;
use halite_assembler::elf::{Object, Relocation, Section, SectionId, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

/// What landing pads count from. Some personality routines take zero to mean the start of the function.
const PAD_BASE: i64 = 0x1000;

/// Consecutive instructions of optimised code that come from one function.
pub struct Run {
    /// The index of the function's object.
    pub unit: u32,
    /// The index of the function there.
    pub function: usize,
    pub code: Range<u32>,
    pub rows: Vec<Row>,
}

/// One instruction of a run.
#[derive(Clone, Copy)]
pub struct Row {
    /// The original instruction that it stands for.
    pub address: Address,
    /// The end of the code before it. Only padding lies between this and its start.
    pub previous_end: u32,
    pub start: u32,
}

/// The symbols by which optimised code refers to the objects that it came from.
pub trait Referrer {
    /// What means the same as a `symbol` of the object `unit`.
    fn symbol(&mut self, object: &mut Object, unit: u32, symbol: SymbolId) -> SymbolId;
    /// Where the landing pad at `address` is.
    fn landing_pad(&mut self, object: &mut Object, unit: u32, address: Address) -> SymbolId;
}

/// Describes the runs in one section of code.
pub struct RunFrames<'a, 'o, R> {
    object: &'a mut Object<'o>,
    referrer: &'a mut R,
    code: SymbolId,
    returns: &'a [ReturnSequence],
    frames: SectionId,
    tables: SectionId,
    /// Where each common entry has been copied to, by its object, section and offset.
    commons: FxHashMap<(u32, SectionId, usize), usize>,
    /// The rules after each step of a function's program, by its object and start.
    rules: FxHashMap<(u32, Address), Vec<Rules<'a>>>,
}

impl<'a, 'o, R: Referrer> RunFrames<'a, 'o, R> {
    pub fn new(
        object: &'a mut Object<'o>,
        code: SectionId,
        returns: &'a [ReturnSequence],
        referrer: &'a mut R,
    ) -> Self {
        let [frames, tables] =
            [".eh_frame", ".gcc_except_table"].map(|name| object.add_section(Section::new(name, elf::SHF_ALLOC, 8)));
        let (code, (commons, rules)) = (object.section_symbol(code), Default::default());
        Self { object, referrer, code, returns, frames, tables, commons, rules }
    }

    /// Adds a run, whose function is in `source` and has an entry in its `unwind` data.
    pub fn add(&mut self, run: &Run, source: &'a Object, unwind: &'a Unwind) -> Result<(), Error> {
        let (frames, function) = unwind.entry_at(run.rows[0].address).expect("only described code moves");
        let (section, output) = (&source[frames.id], self.frames);
        let common = match self.commons.get(&(run.unit, frames.id, function.common)) {
            Some(&common) => common,
            None => {
                let common = self.copy(run.unit, section, frames.common_at(function.common), output);
                *self.commons.entry((run.unit, frames.id, function.common)).or_insert(common)
            }
        };
        let table = unwind.table_of(function).map(|(table, end)| self.add_table(run, source, table, end));

        let first_relocation = self.object[output].relocations.len();
        let record = self.copy(run.unit, section, function.header.clone(), output);
        let tables = self.object.section_symbol(self.tables);
        let targets = [Some((self.code, run.code.start as usize)), table.map(|offset| (tables, offset))];
        let fields = &mut self.object[output].relocations[first_relocation..];
        for (field, (symbol, offset)) in fields.iter_mut().zip(targets.into_iter().flatten()) {
            (field.symbol, field.addend) = (symbol, offset as i64);
        }

        let key = (run.unit, function.code.start);
        if let Entry::Vacant(entry) = self.rules.entry(key) {
            entry.insert(frames.rules(function, section)?);
        }
        let data = self.object[output].data.to_mut();
        let mut writer = Writer { output: data, offset: run.code.start };
        let first_return = self.returns.partition_point(|sequence| sequence.start < run.code.start);
        let mut returns = self.returns[first_return..].iter().take_while(|it| it.end <= run.code.end).peekable();
        let mut before = &Rules::default();
        for row in &run.rows {
            while let Some(sequence) = returns.next_if(|sequence| sequence.end <= row.previous_end) {
                writer.put_return(sequence);
            }
            let rules = &self.rules[&key][frames.step_at(function, row.address)];
            writer.put(row.previous_end, &rules.since(before));
            before = rules;
        }
        returns.for_each(|sequence| writer.put_return(sequence));
        function.close(data, record, record + 4 - common, run.code.len());
        Ok(())
    }

    /// Appends part of a section of the object `unit` to one of ours, and returns where it starts.
    fn copy(&mut self, unit: u32, from: &Section, range: Range<usize>, to: SectionId) -> usize {
        let (start, first) = (self.object[to].data.len(), self.object[to].relocations.len());
        copy_range(from, range, &mut self.object[to]);
        for index in first..self.object[to].relocations.len() {
            let theirs = self.object[to].relocations[index].symbol;
            self.object[to].relocations[index].symbol = self.referrer.symbol(self.object, unit, theirs);
        }
        start
    }

    /// Writes a run's part of a `table` that ends at `end`, and returns where it starts.
    fn add_table(&mut self, run: &Run, source: &Object, table: &ExceptionTable, end: usize) -> usize {
        let ends = run.rows[1..].iter().map(|row| row.start).chain([run.code.end]);
        let sites =
            Vec::from_iter(run.rows.iter().zip(ends).map(|(row, end)| (table.site_at(row.address), row.start..end)));
        let (mut entries, mut pads) = (Vec::new(), Vec::new());
        for rows in sites.chunk_by(|one, next| one.0 == next.0) {
            let (Some(site), start, end) = (rows[0].0, rows[0].1.start, rows[rows.len() - 1].1.end) else { continue };
            let start = start.max(run.code.start);
            entries.extend([start - run.code.start, end.saturating_sub(start), 0].map(u32::to_le_bytes).as_flattened());
            pads.extend(site.pad.map(|pad| (entries.len() - 4, self.referrer.landing_pad(self.object, run.unit, pad))));
            put_uleb(&mut entries, site.action);
        }

        let output = &mut self.object[self.tables];
        let (start, data) = (output.data.len(), output.data.to_mut());
        data.push(gimli::DW_EH_PE_absptr.0);
        data.extend(PAD_BASE.to_le_bytes());
        table.put_call_sites(data, gimli::DW_EH_PE_udata4, &entries);
        let first = data.len() - entries.len();
        output.relocations.extend(pads.into_iter().map(|(at, symbol)| Relocation {
            offset: (first + at) as u64,
            kind: elf::R_X86_64_32,
            symbol,
            addend: -PAD_BASE,
        }));
        self.copy(run.unit, &source[table.section], table.tail..end, self.tables);
        start
    }
}
