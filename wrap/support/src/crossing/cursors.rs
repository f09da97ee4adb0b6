//! Buffers that a call moves through, of which it may use only a little.
//!
//! Copying all of such a buffer for each call would take quadratic time. So output is copied only as far as it was
//! written, and input in one of two ways:
//!
//! - A function that may stop early, such as a decoder, gets it in pieces, and is called again for as long as it wants
//!   more.
//! - Any other gets all of it, and the copy stays in the guest for a call that goes on where this one stopped. If the
//!   program has changed it meanwhile, beyond a first part that is always copied again, the call fails.

use super::context::{Crossing, violation};
use crate::host::{Address, Frame};
use crate::plan::{Cursor, Function, Number, Place, Style};
use crate::state::Staged;
use halite_runtime::{Cage, Error, Ptr, Result, Returned};
use smallvec::SmallVec;

/// The bounds on the first piece of input, which is otherwise as large as the room for output.
const MIN_PIECE: usize = 4 << 10;
const MAX_FIRST_PIECE: usize = 128 << 10;
/// Pieces double up to this size.
const MAX_PIECE: usize = 1 << 20;
/// The most room for output that a guest is given.
const MAX_OUTPUT: usize = 1 << 30;
/// A copy of input that is larger than this is freed once it is used up.
const MAX_IDLE_INPUT: usize = 16 << 20;

/// A cursor during a call.
struct Moving {
    cursor: &'static Cursor,
    /// The program's first unused byte, or null.
    start: Address,
    available: usize,
    /// Whether the program's position is beyond its size, which the library is to refuse.
    is_beyond: bool,
    /// How much has been used.
    done: usize,
    /// Where the guest has the output, or the input that it was last shown.
    guest: u64,
    /// How much the guest was last shown, and how much of that was copied just then.
    shown: usize,
    fresh: usize,
}

