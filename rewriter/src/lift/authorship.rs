//! Finds the functions that are declared as a compiler's would be, but that no compiler wrote.
//!
//! Later phases assume less of hand-written code: it may pass anything in any register, and compute with any address.
//! So a false alarm here costs a little speed, and nothing else.

use crate::program::{Certainty, Code, Lifted, Role};
use crate::read::{Address, Text};
use crate::unwind::Unwind;
use halite_assembler::{Class, Conventions, Live};
use iced_x86::Register;

/// Those functions, each with whether it ends in a call, which was taken not to return.
/// `label_calls` are the calls whose targets are not functions.
pub fn find_hand_written(
    code: &Code,
    text: &Text,
    unwind: &Unwind,
    label_calls: &[(Address, Address)],
) -> Vec<(usize, bool)> {
    // An inline retpoline is called too, and has become a jump.
    let is_thunk = |address| {
        code.at(address).is_some_and(|it| code.instructions[it].is_indirect() && code.decode(text, it).changed)
    };
    let by_hand = label_calls.iter().filter(|&&(_, callee)| code.outline.in_extent(callee) && !is_thunk(callee));
    let mut label_callers: Vec<_> = by_hand.map(|&(call, _)| code.outline.function_at(call)).collect();
    label_callers.sort_unstable();

    let (mut found, mut end) = (Vec::new(), 0);
    for function in 0..code.outline.functions.len() {
        let (first, span) = (end, code.outline.span(text, function));
        let next = code.outline.functions.get(function + 1);
        end += code.instructions[first..].partition_point(|it| next.is_none_or(|&next| it.start() < next));
        if !code.outline.is_compiled(span.start) {
            continue;
        }
        let is_meant = |&index: &usize| {
            let lifted = &code.instructions[index];
            lifted.certainty != Certainty::Overlapping && !lifted.is_padding()
        };
        let last = (first..end).rev().find(is_meant).map(|index| &code.instructions[index]);
        let outruns_its_size =
            last.is_some_and(|it| it.role != Role::SectionEnd && !code.outline.in_extent(it.start()));
        let needs_frame = |index: usize| {
            let is_branch = code.instructions[index].is_call() || code.instructions[index].class == Class::Return;
            code.effects[index].writes.meets(code.target.callee_saved()) && !is_branch
        };
        let has_no_rules = code.target.bitness() == 64 && unwind.frame_at(span.start).is_none();
        let breaks_convention = has_no_rules && overwrites_unsaved(code, (first..end).filter(is_meant));
        let hides_its_frame = unwind.declares_no_frame(span) && (first..end).filter(is_meant).any(needs_frame);
        let calls_a_label = label_callers.binary_search(&function).is_ok();
        if outruns_its_size || hides_its_frame || breaks_convention || calls_a_label {
            let ends_in_call = |lifted: &Lifted| lifted.may_not_return() && !code.outline.continues_after(lifted);
            found.push((function, code.instructions[first..end].iter().any(ends_in_call)));
        }
    }
    found
}

/// Whether the first of these instructions to use some register that the caller keeps overwrites it.
fn overwrites_unsaved(code: &Code, mut instructions: impl Iterator<Item = usize>) -> bool {
    let mut unread = code.target.callee_saved() - Live::of(Register::RSP);
    instructions.any(|index| {
        unread = unread - code.effects[index].reads;
        code.effects[index].writes.meets(unread)
    })
}
