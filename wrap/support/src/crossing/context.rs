//! What is known and gathered during one call.

use crate::host::{Address, Allocation};
use crate::plan::{Array, Expression, Facts, Layout, Number};
use crate::state::{Inside, Library, Object};
use halite_runtime::{Error, Guest, Ptr, Result};
use smallvec::SmallVec;
use std::ops::RangeInclusive;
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
    /// Each parameter's first word, as the program sees it.
    pub params: SmallVec<[i128; 8]>,
    pub result: i128,
    /// The arrays that the other side writes, to be brought back afterwards.
    pub outputs: SmallVec<[Output; 3]>,
    /// Each array that was sent, and the addresses of its copy up to its end.
    pub spans: SmallVec<[(Address, RangeInclusive<u64>); 4]>,
    /// What the program will be told if every check passes. Expressions see it already.
    pub pending: SmallVec<[(Address, Bytes); 2]>,
    /// The same for single numbers, which go on top.
    pub pending_numbers: SmallVec<[(Address, Number, u64); 4]>,
    /// Copies that end with this call.
    pub temporaries: SmallVec<[Vec<u8>; 4]>,
    /// Copies that are the program's if every check passes.
    pub gifts: Vec<Allocation>,
    /// How many bytes have gone in, and how many have come out.
    pub moved: [usize; 2],
}

/// An array that the side which was called may write.
#[derive(Clone, Copy)]
pub struct Output {
    pub array: &'static Array,
    pub host: Address,
    pub guest: u64,
    pub count: usize,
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

/// The size of `count` elements, if a guest could hold them.
#[inline]
pub fn size_of(layout: &Layout, count: usize) -> Result<usize> {
    count.checked_mul(layout.size).filter(|&size| size < 1 << 32).ok_or(Error::Limit("the size of a buffer (4 GiB)"))
}

impl<'a> Crossing<'a> {
    #[inline]
    pub fn new(
        library: &'static Library,
        guest: &'a mut Guest,
        inside: &'a Inside,
        object: &'a Arc<Object>,
        function: usize,
    ) -> Self {
        Self {
            library,
            guest,
            inside,
            object,
            function,
            params: SmallVec::new(),
            result: 0,
            outputs: SmallVec::new(),
            spans: SmallVec::new(),
            pending: SmallVec::new(),
            pending_numbers: SmallVec::new(),
            temporaries: SmallVec::new(),
            gifts: Vec::new(),
            moved: [0; 2],
        }
    }

    #[inline]
    pub fn layout(&self, index: usize) -> &'static Layout {
        &self.library.plan.layouts[index]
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

    /// `size` is the program's or the plan's, not the guest's.
    #[inline]
    pub fn read(&self, address: u64, size: usize) -> Result<Bytes> {
        let mut bytes = Bytes::from_elem(0, size);
        self.guest.read_into(Ptr::new(address), &mut bytes).map(|()| bytes)
    }

    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.guest.write_slice(Ptr::new(address), bytes)
    }

    /// Tells the program what is pending.
    #[inline]
    pub fn commit(&mut self) {
        self.pending.iter().for_each(|(address, bytes)| address.write(bytes));
        self.pending_numbers
            .iter()
            .for_each(|(address, number, value)| address.write(&value.to_le_bytes()[..number.size()]));
        std::mem::take(&mut self.gifts).into_iter().for_each(std::mem::forget);
    }
}

impl Facts for Crossing<'_> {
    #[inline]
    fn param(&self, index: usize) -> i128 {
        self.params[index]
    }

    #[inline]
    fn result(&self) -> i128 {
        self.result
    }

    fn load(&self, address: u64, number: Number) -> i128 {
        if let Some(&(_, _, value)) = self.pending_numbers.iter().find(|(place, ..)| place.0 == address) {
            return number.of_word(value);
        }
        let pending = self.pending.iter().rev().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(start.0)? as usize..).filter(|rest| rest.len() >= number.size())
        });
        pending.map_or_else(|| Address(address).number(number), |bytes| number.of_bytes(bytes))
    }

    fn listed(&self) -> i128 {
        self.object.notes.lock().listed.map_or(i128::MAX, |length| length as i128)
    }
}
