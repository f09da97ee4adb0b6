//! Decides how each indirect branch gets a register for its mask.
//!
//! It takes a dead one if it can. Otherwise it parks `%r11` below the red zone, and each target that needs `%r11` starts with
//! a stub that reloads it. Flags are parked the same way. Every branch that can reach a stub must park, so the choice is
//! made for a whole hub. A branch from another object parks if it may have something to pass.
//!
//! In 32-bit code that register is `%ecx`, which `fastcall` and `regparm(3)` pass arguments in. Every call through a
//! pointer parks it, and one that has no other register leaves the callee's address there. By that, the entry which
//! pointers to such a function lead to knows to reload it.

use super::liveness::Liveness;
use super::verdicts::Addresses;
use crate::program::{Code, Company, Irregular, Marks, Node, Role, Unit};
use halite_assembler::{Class, Conventions, Live};
use iced_x86::{Mnemonic, Register};
use rustc_hash::{FxHashMap, FxHashSet};

/// How far before a branch to look for what it passes, in instructions.
const LOOK_BACK: usize = 64;

pub struct Parking {
    /// What the branches of each group park.
    by_group: Vec<Live>,
    /// The open groups of hand-written code. Each of their branches also parks whatever it may pass.
    by_hand: FxHashSet<usize>,
    /// What indirect calls and tail calls park.
    for_functions: Live,
    /// What the stub of a block restores.
    stubs: FxHashMap<Node, Live>,
    /// The 32-bit functions that may be called through a pointer, and may take an argument in `%ecx`.
    checking: FxHashSet<Node>,
    /// What the stubs restore that a branch from another object may arrive at, and `%rax` if a function there may
    /// expect its own address in it.
    pub reloaded: Live,
    /// What the functions whose addresses are taken read of `%r11` and the flags.
    pub arguments: Live,
}

/// The hidden state in `live`, rounded up to what is parked as one.
pub fn parkable(code: &Code, live: Live) -> Live {
    let whole = |part: Live| if live.meets(part) { part } else { Live::NONE };
    whole(Live::of(code.target.scratch_register())) | whole(Live::FLAGS)
}

/// What must be put back on arrival at `node`, if the branch there overwrites it.
pub fn needed_at(code: &Code, liveness: &Liveness, node: Node) -> Live {
    let need = liveness.before[node as usize];
    parkable(code, need.read | (need.assumed & code.target.argument_in_scratch()))
}

