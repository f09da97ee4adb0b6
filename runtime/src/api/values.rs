//! Rust values as arguments and results, in the System V calling convention.

use super::cage::{Cage, Handle, Ptr};
use crate::core::crossing::{Arguments, Cdecl, Returned};
use crate::core::sandbox::Received;
use crate::error::Result;

/// A type that fits one register.
///
/// Bits from a guest are arbitrary, so [`Value::from_bits`] must accept them all.
pub trait Value: Copy + 'static {
    /// Whether it travels in a vector register.
    const IS_FLOAT: bool = false;
    /// How a `nacl32` guest holds it.
    const CDECL: Cdecl = if Self::IS_FLOAT { Cdecl::Double } else { Cdecl::Word };
    /// The register's content.
    fn into_bits(self) -> u64;
    /// The value in a register.
    fn from_bits(bits: u64) -> Self;
}

macro_rules! value {
    ($(impl[$($generics:tt)*])? for $type:ty, $cdecl:ident, $into:expr, $from:expr) => {
        impl$(<$($generics)*>)? Value for $type {
            const IS_FLOAT: bool = matches!(Cdecl::$cdecl, Cdecl::Float | Cdecl::Double);
            const CDECL: Cdecl = Cdecl::$cdecl;

            #[inline(always)]
            fn into_bits(self) -> u64 {
                $into(self)
            }

            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                $from(bits)
            }
        }
    };
}

macro_rules! integers {
    ($cdecl:ident: $($type:ty),*) => { $(value!(for $type, $cdecl, |value| value as u64, |bits| bits as $type);)* };
}

