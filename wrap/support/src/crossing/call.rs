//! A call from the program.

use super::context::{Crossing, word_at};
use super::objects::{self, Given};
use super::receive::Receiving;
use crate::host::{Address, Allocation, Entry, Frame};
use crate::plan::{
    Action, Array, Facts, Function, Layout, Length, Member, Number, Place, Pointer, Report, Role, Shape, Signature,
};
use crate::state::{Library, Slot};
use halite_runtime::{Error, Result, Returned};
use smallvec::SmallVec;

/// Answers the call of the function with this `number`.
pub fn serve(library: &'static Library, number: usize, entry: &mut Entry) {
    let function = &library.plan.functions[number];
    let arguments = entry.arguments(&function.signature);
    let word = |word: u64| Returned { integers: [word, 0], ..Returned::default() };
    let outcome = match &function.action {
        Action::Call => call(library, number, &arguments),
        Action::Return(value) => {
            Some(word(value.evaluate(&Arguments(params(&function.signature, &arguments)), &[]) as u64))
        }
        Action::Release(param, contents) => {
            let address = Address(arguments.get(function.signature.params[*param].words[0]));
            match contents {
                None => drop(Allocation::take_back(address)),
                Some(_) if address.is_null() => {}
                Some(layout) => release_contents(&library.plan.layouts[*layout], address),
            }
            Some(word(0))
        }
        Action::Unsupported => {
            library.say(&function.name, &"this function is not supported in a sandbox");
            None
        }
    };
    let stored = |place: Place| Address(arguments.get(function.signature.params[place.param].words[0]));
    entry.set_result(outcome.unwrap_or_else(|| match function.error {
        Report::Value(value) => word(value),
        Report::Stored(place, value) if !stored(place).is_null() => {
            stored(place).write(&value.to_le_bytes()[..place.number.size()]);
            word(0)
        }
        Report::Later if matches!(function.action, Action::Call) => word(0),
        _ => {
            library.say(&function.name, &"it cannot report an error, so the program ends");
            std::process::abort()
        }
    }));
}

/// Frees the arrays of the program's struct at `address`, and zeroes it.
fn release_contents(layout: &Layout, address: Address) {
    let this = address.bytes(layout.size).to_vec();
    let is_array =
        |member: &&Member| matches!(member.case(&Arguments(SmallVec::new()), &this), Some(Pointer::Array(_)));
    let arrays = layout.pointers.iter().filter(is_array).map(|member| word_at(&this, member.offset));
    arrays.for_each(|array| drop(Allocation::take_back(Address(array))));
    address.write(&vec![0; layout.size]);
}

/// The first word of each parameter.
#[inline]
fn params(signature: &Signature, arguments: &Frame) -> SmallVec<[i128; 8]> {
    signature.params.iter().map(|param| param.first_word(arguments.get(param.words[0]))).collect()
}

/// The facts of a call that never reaches the guest.
struct Arguments(SmallVec<[i128; 8]>);

impl Facts for Arguments {
    fn param(&self, index: usize) -> i128 {
        self.0[index]
    }

    fn result(&self) -> i128 {
        0
    }

    fn load(&self, address: u64, number: Number) -> i128 {
        Address(address).number(number)
    }

    fn listed(&self) -> i128 {
        0
    }
}

/// Has the guest answer. After a failure its sandbox is dead, and the user has been told.
fn call(library: &'static Library, number: usize, arguments: &Frame) -> Option<Returned> {
    let function = &library.plan.functions[number];
    let mut given = objects::given(&library.plan, function, arguments);
    let chosen = objects::choose(library, function, &mut given).inspect_err(|error| library.say(&function.name, error));
    let outcome = chosen.ok().and_then(|object| {
        let inside = object.sandbox.lock();
        if object.sandbox.has_failed() {
            return None;
        }
        let mark = inside.scratch.borrow().mark();
        let outer = inside.active.replace((!function.calls.is_empty()).then(|| (object.clone(), number)));
        let outcome = inside
            .with_guest(|guest| Crossing::new(library, guest, &inside, &object, number).call(arguments, &mut given));
        inside.active.set(outer);
        inside.scratch.borrow_mut().release(mark);
        if let Err(error) = &outcome {
            object.sandbox.fail().then(|| library.say(&function.name, error));
            objects::abandon(function, &inside, &object);
        }
        outcome.ok()
    });
    if outcome.is_none() {
        clear_outputs(library, function, arguments, &given);
    }
    let has_failed = outcome.is_none_or(|(_, has_failed)| has_failed);
    let is_over = |role| role == Role::Free || (has_failed && matches!(role, Role::New | Role::Copy(_) | Role::Renew));
    given.iter_mut().filter(|each| is_over(each.role)).for_each(objects::end);
    outcome.map(|(returned, _)| returned)
}

