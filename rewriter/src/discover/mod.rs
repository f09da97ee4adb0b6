//! Finds out which bytes of the code sections are code, and which places in them have their address taken.
//!
//! Decoding follows control flow from what is surely code: function symbols, unwind entries, landing pads and jump tables.
//! A place that is only pointed at is code if it is used and decodes as code (`evidence`). Anything else is data, and a
//! reference to it goes to a read-only copy of the original bytes. That is the safe way to be wrong: a jump to the copy
//! traps, whereas a read of rewritten code would quietly give other bytes.
//!
//! Some functions compute jump targets from label addresses (`computed`). Their labels point into the copy too, where the
//! old distances hold, and each of their indirect branches translates its target.

mod computed;
mod evidence;
mod outline;

pub use outline::{Marks, Outline};

use crate::Error;
use crate::lift::{Lifted, Lifter, LinkId, Links, Role};
use crate::pointers::{self, Pointer, Site, TableUse};
use crate::text::{Address, Place, Text};
use crate::unwind::Unwind;
use halite_assembler::elf::Object;
use halite_assembler::{Class, Target};
use iced_x86::{Code as Opcode, InstructionInfoFactory};
use object::elf;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

/// The code of an object.
pub struct Code {
    pub target: Target,
    /// In address order. They can overlap, as where a branch skips a `lock` prefix.
    pub instructions: Vec<Lifted>,
    pub links: Links,
    pub pointers: Vec<Pointer>,
    /// The uses of tables that hold labels.
    pub table_uses: Vec<TableUse>,
    pub outline: Outline,
    /// The functions whose labels keep their old layout.
    pub computed: BTreeSet<usize>,
    /// Pairs of addresses whose functions share labels.
    pub ties: Vec<(Address, Address)>,
    index: Index,
}

/// The number of the instruction that starts at each address.
struct Index(Vec<u32>);

impl Index {
    fn get(&self, address: Address) -> Option<usize> {
        (self.0[address as usize] as usize).checked_sub(1)
    }

    fn set(&mut self, address: Address, index: usize) {
        self.0[address as usize] = index as u32 + 1;
    }
}

impl Code {
    /// The index of the instruction that starts at `address`.
    pub fn at(&self, address: Address) -> Option<usize> {
        self.index.get(address)
    }

    /// The index of the instruction that a link points at.
    pub fn target(&self, link: Option<LinkId>) -> Option<usize> {
        self.at(self.links[link?].place?.address)
    }

    /// The index of the instruction that the one at `index` falls into.
    pub fn next(&self, index: usize) -> Option<usize> {
        let lifted = &self.instructions[index];
        if self.outline.continues_after(lifted) { self.at(lifted.end()) } else { None }
    }

    /// Whether an instruction covers the byte at `address`.
    pub fn covers(&self, address: Address) -> bool {
        covers(&self.index, &self.instructions, address)
    }
}

fn covers(index: &Index, instructions: &[Lifted], address: Address) -> bool {
    (address.saturating_sub(14)..=address).filter_map(|start| index.get(start)).any(|i| instructions[i].end() > address)
}

/// Something that points at a place which may be code or data.
#[derive(Clone, Copy)]
enum Candidate {
    /// An operand of the instruction with this index.
    Operand(usize, LinkId),
    /// The pointer with this index.
    Pointer(usize),
}

struct Discovery<'a> {
    object: &'a Object<'a>,
    text: &'a Text,
    lifter: Lifter<'a>,
    info: InstructionInfoFactory,
    outline: Outline,
    instructions: Vec<Lifted>,
    index: Index,
    pointers: Vec<Pointer>,
    /// Code still to decode, lowest first so that instructions come out nearly sorted.
    pending: BinaryHeap<Reverse<Address>>,
    candidates: VecDeque<Candidate>,
    /// The places that candidates point at.
    pointed_at: FxHashSet<Address>,
    /// Places from which a search for code, vouched for or not, has come to nothing.
    dead_ends: FxHashSet<(Address, bool)>,
    /// The code sections that hold data, by index, and whether its relocations have been read.
    with_data: std::collections::BTreeMap<usize, bool>,
    labels: computed::Labels,
}

pub fn discover(object: &Object, text: &Text, unwind: &Unwind) -> Result<Code, Error> {
    let outline = Outline::new(object, text, unwind);
    let (pointers, table_uses) = pointers::find(object, text, &outline);
    let mut discovery = Discovery {
        object,
        text,
        lifter: Lifter::new(object, text),
        info: InstructionInfoFactory::new(),
        pending: outline.roots.iter().copied().map(Reverse).collect(),
        outline,
        instructions: Vec::with_capacity(text.bytes.len() / 3),
        index: Index(vec![0; text.bytes.len()]),
        candidates: (0..pointers.len()).map(Candidate::Pointer).collect(),
        pointed_at: pointers.iter().map(|pointer| pointer.target.address).collect(),
        pointers,
        dead_ends: FxHashSet::default(),
        with_data: Default::default(),
        labels: Default::default(),
    };
    discovery.settle()?;
    // These come last, so that any use as data counts against them.
    for address in std::mem::take(&mut discovery.outline.untyped) {
        if discovery.is_code(address) {
            discovery.branch_to(address);
            discovery.explore()?;
        } else if discovery.outline.has(address, Marks::GLOBAL) {
            discovery.note_data(address);
        }
    }
    discovery.settle()?;
    discovery.finish(table_uses)
}

