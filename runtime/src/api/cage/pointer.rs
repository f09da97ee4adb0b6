//! Pointers that can only ever mean a place in a cage.

use std::fmt;
use std::marker::PhantomData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A pointer to a `T` in a cage: an offset from its base, laid out like a guest's `T *`.
///
/// Any bits are safe, because each access checks them against the cage.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    /// The null pointer, which is never accessible.
    pub const NULL: Self = Self::new(0);

    /// The pointer with this offset.
    pub const fn new(offset: u64) -> Self {
        Self(offset, PhantomData)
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
        Ptr::new(self.0)
    }

    /// The element `index` places on. Overflow gives a pointer that is never accessible.
    pub const fn at(self, index: usize) -> Self {
        Self::new(self.0.saturating_add(byte_size::<T>(index)))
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

    /// The element at `index`, if there is one.
    pub fn get(self, index: usize) -> Option<Ptr<T>> {
        (index < self.len).then(|| self.start.at(index))
    }

    /// The elements in `range`, if they all exist.
    pub fn range(self, range: std::ops::Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.len).then(|| self.start.at(range.start).slice(range.len()))
    }
}

/// The size of `count` elements, saturating at a size that no cage holds.
pub(crate) const fn byte_size<T>(count: usize) -> u64 {
    count.saturating_mul(size_of::<T>()) as u64
}

/// Implements the traits of a plain value for a wrapper, without `derive`'s bounds on its type
/// parameters. `$bits` gives what is compared and printed.
macro_rules! plain_value {
    ($name:ident<$($parameter:ident),*>, $bits:expr) => {
        impl<$($parameter),*> Copy for $name<$($parameter),*> {}

        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($parameter),*> Eq for $name<$($parameter),*> {}

        impl<$($parameter),*> PartialEq for $name<$($parameter),*> {
            fn eq(&self, other: &Self) -> bool {
                $bits(*self) == $bits(*other)
            }
        }

        impl<$($parameter),*> fmt::Debug for $name<$($parameter),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:x?})", stringify!($name), $bits(*self))
            }
        }
    };
}
pub(crate) use plain_value;

plain_value!(Ptr<T>, Ptr::offset);
plain_value!(Slice<T>, |slice: Self| (slice.start.0, slice.len));
