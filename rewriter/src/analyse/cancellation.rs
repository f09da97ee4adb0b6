//! Finds the labels by which a C library cancels a thread that waits in a system call.
//!
//! musl, and glibc from 2.41 on, put a global label before the `syscall` and one directly after it. A signal handler
//! compares the interrupted address with both to tell whether the call has taken effect, and may then put a third in its
//! place. That address is a moved one, so the labels must be too, and the second must be the call's very return address.

use crate::program::{Lifted, Marks, Unit};
use crate::read::Address;
use iced_x86::Code;

fn is_global_label(unit: &Unit, address: Address) -> bool {
    unit.code.outline.has(address, Marks::GLOBAL) && unit.code.outline.is_untyped(address)
}

/// Whether `lifted` is a system call that such a label follows.
pub fn is_cancellation_point(unit: &Unit, lifted: &Lifted) -> bool {
    lifted.code == Code::Syscall && is_global_label(unit, lifted.end()) && unit.code.at(lifted.end()).is_some()
}

/// Whether `address` is such a label.
pub fn marks_cancellation_point(unit: &Unit, address: Address) -> bool {
    /// More instructions than any of them lies from the call.
    const REACH: usize = 16;
    let is_labelled = unit.code.outline.has(address, Marks::GLOBAL);
    unit.code.at(address).filter(|_| is_labelled).is_some_and(|index| {
        let mut nearby = unit.code.instructions[index.saturating_sub(REACH)..].iter().take(2 * REACH);
        nearby.any(|lifted| is_cancellation_point(unit, lifted))
    })
}