/// The program may look at these even after an error, so they must not be left uninitialised.
#[cold]
fn clear_outputs(library: &Library, function: &Function, arguments: &Frame, given: &[Given]) {
    let layouts = &library.plan.layouts;
    for stream in given.iter().filter(|each| each.kind.stream.is_some()) {
        layouts[stream.kind.layout]
            .pointers
            .iter()
            .for_each(|member| stream.address.plus(member.offset).write(&[0; 8]));
    }
    for param in &function.signature.params {
        if let Shape::Layout(layout) = param.shape
            && let (Some(Pointer::Array(array)), &[word]) = (layouts[layout].as_pointer(), &param.words[..])
            && !array.is_read
            && matches!(array.length, Length::One)
            && arguments.get(word) != 0
        {
            Address(arguments.get(word)).write(&vec![0; layouts[array.element].size]);
        }
    }
}

impl Crossing<'_> {
    /// Returns the result, and whether the function has failed in the library's own way.
    fn call(&mut self, arguments: &Frame, given: &mut [Given]) -> Result<(Returned, bool)> {
        let function = &self.library.plan.functions[self.function];
        let export = self.library.exports[self.function].ok_or_else(|| Error::MissingExport(function.name.clone()))?;
        self.params = params(&function.signature, arguments);
        let lent_before = self.prepare_object(function)?;
        let mut sent = Frame::zeros(&function.signature);
        function.signature.params.iter().try_for_each(|param| self.send_value(param, arguments, &mut sent))?;
        for each in given.iter_mut() {
            if let Some(stream) = &each.kind.stream {
                sent.set(function.signature.params[each.param].words[0], self.send_stream(each, stream)?);
            }
        }

        let returned = match function.cursors.is_empty() {
            true => self.enter(function, export, &sent)?,
            false => self.call_moving(function, export, &mut sent)?,
        };

        let has_failed = self.has_failed(function);
        let result = self.collect(function, given, &sent, returned, has_failed)?;
        self.commit();
        if lent_before != 0 {
            let mut seen = 0..;
            self.object
                .notes
                .lock()
                .held
                .retain(|(lender, _)| *lender != Some(self.function) || seen.next() >= Some(lent_before));
        }
        Ok((result, has_failed))
    }

    /// Does what the function does to its object's notes, and returns how many copies it has lent before.
    fn prepare_object(&mut self, function: &Function) -> Result<usize> {
        let filled = function.fills.as_ref().map(|size| self.count(size, &[]));
        let notes = &mut *self.object.notes.lock();
        function.clears.iter().for_each(|&slot| notes.slots[slot] = Slot::Empty);
        if let (Some(staged), []) = (&mut notes.staged, &function.cursors[..]) {
            staged.resume = None;
        }
        if let (Some(filled), (guest, size, Some((stand_in, _)))) = (filled, &mut notes.room) {
            self.write(*guest, stand_in.address().bytes(filled.min(std::mem::take(size))))?;
        }
        Ok(notes.held.iter().filter(|(lender, _)| *lender == Some(self.function)).count())
    }

    /// Runs the guest's function once.
    #[inline]
    pub fn enter(&mut self, function: &Function, export: u64, sent: &Frame) -> Result<Returned> {
        let floats = &sent.floats[..function.signature.float_count];
        let returned = self.guest.call_registers(export, &sent.integers, floats, &sent.stack)?;
        // A call from a callback may have failed.
        if self.object.sandbox.has_failed() {
            return Err(Error::Poisoned);
        }
        self.note_result(function, returned);
        Ok(returned)
    }

    /// An expression sees a pointer only as null or not.
    #[inline]
    pub fn note_result(&mut self, function: &Function, returned: Returned) {
        self.result = match function.signature.result.as_ref().map(|result| result.shape) {
            Some(Shape::Number(number)) => number.of_word(returned.integers[0]),
            _ => (returned.integers[0] != 0).into(),
        };
    }

    #[inline]
    pub fn has_failed(&self, function: &Function) -> bool {
        function.fails.as_ref().is_some_and(|fails| self.holds(fails, &[]))
    }

    /// Checks and converts all that the guest has given. Lengths come before the arrays that they measure.
    fn collect(
        &mut self,
        function: &'static Function,
        given: &[Given],
        sent: &Frame,
        returned: Returned,
        has_failed: bool,
    ) -> Result<Returned> {
        let outputs = std::mem::take(&mut self.outputs);
        let is_simple = |crossing: &Self, array: &Array| {
            matches!(array.length, Length::One) && crossing.layout(array.element).pointers.is_empty()
        };
        for &output in &outputs {
            if is_simple(self, output.array) {
                self.bring_back(output)?;
            }
        }
        for each in given {
            match (&each.kind.stream, &each.object) {
                (Some(stream), _) => {
                    self.receive_stream(each, stream, sent.get(function.signature.params[each.param].words[0]))?
                }
                (None, Some(object)) if each.role != Role::Free => self.show(object)?,
                _ => {}
            }
        }
        if !has_failed {
            for &output in &outputs {
                if !is_simple(self, output.array) {
                    self.bring_back(output)?;
                }
            }
            self.check(&function.ensures)?;
        }
        let mut result = Frame::default();
        if let Some(value) = &function.signature.result {
            self.receive_value(value, &Frame::of_result(returned), &mut result, Receiving::Nothing)?;
        }
        Ok(result.to_result())
    }
}
