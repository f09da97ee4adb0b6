//! The instructions of an object while they are being discovered, in the order of their discovery.

use crate::program::{Changes, Decoded, EffectList, Lifted};
use crate::read::{Address, Text};
use halite_assembler::{Class, Effects, Shortcut, Target};
use iced_x86::InstructionInfoFactory;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct List<'a> {
    text: &'a Text,
    target: Target,
    info: InstructionInfoFactory,
    pub instructions: Vec<Lifted>,
    pub effects: Vec<Effects>,
    pub changes: Changes,
    /// For each address, one more than the size of the instruction that starts there, or zero.
    sizes: Vec<u8>,
    /// The number of the instruction at each address, as far as [`List::at`] has needed it.
    numbers: FxHashMap<Address, u32>,
}

impl<'a> List<'a> {
    pub fn new(text: &'a Text, target: Target) -> Self {
        let expected = text.bytes.len() / 3;
        Self {
            text,
            target,
            info: InstructionInfoFactory::new(),
            instructions: Vec::with_capacity(expected),
            effects: Vec::with_capacity(expected),
            changes: Changes::default(),
            sizes: vec![0; text.bytes.len()],
            numbers: FxHashMap::default(),
        }
    }

    /// Whether an instruction starts at `address`.
    pub fn has(&self, address: Address) -> bool {
        self.sizes[address as usize] != 0
    }

    /// The end of the instruction that starts at `address`.
    pub fn end_of(&self, address: Address) -> Option<Address> {
        Some(address + Address::from(self.sizes[address as usize].checked_sub(1)?))
    }

    /// Whether an instruction holds the byte at `address`.
    pub fn covers(&self, address: Address) -> bool {
        self.has(address) || (address.saturating_sub(14)..address).any(|start| self.end_of(start) > Some(address))
    }

    /// The instruction that starts at `address`. Only open functions need this, so the index is made on demand.
    pub fn at(&mut self, address: Address) -> Option<Lifted> {
        let added = self.instructions.iter().enumerate().skip(self.numbers.len());
        self.numbers.extend(added.map(|(number, lifted)| (lifted.start(), number as u32)));
        Some(self.instructions[*self.numbers.get(&address)? as usize])
    }

    pub fn decode(&self, number: usize) -> Decoded {
        self.changes.decode(self.text, self.target, &self.instructions[number])
    }

    #[inline]
    pub fn push(&mut self, (lifted, effects): (Lifted, Effects)) {
        self.instructions.push(lifted);
        self.effects.push(effects);
        self.sizes[lifted.start() as usize] = lifted.size + 1;
    }

    pub fn change(&mut self, number: usize, change: impl FnOnce(&mut Decoded)) {
        let mut decoded = self.decode(number);
        change(&mut decoded);
        (self.instructions[number], self.effects[number]) = self.summarise(&decoded);
    }

    /// What is kept of an instruction.
    #[inline]
    pub fn summarise(&mut self, decoded: &Decoded) -> (Lifted, Effects) {
        self.changes.note(decoded);
        let is_as_encoded = !decoded.changed && decoded.address.is_none() && decoded.immediate.is_none();
        let encoding =
            if is_as_encoded { &self.text.bytes[decoded.start() as usize..decoded.end() as usize] } else { &[] };
        let shortcut = Shortcut::of(&decoded.instruction, decoded.class, encoding, self.target);
        let effects = match decoded.class {
            Class::Nop | Class::Forbidden => Effects::default(),
            _ => Effects::of(&decoded.instruction, &mut self.info),
        };
        (Lifted { shortcut, ..decoded.lifted }, effects)
    }

    /// Puts the instructions in address order, with no room to spare, and gives up their effects.
    pub fn finish(&mut self) -> EffectList {
        // They were decoded in runs, which only rarely overlap.
        let lengths = self.instructions.chunk_by(|one, next| one.end() == next.start()).map(<[Lifted]>::len);
        let mut runs: Vec<_> =
            lengths.scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect();
        runs.sort_unstable_by_key(|run| self.instructions[run.start].start());
        let starts_of = |run: &Range<usize>| [run.start, run.end - 1].map(|number| self.instructions[number].start());
        if !runs.iter().flat_map(starts_of).is_sorted() {
            runs = (0..self.instructions.len()).map(|number| number..number + 1).collect();
            runs.sort_by_key(|run| self.instructions[run.start].start());
        }
        self.numbers.clear();
        let mut ordered = Vec::with_capacity(self.instructions.len());
        runs.iter().for_each(|run| ordered.extend_from_slice(&self.instructions[run.clone()]));
        self.instructions = ordered;
        let effects = std::mem::take(&mut self.effects);
        EffectList::new(effects.len(), runs.into_iter().flat_map(|run| &effects[run]))
    }
}