impl Crossing<'_> {
    /// Calls the `export` of `function` until it has moved as far as it would natively. `sent` has its arguments.
    pub fn call_moving(&mut self, function: &'static Function, export: u64, sent: &mut Frame) -> Result<Returned> {
        let mut all = SmallVec::<[Moving; 2]>::new();
        function.cursors.iter().for_each(|cursor| _ = self.begin(cursor).map(|each| all.push(each)));
        let mut room = MAX_FIRST_PIECE;
        for output in all.iter_mut().filter(|each| each.cursor.is_output && !each.start.is_null()) {
            (output.guest, room) = (self.scratch(output.available.min(MAX_OUTPUT))?, room.min(output.available));
        }
        let pieces =
            function.pieces.as_ref().filter(|pieces| pieces.when.as_ref().is_none_or(|when| self.holds(when, &[])));
        let substitute = pieces
            .and_then(|pieces| pieces.with.as_ref())
            .map(|(param, value)| (*param, self.count(value, &[]) as u64));
        let (refresh, promised) = (room.max(MIN_PIECE), self.notes().promised);
        let (mut piece, mut earlier) = (if pieces.is_some() { refresh.max(promised) } else { usize::MAX }, None);
        let returned = loop {
            Cage::batch(|| all.iter_mut().try_for_each(|each| self.show_next(function, each, piece, refresh, sent)))?;
            let is_last = all.iter().all(|each| each.cursor.is_output || each.done + each.shown == each.available);
            if let Some((param, value)) = substitute {
                sent.set(
                    function.signature.params[param].words[0],
                    if is_last { self.work.params[param] as u64 } else { value },
                );
            }
            let returned = self.enter(function, export, sent)?;
            let (mut has_moved, mut is_hungry, mut is_full) = (false, true, false);
            for each in &mut all {
                let moved = self.advance(function, each, sent)?;
                has_moved |= moved != 0;
                if each.cursor.is_output { is_full |= moved == each.shown } else { is_hungry &= moved == each.shown }
            }
            let is_final = is_last && substitute.is_some_and(|(param, value)| self.work.params[param] as u64 != value);
            self.note_stop(&all, has_moved, is_final);
            let wants_more = pieces.is_some_and(|pieces| self.holds(&pieces.more, &[])) && !self.has_failed(function);
            if !wants_more || (!has_moved && (is_last || is_full)) {
                // A piece that was not needed says nothing of the call as a whole.
                break earlier.filter(|_| wants_more).unwrap_or(returned);
            } else if is_last || (is_full && !is_hungry) {
                break returned;
            }
            (piece, earlier) =
                (if has_moved { (2 * piece).min(MAX_PIECE.max(piece)) } else { 2 * piece }, Some(returned));
        };
        self.note_result(function, returned);
        all.iter().try_for_each(|each| self.finish(each)).map(|()| returned)
    }

    /// A cursor that lies behind a null pointer does not move.
    #[inline(always)]
    fn begin(&self, cursor: &'static Cursor) -> Option<Moving> {
        let get = |place: Place| match place.offset {
            None => Some(self.work.params[place.param]),
            Some(_) => self.host_place(place).map(|address| address.number(place.number)),
        };
        let position = if let Style::Position(place) = cursor.style { get(place)?.max(0) } else { 0 };
        let (pointer, left) = (Address(get(cursor.pointer)? as u64), get(cursor.size)? - position);
        let start = if pointer.is_null() || left < 0 { Address(0) } else { pointer.plus(position as usize) };
        Some(Moving {
            cursor,
            start,
            available: left.max(0) as usize,
            is_beyond: left < 0,
            done: 0,
            guest: 0,
            shown: 0,
            fresh: 0,
        })
    }

    fn host_place(&self, place: Place) -> Option<Address> {
        Some(Address(self.work.params[place.param] as u64))
            .filter(|base| !base.is_null())
            .map(|base| base.plus(place.offset.unwrap_or(0)))
    }

    /// Points the guest at what comes next.
    fn show_next(
        &self,
        function: &Function,
        each: &mut Moving,
        piece: usize,
        refresh: usize,
        sent: &mut Frame,
    ) -> Result<()> {
        let left = each.available - each.done;
        let pointer = if each.start.is_null() {
            each.shown = left;
            0
        } else if each.cursor.is_output {
            each.shown = each.available.min(MAX_OUTPUT) - each.done;
            each.guest + each.done as u64
        } else {
            each.shown = left.min(piece);
            (each.guest, each.fresh) =
                self.stage(each.start.plus(each.done), each.shown, if each.done == 0 { refresh } else { usize::MAX })?;
            each.guest
        };
        let mut set = |place: Place, value: u64| {
            let word = function.signature.params[place.param].words[0];
            match place.offset {
                None => {
                    sent.set(word, value);
                    Ok(())
                }
                Some(offset) => self.write(sent.get(word) + offset as u64, &value.to_le_bytes()[..place.number.size()]),
            }
        };
        if let Style::Position(place) = each.cursor.style {
            set(place, each.is_beyond.into())?;
        }
        set(each.cursor.pointer, pointer).and_then(|()| set(each.cursor.size, each.shown as u64))
    }

    /// Gives the guest `size` bytes of input. Returns their address, and how many of them were copied now.
    fn stage(&self, start: Address, size: usize, refresh: usize) -> Result<(u64, usize)> {
        if size <= MIN_PIECE || self.object.kind.is_none() {
            let guest = self.scratch(size)?;
            return self.write(guest, start.bytes(size)).map(|()| (guest, size));
        }
        let staged = &mut self.notes().staged;
        if let Some(staged) = staged.as_mut().filter(|staged| staged.resume == Some(start))
            && let Some(skipped) = start.0.checked_sub(staged.start.0).map(|skipped| skipped as usize)
            && skipped <= staged.length
            && skipped + size <= staged.buffer.len()
        {
            let (guest, fresh) = (staged.buffer.ptr().offset() + skipped as u64, refresh.min(size));
            let known = (staged.length - skipped).clamp(fresh, size);
            self.write(guest, start.bytes(fresh))?;
            self.write(guest + known as u64, start.plus(known).bytes(size - known))?;
            staged.length = skipped + size;
            return Ok((guest, if known == fresh { size } else { fresh }));
        }
        // A program whose window slides along its data needs room for that, or each call would start afresh.
        let is_sliding = staged.as_ref().is_some_and(|staged| staged.resume == Some(start));
        let wanted = if is_sliding { size.saturating_mul(2).min(size.max(MAX_OUTPUT)) } else { size };
        let buffer = staged.take().map(|staged| staged.buffer).filter(|buffer| buffer.len() >= wanted);
        let buffer = buffer.map_or_else(|| self.guest.alloc_uncleared(wanted), Ok)?;
        let guest = staged.insert(Staged { buffer, start, length: size, resume: None }).buffer.ptr().offset();
        self.write(guest, start.bytes(size)).map(|()| (guest, size))
    }

    /// Reads and checks how far the guest has moved.
    fn advance(&self, function: &Function, each: &mut Moving, sent: &Frame) -> Result<usize> {
        // The place is in a buffer of the host's, and those have room for a whole word at their end.
        let get = |place: Place| {
            let address = sent.get(function.signature.params[place.param].words[0]) + place.offset.unwrap_or(0) as u64;
            self.guest.read(Ptr::<u64>::new(address)).map(|word| place.number.of_word(word))
        };
        let moved = match each.cursor.style {
            Style::Advances => each.shown as i128 - get(each.cursor.size)?,
            Style::Position(place) => get(place)? - i128::from(each.is_beyond),
            Style::ReplacesSize => get(each.cursor.size)?,
        };
        let limit = if each.start.is_null() { 0 } else { each.shown };
        let moved = usize::try_from(moved).ok().filter(|&moved| moved <= limit);
        let moved = moved.ok_or_else(|| violation("it has moved beyond a buffer"))?;
        if !each.cursor.is_output {
            for offset in (each.fresh..moved).step_by(MAX_FIRST_PIECE) {
                let size = (moved - offset).min(MAX_FIRST_PIECE);
                let taken = self.guest.read_slice(Ptr::<u8>::new(each.guest + offset as u64).slice(size))?;
                if taken != each.start.plus(each.done + offset).bytes(size) {
                    return Err(Error::Usage("input that the library had yet to take has changed between two calls"));
                }
            }
        }
        each.done += moved;
        Ok(moved)
    }

    /// Remembers where the next call may go on, and whether the library `is_final` about how much input is left.
    fn note_stop(&self, all: &[Moving], has_moved: bool, is_final: bool) {
        let Some(input) = all.iter().find(|each| !each.cursor.is_output) else { return };
        let (mut notes, left) = (self.notes(), input.available - input.done);
        notes.promised = if is_final { left } else { 0 };
        notes.staged.take_if(|staged| left == 0 && staged.buffer.len() > MAX_IDLE_INPUT);
        if let Some(staged) = &mut notes.staged {
            let is_current = input.shown > MIN_PIECE && !input.start.is_null();
            staged.resume = (is_current && has_moved && left != 0).then(|| input.start.plus(input.done));
        }
    }

    /// Copies the output, and prepares what the program's cursor is to hold.
    fn finish(&mut self, each: &Moving) -> Result<()> {
        let Moving { cursor, start, available, done, .. } = *each;
        if cursor.is_output && done != 0 {
            if done == MAX_OUTPUT && available > done {
                return Err(Error::Limit("the output of one call (1 GiB)"));
            }
            self.guest.read_into(Ptr::new(each.guest), start.space(done))?;
        }
        self.moved[usize::from(cursor.is_output)] += done;
        let mut change = |place: Place, change: &dyn Fn(u64) -> u64| {
            let address = self.host_place(place).expect("the cursor has begun");
            let number = Number::Unsigned(place.number.size());
            self.work.pending_numbers.push((address, number, change(address.number(number) as u64)));
        };
        match cursor.style {
            Style::Advances => {
                change(cursor.pointer, &|pointer| pointer + done as u64);
                change(cursor.size, &|size| size - done as u64);
            }
            Style::Position(place) => change(place, &|position| position + done as u64),
            Style::ReplacesSize => change(cursor.size, &|_| done as u64),
        }
        Ok(())
    }
}
