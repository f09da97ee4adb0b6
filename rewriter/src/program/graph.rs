//! The control-flow graph of one object.
//!
//! Indirect branches go through hubs. Functions that share labels, such as one and its cold half, form a group, whose hub
//! leads to every label that its jumps may reach. One more hub leads to every local function whose address is taken.

use super::code::Code;
use super::instruction::{Certainty, Role};
use super::outline::Marks;
use crate::read::Address;
use crate::unwind::Unwind;
use halite_assembler::Class;
use iced_x86::{Mnemonic, Register};
use std::ops::Range;

/// A basic block or a hub.
pub type Node = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EdgeKind {
    /// Everything flows along it.
    Flow,
    /// From a call to its callee.
    Callee,
    /// From a call within the object to the code after it.
    AfterLocalCall,
    /// From a call to another object to the code after it.
    AfterForeignCall,
    /// From a call to the code after it, where the callee is taken to overwrite `%r11` and the flags.
    Clobbering,
    /// From the hub of functions to one of them. Only `%r11` and the flags matter: all else is live at a call anyway.
    Hidden,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: Node,
    pub to: Node,
    pub kind: EdgeKind,
}

/// Functions that share labels.
#[derive(Clone, Default)]
pub struct Group {
    /// The instructions that branch through its hub.
    pub branches: Vec<usize>,
    /// The blocks that they may reach.
    pub targets: Vec<Node>,
    /// Whether it is open, so that a branch may arrive at any of its instructions.
    pub is_open: bool,
}

pub struct Graph {
    /// The first instruction of each block, then the number of instructions.
    starts: Vec<u32>,
    /// The block of each instruction, less that of the first in its chunk of 256.
    blocks: Vec<u8>,
    chunk_blocks: Vec<Node>,
    /// The first block of each function, then the number of blocks.
    first_blocks: Vec<Node>,
    /// In order of where they come from.
    pub edges: Vec<Edge>,
    /// The first edge from each node, then the number of edges.
    first_edges: Vec<u32>,
    /// How many edges lead to each node from its own function.
    predecessors: Vec<u8>,
    pub groups: Vec<Group>,
    /// The group of each function.
    group_of: Vec<usize>,
    /// For each function, the next in its group. A group has the number of its first.
    next_in_group: Vec<Option<u32>>,
    /// The blocks that the hub of functions leads to.
    pub callable: Vec<Node>,
}

impl Graph {
    pub fn new(code: &Code, unwind: &Unwind) -> Self {
        let mut graph = Self {
            starts: Vec::new(),
            blocks: Vec::with_capacity(code.instructions.len()),
            chunk_blocks: Vec::new(),
            first_blocks: Vec::new(),
            edges: Vec::new(),
            first_edges: Vec::new(),
            predecessors: Vec::new(),
            groups: vec![Group::default(); code.outline.functions.len()],
            group_of: Vec::new(),
            next_in_group: vec![None; code.outline.functions.len()],
            callable: Vec::new(),
        };
        graph.split_blocks(code);
        graph.edges.reserve(2 * graph.starts.len());
        graph.form_groups(code);
        graph.connect_hubs(code);
        graph.connect_blocks(code, unwind);
        let Adjacency { first, edges } = Adjacency::new(&graph, |edge| edge.from);
        let mut predecessors = vec![0u8; graph.node_count()];
        for edge in edges.iter().filter(|edge| !matches!(edge.kind, EdgeKind::Callee | EdgeKind::Hidden)) {
            predecessors[edge.to as usize] = predecessors[edge.to as usize].saturating_add(1);
        }
        Self { edges, first_edges: first, predecessors, ..graph }
    }

    /// Whether several paths of a function meet at `block`.
    pub fn is_join(&self, block: Node) -> bool {
        self.predecessors[block as usize] > 1
    }

    pub fn edges_from(&self, node: Node) -> &[Edge] {
        &self.edges[self.first_edges[node as usize] as usize..self.first_edges[node as usize + 1] as usize]
    }

    /// The index of the instruction that ends a block.
    pub fn last(&self, block: Node) -> usize {
        self.starts[block as usize + 1] as usize - 1
    }

