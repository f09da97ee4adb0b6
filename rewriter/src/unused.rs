//! Finds the functions that nothing can reach, given the global ones that no other object uses.
//!
//! Most libraries put many functions in one section, so a linker cannot drop them one by one. Each that is found here becomes
//! a single trap, which keeps its symbol, unwind entry and debug data valid.

use crate::discover::{Code, Marks};
use crate::graph::Graph;
use crate::pointers::Pointer;
use crate::text::{Address, Text};
use halite_assembler::elf::Object;
use object::elf;
use rustc_hash::FxHashSet;

/// For each of [`Graph::groups`], whether it is unreachable.
pub struct Unused(Vec<bool>);

impl Unused {
    pub fn new(object: &Object, text: &Text, code: &Code, graph: &Graph, names: &[Vec<u8>]) -> Self {
        if names.is_empty() {
            return Self(Vec::new());
        }
        let group = |address| graph.group_at(code, address);
        let mut references: Vec<_> = references(code, graph).map(|(from, to)| (group(from), group(to))).collect();
        references.retain(|(from, to)| from != to);
        references.sort_unstable();

        let mut unused = vec![true; graph.groups.len()];
        let mut work: Vec<_> = roots(object, text, code, graph, names).into_iter().map(group).collect();
        while let Some(group) = work.pop() {
            if std::mem::take(&mut unused[group]) {
                let rest = &references[references.partition_point(|&(from, _)| from < group)..];
                work.extend(rest.iter().take_while(|&&(from, _)| from == group).map(|&(_, to)| to));
            }
        }
        Self(unused)
    }

    pub fn has(&self, code: &Code, graph: &Graph, address: Address) -> bool {
        !self.0.is_empty() && self.0[graph.group_at(code, address)]
    }
}

/// Each instruction that branches to a place in the code, takes its address or falls into another function, with that place.
fn references(code: &Code, graph: &Graph) -> impl Iterator<Item = (Address, Address)> {
    let operands = code.instructions.iter().flat_map(|lifted| {
        let places = [lifted.address, lifted.immediate].into_iter().filter_map(|link| code.links[link?].place);
        places.map(|place| (lifted.start(), place.address))
    });
    let falls = (0..graph.block_count()).filter_map(|block| {
        let last = &code.instructions[graph.instructions(block).end - 1];
        let leaves = code.outline.continues_after(last) && code.outline.has(last.end(), Marks::FUNCTION);
        leaves.then(|| (last.start(), last.end()))
    });
    operands.chain(falls)
}

/// The places that may be reached other than from this object's code.
fn roots(object: &Object, text: &Text, code: &Code, graph: &Graph, names: &[Vec<u8>]) -> Vec<Address> {
    let names: FxHashSet<&[u8]> = names.iter().map(Vec::as_slice).collect();
    let used = object
        .each_symbol()
        .filter(|(_, symbol)| !symbol.is_local() && (symbol.kind != elf::STT_FUNC || !names.contains(&*symbol.name)));
    let mut roots: Vec<_> = used.filter_map(|(id, _)| Some(text.place(object, id, 0)?.address)).collect();

    // The cases of a jump table are in the group of the function that uses it.
    let is_case = |pointer: &Pointer| {
        pointer.is_relative() && pointer.user.is_some() && !code.outline.has(pointer.target.address, Marks::ENTRY)
    };
    roots.extend(code.pointers.iter().filter(|pointer| !is_case(pointer)).map(|pointer| pointer.target.address));
    roots.extend(code.computed.iter().map(|&function| code.outline.functions[function]));
    let blocks = (0..graph.block_count()).map(|block| code.instructions[graph.instructions(block).start].start());
    roots.extend(blocks.filter(|&start| code.outline.has(start, Marks::LANDING)));
    // Other sections may be walked from `__start_NAME`.
    for section in &text.sections {
        let (name, flags) = (&object[section.id].name, object[section.id].flags);
        if !name.starts_with(b".text") || flags & u64::from(elf::SHF_GNU_RETAIN) != 0 {
            let functions = code.outline.function_at(section.start)..=code.outline.function_at(section.end);
            roots.extend(&code.outline.functions[functions]);
        }
    }
    roots
}
