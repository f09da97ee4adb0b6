//! Decides how each indirect branch gets a register for its mask.
//!
//! It takes a dead one if it can. Otherwise it parks `%r11` below the red zone, and each target that needs `%r11` starts with
//! a stub that reloads it. Flags are parked the same way. Every branch that can reach a stub must park, so the choice is
//! made for a whole hub.
//!
//! In 32-bit code that register is `%ecx`, which `fastcall` and `regparm(3)` pass arguments in. A call through memory parks it
//! and leaves the callee's address there, by which a function that may need it knows to reload it.

use crate::discover::{Code, Marks};
use crate::graph::{Graph, Node};
use crate::lift::Role;
use crate::liveness::{Liveness, argument_in_scratch};
use halite_assembler::{Class, Conventions, Live, Target};
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Parking {
    /// What the branches of each group park.
    by_group: Vec<Live>,
    /// What indirect calls and tail calls park.
    for_functions: Live,
    /// What the stub of a block restores.
    stubs: FxHashMap<Node, Live>,
    /// The 32-bit functions that may be called through a pointer, and may take an argument in `%ecx`.
    checking: FxHashSet<Node>,
}

/// The hidden state in `live`, rounded up to what is parked as one.
pub fn parkable(code: &Code, live: Live) -> Live {
    let whole = |part: Live| if live.meets(part) { part } else { Live::NONE };
    whole(Live::of(code.target.scratch_register())) | whole(Live::FLAGS)
}

/// What must be put back on arrival at `node`, if the branch there overwrites it.
pub fn needed_at(code: &Code, liveness: &Liveness, node: Node) -> Live {
    let need = liveness.before[node as usize];
    parkable(code, need.read | (need.assumed & argument_in_scratch(code)))
}

impl Parking {
    pub fn new(code: &Code, graph: &Graph, liveness: &Liveness) -> Self {
        let hidden = |node: Node| needed_at(code, liveness, node);
        let argument = argument_in_scratch(code);
        let is_callable = |block: Node| {
            let has = |marks| code.outline.has(code.instructions[graph.instructions(block).start].start(), marks);
            has(Marks::ENTRY) && has(Marks::GLOBAL | Marks::TAKEN)
        };
        let callable =
            graph.callable.iter().map(|&block| (block, parkable(code, liveness.plainly_read(block)) - argument));
        let mut stubs: FxHashMap<Node, Live> = callable.filter(|(_, live)| !live.is_empty()).collect();
        let mut by_group = Vec::with_capacity(graph.groups.len());
        for (index, group) in graph.groups.iter().enumerate() {
            let needed = hidden(graph.hub(index));
            let is_stuck =
                |&branch: &usize| (Live::REGISTERS - live_on_arrival(code, graph, liveness, branch)).pick().is_none();
            let mut parked = if group.branches.iter().any(is_stuck) { needed } else { needed & Live::FLAGS };
            // A computed branch may reach any instruction.
            parked |= if group.computed { Live::of(code.target.scratch_register()) } else { Live::NONE };
            group.targets.iter().filter_map(|target| stubs.get(target)).for_each(|&restored| parked |= restored);
            let checked = |block| if is_callable(block) { argument } else { Live::NONE };
            let restoring = group.targets.iter().map(|&block| (block, (hidden(block) & parked) - checked(block)));
            stubs.extend(restoring.filter(|(_, live)| !live.is_empty()));
            by_group.push(parked);
        }
        let checks = |&block: &Node| hidden(block).meets(argument) && is_callable(block) && !stubs.contains_key(&block);
        let checking = (0..graph.block_count()).take_while(|_| !argument.is_empty()).filter(checks).collect();
        Self { by_group, for_functions: hidden(graph.function_hub()) - argument, stubs, checking }
    }

    /// Whether `block` starts a function that reloads the scratch register if that holds its own address.
    pub fn checks_on_entry(&self, block: Node) -> bool {
        self.checking.contains(&block)
    }

    /// What the branches through a group's hub park.
    pub fn of_group(&self, group: usize) -> Live {
        self.by_group[group]
    }

    /// What the indirect branch or return at `index` parks, and what it must otherwise leave intact.
    pub fn at_branch(&self, code: &Code, graph: &Graph, liveness: &Liveness, index: usize) -> (Live, Live) {
        let lifted = &code.instructions[index];
        let live = live_on_arrival(code, graph, liveness, index);
        if lifted.class == Class::Return {
            return (parkable(code, live), code.target.across_calls());
        }
        let group = graph.group_at(code, lifted.start());
        let (computed, mut parked) = (graph.groups[group].computed, self.for_functions & parkable(code, live));
        if lifted.class == Class::IndirectJump || computed {
            parked |= self.by_group[group];
        }
        if (Live::REGISTERS - live).pick().is_none() {
            parked |= argument_in_scratch(code);
        }
        (parked, if computed { code.target.across_calls() } else { live - parked })
    }

    /// What the stub in front of `block` restores.
    pub fn stub(&self, block: Node) -> Live {
        self.stubs.get(&block).copied().unwrap_or_default()
    }
}

fn live_on_arrival(code: &Code, graph: &Graph, liveness: &Liveness, index: usize) -> Live {
    let lifted = &code.instructions[index];
    let need = liveness.after[graph.block_of(index) as usize];
    let own = lifted.instruction.op0_register();
    // No convention passes a function its own address in %rax, and a table's sum is no argument at all.
    let spent = match lifted.class {
        // With no base to add, the mask leaves a good target as it is.
        _ if code.target == Target::Nacl32 && own.is_gpr() && own != Register::ESP => true,
        Class::IndirectCall => own == Register::RAX,
        _ => !need.read.has(own) && (own == Register::RAX || lifted.role == Role::Dispatch),
    };
    (need.all() - if spent { Live::of(own) } else { Live::NONE }) | code.target.reserved()
}