impl Discovery<'_> {
    /// Explores until nothing new turns up.
    fn settle(&mut self) -> Result<(), Error> {
        loop {
            self.explore()?;
            self.read_inline_tables()?;
            self.read_data_relocations();
            if self.candidates.is_empty() {
                self.find_computed_functions();
            }
            if self.pending.is_empty() && self.candidates.is_empty() {
                return Ok(());
            }
        }
    }

    /// Decodes all pending code, and judges each candidate with as much known as possible.
    fn explore(&mut self) -> Result<(), Error> {
        loop {
            self.descend()?;
            match self.candidates.pop_front() {
                Some(Candidate::Operand(index, link)) => self.judge_operand(index, link),
                Some(Candidate::Pointer(index)) => self.judge_pointer(index),
                None => return Ok(()),
            }
        }
    }

    fn descend(&mut self) -> Result<(), Error> {
        while let Some(Reverse(mut address)) = self.pending.pop() {
            if self.index.get(address).is_some() {
                continue;
            }
            let section = self.text.section_at(address);
            self.lifter.seek(address);
            loop {
                let number = self.instructions.len();
                self.index.set(address, number);
                self.lifter.lift(section, address, &mut self.instructions)?;
                let lifted = &self.instructions[number];
                let may_not_return = lifted.may_not_return();
                address = lifted.end();
                if lifted.address.is_some() || lifted.immediate.is_some() || lifted.is_indirect() {
                    self.follow_operands(number)?;
                }
                // Hand-written code puts data straight after a call that does not return.
                if may_not_return && self.pointed_at.contains(&address) && !self.is_code(address) {
                    self.outline.set(address, Marks::END);
                }
                if !self.outline.continues_after(&self.instructions[number]) {
                    break;
                }
                if self.index.get(address).is_some() {
                    self.outline.set(address, Marks::LEADER);
                    break;
                }
            }
        }
        Ok(())
    }

    fn follow_operands(&mut self, index: usize) -> Result<(), Error> {
        let lifted = self.instructions[index];
        if lifted.is_indirect() {
            self.note_indirect_branch(index);
        }
        if let Some(id) = lifted.immediate.filter(|&id| self.lifter.links[id].place.is_some()) {
            self.queue_operand(index, id);
        }
        let Some(id) = lifted.address else { return Ok(()) };
        let link = self.lifter.links[id];
        match (lifted.class, link.place) {
            (Class::Jump | Class::Call, Some(Place { address, overshoot: 0 })) => {
                self.branch_to(address);
                if lifted.class == Class::Call && self.pops_return_address(address) {
                    self.push_instead_of_call(index);
                }
            }
            (Class::Jump | Class::Call, None) if link.symbol.is_some_and(|(_, offset)| offset == 0) => {}
            (Class::Jump | Class::Call, _) => {
                let reason =
                    "this branches to an offset in code of another object, which moves; give the target a symbol";
                return Err(self.text.refuse(self.object, lifted.start(), reason));
            }
            (_, None) => {}
            (class, Some(_)) if class == Class::Lea || link.relocation.is_some() => {
                self.queue_operand(index, id);
            }
            (_, Some(place)) => {
                self.lifter.links[id].original = true;
                self.note_data(place.address);
            }
        }
        Ok(())
    }

    fn queue_operand(&mut self, index: usize, link: LinkId) {
        self.pointed_at.extend(self.lifter.links[link].place.map(|place| place.address));
        self.candidates.push_back(Candidate::Operand(index, link));
    }

    /// Whether a call to `address` only serves to get the address after the call, which need not be code.
    fn pops_return_address(&mut self, address: Address) -> bool {
        !self.outline.has(address, Marks::ENTRY)
            && matches!(self.lifter.peek(address).code(), Opcode::Pop_r64 | Opcode::Pop_r32)
    }

    fn push_instead_of_call(&mut self, index: usize) {
        let call = &mut self.instructions[index];
        let link = self.lifter.links.add(Place::from(call.end()).into());
        call.instruction.set_code(Opcode::Jmp_rel32_64);
        (call.class, call.role, call.immediate, call.changed) = (Class::Jump, Role::PushesAddress, Some(link), true);
        self.queue_operand(index, link);
    }

    fn branch_to(&mut self, address: Address) {
        if !self.outline.has(address, Marks::LEADER) || self.index.get(address).is_none() {
            self.outline.set(address, Marks::LEADER);
            self.pending.push(Reverse(address));
        }
    }

    fn take_address(&mut self, address: Address) {
        self.outline.set(address, Marks::TAKEN);
        self.branch_to(address);
    }

    fn note_data(&mut self, address: Address) {
        self.outline.set(address, Marks::DATA);
        self.with_data.entry(self.text.index_at(address)).or_insert(false);
    }

    fn judge_operand(&mut self, index: usize, link: LinkId) {
        let Some(Place { address, overshoot }) = self.lifter.links[link].place else { return };
        let mut usage = self.usage(index);
        // An offset from the GOT only becomes an address by a sum.
        usage.computes &= self.lifter.links[link].relocation.is_none();
        if let Some(tagged) = self.as_tagged_function(address).filter(|_| !usage.loads && overshoot == 0) {
            self.lifter.links[link].place = Some(tagged);
            return self.take_address(tagged.address);
        }
        let is_function = self.outline.has(address, Marks::ENTRY) && self.outline.in_extent(address);
        let finds_data =
            self.instructions[index].role == Role::PushesAddress && usage.computes && !usage.branches_to_sum;
        let is_code = overshoot == 0 && (is_function || (!usage.loads && !finds_data && self.is_code(address)));
        if is_code {
            self.take_address(address);
        } else {
            self.lifter.links[link].original = true;
            self.note_data(address);
        }
        self.note_label(index, link, is_code, usage);
    }

    /// A place just past a function's start, as that start and a tag in the low bits of its address.
    fn as_tagged_function(&self, address: Address) -> Option<Place> {
        let function = self.outline.function_at(address);
        let entry = self.outline.functions[function];
        let tag = address - entry;
        let is_tag = match self.index.get(address) {
            Some(_) => tag < 4 && !self.labels.has_indirect_branch(function),
            None => tag < 8 && covers(&self.index, &self.instructions, address),
        };
        (tag > 0 && is_tag && self.outline.has(entry, Marks::ENTRY))
            .then_some(Place { address: entry, overshoot: tag as i32 })
    }

    fn judge_pointer(&mut self, index: usize) {
        let pointer = self.pointers[index];
        let Place { address, overshoot } = pointer.target;
        let is_case =
            pointer.is_relative() && self.outline.in_extent(address) && !self.outline.has(address, Marks::DATA);
        if let Some(tagged) = self.as_tagged_function(address).filter(|_| !pointer.is_relative() && overshoot == 0) {
            self.pointers[index].target = tagged;
            self.take_address(tagged.address);
        } else if overshoot == 0 && (is_case || self.is_code(address)) {
            self.take_address(address);
            if !pointer.is_relative() {
                self.labels.note_in_data(&self.outline, address);
            }
        } else {
            self.pointers[index].original = true;
            self.note_data(address);
        }
    }

    /// Takes up the absolute pointers among the data of code sections.
    fn read_data_relocations(&mut self) {
        for (&section, read) in self.with_data.iter_mut().filter(|(_, read)| !**read) {
            *read = true;
            let section = &self.text.sections[section];
            for relocation in self.text.relocations_in(section.start..section.end) {
                let address = relocation.offset as Address;
                if matches!(relocation.kind, elf::R_X86_64_64 | elf::R_X86_64_32)
                    && !covers(&self.index, &self.instructions, address)
                    && let Some(pointer) = Pointer::new(self.object, self.text, Site::Text(address), relocation, 0)
                {
                    self.candidates.push_back(Candidate::Pointer(self.pointers.len()));
                    self.pointers.push(pointer);
                }
            }
        }
    }

    fn finish(mut self, table_uses: Vec<TableUse>) -> Result<Code, Error> {
        self.check_tables()?;
        self.keep_old_layout();
        let Self { mut instructions, mut index, lifter, pointers, outline, labels, .. } = self;
        if !instructions.is_sorted_by_key(Lifted::start) {
            // They were decoded in runs, which only rarely overlap.
            let mut runs: Vec<_> = instructions.chunk_by(|one, next| one.end() == next.start()).collect();
            runs.sort_unstable_by_key(|run| run[0].start());
            instructions = runs.concat();
            if !instructions.is_sorted_by_key(Lifted::start) {
                instructions.sort_by_key(Lifted::start);
            }
            instructions.iter().enumerate().for_each(|(number, lifted)| index.set(lifted.start(), number));
        }
        let (computed, ties) = (labels.computed, labels.ties);
        Ok(Code {
            target: self.object.target,
            instructions,
            links: lifter.links,
            pointers,
            table_uses,
            outline,
            computed,
            ties,
            index,
        })
    }

    /// A table entry that lands inside an instruction means that the table is not relative to its start after all.
    fn check_tables(&self) -> Result<(), Error> {
        for pointer in self.pointers.iter().filter(|pointer| pointer.is_relative() && !pointer.original) {
            let target = pointer.target.address;
            let earlier = (target.saturating_sub(14)..target).filter_map(|start| self.index.get(start));
            if earlier.map(|i| &self.instructions[i]).any(|lifted| lifted.end() > target && lifted.class != Class::Nop)
            {
                let reason =
                    "a table of offsets points inside this instruction; make its entries `label - table`, or absolute";
                return Err(self.text.refuse(self.object, target, reason));
            }
        }
        Ok(())
    }
}
