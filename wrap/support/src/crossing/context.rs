//! What is known and gathered during one call.

use crate::host::Address;
use crate::plan::{Expression, Facts, Layout, Number};
use crate::state::{Image, Inside, Library, Notes, Object, Output, Work};
use halite_runtime::{Error, Guest, Ptr, Result};
use smallvec::SmallVec;
use std::cell::RefMut;
use std::sync::Arc;

/// The bytes of one value. Most structs fit without an allocation.
pub type Bytes = SmallVec<[u8; 128]>;

pub struct Crossing<'a> {
    pub library: &'static Library,
    pub guest: &'a mut Guest,
    pub inside: &'a Inside,
    /// The object that keeps this call's user data, callbacks and copies.
    pub object: &'a Arc<Object>,
    /// The number of the function that the program has called.
    pub function: usize,
    pub result: i128,
    /// The length of the last list that was received.
    pub listed: Option<usize>,
    /// How much the answer of the function's tracker has grown.
    pub growth: i128,
    /// How many bytes have gone in, and how many have come out.
    pub moved: [usize; 2],
    pub work: &'a mut Work,
}

/// The error for a guest that has not kept to its interface.
#[cold]
pub fn violation(what: impl std::fmt::Display) -> Error {
    Error::host(format!("the library has broken its interface: {what}"))
}

#[inline]
pub fn word_at(bytes: &[u8], offset: usize) -> u64 {
    Number::WORD.of_bytes(&bytes[offset..]) as u64
}

#[inline]
pub fn put_word(bytes: &mut [u8], offset: usize, word: u64) {
    bytes[offset..][..8].copy_from_slice(&word.to_le_bytes());
}

#[inline]
pub fn copy_plain(layout: &Layout, from: &[u8], to: &mut [u8]) {
    layout.plain.iter().for_each(|run| to[run.clone()].copy_from_slice(&from[run.clone()]));
}

/// Checks that the arrays of characters in the guest's value `from` hold strings.
#[inline]
pub fn check_strings(layout: &Layout, from: &[u8]) -> Result<()> {
    let is_whole = layout.strings.iter().all(|array| from[array.clone()].contains(&0));
    if is_whole { Ok(()) } else { Err(violation("a string does not end inside its array")) }
}

/// The size of `count` elements, if a guest could hold them.
#[inline]
pub fn size_of(layout: &Layout, count: usize) -> Result<usize> {
    count.checked_mul(layout.size).filter(|&size| size < 1 << 32).ok_or(Error::Limit("the size of a buffer (4 GiB)"))
}

impl<'a> Crossing<'a> {
    /// Runs `cross` for a call of `function` on `object`, or for one of its callbacks.
    #[inline(always)]
    pub fn run<T>(
        library: &'static Library,
        guest: &mut Guest,
        inside: &Inside,
        (object, function): (&Arc<Object>, usize),
        cross: impl FnOnce(&mut Crossing) -> T,
    ) -> T {
        let mut work = inside.spare_work.borrow_mut().pop().unwrap_or_default();
        let outcome = cross(&mut Crossing {
            library,
            guest,
            inside,
            object,
            function,
            result: 0,
            listed: None,
            growth: 0,
            moved: [0; 2],
            work: &mut work,
        });
        if !library.is_sanitized {
            work.clear();
            inside.spare_work.borrow_mut().push(work);
        }
        outcome
    }

    #[inline]
    pub fn layout(&self, index: usize) -> &'static Layout {
        &self.library.plan.layouts[index]
    }

    #[inline(always)]
    pub fn notes(&self) -> RefMut<'a, Notes> {
        self.object.notes.get(self.inside)
    }

    /// Calls an export on the engine's own behalf. That may not call back, since this crossing has the guest.
    pub fn call_helper(&mut self, name: &str, [first, second]: [u64; 2]) -> Result<u64> {
        let (export, active) = (self.guest.module().export(name)?, self.inside.active.take());
        let called = self.guest.call_registers(export, &[first, second, 0, 0, 0, 0], &[], &[]);
        self.inside.active.set(active);
        called.map(|returned| returned.integers[0])
    }

    #[inline]
    pub fn holds(&self, condition: &Expression, this: &[u8]) -> bool {
        condition.evaluate(self, this) != 0
    }

    /// A negative length is none.
    #[inline]
    pub fn count(&self, length: &Expression, this: &[u8]) -> usize {
        length.evaluate(self, this).clamp(0, usize::MAX as i128) as usize
    }

    #[inline]
    pub fn check(&self, conditions: &[(Expression, String)]) -> Result<()> {
        let broken = conditions.iter().find(|(condition, _)| !self.holds(condition, &[]));
        broken.map_or(Ok(()), |(_, text)| Err(violation(format_args!("`{text}` does not hold"))))
    }

    /// How many elements of `output` have been written.
    pub fn used(&self, output: &Output) -> Result<usize> {
        let used = output.array.used.as_ref().map_or(output.count, |used| self.count(used, &[]));
        if used <= output.count {
            Ok(used)
        } else {
            Err(violation(format_args!("{used} elements in room for {}", output.count)))
        }
    }

    /// Guest memory for the rest of the program's call.
    #[inline]
    pub fn scratch(&self, size: usize) -> Result<u64> {
        self.inside.scratch.borrow_mut().take(self.guest, size)
    }

    /// An image of the guest's bytes as they are, to be recycled.
    #[inline]
    pub fn read(&mut self, address: u64, size: usize) -> Result<Box<Image>> {
        let mut image = self.work.image();
        self.guest.read_onto(Ptr::new(address).slice(size), &mut image.bytes).map(|()| image)
    }

    /// The same for the program's bytes.
    #[inline]
    pub fn read_host(&mut self, address: Address, size: usize) -> Box<Image> {
        let mut image = self.work.image();
        image.bytes.extend_from_slice(address.bytes(size));
        image
    }

    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.guest.write_slice(Ptr::new(address), bytes)
    }

    /// Tells the program what is pending.
    #[inline(always)]
    pub fn commit(&mut self) {
        self.work.pending.iter().for_each(|(address, image)| address.write(&image.bytes));
        self.work.pending_numbers.iter().for_each(|&(address, number, value)| address.set_number(number, value));
        while let Some(gift) = self.work.gifts.pop() {
            std::mem::forget(gift);
        }
    }
}

impl Facts for Crossing<'_> {
    #[inline]
    fn param(&self, index: usize) -> i128 {
        self.work.params[index]
    }

    #[inline]
    fn result(&self) -> i128 {
        self.result
    }

    fn load(&self, address: u64, number: Number) -> i128 {
        if let Some(&(_, _, value)) = self.work.pending_numbers.iter().find(|(place, ..)| place.0 == address) {
            return number.of_word(value);
        }
        let pending = self.work.pending.iter().rev().find_map(|(start, image)| {
            image.bytes.get(address.checked_sub(start.0)? as usize..).filter(|rest| rest.len() >= number.size())
        });
        pending.map_or_else(|| Address(address).number(number), |bytes| number.of_bytes(bytes))
    }

    fn listed(&self) -> i128 {
        self.listed.or_else(|| self.notes().listed).map_or(i128::MAX, |length| length as i128)
    }

    fn growth(&self) -> i128 {
        self.growth
    }
}
