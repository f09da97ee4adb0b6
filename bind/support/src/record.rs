//! Structs and unions: their fields through a pointer, and copies of the whole.
//!
//! A copy is converted field by field, so its pointers know their instance, and no padding of the host's enters a cage.

use crate::pointers::Pointer;
use halite_runtime::zerocopy::IntoBytes;
use halite_runtime::{Buffer, Cage, Error, Func, Ptr, Raw, Result, Value};
use std::marker::PhantomData;

/// The type of a field. Each method takes the bytes from the field's start on.
pub trait Member: Copy {
    /// Its size in the guest.
    const BYTES: usize;
    /// The value whose bytes are zeros.
    const ZERO: Self;
    /// The value that these bytes of `cage` stand for.
    fn decode(bytes: &[u8], cage: &Cage) -> Self;
    /// Writes its bytes for `cage`.
    fn encode(&self, bytes: &mut [u8], cage: &Cage) -> Result<()>;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Member for $type {
            const BYTES: usize = size_of::<Self>();
            const ZERO: Self = 0 as Self;

            #[inline]
            fn decode(bytes: &[u8], _: &Cage) -> Self {
                Self::from_le_bytes(*bytes.first_chunk().expect("a field lies inside its record"))
            }

            #[inline]
            fn encode(&self, bytes: &mut [u8], _: &Cage) -> Result<()> {
                bytes[..Self::BYTES].copy_from_slice(&self.to_le_bytes());
                Ok(())
            }
        }
    )*};
}

impl Member for bool {
    const BYTES: usize = 1;
    const ZERO: Self = false;

    fn decode(bytes: &[u8], _: &Cage) -> Self {
        bytes[0] != 0
    }

    fn encode(&self, bytes: &mut [u8], cage: &Cage) -> Result<()> {
        u8::from(*self).encode(bytes, cage)
    }
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64, usize, f32, f64);

macro_rules! pointers {
    ($($type:ident<$($parameter:ident),*>),*) => {$(
        impl<$($parameter: 'static),*> Member for $type<$($parameter),*> {
            const BYTES: usize = 8;
            const ZERO: Self = Self::NULL;

            #[inline]
            fn decode(bytes: &[u8], cage: &Cage) -> Self {
                Self::from_bits(u64::decode(bytes, cage)).adopt(cage)
            }

            #[inline]
            fn encode(&self, bytes: &mut [u8], cage: &Cage) -> Result<()> {
                Raw::new(*self, cage).map(|raw| bytes[..8].copy_from_slice(raw.as_bytes()))
            }
        }
    )*};
}

pointers!(Ptr<T>, Func<P, R>);

impl<T: Member, const N: usize> Member for [T; N] {
    const BYTES: usize = T::BYTES * N;
    const ZERO: Self = [T::ZERO; N];

    fn decode(bytes: &[u8], cage: &Cage) -> Self {
        std::array::from_fn(|index| T::decode(&bytes[index * T::BYTES..], cage))
    }

    fn encode(&self, bytes: &mut [u8], cage: &Cage) -> Result<()> {
        self.iter().enumerate().try_for_each(|(index, element)| element.encode(&mut bytes[index * T::BYTES..], cage))
    }
}

/// Where a bit-field of type `T` lies: its first bit, and its width.
#[derive(Clone, Copy, Debug)]
pub struct Bits<T>(usize, u32, PhantomData<T>);

impl<T: Value + Into<i128>> Bits<T> {
    /// The `width` bits from `start` on.
    pub const fn new(start: usize, width: u32) -> Self {
        Self(start, width, PhantomData)
    }

    /// Reads the field from the bytes of its record.
    pub fn get(self, record: &[u8]) -> T {
        let is_signed = T::from_bits(u64::MAX).into() < 0;
        let top = self.window(record) << (128 - self.shift() - self.1);
        T::from_bits(if is_signed { (top as i128 >> (128 - self.1)) as u64 } else { (top >> (128 - self.1)) as u64 })
    }

