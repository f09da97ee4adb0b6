//! Decodes an object's code by following its control flow.
//!
//! It starts from what is surely code: function symbols, unwind entries, landing pads and jump tables. A place that is
//! only pointed at is decoded if it looks like code. Decoding data by mistake does no harm, since whatever reads it is
//! given the original bytes.

use super::decode::Lifter;
use super::kinds::is_unsupported;
use super::list::List;
use super::memo::{Key, Memo};
use crate::program::{Certainty, Decoded, Lifted, Marks, Outline, Pointer, Requests, Role, relative_size};
use crate::read::{Address, Place, Text, TextSection};
use halite_assembler::elf::{Object, Relocation};
use halite_assembler::{Class, Effects, Shortcut, Target};
use iced_x86::Code as Opcode;
use object::elf;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

pub struct Discovery<'a> {
    pub object: &'a Object<'a>,
    pub text: &'a Text,
    pub requests: &'a Requests,
    pub lifter: Lifter<'a>,

    pub outline: Outline,
    pub list: List<'a>,
    pub ties: Vec<(Address, Address)>,
    /// The calls whose targets are not functions, each with its target.
    pub label_calls: Vec<(Address, Address)>,
    pub branches_to_offsets: Vec<Address>,
    /// The places after calls that were taken for data.
    guessed_ends: Vec<Address>,
    /// Code still to decode, lowest first so that instructions come out nearly sorted.
    pending: BinaryHeap<Reverse<Address>>,
    /// The places that are pointed at and yet to be judged.
    candidates: VecDeque<Address>,
    pub pointed_at: FxHashSet<Address>,
    /// Places from which a search for code, vouched for or not, has come to nothing.
    pub dead_ends: FxHashSet<(Address, bool)>,
    /// The functions with unsupported instructions. Decoding stops at each, so much of their code is unreached.
    pub cut_short: FxHashSet<usize>,
}

impl<'a> Discovery<'a> {
    pub fn new(object: &'a Object<'a>, text: &'a Text, outline: Outline, requests: &'a Requests) -> Self {
        Self {
            object,
            text,
            requests,
            lifter: Lifter::new(object, text),

            pending: outline.roots.iter().copied().map(Reverse).collect(),
            outline,
            list: List::new(text, object.target),
            ties: Vec::new(),
            branches_to_offsets: Vec::new(),
            label_calls: Vec::new(),
            guessed_ends: Vec::new(),
            candidates: VecDeque::new(),
            pointed_at: FxHashSet::default(),
            dead_ends: FxHashSet::default(),
            cut_short: FxHashSet::default(),
        }
    }

    pub fn run(&mut self, pointers: &[Pointer]) {
        self.requests.data.iter().for_each(|&address| self.note_read(address));
        self.requests.entries.iter().for_each(|&entry| self.branch_to(entry));
        for pointer in pointers.iter().filter(|pointer| pointer.target.overshoot == 0) {
            match pointer.table {
                Some(_) => self.take_address(pointer.target.address),
                None if relative_size(pointer.kind).is_none() => self.point_at(pointer.target),
                None => {}
            }
        }
        self.descend(Certainty::Sure);
        let untyped = self.outline.untyped.clone();
        for &address in &untyped {
            if self.outline.has(address, Marks::GLOBAL) && self.is_code(address) {
                self.branch_to(address);
                self.descend(Certainty::Sure);
            }
        }
        self.explore();
        for address in untyped {
            if self.is_code(address) {
                self.branch_to(address);
                self.descend(Certainty::Possible);
                self.explore();
            }
        }
        for relocation in self.data_relocations().iter().filter(|field| relative_size(field.kind).is_none()) {
            self.text
                .target(self.object, relocation.symbol, relocation.addend)
                .into_iter()
                .for_each(|it| self.point_at(it));
        }
        self.explore();
    }

    /// Decodes the places that are pointed at and look like code, and whatever they lead to.
    pub fn explore(&mut self) {
        while let Some(address) = self.candidates.pop_front() {
            if self.is_code(address) {
                self.take_address(address);
                self.descend(Certainty::Possible);
            }
        }
    }

    /// Decodes all pending code.
    pub fn descend(&mut self, certainty: Certainty) {
        Memo::with(|memo| self.descend_with(memo, certainty));
    }

