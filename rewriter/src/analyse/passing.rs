//! Looks at the code on both sides of a branch for signs that it passes `%r11` or the flags.

use crate::program::{Certainty, Code, Unit};
use halite_assembler::{Class, Conventions, Live};
use iced_x86::{Mnemonic, Register};

/// How far to look, in instructions.
const REACH: usize = 64;

/// What the code at `entry` uses of `%r11` and the flags at once, before any call or jump that is always taken. Saving
/// them on the stack is no use of them.
pub fn surely_takes(unit: &Unit, entry: usize) -> Live {
    let code = &unit.code;
    let line =
        std::iter::successors(Some(entry), |&index| code.next(index).filter(|_| !code.instructions[index].is_call()));
    let (mut unset, mut read) = (code.target.scratch() - code.target.argument_in_scratch(), Live::NONE);
    for index in line.take(REACH) {
        let saves = || {
            let instruction = unit.decode(index).instruction;
            let is_on_stack = matches!(instruction.memory_base(), Register::RSP | Register::RBP);
            instruction.stack_pointer_increment() < 0 || (instruction.mnemonic() == Mnemonic::Mov && is_on_stack)
        };
        let effects = code.effects[index];
        if effects.reads.meets(unset) && !saves() {
            read |= effects.reads & unset;
        }
        unset = unset - effects.writes;
    }
    read
}

/// Whether the code plainly relies on `%r11` or the flags after the call at `index`. Liveness alone raises false alarms,
/// as where a compiler copies a variable that has no value yet.
pub fn surely_keeps(unit: &Unit, index: usize) -> bool {
    let (code, call) = (&unit.code, &unit.code.instructions[index]);
    let read = code.next(index).map_or(Live::NONE, |next| surely_takes(unit, next));
    let is_set = || straight_line_before(code, index).any(|earlier| code.effects[earlier].writes.meets(read));
    call.is_call()
        && call.certainty == Certainty::Sure
        && (read.meets(Live::FLAGS) || (!read.is_empty() && (is_set() || !code.outline.is_compiled(call.start()))))
}

/// Whether some branch that leaves its function through a pointer may mean to pass `%r11` or the flags.
pub fn passes_through_pointer(unit: &Unit) -> bool {
    let Unit { code, graph, unwind, .. } = unit;
    (0..graph.block_count()).map(|block| graph.last(block)).any(|index| {
        let lifted = &code.instructions[index];
        lifted.is_indirect()
            && (lifted.is_call() || graph.may_leave(code, unwind, index))
            && !may_pass(unit, index).is_empty()
    })
}

/// The part of `%r11` and the flags that the branch at `index` may mean to pass. A compiler passes neither, so code that
/// looks like a compiler's must have just set them.
pub fn may_pass(unit: &Unit, index: usize) -> Live {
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
pub fn follows_comparison(unit: &Unit, index: usize) -> bool {
    use Mnemonic::{Bt, Clc, Cmc, Cmp, Popfq, Sahf, Stc, Test};
    let code = &unit.code;
    let last = straight_line_before(code, index)
        .find(|&it| (code.effects[it].writes | code.effects[it].reads).meets(Live::FLAGS));
    last.is_some_and(|last| {
        matches!(code.instructions[last].mnemonic(), Bt | Clc | Cmc | Cmp | Popfq | Sahf | Stc | Test)
    })
}

pub fn straight_line_before(code: &Code, index: usize) -> impl Iterator<Item = usize> {
    let leads_on =
        |&earlier: &usize| code.instructions[earlier].falls_through() && !code.instructions[earlier].is_call();
    (index.saturating_sub(REACH)..index).rev().take_while(leads_on)
}
