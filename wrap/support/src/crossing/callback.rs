//! A call from the guest to a function of the program's.
//!
//! The guest chooses only when to make it. Which function runs, and with what user data, is what the program has told
//! the object of the running call, so the guest can neither revive an old callback nor give one another's data.

use super::context::{Crossing, violation};
use super::files;
use super::receive::Receiving;
use super::send::Sending;
use crate::host::{Address, File, Frame};
use crate::plan::Callback;
use crate::state::{Library, Sandbox, Slot};
use halite_runtime::{Error, Guest, Incoming, Result, Returned};
use std::sync::{Arc, Weak};

impl Crossing<'_> {
    /// The pointer through which the guest calls back, for the type with this `index`.
    pub fn thunk(&self, index: usize) -> Result<u64> {
        let mut thunks = self.inside.thunks.borrow_mut();
        if let Some(&known) = thunks.get(&index) {
            return Ok(known);
        }
        let (library, sandbox) = (self.library, Arc::downgrade(&self.object.sandbox));
        let callback =
            self.guest.callback_raw(move |guest, incoming| answer(library, &sandbox, index, guest, incoming))?;
        Ok(*thunks.entry(index).or_insert(callback.leak().offset()))
    }

    fn call_back(&mut self, callback: &'static Callback, function: Address, received: &Frame) -> Result<Returned> {
        let (signature, listed) = (&callback.signature, self.object.notes.lock().listed.take());
        let mut arguments = Frame::zeros(signature);
        self.params.resize(signature.params.len(), 0);
        for &index in &callback.order {
            let param = &signature.params[index];
            self.receive_value(param, received, &mut arguments, Receiving::Temporaries)?;
            self.params[index] = param.first_word(arguments.get(param.words[0]));
        }
        self.check(&callback.ensures)?;
        self.commit();
        callback.clears.iter().for_each(|&slot| self.object.notes.lock().slots[slot] = Slot::Empty);

        let returned = Frame::of_result(self.inside.lend(self.guest, || function.call(&arguments)));

        self.object.notes.lock().listed = listed;
        if self.object.sandbox.has_failed() {
            return Err(Error::Poisoned);
        }
        let mut result = Frame::default();
        if let Some(value) = &signature.result {
            self.result = value.first_word(returned.integers[0]);
            self.send_value(value, &returned, &mut result)?;
        }
        while let Some(output) = self.outputs.pop() {
            let layout = self.layout(output.array.element);
            let written = output.host.bytes(self.used(&output)? * layout.size);
            self.send_elements(layout, written, output.guest, Sending::Copies(None))?;
        }
        Ok(result.to_result())
    }
}

fn answer(
    library: &'static Library,
    sandbox: &Weak<Sandbox>,
    index: usize,
    guest: &mut Guest,
    incoming: Incoming<'_>,
) -> Result<Returned> {
    let callback = &library.plan.callbacks[index];
    let untimely = || violation(format_args!("it has called {} out of turn", callback.name));
    let sandbox = sandbox.upgrade().ok_or_else(untimely)?;
    let inside = sandbox.lock_again().ok_or_else(untimely)?;
    let (object, function) = inside.active.take().ok_or_else(untimely)?;
    inside.active.set(Some((object.clone(), function)));
    let target = Address(object.notes.lock().word(callback.slot));
    if target.is_null() || !library.plan.functions[function].calls.contains(&index) {
        return Err(untimely());
    }

    let (integers, floats, stack) = incoming.into_registers()?;
    if callback.is_file {
        return files::answer(guest, File(target), integers)
            .map(|word| Returned { integers: [word, 0], floats: [0; 2] });
    }
    let mut received = Frame { integers, floats, ..Frame::zeros(&callback.signature) };
    if !received.stack.is_empty() {
        guest.read_into(stack, &mut received.stack)?;
    }
    Crossing::new(library, guest, &inside, &object, function).call_back(callback, target, &received)
}
