//! Which registers are live after each instruction of a function.
//!
//! On `nacl64` most memory accesses need a register for their mask, and Cranelift can reserve none but the base.

use crate::decode::Listing;
use crate::function::{Facts, Function};
use halite_assembler::{Class, Effects, Live};
use iced_x86::{Instruction, InstructionInfoFactory, Register};

/// What is live on arrival at another function, in any of Cranelift's conventions.
pub fn into_callee() -> Live {
    Live::ACROSS_CALLS - Live::all_of([Register::RAX, Register::R10])
}

/// For each instruction of `listing`. The flags always count as live.
pub fn live_after(listing: &Listing, function: &Function, facts: &Facts) -> Vec<Live> {
    let instructions = &listing.instructions;
    let factory = &mut InstructionInfoFactory::new();
    let effects: Vec<_> = instructions.iter().map(|instruction| Effects::of(instruction, factory)).collect();
    let local_target = |jump: &Instruction| {
        let following = function.relocations.partition_point(|relocation| u64::from(relocation.offset) < jump.ip());
        let relocation = function.relocations.get(following);
        let leaves = relocation.is_some_and(|relocation| u64::from(relocation.offset) < jump.next_ip());
        instructions.binary_search_by_key(&jump.near_branch_target(), Instruction::ip).ok().filter(|_| !leaves)
    };

    let mut after = vec![Live::FLAGS; instructions.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (index, instruction) in instructions.iter().enumerate().rev() {
            let before = |index: usize| effects.get(index).map_or(Live::NONE, |effects| effects.before(after[index]));
            let live = match Class::of(instruction.code()) {
                Class::Call | Class::IndirectCall => into_callee(),
                Class::Return if !facts.preserves_all => Live::ACROSS_CALLS,
                Class::Return | Class::IndirectJump => Live::ALL,
                Class::Jump => {
                    let is_conditional = instruction.is_jcc_short_or_near();
                    let taken = local_target(instruction).map_or(into_callee(), before);
                    if is_conditional { taken | before(index + 1) } else { taken }
                }
                _ => before(index + 1),
            } | Live::FLAGS;
            has_changed |= std::mem::replace(&mut after[index], live) != live;
        }
    }
    after
}