    pub fn functions_of(&self, group: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(group), |&function| self.next_in_group[function].map(|next| next as usize))
    }

    pub fn blocks_of(&self, function: usize) -> Range<Node> {
        self.first_blocks[function]..self.first_blocks[function + 1]
    }

    /// The labels that a jump of `group` at `address` is taken to lead to. An open group may be a whole section, so
    /// there they are those of the jump's own function.
    pub fn labels_for<'g>(&self, code: &Code, group: &'g Group, address: Address) -> &'g [Node] {
        if !group.is_open {
            return &group.targets;
        }
        let own = self.blocks_of(code.outline.function_at(address));
        let first_at = |block| group.targets.partition_point(|&target| target < block);
        &group.targets[first_at(own.start)..first_at(own.end)]
    }

    pub fn group_of(&self, function: usize) -> usize {
        self.group_of[function]
    }

    pub fn block_count(&self) -> Node {
        self.starts.len() as Node - 1
    }

    pub fn node_count(&self) -> usize {
        self.function_hub() as usize + 1
    }

    pub fn instructions(&self, block: Node) -> Range<usize> {
        self.starts[block as usize] as usize..self.starts[block as usize + 1] as usize
    }

    pub fn block_of(&self, instruction: usize) -> Node {
        self.chunk_blocks[instruction / 256] + Node::from(self.blocks[instruction])
    }

    pub fn group_at(&self, code: &Code, address: Address) -> usize {
        self.group_of[code.outline.function_at(address)]
    }

    pub fn hub(&self, group: usize) -> Node {
        self.block_count() + group as Node
    }

    pub fn function_hub(&self) -> Node {
        self.hub(self.groups.len())
    }

    fn split_blocks(&mut self, code: &Code) {
        let (mut open_end, mut functions) = (Address::MAX, code.outline.functions.iter().peekable());
        // Each instruction is written as the start of the next block, and stays if it is one. That takes no branch.
        let (mut starts, mut count) = (vec![0; code.instructions.len() + 1], 0);
        for (index, lifted) in code.instructions.iter().enumerate() {
            let is_apart = lifted.certainty == Certainty::Overlapping || code.is_open(lifted.start());
            while functions.next_if(|&&start| start <= lifted.start()).is_some() {
                self.first_blocks.push(count);
                open_end = Address::MAX;
            }
            starts[count as usize] = index as u32;
            count +=
                Node::from((open_end != lifted.start()) | is_apart | code.outline.has(lifted.start(), Marks::LEADER));
            if index.is_multiple_of(256) {
                self.chunk_blocks.push(count - 1);
            }
            self.blocks.push((count - 1 - self.chunk_blocks[index / 256]) as u8);
            let ends_block = lifted.is_call() | (lifted.class == Class::Jump) | !lifted.falls_through() | is_apart;
            open_end = std::hint::select_unpredictable(ends_block, Address::MAX, lifted.end());
        }
        starts[count as usize] = code.instructions.len() as u32;
        self.starts = starts[..=count as usize].to_vec();
        self.first_blocks.resize(code.outline.functions.len() + 1, count);
    }

    fn form_groups(&mut self, code: &Code) {
        let outline = &code.outline;
        let mut sets = DisjointSets((0..outline.functions.len()).collect());
        let mut tie = |one, other| sets.join(outline.function_at(one), outline.function_at(other));
        code.ties.iter().for_each(|&(one, other)| tie(one, other));
        let mut function = 0..0;
        for lifted in (1..self.starts.len()).map(|block| &code.instructions[self.starts[block] as usize - 1]) {
            if !function.contains(&lifted.start()) {
                let index = outline.function_at(lifted.start());
                function = outline.functions[index]..outline.functions.get(index + 1).copied().unwrap_or(Address::MAX);
            }
            if outline.continues_after(lifted) && lifted.class != Class::Nop && lifted.end() == function.end {
                tie(lifted.start(), lifted.end());
            }
            if lifted.class == Class::Jump
                && let Some(place) = lifted.address.and_then(|link| code.links.get(link).place)
                && !function.contains(&place.address)
                && !outline.has(place.address, Marks::ENTRY)
            {
                tie(lifted.start(), place.address);
            }
        }
        self.group_of = (0..outline.functions.len()).map(|function| sets.find(function)).collect();
        for (function, &group) in self.group_of.iter().enumerate().rev().filter(|&(function, &group)| function != group)
        {
            self.next_in_group[function] = self.next_in_group[group].replace(function as u32);
        }
        code.open.iter().for_each(|&function| self.groups[self.group_of[function]].is_open = true);
    }

    fn connect_hubs(&mut self, code: &Code) {
        for index in self.starts[1..].iter().map(|&next| next as usize - 1) {
            let lifted = &code.instructions[index];
            // Hand-written code may return to a label that it has pushed.
            let may_jump = || !code.open.is_empty() && self.groups[self.group_at(code, lifted.start())].is_open;
            if lifted.is_indirect() || is_jump_by_return(code, index) || (lifted.class == Class::Return && may_jump()) {
                let group = self.group_at(code, lifted.start());
                if lifted.class != Class::IndirectCall || self.groups[group].is_open {
                    self.groups[group].branches.push(index);
                }
            }
        }
        let mut in_tables: Vec<Address> =
            code.pointers.iter().filter(|p| p.table.is_some()).map(|p| p.target.address).collect();
        in_tables.sort_unstable();
        for block in 0..self.block_count() {
            let address = code.instructions[self.starts[block as usize] as usize].start();
            if !code.outline.has(address, Marks::TAKEN) {
                continue;
            }
            let group = self.group_at(code, address);
            let (is_entry, in_table) =
                (code.outline.has(address, Marks::ENTRY), in_tables.binary_search(&address).is_ok());
            let has_branches = !self.groups[group].branches.is_empty() || self.groups[group].is_open;
            if has_branches && (in_table || !is_entry || self.groups[group].is_open) {
                self.groups[group].targets.push(block);
                self.edges.push(Edge { from: self.hub(group), to: block, kind: EdgeKind::Flow });
            }
            // Other objects can reach a global function, so only the calling convention can hold there.
            let is_function = is_entry || (code.outline.has(address, Marks::FUNCTION) && !in_table);
            if (is_function || !has_branches) && !code.outline.has(address, Marks::GLOBAL) {
                self.callable.push(block);
                self.edges.push(Edge { from: self.function_hub(), to: block, kind: EdgeKind::Hidden });
            }
        }
        for group in 0..self.groups.len() {
            let to = self.hub(group);
            for &index in &self.groups[group].branches {
                self.edges.push(Edge { from: self.block_of(index), to, kind: EdgeKind::Flow });
            }
        }
    }

    fn connect_blocks(&mut self, code: &Code, unwind: &Unwind) {
        for from in 0..self.block_count() {
            let last = self.instructions(from).end - 1;
            let lifted = &code.instructions[last];
            let target = code.target(lifted.address).map(|target| self.block_of(target));
            let mut onward = EdgeKind::Flow;
            match (lifted.class, target) {
                (Class::Jump, Some(to)) => self.edges.push(Edge { from, to, kind: EdgeKind::Flow }),
                (Class::Call, Some(to)) => {
                    onward = EdgeKind::AfterLocalCall;
                    self.edges.push(Edge { from, to, kind: EdgeKind::Callee });
                }
                // After a call that does not return comes other code, which is the target of some branch.
                (Class::Call, None) if is_join(code, last) => onward = EdgeKind::Clobbering,
                (Class::Call, None) => onward = EdgeKind::AfterForeignCall,
                (Class::IndirectCall, _) => {
                    onward = EdgeKind::Clobbering;
                    self.edges.push(Edge { from, to: self.function_hub(), kind: EdgeKind::Flow });
                }
                (Class::IndirectJump, _) if self.may_leave(code, unwind, last) => {
                    self.edges.push(Edge { from, to: self.function_hub(), kind: EdgeKind::Flow });
                }
                _ => {}
            }
            if let Some(next) = code.next(last) {
                self.edges.push(Edge { from, to: self.block_of(next), kind: onward });
            }
        }
    }

    /// Whether the indirect jump at `index` may be a tail call, or leave its function in some other way.
    pub fn may_leave(&self, code: &Code, unwind: &Unwind, index: usize) -> bool {
        let lifted = &code.instructions[index];
        let group = &self.groups[self.group_at(code, lifted.start())];
        // A jump that takes on another stack, as `__builtin_longjmp` does, leaves with its frame still there.
        let loads_stack =
            |it: usize| code.effects[it].writes.has(Register::RSP) && code.instructions[it].mnemonic() == Mnemonic::Mov;
        let stays = lifted.role == Role::Dispatch
            || (unwind.has_frame_at(lifted.start()) && !self.instructions(self.block_of(index)).any(loads_stack));
        group.targets.is_empty() || group.is_open || !stays
    }
}

