//! Values that have one form in the host and another in a cage.

use super::memory::Cage;
use super::plain::plain_value;
use crate::error::Result;
use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A type that can be copied out of a cage: one that is [`FromBytes`], a pointer, or a struct of generated bindings.
pub trait FromCage: Sized {
    /// Its bytes in the cage.
    type Raw: FromBytes;
    /// Its size in the cage.
    const SIZE: usize = size_of::<Self::Raw>();
    /// Its alignment in the cage.
    const ALIGN: usize = align_of::<Self::Raw>();

    /// The value that these bytes of `cage` stand for.
    fn from_raw(raw: Self::Raw, cage: &Cage) -> Self;

    /// The same for many values.
    fn from_raw_vector(raw: Vec<Self::Raw>, cage: &Cage) -> Vec<Self> {
        raw.into_iter().map(|each| Self::from_raw(each, cage)).collect()
    }
}

/// A type that can be copied into a cage: one that is [`IntoBytes`], a pointer, or a struct of generated bindings.
pub trait IntoCage: Sized {
    /// Its bytes in the cage. [`IntoBytes`] rules out padding, which could leak host data.
    type Raw: IntoBytes + Immutable;
    /// Its alignment in the cage.
    const ALIGN: usize = align_of::<Self::Raw>();

    /// Its bytes for `cage`. This fails if it holds a pointer that is not valid there.
    fn to_raw(&self, cage: &Cage) -> Result<impl Borrow<Self::Raw>>;

    /// The `values` themselves, if they have the same form on both sides.
    fn as_raw_slice(_values: &[Self]) -> Option<&[Self::Raw]> {
        None
    }
}

impl<T: FromBytes> FromCage for T {
    type Raw = T;

    #[inline(always)]
    fn from_raw(raw: T, _: &Cage) -> T {
        raw
    }

    #[inline(always)]
    fn from_raw_vector(raw: Vec<T>, _: &Cage) -> Vec<T> {
        raw
    }
}

impl<T: IntoBytes + Immutable> IntoCage for T {
    type Raw = T;

    #[inline(always)]
    fn to_raw(&self, _: &Cage) -> Result<impl Borrow<T>> {
        Ok(self)
    }

    #[inline(always)]
    fn as_raw_slice(values: &[T]) -> Option<&[T]> {
        Some(values)
    }
}

/// The eight bytes of a [`crate::Ptr`] or a [`crate::Func`] as the guest holds it, for a field of a struct that derives
/// [`FromBytes`]. It does not know which instance it belongs to.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Raw<P>(pub(crate) u64, PhantomData<fn() -> P>);

impl<P> Raw<P> {
    /// The null pointer.
    pub const NULL: Self = Self::at(0);

    pub(crate) const fn at(offset: u64) -> Self {
        Self(offset, PhantomData)
    }

    /// The form that `pointer` has in `cage`. This fails if it is not valid there.
    pub fn new(pointer: P, cage: &Cage) -> Result<Self>
    where
        P: IntoCage<Raw = Self>,
    {
        pointer.to_raw(cage).map(|raw| *raw.borrow())
    }

    /// The pointer that this is in `cage`.
    pub fn get(self, cage: &Cage) -> P
    where
        P: FromCage<Raw = Self>,
    {
        P::from_raw(self, cage)
    }
}

plain_value!(Raw<P>, |raw: Self| raw.0);