    /// Changes the field in the bytes of its record, if the `value` fits.
    pub fn set(self, record: &mut [u8], value: T) -> Result<()> {
        let mask = ((1 << self.1) - 1) << self.shift();
        let window = self.window(record) & !mask | u128::from(value.into_bits()) << self.shift() & mask;
        let (bytes, alone) = (&window.to_le_bytes()[..self.range().len()], Self::new(self.shift() as usize, self.1));
        if alone.get(bytes).into() != value.into() {
            return Err(Error::Usage("the value does not fit the bit-field"));
        }
        record[self.range()].copy_from_slice(bytes);
        Ok(())
    }

    /// The field of the record at `start`.
    pub fn within<R>(self, start: Ptr<R>) -> BitField<T> {
        BitField { start: start.cast::<u8>().at(self.0 / 8), bits: Self::new(self.0 % 8, self.1) }
    }

    fn shift(self) -> u32 {
        self.0 as u32 % 8
    }

    fn range(self) -> std::ops::Range<usize> {
        self.0 / 8..(self.0 + self.1 as usize).div_ceil(8)
    }

    fn window(self, record: &[u8]) -> u128 {
        record[self.range()].iter().rev().fold(0, |window, &byte| window << 8 | u128::from(byte))
    }
}

/// A bit-field in a cage, to which C has no pointer.
#[derive(Clone, Copy, Debug)]
pub struct BitField<T> {
    start: Ptr<u8>,
    bits: Bits<T>,
}

impl<T: Value + Into<i128>> BitField<T> {
    /// Reads it.
    pub fn get(self, cage: &Cage) -> Result<T> {
        self.bytes(cage).map(|bytes| self.bits.get(&bytes))
    }

    /// Writes it. A value that does not fit is an error.
    pub fn set(self, cage: &Cage, value: T) -> Result<()> {
        let mut bytes = self.bytes(cage)?;
        self.bits.set(&mut bytes, value)?;
        cage.write_slice(self.start, &bytes)
    }

    fn bytes(self, cage: &Cage) -> Result<Vec<u8>> {
        cage.read_slice(self.start.slice(self.bits.range().end))
    }
}

/// What has accessors for the fields of a `T`: a pointer to one, or a buffer that starts with one.
pub trait Fields<T> {
    /// The pointer to the record.
    fn record_start(&self) -> Ptr<T>;
}

impl<T> Fields<T> for Ptr<T> {
    #[inline(always)]
    fn record_start(&self) -> Ptr<T> {
        *self
    }
}

impl<T> Fields<T> for Buffer<T> {
    #[inline(always)]
    fn record_start(&self) -> Ptr<T> {
        self.pointer()
    }
}

