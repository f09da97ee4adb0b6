//! How the object of routines and the objects that they came from refer to each other.
//!
//! The routines are emitted first. They name what they need of another object by aliases of its symbols, and ask it for
//! new symbols at its labels. That object then knows the offset of each block that has left it.

use crate::optimise::Block;
use crate::program::{Node, Program};
use crate::read::Address;
use crate::unwind::Referrer;
use halite_assembler::elf::{Home, Object, SectionId, Symbol, SymbolId};
use halite_assembler::{Label, Reference};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The section that holds the routines, in their object.
pub const ROUTINES: SectionId = SectionId(0);

/// What the routines have taken from one object, and what they need of it.
#[derive(Default)]
pub struct Moves {
    /// The index of the routines' object.
    pub destination: u32,
    /// The blocks that have left, each with its code up to the end of its run.
    pub homes: FxHashMap<Node, Range<u32>>,
    /// The symbols to define. They follow the object's own, with no gap.
    pub exports: FxHashMap<Export, SymbolId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Export {
    /// A block, or what is left of a function that starts with it.
    Block(Node),
    /// The return address of the call that ends this block. Inlined copies of its callee push it, so that the unwinder
    /// and any return that is not inlined come back to the object.
    ReturnAddress(Node),
}

/// The references of the routines, while they are being made.
pub struct Imports<'a> {
    pub program: Program<'a>,
    /// For each object.
    pub moves: Vec<Moves>,
    /// The labels of the blocks that have moved.
    pub homes: FxHashMap<Block, Label>,
    aliases: FxHashMap<(u32, SymbolId), SymbolId>,
}

impl<'a> Imports<'a> {
    pub fn new(program: Program<'a>) -> Self {
        let destination = program.objects.len() as u32;
        let moves = program.objects.iter().map(|_| Moves { destination, ..Moves::default() }).collect();
        Self { program, moves, homes: FxHashMap::default(), aliases: FxHashMap::default() }
    }

    /// Where direct branches to a block go.
    pub fn home(&mut self, object: &mut Object, block: Block) -> Reference {
        match self.homes.get(&block) {
            Some(&label) => label.into(),
            None => self.export(object, block.unit, Export::Block(block.node)).into(),
        }
    }

    pub fn export(&mut self, object: &mut Object, unit: u32, export: Export) -> SymbolId {
        let exports = &mut self.moves[unit as usize].exports;
        let next = SymbolId((self.program.objects[unit as usize].symbols.len() + exports.len()) as u32);
        let symbol = *exports.entry(export).or_insert(next);
        self.symbol(object, unit, symbol)
    }
}

impl Referrer for Imports<'_> {
    fn symbol(&mut self, object: &mut Object, unit: u32, symbol: SymbolId) -> SymbolId {
        *self.aliases.entry((unit, symbol)).or_insert_with(|| {
            // Only messages use the name.
            let theirs = self.program.objects[unit as usize].symbols.get(symbol.0 as usize);
            let name = theirs.map_or(Vec::new(), |symbol| symbol.name.to_vec()).into();
            object.add_symbol(Symbol { name, ..Symbol::unnamed(Home::Alias(unit, symbol)) })
        })
    }

    fn landing_pad(&mut self, object: &mut Object, unit: u32, address: Address) -> SymbolId {
        let lifted = self.program.unit(unit);
        let block = lifted.graph.block_of(lifted.code.at(address).expect("discovery decodes every landing pad"));
        self.export(object, unit, Export::Block(block))
    }
}
