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
use super::passing::{follows_comparison, may_pass, straight_line_before, surely_takes};
use super::verdicts::Addresses;
use crate::program::{Code, Company, Irregular, Marks, Node, Role, Unit};
use halite_assembler::{Class, Conventions, Live};
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};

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
    /// The part of that which is surely an argument, of a function whose address the program is seen to take.
    pub sure_arguments: Live,

    /// The open groups with a label that reads the flags.
    flag_readers: Vec<usize>,
}

/// What the targets of branches between objects expect, in the whole program.
pub struct Expected {
    /// What some of them reload on arrival.
    reloaded: Live,
    /// What some function surely takes as an argument.
    arguments: Live,
    /// Whether the object is rewritten alone, so that nothing says what the others reload.
    is_alone: bool,
    /// Up to two of the groups with a label that reads the flags, with their objects.
    flag_readers: Vec<(u32, usize)>,
}

impl Expected {
    /// `noted` is what objects that are sandboxed already take.
    pub fn new<'a>(parkings: impl Iterator<Item = (u32, &'a Parking)>, noted: Live, company: Company) -> Self {
        let mut all =
            Self { reloaded: noted, arguments: noted, is_alone: company == Company::Unknown, flag_readers: Vec::new() };
        for (number, parking) in parkings {
            all.reloaded |= parking.reloaded;
            all.arguments |= parking.sure_arguments;
            all.flag_readers.extend(parking.flag_readers.iter().map(|&group| (number, group)));
            all.flag_readers.truncate(2);
        }
        all
    }

    /// The flags, if a target in another group may read what arithmetic has left in them before the branch at `index`.
    fn flags_of_arithmetic(&self, unit: &Unit, index: usize) -> Live {
        let (code, start) = (&unit.code, unit.code.instructions[index].start());
        let is_read = self.arguments.meets(Live::FLAGS)
            || (self.flag_readers.iter().any(|&reader| reader != (unit.number, unit.group_at(start)))
                && !code.outline.is_compiled(start));
        let is_set =
            || straight_line_before(code, index).any(|earlier| code.effects[earlier].writes.meets(Live::FLAGS));
        if is_read && is_set() { Live::FLAGS } else { Live::NONE }
    }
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
        let is_seen = |block| company < Company::SandboxedObjects || code.outline.has(start(block), Marks::TAKEN);
        let is_global = |block| company >= Company::SandboxedObjects && code.outline.has(start(block), Marks::GLOBAL);
        let (mut arguments, mut sure_arguments) = (Live::NONE, Live::NONE);
        for (block, live) in entries.filter(|(_, live)| !live.is_empty()) {
            let entry = graph.instructions(block).start;
            let taken = surely_takes(unit, entry);
            let is_exposed = is_global(block) && (!taken.is_empty() || liveness.keeping.contains(&entry));
            sure_arguments |= if verdicts.taken.contains(&start(block)) { taken } else { Live::NONE };

            if is_exposed || (is_seen(block) && is_pointed_at(start(block))) {
                stubs.insert(block, live);
                arguments |= live;
            }
        }
        let mut reloaded = arguments;
        let by_hand = verdicts
            .taken
            .iter()
            .filter(|&&start| !code.outline.is_compiled(start))
            .filter_map(|&start| code.at(start));
        let mut by_hand = by_hand.map(|entry| graph.block_of(entry)).filter(|&block| is_seen(block));
        if code.target.adds_base() && by_hand.any(|block| liveness.before[block as usize].read.has(Register::RAX)) {
            reloaded |= Live::of(Register::RAX);
        }

        let (mut by_hand, mut flag_readers) = (FxHashSet::default(), Vec::new());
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
                let reads_flags = |&label: &Node| liveness.plainly_read(label).meets(Live::FLAGS);
                flag_readers.extend(group.targets.iter().any(reads_flags).then_some(index));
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
            sure_arguments,
            flag_readers,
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
    pub fn at_branch(
        &self,
        unit: &Unit,
        liveness: &Liveness,
        addresses: &Addresses,
        expected: &Expected,
        index: usize,
    ) -> (Live, Live) {
        let (Unit { code, graph, .. }, reloaded) = (unit, expected.reloaded);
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
            parked |= argument | (reloaded & (may_pass(unit, index) | expected.flags_of_arithmetic(unit, index)));
        } else if (Live::REGISTERS - live).pick().is_none() {
            parked |= argument;
        }
        if expected.is_alone && lifted.is_call() {
            parked |= parkable(code, liveness.kept_across_call(unit, graph.block_of(index)));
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