/// Whether the code after the instruction at `index`, padding aside, is also reached from elsewhere, in code that
/// looks like a compiler's. That is how it looks when a call does not return.
pub fn is_join(code: &Code, index: usize) -> bool {
    let (mut next, is_compiled) = (code.next(index), code.outline.is_compiled(code.instructions[index].start()));
    while let Some(index) = next {
        let lifted = &code.instructions[index];
        if code.outline.has(lifted.start(), Marks::LEADER) {
            return is_compiled || code.target.bitness() == 32;
        }
        next = code.next(index).filter(|_| lifted.class == Class::Nop);
    }
    false
}

/// Whether the instruction at `index` is the `ret` of `push target; ret`.
pub fn is_jump_by_return(code: &Code, index: usize) -> bool {
    code.instructions[index].class == Class::Return
        && index > 0
        && code.instructions[index - 1].mnemonic() == iced_x86::Mnemonic::Push
}

struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.find(one), self.find(other));
        self.0[one.max(other)] = one.min(other);
    }
}

/// The edges of a graph, sorted by one of their ends.
pub struct Adjacency {
    first: Vec<u32>,
    edges: Vec<Edge>,
}

impl Adjacency {
    pub fn new(graph: &Graph, key: impl Fn(&Edge) -> Node) -> Self {
        let mut first = vec![0u32; graph.node_count() + 1];
        graph.edges.iter().for_each(|edge| first[key(edge) as usize] += 1);
        (1..first.len()).for_each(|node| first[node] += first[node - 1]);
        let mut edges = graph.edges.clone();
        for edge in &graph.edges {
            let slot = &mut first[key(edge) as usize];
            *slot -= 1;
            edges[*slot as usize] = *edge;
        }
        Self { first, edges }
    }

    pub fn of(&self, node: Node) -> &[Edge] {
        &self.edges[self.first[node as usize] as usize..self.first[node as usize + 1] as usize]
    }
}