/// Defines a struct or union of generated bindings, and the trait that has an accessor for each of its fields.
#[doc(hidden)]
#[macro_export]
macro_rules! record {
    (struct $name:ident: $fields:ident, size $size:literal, align $align:literal $(, passed in $classes:tt)? {
        $($field:ident: $type:ty = $kind:ident $place:tt,)*
    }) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name { $(pub $field: $type,)* }

        impl $crate::support::Member for $name {
            const BYTES: usize = $size;
            const ZERO: Self = Self { $($field: <$type as $crate::support::Member>::ZERO,)* };

            #[inline]
            fn decode(__bytes: &[u8], __cage: &$crate::Cage) -> Self {
                Self { $($field: $crate::record!(@get $kind $place $type, __bytes, __cage),)* }
            }

            #[inline]
            fn encode(&self, __bytes: &mut [u8], __cage: &$crate::Cage) -> $crate::Result<()> {
                $($crate::record!(@set $kind $place $type, __bytes, __cage, self.$field)?;)*
                Ok(())
            }
        }

        $crate::record!(@common $name $fields $size $align [$($classes)?] $($field $type, $kind $place)*);
    };

    (union $name:ident: $fields:ident, size $size:literal, align $align:literal $(, passed in $classes:tt)? {
        $($field:ident, $setter:ident: $type:ty = $kind:ident $place:tt,)*
    }) => {
        #[derive(Clone, Copy, Debug)]
        pub struct $name { bytes: [u8; $size] }

        impl $name {$(
            pub fn $field(&self, __cage: &$crate::Cage) -> $type {
                $crate::record!(@get $kind $place $type, &self.bytes, __cage)
            }

            pub fn $setter(&mut self, __cage: &$crate::Cage, __value: $type) -> $crate::Result<()> {
                $crate::record!(@set $kind $place $type, &mut self.bytes, __cage, __value)
            }
        )*}

        impl $crate::support::Member for $name {
            const BYTES: usize = $size;
            const ZERO: Self = Self { bytes: [0; $size] };

            #[inline]
            fn decode(__bytes: &[u8], __cage: &$crate::Cage) -> Self {
                Self { bytes: $crate::support::Member::decode(__bytes, __cage) }
            }

            #[inline]
            fn encode(&self, __bytes: &mut [u8], __cage: &$crate::Cage) -> $crate::Result<()> {
                $crate::support::Member::encode(&self.bytes, __bytes, __cage)
            }
        }

        $crate::record!(@common $name $fields $size $align [$($classes)?] $($field $type, $kind $place)*);
    };

    (@common $name:ident $fields:ident $size:literal $align:literal [$([$($class:ident),*])?]
        $($field:ident $type:ty, $kind:ident $place:tt)*
    ) => {
        impl $name {
            pub const SIZE: usize = $size;
            pub const ALIGN: usize = $align;
        }

        impl Default for $name {
            fn default() -> Self {
                <Self as $crate::support::Member>::ZERO
            }
        }

        impl $crate::FromCage for $name {
            type Raw = [u8; $size];
            const ALIGN: usize = $align;

            fn from_raw(__bytes: [u8; $size], __cage: &$crate::Cage) -> Self {
                $crate::support::Member::decode(&__bytes, __cage)
            }
        }

        impl $crate::IntoCage for $name {
            type Raw = [u8; $size];
            const ALIGN: usize = $align;

            fn to_raw(&self, __cage: &$crate::Cage) -> $crate::Result<impl ::core::borrow::Borrow<[u8; $size]>> {
                let mut __bytes = [0; $size];
                $crate::support::Member::encode(self, &mut __bytes, __cage).map(|()| __bytes)
            }
        }

        $(impl $crate::support::Passed for $name {
            const CLASSES: &'static [$crate::support::Class] = &[$($crate::support::Class::$class),*];
            const ALIGN: usize = $align;
        })?

        pub trait $fields: $crate::support::Fields<$name> {
            $($crate::record!(@accessor $field $kind $place $type);)*
        }

        impl $fields for $crate::Ptr<$name> {}
        impl $fields for $crate::Buffer<$name> {}
    };

    (@get at ($offset:literal) $type:ty, $bytes:expr, $cage:expr) => {
        <$type as $crate::support::Member>::decode(&$bytes[$offset..], $cage)
    };
    (@get bits $place:tt $type:ty, $bytes:expr, $cage:expr) => {
        $crate::support::Bits::<$type>::new $place.get($bytes)
    };
    (@set at ($offset:literal) $type:ty, $bytes:expr, $cage:expr, $value:expr) => {
        <$type as $crate::support::Member>::encode(&$value, &mut $bytes[$offset..], $cage)
    };
    (@set bits $place:tt $type:ty, $bytes:expr, $cage:expr, $value:expr) => {
        $crate::support::Bits::<$type>::new $place.set($bytes, $value)
    };
    (@accessor $field:ident at ($offset:literal) $type:ty) => {
        #[inline(always)]
        fn $field(&self) -> $crate::Ptr<$type> {
            $crate::support::Fields::record_start(self).cast::<u8>().at($offset).cast()
        }
    };
    (@accessor $field:ident bits $place:tt $type:ty) => {
        fn $field(&self) -> $crate::BitField<$type> {
            $crate::support::Bits::new $place.within($crate::support::Fields::record_start(self))
        }
    };
}