integers!(Word: i8, u8, i16, u16, i32, u32, usize);
integers!(SignedWord: isize);
integers!(Wide: i64, u64);
value!(for bool, Word, u64::from, |bits| bits as u8 != 0);
value!(for f64, Double, f64::to_bits, f64::from_bits);
value!(for f32, Float, |value: f32| value.to_bits().into(), |bits| f32::from_bits(bits as u32));
value!(impl[T: 'static] for Ptr<T>, Word, Ptr::offset, Ptr::new);
value!(impl[T: 'static] for Handle<T>, Word, |handle: Self| handle.bits().into(), |bits| Handle::new(bits as u32));

/// One argument of a call whose signature is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// An integer, pointer or handle, extended to 64 bits.
    Integer(u64),
    /// The bits of an `f64`, or of an `f32` in the low half.
    Float(u64),
}

impl<T: Value> From<T> for Argument {
    #[inline(always)]
    fn from(value: T) -> Self {
        match T::IS_FLOAT {
            true => Self::Float(value.into_bits()),
            false => Self::Integer(value.into_bits()),
        }
    }
}

/// The register arguments of a call into the guest, while they are being filled in.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub registers: Arguments,
    integer_count: usize,
}

impl Outgoing {
    /// Puts `argument` in its register, or returns its bits if it belongs on the stack.
    #[inline(always)]
    pub fn push(&mut self, argument: Argument) -> Option<u64> {
        let (registers, count, bits): (&mut [u64], _, _) = match argument {
            Argument::Integer(bits) => (&mut self.registers.integers, &mut self.integer_count, bits),
            Argument::Float(bits) => (&mut self.registers.floats, &mut self.registers.float_count, bits),
        };
        let Some(register) = registers.get_mut(*count) else {
            return Some(bits);
        };
        (*register, *count) = (bits, *count + 1);
        None
    }
}

/// The arguments of a call from the guest, to be read in order.
pub struct Incoming<'a> {
    integers: &'a [u64],
    floats: &'a [u64],
    stack: Ptr<u64>,
    is_cdecl: bool,
}

impl<'a> Incoming<'a> {
    #[inline(always)]
    pub(crate) fn new(Received { registers, stack }: Received<'a>) -> Self {
        let stack = Ptr::new(stack.into());
        match registers {
            Some(Arguments { integers, floats, .. }) => Self { integers, floats, stack, is_cdecl: false },
            None => Self { integers: &[], floats: &[], stack, is_cdecl: true },
        }
    }

    /// The next argument. This fails only for one on a guest stack that cannot be read.
    #[inline(always)]
    pub fn take<T: Value>(&mut self, cage: &Cage) -> Result<T> {
        let registers = if T::IS_FLOAT { &mut self.floats } else { &mut self.integers };
        if let Some(&bits) = registers.split_off_first() {
            return Ok(T::from_bits(bits));
        }
        let slot = self.stack;
        if self.is_cdecl && <T as Value>::CDECL.size() == 4 {
            self.stack = slot.cast::<u32>().at(1).cast();
            return cage.read(slot.cast::<u32>()).map(|word| T::from_bits(<T as Value>::CDECL.extend(word.into())));
        }
        self.stack = slot.at(1);
        cage.read(slot).map(T::from_bits)
    }
}

/// The most values in a tuple of [`Params`].
pub(crate) const MAX_PARAMS: usize = 16;

/// The arguments of a function: one [`Value`], or a tuple of up to 16.
pub trait Params: Sized + 'static {
    /// How a `nacl32` guest holds each. Any beyond these are words.
    const CDECL: &'static [Cdecl] = &[];
    /// Passes each argument to `push`, in order.
    fn each(self, push: impl FnMut(Argument));
    /// Reads the arguments of a call from the guest.
    fn take(cage: &Cage, incoming: &mut Incoming<'_>) -> Result<Self>;
}

impl<T: Value> Params for T {
    const CDECL: &'static [Cdecl] = &[<T as Value>::CDECL];

    #[inline(always)]
    fn each(self, mut push: impl FnMut(Argument)) {
        push(self.into());
    }

    #[inline(always)]
    fn take(cage: &Cage, incoming: &mut Incoming<'_>) -> Result<Self> {
        incoming.take(cage)
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        #[allow(non_snake_case, unused_mut, unused_variables)]
        impl<$($name: Value),*> Params for ($($name,)*) {
            const CDECL: &'static [Cdecl] = &[$(<$name as Value>::CDECL),*];

            #[inline(always)]
            fn each(self, mut push: impl FnMut(Argument)) {
                let ($($name,)*) = self;
                $(push($name.into());)*
            }

            #[inline(always)]
            fn take(cage: &Cage, incoming: &mut Incoming<'_>) -> Result<Self> {
                Ok(($(incoming.take::<$name>(cage)?,)*))
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P);

/// The result of a function: nothing, one [`Value`], or a pair. A pair stands for a C struct
/// whose two members each have eight bytes to themselves.
pub trait Results: Sized + 'static {
    /// How a `nacl32` guest returns it.
    const CDECL: Cdecl = Cdecl::Word;
    /// Reads the result from its registers.
    fn from_returned(returned: Returned) -> Self;
    /// Puts the result in its registers. The others are zero.
    fn into_returned(self) -> Returned;
}

impl Returned {
    #[inline(always)]
    fn register<T: Value>(&mut self, index: usize) -> &mut u64 {
        match T::IS_FLOAT {
            true => &mut self.floats[index],
            false => &mut self.integers[index],
        }
    }
}

impl Results for () {
    #[inline(always)]
    fn from_returned(_: Returned) {}

    #[inline(always)]
    fn into_returned(self) -> Returned {
        Returned::default()
    }
}

impl<T: Value> Results for T {
    const CDECL: Cdecl = <T as Value>::CDECL;

    #[inline(always)]
    fn from_returned(mut returned: Returned) -> Self {
        T::from_bits(*returned.register::<T>(0))
    }

    #[inline(always)]
    fn into_returned(self) -> Returned {
        let mut returned = Returned::default();
        *returned.register::<T>(0) = self.into_bits();
        returned
    }
}

impl<A: Value, B: Value> Results for (A, B) {
    #[inline(always)]
    fn from_returned(mut returned: Returned) -> Self {
        let second = *returned.register::<B>((A::IS_FLOAT == B::IS_FLOAT).into());
        (A::from_returned(returned), B::from_bits(second))
    }

    #[inline(always)]
    fn into_returned(self) -> Returned {
        let mut returned = self.0.into_returned();
        *returned.register::<B>((A::IS_FLOAT == B::IS_FLOAT).into()) = self.1.into_bits();
        returned
    }
}