    fn descend_with(&mut self, memo: &mut Memo, certainty: Certainty) {
        let lifted = &mut Decoded::blank();
        while let Some(Reverse(mut address)) = self.pending.pop() {
            if self.list.has(address) {
                continue;
            }
            let section = self.text.section_at(address);
            self.lifter.seek(address);
            loop {
                if certainty == Certainty::Sure && self.object.target == Target::X86_64 {
                    address = self.recall_run(memo, section, address);
                }
                if self.list.has(address) {
                    self.outline.set(address, Marks::LEADER);
                    break;
                }
                let number = self.list.instructions.len();
                let certainty = if certainty == Certainty::Possible && self.overlaps(address) {
                    Certainty::Overlapping
                } else {
                    certainty
                };
                self.lifter.lift(section, address, certainty, lifted);
                let kept = self.list.summarise(lifted);
                let is_conditional = kept.0.shortcut == Shortcut::Branch && lifted.code.is_jcc_short_or_near();
                if is_conditional || matches!(kept.0.shortcut, Shortcut::Copied(_)) {
                    memo.remember(
                        Key::of(self.bytes_at(address)),
                        lifted,
                        self.lifter.constants(&lifted.instruction),
                        kept,
                    );
                }
                self.list.push(kept);
                let (may_not_return, start) = (lifted.may_not_return(), address);
                address = lifted.end();
                if lifted.address.is_some() || lifted.immediate.is_some() || lifted.is_indirect() {
                    self.follow_operands(number);
                } else if lifted.class == Class::Forbidden && is_unsupported(&lifted.instruction) {
                    self.cut_short.insert(self.outline.function_at(start));
                }
                // Hand-written code puts data straight after a call that does not return.
                if may_not_return && self.pointed_at.contains(&address) && !self.is_code(address) {
                    self.outline.set(address, Marks::END | Marks::DATA);
                }
                if !self.outline.continues_after(&self.list.instructions[number]) {
                    if may_not_return && self.outline.has(address, Marks::DATA) {
                        self.guessed_ends.push(address);
                    }
                    break;
                }
            }
        }
    }

    /// Adds the instructions from `address` on that `memo` knows, and returns the address after them.
    fn recall_run(&mut self, memo: &Memo, section: &TextSection, mut address: Address) -> Address {
        let end = self.lifter.end_of_plain_bytes(section);
        while let Some((known, size)) = memo.recall(Key::of(self.bytes_at(address)))
            && address + Address::from(size) <= end
            && !self.list.has(address)
        {
            let mut recalled = (known.at(Lifted { start: address, size, ..Lifted::BLANK }), known.effects);
            if let Some(distance) = known.distance(self.bytes_at(address), size) {
                let target = recalled.0.end().wrapping_add_signed(distance);
                if !(section.start..section.end).contains(&target) {
                    break;
                }
                recalled.0.address = Some(self.lifter.links.add_place(target.into()));
                self.branch_to(target);
            }
            debug_assert_eq!(recalled, self.lift_anew(section, address));
            self.list.push(recalled);
            address = recalled.0.end();
        }
        address
    }

    /// What the memo must agree with. Builds with debug assertions check each instruction that it gives.
    fn lift_anew(&mut self, section: &TextSection, address: Address) -> (Lifted, Effects) {
        let mut decoded = Decoded::blank();
        self.lifter.lift(section, address, Certainty::Sure, &mut decoded);
        self.list.summarise(&decoded)
    }

    fn bytes_at(&self, address: Address) -> [u8; 8] {
        *self.text.bytes[address as usize..].first_chunk().expect("a gap follows each section")
    }