impl Parking {
    pub fn new(unit: &Unit, liveness: &Liveness, addresses: &Addresses, company: Company) -> Self {
        let Unit { code, graph, .. } = unit;
        let verdicts = &addresses.units[unit.number as usize];
        let hidden = |node: Node| needed_at(code, liveness, node);
        let argument = code.target.argument_in_scratch();
        let start = |block: Node| code.instructions[graph.instructions(block).start].start();
        let is_pointed_at = |start| verdicts.taken.contains(&start) || verdicts.is_original(unit, start.into());
        let is_callable = |block: Node| {
            let has = |marks| code.outline.has(start(block), marks);
            has(Marks::ENTRY)
                && (is_pointed_at(start(block))
                    || has(Marks::TAKEN)
                    || (has(Marks::GLOBAL) && company >= Company::SandboxedObjects))
        };

        let read = |block| (block, parkable(code, liveness.plainly_read(block)) - argument);
        let mut stubs: FxHashMap<Node, Live> =
            graph.callable.iter().copied().map(read).filter(|it| !it.1.is_empty()).collect();
        let entries = code.outline.functions.iter().filter_map(|&start| Some(read(graph.block_of(code.at(start)?))));
        let is_known = |block| company < Company::SandboxedObjects || code.outline.has(start(block), Marks::TAKEN);
        let entries =
            entries.filter(|&(block, live)| !live.is_empty() && is_known(block) && is_pointed_at(start(block)));
        let mut arguments = Live::NONE;
        stubs.extend(entries.inspect(|&(_, live)| arguments |= live));
        let mut reloaded = arguments;
        let by_hand = verdicts
            .taken
            .iter()
            .filter(|&&start| !code.outline.is_compiled(start))
            .filter_map(|&start| code.at(start));
        let mut by_hand = by_hand.map(|entry| graph.block_of(entry)).filter(|&block| is_known(block));
        if code.target.adds_base() && by_hand.any(|block| liveness.before[block as usize].read.has(Register::RAX)) {
            reloaded |= Live::of(Register::RAX);
        }

        let mut by_hand = FxHashSet::default();
        let mut by_group = vec![Live::NONE; graph.groups.len()];
        for (index, group) in
            graph.groups.iter().enumerate().filter(|(_, group)| !group.branches.is_empty() || group.is_open)
        {
            let needed = group.targets.iter().fold(Live::NONE, |all, &target| all | hidden(target));
            let is_stuck = |&branch: &usize| {
                (Live::REGISTERS - live_on_arrival(unit, liveness, addresses, branch)).pick().is_none()
            };
            let mut parked = if group.branches.iter().any(is_stuck) { needed } else { needed & Live::FLAGS };
            group.targets.iter().filter_map(|target| stubs.get(target)).for_each(|&restored| parked |= restored);
            if group.is_open {
                // A computed branch may reach any instruction.
                parked |= needed | Live::of(code.target.scratch_register());
                parked |= if group.branches.iter().any(|&branch| follows_comparison(unit, branch)) {
                    Live::FLAGS
                } else {
                    Live::NONE
                };
                if graph.functions_of(index).any(|function| !code.outline.is_compiled(code.outline.functions[function]))
                {
                    by_hand.insert(index);
                    reloaded |= Live::FLAGS;
                }
                reloaded |= if addresses.escape { parked } else { Live::NONE };
            }
            let checked = |block| if is_callable(block) { argument } else { Live::NONE };
            let restoring = group.targets.iter().map(|&block| (block, (hidden(block) & parked) - checked(block)));
            stubs.extend(restoring.filter(|(_, live)| !live.is_empty()));
            by_group[index] = parked;
        }
        let checks = |&block: &Node| hidden(block).meets(argument) && is_callable(block) && !stubs.contains_key(&block);
        let checking: FxHashSet<_> =
            (0..graph.block_count()).take_while(|_| !argument.is_empty()).filter(checks).collect();
        checking.iter().for_each(|&block| arguments |= liveness.plainly_read(block) & argument);
        Self {
            by_group,
            by_hand,
            for_functions: hidden(graph.function_hub()) - argument,
            stubs,
            checking,
            reloaded,
            arguments,
        }
    }

    /// Whether pointers to `block` lead to an entry that reloads the scratch register if that holds its own address.
    pub fn checks_on_entry(&self, block: Node) -> bool {
        self.checking.contains(&block)
    }

    /// What a stub in a group can count on being parked.
    pub fn of_group(&self, group: usize) -> Live {
        self.by_group[group] | if self.by_hand.contains(&group) { Live::FLAGS } else { Live::NONE }
    }

    /// What the indirect branch or return at `index` parks, and what it must otherwise leave intact.
    /// Some targets in other objects reload `reloaded`.
    pub fn at_branch(
        &self,
        unit: &Unit,
        liveness: &Liveness,
        addresses: &Addresses,
        reloaded: Live,
        index: usize,
    ) -> (Live, Live) {
        let Unit { code, graph, .. } = unit;
        let lifted = &code.instructions[index];
        let (mut live, translates) =
            (live_on_arrival(unit, liveness, addresses, index), addresses.translates(unit, index));
        let is_jump = || {
            unit.stack.irregular_return(index) == Some(Irregular::Jump)
                || addresses.units[unit.number as usize].original_returns.contains(&unit.group_at(lifted.start()))
        };
        if lifted.class == Class::Return && !(translates && is_jump()) {
            return (parkable(code, live), code.target.across_calls());
        }
        let group = unit.group_at(lifted.start());
        if reloaded.has(Register::RAX)
            && !code.outline.is_compiled(lifted.start())
            && (lifted.is_call() || graph.groups[group].targets.is_empty())
        {
            live |= Live::of(Register::RAX);
        }
        let mut parked =
            parkable(code, live) & if lifted.class == Class::Return { Live::ALL } else { self.for_functions };
        if lifted.class != Class::IndirectCall || graph.groups[group].is_open {
            parked |= self.by_group[group];
        }
        let may_leave = || translates || lifted.is_call() || graph.may_leave(code, &unit.unwind, index);
        let argument = code.target.argument_in_scratch();
        if !(reloaded | argument).is_empty() && may_leave() {
            parked |= argument | (reloaded & may_pass(unit, index));
        } else if (Live::REGISTERS - live).pick().is_none() {
            parked |= argument;
        }
        // What is read after a call, and no callee needs on entry, is the callee's to set.
        let after_call = if lifted.is_call() { Live::FLAGS } else { Live::NONE };
        (parked, if translates { code.target.across_calls() } else { live - parked - after_call })
    }

