//! A call from the program.

use super::context::{Crossing, word_at};
use super::objects::{self, Given};
use super::receive::Receiving;
use crate::host::{Address, Allocation, Entry, Frame, Unwinding, Words};
use crate::plan::{
    Action, Array, Expression, Facts, Function, Layout, Length, Life, Member, Number, Place, Pointer, Report, Role,
    Shape, Signature, Tracker,
};
use crate::state::{Inside, Library, Object, Opened, Room};
use halite_runtime::{Cage, Error, Result, Returned};
use smallvec::SmallVec;
use std::ffi::CStr;
use std::sync::Arc;

/// What a function that is to return a string returns beside an error.
const FAILURE: &CStr = c"the library has failed in its sandbox";

/// Answers the call of the function with this `number`, unless one of the program's callbacks has thrown.
#[inline]
pub fn serve(library: &'static Library, number: usize, entry: &mut Entry) -> Option<Unwinding> {
    let function = &library.plan.functions[number];
    let arguments = entry.arguments(&function.signature);
    let word = |word: u64| Returned { integers: [word, 0], ..Returned::default() };
    let evaluate = |it: &Expression| it.evaluate(&Arguments(params(&function.signature, arguments).collect()), &[]);
    let outcome = match &function.action {
        _ if let Some((_, text)) = function.requires.as_ref().filter(|(condition, _)| evaluate(condition) == 0) => {
            library.say(&function.name, &format_args!("a sandbox supports this function only if `{text}` holds"));
            None
        }
        Action::Call => match call(library, number, arguments) {
            Ok((returned, _)) => Some(returned),
            Err(Stop::Failed) => None,
            Err(Stop::Thrown(thrown)) => return Some(thrown),
        },
        Action::Return(value) => Some(word(evaluate(value) as u64)),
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
    let result = outcome.unwrap_or_else(|| word(report(library, function, arguments)));
    entry.set_result(result);
    None
}

/// Reports a failure in the function's own way, and returns its result.
#[cold]
fn report(library: &Library, function: &Function, arguments: Words) -> u64 {
    let stored = |place: Place| Address(arguments.get(function.signature.params[place.param].words[0]));
    let result = function.signature.result.as_ref().and_then(|result| result.as_pointer(&library.plan));
    let is_string = matches!(
        result,
        Some(Pointer::Array(Array { length: Length::String, life: Some(Life::Static | Life::Kept | Life::Lent), .. }))
    );
    match function.error {
        Report::Value(value) => value,
        Report::Stored(place, value) if is_string || !stored(place).is_null() => {
            if !stored(place).is_null() {
                stored(place).set_number(place.number, value);
            }
            if is_string { Address::of(FAILURE).0 } else { 0 }
        }
        Report::Later if matches!(function.action, Action::Call) => 0,
        _ => {
            library.say(&function.name, &"it cannot report an error, so the program ends");
            std::process::abort()
        }
    }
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
fn params(signature: &Signature, arguments: Words) -> impl Iterator<Item = i128> {
    signature.params.iter().map(move |param| param.first_word(arguments.get(param.words[0])))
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

    fn growth(&self) -> i128 {
        0
    }
}

/// Why a call has no result.
enum Stop {
    /// It could not be made, or its sandbox is dead. The user has been told.
    Failed,
    /// One of the program's callbacks has thrown. The library is as it would be natively.
    Thrown(Unwinding),
}

/// Has the guest answer. Returns the result, and whether the function has failed in the library's own way.
#[inline]
fn call(library: &'static Library, number: usize, arguments: Words) -> Result<(Returned, bool), Stop> {
    let (function, mut given) = (&library.plan.functions[number], SmallVec::new());
    objects::find(&library.plan, function, arguments, &mut given);
    let outcome = match objects::choose(library, function, &mut given) {
        Ok(object) => call_in_sandbox(library, number, arguments, &object, &mut given),
        Err(error) => {
            library.say(&function.name, &error);
            Err(Stop::Failed)
        }
    };
    if let Err(Stop::Failed) = outcome {
        clear_outputs(library, function, arguments, &given);
    }
    let has_failed = !matches!(outcome, Ok((_, false)));
    let is_over = |role| role == Role::Free || (has_failed && matches!(role, Role::New | Role::Copy(_) | Role::Renew));
    given.iter_mut().filter(|each| is_over(each.role)).for_each(objects::end);
    outcome
}

#[inline]
fn call_in_sandbox(
    library: &'static Library,
    number: usize,
    arguments: Words,
    object: &Arc<Object>,
    given: &mut [Given],
) -> Result<(Returned, bool), Stop> {
    let (function, sandbox) = (&library.plan.functions[number], &object.sandbox);
    let inside = sandbox.lock();
    if sandbox.has_failed() {
        return Err(Stop::Failed);
    } else if given.iter().any(|each| is_freed_in_callback(each, &inside)) {
        // A program that has left the callback by `longjmp` does this, and only other objects would miss the sandbox.
        if sandbox.fail() && inside.owned.get() > 1 {
            library.say(&function.name, &"an object was freed before its callback had returned");
        }
        return Err(Stop::Failed);
    }
    let mark = inside.scratch.borrow().mark();
    let outer = inside.active.replace((!function.calls.is_empty()).then(|| (object.clone(), number)));
    let outcome = sandbox.with_guest(&inside, |guest| {
        Crossing::run(library, guest, &inside, (object, number), |it| it.call(arguments, given))
    });
    inside.active.set(outer);
    inside.scratch.borrow_mut().release(mark);
    if !function.calls.is_empty() {
        object.notes.get(&inside).file.take_if(|file| matches!(file, Opened::Path(..)));
    }
    let thrown = inside.thrown.take();
    if let Err(error) = &outcome {
        let is_clean = thrown.is_some() && matches!(error, Error::Unwound);
        (!is_clean && sandbox.fail()).then(|| library.say(&function.name, error));
        objects::abandon(function, &inside, object);
        if sandbox.has_failed() {
            sandbox.reclaim(&inside);
        }
    }
    thrown.map_or(outcome.or(Err(Stop::Failed)), |thrown| Err(Stop::Thrown(thrown)))
}

#[inline]
fn is_freed_in_callback(given: &Given, inside: &Inside) -> bool {
    given.role == Role::Free && given.object.as_ref().is_some_and(|it| it.notes.get(inside).is_calling_back)
}

/// The program may look at these even after an error, so they must not be left uninitialised.
#[cold]
fn clear_outputs(library: &Library, function: &Function, arguments: Words, given: &[Given]) {
    let layouts = &library.plan.layouts;
    for stream in given.iter().filter(|each| each.kind.stream.is_some()) {
        layouts[stream.kind.layout]
            .pointers
            .iter()
            .for_each(|member| stream.address.plus(member.offset).write(&[0; 8]));
    }
    for param in &function.signature.params {
        if let (Some(Pointer::Array(array)), &[word]) = (param.as_pointer(&library.plan), &param.words[..])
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
    fn call(&mut self, arguments: Words, given: &mut [Given]) -> Result<(Returned, bool)> {
        let function = &self.library.plan.functions[self.function];
        let export = self.library.exports[self.function].ok_or_else(|| Error::MissingExport(function.name.clone()))?;
        params(&function.signature, arguments).for_each(|word| self.work.params.push(word));
        let mut sent = Frame::zeros(&function.signature);
        let clear = |&slot: &usize| (slot, std::mem::take(&mut self.notes().slots[slot]));
        let cleared = Vec::from_iter(function.clears.iter().map(clear));
        let lent_before = Cage::batch(|| -> Result<usize> {
            let lent_before = self.prepare_object(function)?;
            function.signature.params.iter().try_for_each(|param| self.send_value(param, arguments, &mut sent))?;
            for each in given.iter_mut() {
                if let Some(stream) = &each.kind.stream {
                    sent.set(function.signature.params[each.param].words[0], self.send_stream(each, stream)?);
                }
            }
            Ok(lent_before)
        })?;

        let returned = match &function.tracks {
            Some(tracker) if self.object.kind.is_some() => self.call_tracking(function, export, &sent, tracker)?,
            _ if function.cursors.is_empty() => self.enter(function, export, &sent)?,
            _ => self.call_moving(function, export, &mut sent)?,
        };

        let has_failed = self.has_failed(function);
        if has_failed {
            cleared.into_iter().rev().for_each(|(slot, content)| self.notes().slots[slot] = content);
        }
        let result = Cage::batch(|| self.collect(function, given, &sent, returned, has_failed))?;
        if function.refuses.as_ref().is_some_and(|refuses| self.holds(refuses, &[])) {
            self.spare_objects(given)?;
        }
        self.commit();
        if lent_before != 0 {
            self.notes().end_loans(self.function, lent_before);
        }
        if !function.calls.is_empty() && !has_failed {
            self.take_descriptor(function);
        }
        Ok((result, has_failed))
    }

    /// Makes the library the owner of a descriptor that it was given. If it was to make an object, it must have.
    fn take_descriptor(&self, function: &Function) {
        let (params, notes) = (&function.signature.params, &mut *self.notes());
        if let Some(Opened::Descriptor(descriptor)) = &mut notes.file
            && (function.makes.is_none() || notes.is_owned)
        {
            descriptor.is_owned |= params.iter().any(|it| matches!(it.shape, Shape::Descriptor { is_owned: true, .. }));
        }
    }

    /// Does what the function does to its object's notes, and returns how many copies it has lent before.
    fn prepare_object(&mut self, function: &Function) -> Result<usize> {
        let filled = function.fills.as_ref().map(|size| self.count(size, &[]));
        let notes = &mut *self.notes();
        if let (Some(staged), []) = (&mut notes.staged, &function.cursors[..]) {
            staged.resume = None;
        }
        if let (Some(filled), Some(Room { guest, stand_in, unused, .. })) = (filled, &mut notes.room) {
            let filled = filled.min(unused.len());
            self.write(*guest + unused.start as u64, stand_in.address().plus(unused.start).bytes(filled))?;
            unused.start += filled;
        }
        Ok(notes.loans_of(self.function))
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

    /// Runs the guest's function between two calls of its `tracker`.
    fn call_tracking(&mut self, function: &Function, export: u64, sent: &Frame, tracker: &Tracker) -> Result<Returned> {
        let object = self.notes().address;
        let before = self.call_helper(&tracker.name, [object, 0])?;
        let returned = self.enter(function, export, sent)?;
        let after = self.call_helper(&tracker.name, [object, 0])?;
        self.growth = tracker.result.of_word(after) - tracker.result.of_word(before);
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
        self.bring_back_all(true)?;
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
            self.bring_back_all(false)?;
            self.check(&function.ensures)?;
        }
        let mut result = Frame::default();
        if let Some(value) = &function.signature.result {
            self.receive_value(value, Words::of_result(&returned), &mut result, Receiving::Nothing)?;
        }
        Ok(result.to_result())
    }

    /// Brings back the outputs that are one element without pointers, or else the others.
    #[inline]
    fn bring_back_all(&mut self, are_simple: bool) -> Result<()> {
        for index in 0..self.work.outputs.len() {
            let output = self.work.outputs[index];
            let has_pointers = !self.layout(output.array.element).pointers.is_empty();
            if (matches!(output.array.length, Length::One) && !has_pointers) == are_simple {
                self.bring_back(output)?;
            }
        }
        Ok(())
    }
}