    fn follow_operands(&mut self, index: usize) {
        let lifted = self.list.instructions[index];
        if lifted.is_indirect() {
            self.list.instructions[index].role = self.role_of_branch(index);
            if self.list.instructions[index].role == Role::BranchesToOffset {
                self.branches_to_offsets.push(lifted.start());
            }
        }
        if let Some(place) = lifted.immediate.and_then(|link| self.lifter.links.get(link).place) {
            self.point_at(place);
        }
        let Some(link) = lifted.address.map(|link| self.lifter.links.get(link)) else { return };
        // What starts inside another instruction is hardly ever meant, and must not draw other functions in.
        let is_stray = |place: Place| {
            let function = self.outline.function_at(place.address);
            let is_own = function == self.outline.function_at(lifted.start()) || self.requests.open.contains(&function);
            !is_own && !self.outline.has(place.address, Marks::FUNCTION)
        };
        if lifted.certainty == Certainty::Overlapping && link.place.is_some_and(is_stray) {
            return self.list.change(index, Decoded::become_trap);
        }
        match link.place {
            Some(place) if lifted.is_direct() => self.branch_to(place.address),
            Some(place) if lifted.accesses(&link) => self.note_read(place.address),
            Some(place) => self.point_at(place),
            None => {}
        }
        if lifted.class == Class::Call {
            if let Some(callee) = link.place.filter(|it| !self.outline.has(it.address, Marks::FUNCTION))
                && lifted.certainty != Certainty::Overlapping
            {
                self.label_calls.push((lifted.start(), callee.address));
            }
            if self.requests.original_calls.contains(&lifted.start()) {
                self.push_instead_of_call(index, Role::CallsWithOriginal);
            } else if link.place.is_some_and(|callee| self.pops_return_address(callee.address)) {
                self.push_instead_of_call(index, Role::PushesAddress);
            }
        }
    }

    fn point_at(&mut self, place: Place) {
        if place.overshoot == 0 && self.pointed_at.insert(place.address) {
            self.candidates.push_back(place.address);
        }
    }

    fn note_read(&mut self, address: Address) {
        self.outline.set(address, Marks::DATA);
    }

    /// Whether a call to `address` only serves to get the address after the call, which need not be code.
    fn pops_return_address(&mut self, address: Address) -> bool {
        !self.outline.has(address, Marks::ENTRY)
            && matches!(self.lifter.peek(address).code(), Opcode::Pop_r64 | Opcode::Pop_r32)
    }

    fn push_instead_of_call(&mut self, index: usize, role: Role) {
        let back = Place::from(self.list.instructions[index].end());
        let link = self.lifter.links.add_place(back);
        self.list.change(index, |call| {
            call.change(Opcode::Jmp_rel32_64);
            (call.lifted.role, call.lifted.immediate) = (role, Some(link));
        });
        self.point_at(back);
    }

    pub fn branch_to(&mut self, address: Address) {
        self.outline.set(address, Marks::LEADER);
        if !self.list.has(address) {
            self.pending.push(Reverse(address));
        }
    }

    pub fn take_address(&mut self, address: Address) {
        self.outline.set(address, Marks::TAKEN);
        self.branch_to(address);
    }

    /// Whether an instruction at `address` would share bytes with one that is decoded already.
    fn overlaps(&mut self, address: Address) -> bool {
        let end = (self.lifter.peek(address).next_ip() as Address).min(self.text.section_at(address).end);
        self.list.covers(address) || (address..end).any(|inside| self.list.has(inside))
    }

    /// The relocations of the code sections that no lifted instruction accounts for, and that data could have.
    pub fn data_relocations(&self) -> Vec<Relocation> {
        use elf::{R_X86_64_32, R_X86_64_32S, R_X86_64_64};
        let is_data = |relocation: &Relocation| match relative_size(relocation.kind) {
            None => matches!(relocation.kind, R_X86_64_64 | R_X86_64_32 | R_X86_64_32S),
            // In code that is cut short, only a run of distances is taken for a table.
            Some(size) => {
                let (field, size) = (relocation.offset as Address, size as Address);
                !self.cut_short.contains(&self.outline.function_at(field))
                    || self.text.relocations_in(field.saturating_sub(size)..field + size + 1).len() > 1
            }
        };
        let all = self.text.relocations.iter().zip(&self.lifter.is_operand);
        all.filter(|&(relocation, &is_operand)| !is_operand && is_data(relocation)).map(|(&it, _)| it).collect()
    }

    /// Lets a call return after all, if the data that follows it has been decoded as code too.
    pub fn reconsider_ends(&mut self) {
        for &address in self.guessed_ends.iter().filter(|&&address| self.list.has(address)) {
            self.outline.clear(address, Marks::END);
            self.outline.set(address, Marks::LEADER);
        }
    }
}
