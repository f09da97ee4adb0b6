//! Runs one of the program's callbacks, once its arguments have been checked.

use crate::host::{Address, Unwinding, Words};
use crate::plan::Callback;
use crate::state::{Inside, Object, Slot};
use halite_runtime::{Error, Guest, Result, Returned};

/// Calls the `function` that `object` has for `callback`. `listed` is the length of the list among its `arguments`.
#[inline(always)]
pub fn run(
    guest: &mut Guest,
    inside: &Inside,
    object: &Object,
    (callback, function): (&Callback, Address),
    arguments: Words,
    listed: Option<usize>,
) -> Result<Returned> {
    let mut notes = object.notes.get(inside);
    callback.clears.iter().for_each(|&slot| notes.slots[slot] = Slot::Empty);
    let outer = (std::mem::replace(&mut notes.listed, listed), std::mem::replace(&mut notes.is_calling_back, true));
    drop(notes);

    let outcome = inside.lend(guest, || function.call(arguments));

    let mut notes = object.notes.get(inside);
    (notes.listed, notes.is_calling_back) = outer;
    drop(notes);
    match outcome {
        Ok(_) if object.sandbox.has_failed() => Err(Error::Poisoned),
        Ok(returned) => Ok(returned),
        Err(thrown) => Err(unwind(guest, inside, thrown)),
    }
}

/// Keeps what the program has `thrown` until its call ends, and returns the error that makes the guest drop its frames.
/// No call is active, so the guest cannot call back meanwhile.
#[cold]
pub fn unwind(guest: &mut Guest, inside: &Inside, thrown: Unwinding) -> Error {
    inside.thrown.set(Some(thrown));
    guest.throw(Error::Unwound)
}