    /// What the stub in front of `block` restores.
    pub fn stub(&self, block: Node) -> Live {
        self.stubs.get(&block).copied().unwrap_or_default()
    }
}

/// The part of `%r11` and the flags that the branch at `index` may mean to pass. A compiler passes neither, so code that
/// looks like a compiler's must have just set them.
fn may_pass(unit: &Unit, index: usize) -> Live {
    let (code, lifted) = (&unit.code, &unit.code.instructions[index]);
    if !code.outline.is_compiled(lifted.start()) {
        // An interpreter's dispatch does arithmetic and jumps through its table, and is too hot to park the flags for nothing.
        let is_dispatch = lifted.class == Class::IndirectJump
            && unit.decode(index).instruction.memory_index() != Register::None
            && straight_line_before(code, index).any(|earlier| code.effects[earlier].kills.meets(Live::FLAGS))
            && !follows_comparison(unit, index);
        return code.target.scratch() - if is_dispatch { Live::FLAGS } else { Live::NONE };
    }
    let scratch = Live::of(code.target.scratch_register());
    let is_set = straight_line_before(code, index).any(|earlier| code.effects[earlier].writes.meets(scratch));
    (if is_set { scratch } else { Live::NONE }) | if follows_comparison(unit, index) { Live::FLAGS } else { Live::NONE }
}

/// Whether the flags at `index` come from an instruction that has no other effect, and nothing has read them yet.
fn follows_comparison(unit: &Unit, index: usize) -> bool {
    use Mnemonic::{Bt, Clc, Cmc, Cmp, Popfq, Sahf, Stc, Test};
    let code = &unit.code;
    let last = straight_line_before(code, index)
        .find(|&it| (code.effects[it].writes | code.effects[it].reads).meets(Live::FLAGS));
    last.is_some_and(|last| {
        matches!(code.instructions[last].mnemonic(), Bt | Clc | Cmc | Cmp | Popfq | Sahf | Stc | Test)
    })
}

fn straight_line_before(code: &Code, index: usize) -> impl Iterator<Item = usize> {
    let leads_on =
        |&earlier: &usize| code.instructions[earlier].falls_through() && !code.instructions[earlier].is_call();
    (index.saturating_sub(LOOK_BACK)..index).rev().take_while(leads_on)
}

fn live_on_arrival(unit: &Unit, liveness: &Liveness, addresses: &Addresses, index: usize) -> Live {
    let code = &unit.code;
    let lifted = &code.instructions[index];
    let need = liveness.after[unit.graph.block_of(index) as usize];
    let own = if lifted.is_indirect() { unit.decode(index).instruction.op0_register() } else { Register::None };
    let returns = unit.stack.returns_by_jump.binary_search(&index).is_ok();
    // No convention passes a function its own address in %rax, and a table's sum is no argument at all.
    let spent = match lifted.class {
        _ if addresses.translates(unit, index) => false,
        _ if !code.target.adds_base() && own.is_gpr() && own != Register::ESP => true,
        Class::IndirectCall => own == Register::RAX,
        _ => !need.read.has(own) && (lifted.role == Role::Dispatch || (own == Register::RAX && !returns)),
    };
    let assumed = need.assumed - (code.target.scratch() - code.target.argument_in_scratch());
    ((need.read | assumed) - if spent { Live::of(own) } else { Live::NONE }) | code.target.reserved()
}
