//! Rust values as arguments and results, in the System V calling convention.

use super::cage::{Cage, Handle, Ptr};
use crate::core::crossing::{Arguments, Cdecl, Returned};
use crate::core::sandbox::Received;
use crate::error::{Error, Result};

/// A type that fits one register.
///
/// Bits from a guest are arbitrary, so [`Value::from_bits`] must accept them all.
pub trait Value: Copy + 'static {
    /// Whether it travels in a vector register.
    const IS_FLOAT: bool = false;
    /// How a `nacl32` guest holds it.
    const CDECL: Cdecl = if Self::IS_FLOAT { Cdecl::Double } else { Cdecl::Word };
    /// Its letter in a signature, which gives its kind and size.
    const LETTER: u8 = match (Self::IS_FLOAT, size_of::<Self>()) {
        (true, 4) => b'f',
        (true, _) => b'd',
        (false, 1) => b'b',
        (false, 2) => b'h',
        (false, 4) => b'i',
        (false, _) => b'l',
    };
    /// The register's content.
    fn into_bits(self) -> u64;
    /// The value in a register.
    fn from_bits(bits: u64) -> Self;

    /// Checks that it may be given to the guest in `cage`.
    #[inline(always)]
    fn check(self, _cage: &Cage) -> Result<()> {
        Ok(())
    }

    /// Marks it as having come from the guest in `cage`.
    #[inline(always)]
    fn adopt(self, _cage: &Cage) -> Self {
        self
    }
}

macro_rules! value {
    ($(impl[$($generics:tt)*])? for $type:ty, $cdecl:ident, $into:expr, $from:expr $(; $($more:item)*)?) => {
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

            $($($more)*)?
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
value!(impl[T: 'static] for Ptr<T>, Word, Ptr::offset, Ptr::new;
    #[inline(always)]
    fn check(self, cage: &Cage) -> Result<()> {
        cage.offset_of(self).map(drop)
    }

    #[inline(always)]
    fn adopt(self, cage: &Cage) -> Self {
        Self::with_origin(self.offset(), cage.own_origin())
    }
);
value!(impl[T: 'static] for Handle<T>, Word, |handle: Self| handle.bits().into(), |bits| Handle::new(bits as u32);
    // A guest may keep a handle in an `int` or in a pointer.
    const LETTER: u8 = b'*';
);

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

    /// All the general and vector registers that carry arguments, and where the rest start on the stack. This fails if
    /// an argument has been taken, or if the guest is a `nacl32` one.
    #[inline(always)]
    pub fn into_registers(self) -> Result<(&'a [u64; 6], &'a [u64; 8], Ptr<u64>)> {
        match (self.integers.try_into(), self.floats.try_into()) {
            (Ok(integers), Ok(floats)) => Ok((integers, floats, self.stack)),
            _ => Err(Error::Usage("the arguments are not in registers")),
        }
    }

    /// The next argument. This fails only for one on a guest stack that cannot be read.
    #[inline(always)]
    pub fn take<T: Value>(&mut self, cage: &Cage) -> Result<T> {
        let registers = if T::IS_FLOAT { &mut self.floats } else { &mut self.integers };
        if let Some(&bits) = registers.split_off_first() {
            return Ok(T::from_bits(bits).adopt(cage));
        }
        let slot = self.stack;
        if self.is_cdecl && <T as Value>::CDECL.size() == 4 {
            self.stack = slot.cast::<u32>().at(1).cast();
            let word = cage.read(slot.cast::<u32>())?;
            return Ok(T::from_bits(<T as Value>::CDECL.extend(word.into())).adopt(cage));
        }
        self.stack = slot.at(1);
        cage.read(slot).map(|bits| T::from_bits(bits).adopt(cage))
    }
}

/// The most values in a tuple of [`Params`].
pub(crate) const MAX_PARAMS: usize = 16;

/// The arguments of a function: one [`Value`], or a tuple of up to 16.
pub trait Params: Sized + 'static {
    /// How a `nacl32` guest holds each. Any beyond these are words.
    const CDECL: &'static [Cdecl] = &[];
    /// The [`Value::LETTER`] of each. Without them, a call by name is not checked.
    const LETTERS: Option<&'static [u8]> = None;
    /// Passes each argument to `push`, in order.
    fn each(self, push: impl FnMut(Argument));
    /// Reads the arguments of a call from the guest.
    fn take(cage: &Cage, incoming: &mut Incoming<'_>) -> Result<Self>;

    /// Does [`Value::check`] for each.
    #[inline(always)]
    fn check_each(&self, _cage: &Cage) -> Result<()> {
        Ok(())
    }
}

impl<T: Value> Params for T {
    const CDECL: &'static [Cdecl] = &[<T as Value>::CDECL];
    const LETTERS: Option<&'static [u8]> = Some(&[T::LETTER]);

    #[inline(always)]
    fn check_each(&self, cage: &Cage) -> Result<()> {
        self.check(cage)
    }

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
            const LETTERS: Option<&'static [u8]> = Some(&[$($name::LETTER),*]);

            #[inline(always)]
            fn check_each(&self, cage: &Cage) -> Result<()> {
                let ($($name,)*) = *self;
                $($name.check(cage)?;)*
                Ok(())
            }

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
    /// The [`Value::LETTER`] of each value. Without them, a call by name is not checked.
    const LETTERS: Option<&'static [u8]> = None;
    /// Reads the result from its registers.
    fn from_returned(returned: Returned) -> Self;
    /// Puts the result in its registers. The others are zero.
    fn into_returned(self) -> Returned;

    /// Does [`Value::check`] for each value.
    #[inline(always)]
    fn check_results(&self, _cage: &Cage) -> Result<()> {
        Ok(())
    }

    /// Does [`Value::adopt`] for each value.
    #[inline(always)]
    fn adopt_results(self, _cage: &Cage) -> Self {
        self
    }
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
    const LETTERS: Option<&'static [u8]> = Some(&[]);

    #[inline(always)]
    fn from_returned(_: Returned) {}

    #[inline(always)]
    fn into_returned(self) -> Returned {
        Returned::default()
    }
}

impl<T: Value> Results for T {
    const CDECL: Cdecl = <T as Value>::CDECL;
    const LETTERS: Option<&'static [u8]> = Some(&[T::LETTER]);

    #[inline(always)]
    fn check_results(&self, cage: &Cage) -> Result<()> {
        self.check(cage)
    }

    #[inline(always)]
    fn adopt_results(self, cage: &Cage) -> Self {
        self.adopt(cage)
    }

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
    const LETTERS: Option<&'static [u8]> = Some(&[A::LETTER, B::LETTER]);

    #[inline(always)]
    fn check_results(&self, cage: &Cage) -> Result<()> {
        self.check_each(cage)
    }

    #[inline(always)]
    fn adopt_results(self, cage: &Cage) -> Self {
        (self.0.adopt(cage), self.1.adopt(cage))
    }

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

impl Cdecl {
    /// The bytes that it takes on the stack.
    pub(crate) fn size(self) -> usize {
        if matches!(self, Self::Wide | Self::Double) { 8 } else { 4 }
    }

    /// What a 64-bit register would hold for the value that starts at the low end of `bits`.
    pub(super) fn extend(self, bits: u64) -> u64 {
        match self {
            Self::Word | Self::Float => (bits as u32).into(),
            Self::SignedWord => bits as i32 as u64,
            Self::Wide | Self::Double => bits,
        }
    }
}
