//! Pointers that can only ever mean a place in a cage.

use super::memory::Cage;
use super::origin::Origin;
use super::plain::plain_value;
use super::stored::{FromCage, IntoCage, Raw};
use crate::error::Result;
use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;

/// A pointer to a `T` in a cage: an offset from its base, and where the host got it.
///
/// Any offset is safe, because each access checks it against the cage. Using the pointer in another instance, after a
/// reset, or after its [`crate::Buffer`] is dropped gives [`crate::Error::Foreign`].
pub struct Ptr<T>(u64, pub(crate) Origin, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    /// The null pointer, which is never accessible.
    pub const NULL: Self = Self::new(0);

    /// The pointer with this offset, in whichever cage it is used.
    pub const fn new(offset: u64) -> Self {
        Self::with_origin(offset, Origin::NONE)
    }

    pub(crate) const fn with_origin(offset: u64, origin: Origin) -> Self {
        Self(offset, origin, PhantomData)
    }

    /// The offset from the cage's base.
    pub const fn offset(self) -> u64 {
        self.0
    }

    /// Whether this is [`Ptr::NULL`].
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The same place, as another type.
    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr::with_origin(self.0, self.1)
    }

    /// The element `index` places on. Overflow gives a pointer that is never accessible.
    pub const fn at(self, index: usize) -> Self
    where
        T: FromCage,
    {
        Self::with_origin(self.0.saturating_add(index.saturating_mul(T::SIZE) as u64), self.1)
    }

    /// The `len` elements that start here.
    pub const fn slice(self, len: usize) -> Slice<T> {
        Slice { start: self, len }
    }
}

/// A run of elements in a cage.
pub struct Slice<T> {
    start: Ptr<T>,
    len: usize,
}

impl<T> Slice<T> {
    /// The first element.
    pub const fn ptr(self) -> Ptr<T> {
        self.start
    }

    /// The number of elements.
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T: FromCage> Slice<T> {
    /// The element at `index`, if there is one.
    pub fn get(self, index: usize) -> Option<Ptr<T>> {
        (index < self.len).then(|| self.start.at(index))
    }

    /// The elements in `range`, if they all exist.
    pub fn range(self, range: std::ops::Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.len).then(|| self.start.at(range.start).slice(range.len()))
    }
}

impl<T> FromCage for Ptr<T> {
    type Raw = Raw<Self>;

    #[inline(always)]
    fn from_raw(raw: Raw<Self>, cage: &Cage) -> Self {
        Self::with_origin(raw.0, cage.own_origin())
    }
}

impl<T> IntoCage for Ptr<T> {
    type Raw = Raw<Self>;

    #[inline(always)]
    fn to_raw(&self, cage: &Cage) -> Result<impl Borrow<Raw<Self>>> {
        cage.check_origin(self.1, self.0).map(Raw::<Self>::at)
    }
}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

plain_value!(Ptr<T>, Ptr::offset);
plain_value!(Slice<T>, |slice: Self| (slice.start.0, slice.len));
