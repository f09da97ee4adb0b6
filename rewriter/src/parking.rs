//! Decides how each indirect branch gets a register for its mask.
//!
//! It takes a dead one if it can. Otherwise it parks `%r11` below the red zone, and each target that needs `%r11` starts with
//! a stub that reloads it. Flags are parked the same way. Every branch that can reach a stub must park, so the choice is
//! made for a whole hub.

use crate::discover::Code;
use crate::graph::{Graph, Node};
use crate::lift::Role;
use crate::liveness::Liveness;
use halite_assembler::{Class, Live, Sandbox};
use iced_x86::Register;
use rustc_hash::FxHashMap;

pub struct Parking {
    /// What the branches of each group park.
    by_group: Vec<Live>,
    /// What indirect calls and tail calls park.
    for_functions: Live,
    /// What the stub of a block restores.
    stubs: FxHashMap<Node, Live>,
}

/// The hidden state in `live`, rounded up to what is parked as one.
pub fn parkable(code: &Code, live: Live) -> Live {
    let whole = |part: Live| if live.meets(part) { part } else { Live::NONE };
    whole(Live::of(code.sandbox.scratch_register())) | whole(Live::FLAGS)
}

impl Parking {
    pub fn new(code: &Code, graph: &Graph, liveness: &Liveness) -> Self {
        let hidden = |node: Node| parkable(code, liveness.before[node as usize].read);
        let callable = graph.callable.iter().map(|&block| (block, parkable(code, liveness.plainly_read(block))));
        let mut stubs: FxHashMap<Node, Live> = callable.filter(|(_, live)| !live.is_empty()).collect();
        let mut by_group = Vec::with_capacity(graph.groups.len());
        for (index, group) in graph.groups.iter().enumerate() {
            let needed = hidden(graph.hub(index));
            let is_stuck =
                |&branch: &usize| (Live::REGISTERS - live_on_arrival(code, graph, liveness, branch)).pick().is_none();
            let mut parked = if group.branches.iter().any(is_stuck) { needed } else { needed & Live::FLAGS };
            // A computed branch may reach any instruction.
            parked |= if group.computed { Live::of(code.sandbox.scratch_register()) } else { Live::NONE };
            group.targets.iter().filter_map(|target| stubs.get(target)).for_each(|&restored| parked |= restored);
            let restoring = group.targets.iter().map(|&block| (block, hidden(block) & parked));
            stubs.extend(restoring.filter(|(_, live)| !live.is_empty()));
            by_group.push(parked);
        }
        Self { by_group, for_functions: hidden(graph.function_hub()), stubs }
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
            return (parkable(code, live), code.sandbox.across_calls());
        }
        let group = graph.group_at(code, lifted.start());
        let (computed, mut parked) = (graph.groups[group].computed, self.for_functions & parkable(code, live));
        if lifted.class == Class::IndirectJump || computed {
            parked |= self.by_group[group];
        }
        (parked, if computed { code.sandbox.across_calls() } else { live - parked })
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
        _ if code.sandbox == Sandbox::Nacl32 && own.is_gpr() && own != Register::ESP => true,
        Class::IndirectCall => own == Register::RAX,
        _ => !need.read.has(own) && (own == Register::RAX || lifted.role == Role::Dispatch),
    };
    (need.all() - if spent { Live::of(own) } else { Live::NONE }) | code.sandbox.reserved()
}
