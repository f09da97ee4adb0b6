//! A call from the guest to a function of the program's.
//!
//! The guest chooses only when to make it. Which function runs, and with what user data, is what the program has told
//! the object of the running call, so the guest can neither revive an old callback nor give one another's data.

use super::context::{Crossing, violation};
use super::receive::Receiving;
use super::send::Sending;
use super::{events, files, program};
use crate::host::{Address, Frame, Words};
use crate::plan::Callback;
use crate::state::{Inside, Library, Lock, Object};
use halite_runtime::{Error, Guest, Incoming, Ptr, Result, Returned};
use std::sync::Arc;

impl Crossing<'_> {
    /// The pointer through which the guest calls back, for the type with this `index`.
    pub fn thunk(&self, index: usize) -> Result<u64> {
        let mut thunks = self.inside.thunks.borrow_mut();
        if let Some(&known) = thunks.get(&index) {
            return Ok(known);
        }
        let (library, lock) = (self.library, self.object.sandbox.lock.clone());
        let callback =
            self.guest.callback_raw(move |guest, incoming| answer(library, &lock, index, guest, incoming))?;
        Ok(*thunks.entry(index).or_insert(callback.leak().offset()))
    }

    fn call_back(&mut self, target: (&'static Callback, Address), received: Words) -> Result<Returned> {
        let (callback, signature) = (target.0, &target.0.signature);
        let mut arguments = Frame::zeros(signature);
        self.work.params.resize(signature.params.len(), 0);
        for &index in &callback.order {
            let param = &signature.params[index];
            self.work.params[index] =
                param.first_word(self.receive_value(param, received, &mut arguments, Receiving::Temporaries)?);
        }
        self.check(&callback.ensures)?;
        self.commit();
        let returned = program::run(self.guest, self.inside, self.object, target, arguments.words(), self.listed)?;
        let mut result = Frame::default();
        if let Some(value) = &signature.result {
            self.result = value.first_word(returned.integers[0]);
            self.send_value(value, Words::of_result(&returned), &mut result)?;
        }
        while let Some(output) = self.work.outputs.pop() {
            let layout = self.layout(output.array.element);
            let written = output.host.bytes(self.used(&output)? * layout.size);
            self.send_elements(layout, written, output.guest, Sending::Copies(None))?;
        }
        Ok(result.to_result())
    }
}

#[cold]
fn untimely(callback: &Callback) -> Error {
    violation(format_args!("it has called {} out of turn", callback.name))
}

#[inline(always)]
fn answer(
    library: &'static Library,
    lock: &Lock,
    index: usize,
    guest: &mut Guest,
    incoming: Incoming<'_>,
) -> Result<Returned> {
    let callback = &library.plan.callbacks[index];
    // One of the guest's own threads gets the lock only between calls, when none is active.
    let inside = lock.try_lock().ok_or_else(|| untimely(callback))?;
    let (object, function) = inside.active.take().ok_or_else(|| untimely(callback))?;
    let target = Address(object.notes.get(&inside).word(callback.slot));
    if target.is_null() || !library.plan.functions[function].calls[index] {
        return Err(untimely(callback));
    }

    let (integers, floats, stack) = incoming.into_registers()?;
    let target = (callback, target);
    // After an error the call is over, so it stays inactive, and nothing more can be called back.
    let Some(params) = &callback.event else {
        let returned = answer_any(library, guest, &inside, (&object, function), target, (integers, floats, stack))?;
        inside.active.set(Some((object, function)));
        return Ok(returned);
    };
    let word = events::answer(library, guest, &inside, &object, target, (params, integers))?;
    inside.active.set(Some((object, function)));
    Ok(Returned { integers: [word, 0], floats: [0; 2] })
}

#[inline(never)]
fn answer_any(
    library: &'static Library,
    guest: &mut Guest,
    inside: &Inside,
    call @ (object, _): (&Arc<Object>, usize),
    target @ (callback, _): (&'static Callback, Address),
    (integers, floats, stack): (&[u64; 6], &[u64; 8], Ptr<u64>),
) -> Result<Returned> {
    if callback.is_file {
        // Using a `FILE` may run the program's own code, so the notes are not borrowed meanwhile.
        let mut file = object.notes.get(inside).file.take();
        let word = files::answer(guest, inside, &mut file, *integers);
        object.notes.get(inside).file = file;
        return word.map(|word| Returned { integers: [word as u64, 0], floats: [0; 2] });
    }
    let count = callback.signature.stack_words;
    let stack = if count == 0 { Vec::new() } else { guest.read_slice(stack.slice(count))? };
    Crossing::run(library, guest, inside, call, |it| it.call_back(target, Words { integers, floats, stack: &stack }))
}
