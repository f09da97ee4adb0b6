//! Calls and callbacks that the runtime's typed ones do not cover: with structs by value, or variable arguments.
//!
//! This is the System V convention. A value takes a register for each eight bytes if enough are left, and otherwise
//! goes on the stack as a whole. A result in memory is written through a pointer that comes before the arguments.

use crate::export::Export;
use crate::pointers::{AnyPointer, Null, Void};
use crate::record::Member;
use halite_runtime::zerocopy::IntoBytes;
use halite_runtime::{Buffer, Cage, Error, Func, Guest, Incoming, Ptr, Result, Returned, Value};
use smallvec::{SmallVec, smallvec};

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;

/// The bytes of a value, eight at a time.
pub type Words = SmallVec<[u64; 4]>;

/// The kind of register that carries eight bytes of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A general register.
    Integer,
    /// A vector register.
    Float,
}

/// A type that is passed by value.
pub trait Passed: Member {
    /// The class of each eight bytes. A value that is passed in memory has none.
    const CLASSES: &'static [Class];
    /// Its alignment.
    const ALIGN: usize = 8;

    /// Its bytes for `cage`.
    #[inline]
    fn to_words(&self, cage: &Cage) -> Result<Words> {
        let mut words: Words = smallvec![0; Self::BYTES.div_ceil(8)];
        self.encode(words.as_mut_bytes(), cage).map(|()| words)
    }
}

macro_rules! scalars {
    ($class:ident: $($type:ident $(<$($parameter:ident),*>)?),*) => {$(
        impl$(<$($parameter: 'static),*>)? Passed for $type$(<$($parameter),*>)? {
            const CLASSES: &'static [Class] = &[Class::$class];

            /// A callee may expect a narrow integer to be extended.
            #[inline]
            fn to_words(&self, cage: &Cage) -> Result<Words> {
                self.check(cage).map(|()| smallvec![self.into_bits()])
            }
        }
    )*};
}

scalars!(Integer: bool, i8, u8, i16, u16, i32, u32, i64, u64, usize, Ptr<T>, Func<P, R>);
scalars!(Float: f32, f64);

/// The registers that carry arguments, while they are filled or read.
#[derive(Clone, Copy, Debug, Default)]
struct Registers {
    integers: [u64; INTEGER_REGISTERS],
    floats: [u64; FLOAT_REGISTERS],
    /// How many of each class are taken.
    used: [usize; 2],
}

impl Registers {
    /// Whether a value of these classes goes in the next ones.
    #[inline(always)]
    fn have_room(&self, classes: &[Class]) -> bool {
        let count = |class| classes.iter().filter(|&&each| each == class).count();
        let fits = |class, all: usize| count(class) <= all.saturating_sub(self.used[class as usize]);
        !classes.is_empty() && fits(Class::Integer, INTEGER_REGISTERS) && fits(Class::Float, FLOAT_REGISTERS)
    }

    #[inline(always)]
    fn next(&mut self, class: Class) -> &mut u64 {
        let index = self.used[class as usize];
        self.used[class as usize] += 1;
        if class == Class::Float { &mut self.floats[index] } else { &mut self.integers[index] }
    }
}

/// The register that holds the eight bytes at `index` of a result.
fn result_register<'a>(returned: &'a mut Returned, classes: &[Class], index: usize) -> &'a mut u64 {
    let place = usize::from(index == 1 && classes[0] == classes[1]);
    if classes[index] == Class::Float { &mut returned.floats[place] } else { &mut returned.integers[place] }
}

/// The result of a function: nothing, or one value.
pub trait Returns: Sized + 'static {
    /// Its size, if it is returned in memory.
    const IN_MEMORY: Option<usize>;
    /// Reads it from its registers, or from `memory`.
    fn receive(returned: Returned, memory: Ptr<u8>, cage: &Cage) -> Result<Self>;
    /// Puts it in its registers, or in `memory`.
    fn deliver(self, memory: Ptr<u8>, cage: &Cage) -> Result<Returned>;
}

impl Returns for () {
    const IN_MEMORY: Option<usize> = None;

    fn receive(_: Returned, _: Ptr<u8>, _: &Cage) -> Result<()> {
        Ok(())
    }

    fn deliver(self, _: Ptr<u8>, _: &Cage) -> Result<Returned> {
        Ok(Returned::default())
    }
}

impl<T: Passed + 'static> Returns for T {
    const IN_MEMORY: Option<usize> = if T::CLASSES.is_empty() { Some(T::BYTES) } else { None };

    #[inline]
    fn receive(mut returned: Returned, memory: Ptr<u8>, cage: &Cage) -> Result<Self> {
        if T::CLASSES.is_empty() {
            return Ok(T::decode(&cage.read_slice(memory.slice(T::BYTES))?, cage));
        }
        let words =
            Words::from_iter((0..T::CLASSES.len()).map(|index| *result_register(&mut returned, T::CLASSES, index)));
        Ok(T::decode(words.as_bytes(), cage))
    }

    #[inline]
    fn deliver(self, memory: Ptr<u8>, cage: &Cage) -> Result<Returned> {
        let (words, mut returned) = (self.to_words(cage)?, Returned::default());
        if T::CLASSES.is_empty() {
            cage.write_slice(memory, &words.as_bytes()[..T::BYTES])?;
            returned.integers[0] = memory.offset();
        }
        (0..T::CLASSES.len()).for_each(|index| *result_register(&mut returned, T::CLASSES, index) = words[index]);
        Ok(returned)
    }
}

/// A call that returns an `R`, while its arguments are added.
pub struct Call<'a, R> {
    guest: &'a mut Guest,
    registers: Registers,
    stack: Words,
    result: Option<Buffer<u128>>,
    marker: std::marker::PhantomData<R>,
}

impl<'a, R: Returns> Call<'a, R> {
    /// A call with no arguments yet.
    #[inline]
    pub fn new(guest: &'a mut Guest) -> Result<Self> {
        let result = R::IN_MEMORY.map(|size| guest.alloc::<u128>(size.div_ceil(16))).transpose()?;
        let mut registers = Registers::default();
        result.iter().for_each(|buffer| *registers.next(Class::Integer) = buffer.ptr().offset());
        Ok(Self { guest, registers, stack: Words::new(), result, marker: std::marker::PhantomData })
    }

    /// Adds an argument.
    #[inline]
    pub fn with<T: Passed>(mut self, value: T) -> Result<Self> {
        let words = value.to_words(self.guest)?;
        if self.registers.have_room(T::CLASSES) {
            T::CLASSES.iter().zip(words).for_each(|(&class, word)| *self.registers.next(class) = word);
        } else {
            self.stack.resize(self.stack.len().next_multiple_of(T::ALIGN.div_ceil(8)), 0);
            self.stack.extend(words);
        }
        Ok(self)
    }

    /// Adds the variable arguments.
    #[inline]
    pub fn with_rest(self, rest: impl Variadic) -> Result<Self> {
        rest.add_to(self)
    }

    /// Makes the call to an export.
    #[inline]
    pub fn export(self, export: &Export) -> Result<R> {
        let function = export.find::<(), ()>(self.guest)?;
        self.finish(function.offset())
    }

    #[inline]
    fn finish(self, offset: u64) -> Result<R> {
        let Registers { integers, floats, used } = &self.registers;
        let returned =
            self.guest.call_registers(offset, integers, &floats[..used[Class::Float as usize]], &self.stack)?;
        R::receive(returned, self.result.as_ref().map_or(Ptr::NULL, |buffer| buffer.ptr().cast()), self.guest)
    }
}

/// Calls a function pointer that takes or returns a struct by value, which [`Func::call`] cannot.
pub fn call<P: Arguments, R: Returns>(guest: &mut Guest, function: Func<P, R>, arguments: P) -> Result<R> {
    function.check(guest)?;
    arguments.give(Call::new(guest)?)?.finish(function.offset())
}

/// The variable arguments that a callback has received, to be read in order.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    registers: Registers,
    stack: Ptr<u64>,
}

impl Rest {
    #[inline]
    pub(crate) fn receive(incoming: Incoming<'_>, cage: &Cage) -> Result<Self> {
        let (integers, floats, stack) = incoming.into_registers()?;
        Ok(Self { registers: Registers { integers, floats, used: [0; 2] }, stack: stack.adopt(cage) })
    }

    /// The arguments in a `va_list` of the guest's.
    pub fn from_va_list(cage: &Cage, list: impl AnyPointer) -> Result<Self> {
        let list = list.untyped();
        let ([integers, floats], areas) = (cage.read(list.cast::<[u32; 2]>())?, list.cast::<Ptr<u64>>());
        let (stack, saved) = (cage.read(areas.at(1))?, cage.read(cage.read(areas.at(2))?.cast::<[u64; 22]>())?);
        let used = [integers as usize / 8, (floats as usize / 16).saturating_sub(INTEGER_REGISTERS / 2)];
        let floats = std::array::from_fn(|index| saved[INTEGER_REGISTERS + 2 * index]);
        Ok(Self { registers: Registers { integers: std::array::from_fn(|index| saved[index]), floats, used }, stack })
    }

    /// The next argument, as `va_arg` would give it. C passes `i32` for any narrower integer, and `f64` for a `float`.
    #[inline]
    pub fn take<T: Passed>(&mut self, cage: &Cage) -> Result<T> {
        let mut words: Words = smallvec![0; T::BYTES.div_ceil(8)];
        if self.registers.have_room(T::CLASSES) {
            words.iter_mut().zip(T::CLASSES).for_each(|(word, &class)| *word = *self.registers.next(class));
        } else {
            let start = self.stack.at(usize::from(T::ALIGN > 8 && !self.stack.offset().is_multiple_of(16)));
            cage.read_into(start, &mut words)?;
            self.stack = start.at(words.len());
        }
        Ok(T::decode(words.as_bytes(), cage))
    }
}

/// The parameters of a function pointer: one value, or a tuple of up to 16, of which the last may be [`Rest`].
pub trait Arguments: Sized + 'static {
    /// Adds them to a call.
    fn give<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>>;
    /// Reads them from what a callback has received.
    fn take(received: &mut Rest, cage: &Cage) -> Result<Self>;
}

impl<T: Passed + 'static> Arguments for T {
    #[inline]
    fn give<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>> {
        call.with(self)
    }

    #[inline]
    fn take(received: &mut Rest, cage: &Cage) -> Result<Self> {
        received.take(cage)
    }
}

impl Arguments for Rest {
    fn give<R: Returns>(self, _: Call<'_, R>) -> Result<Call<'_, R>> {
        Err(Error::Usage("variable arguments cannot be passed on; cast the function to the types of this call"))
    }

    fn take(received: &mut Rest, _: &Cage) -> Result<Self> {
        Ok(*received)
    }
}

/// The variable arguments of a call: one value or a tuple, in the types that C promotes them to.
pub trait Variadic {
    /// Adds them to a call.
    fn add_to<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>>;
}

macro_rules! promoted {
    ($([$($parameter:ident),*] $type:ty => $convert:expr;)*) => {$(
        impl<$($parameter: 'static),*> Variadic for $type {
            #[inline]
            fn add_to<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>> {
                call.with($convert(self))
            }
        }
    )*};
}

promoted! {
    [] bool => i32::from; [] i8 => i32::from; [] u8 => i32::from; [] i16 => i32::from; [] u16 => i32::from;
    [] i32 => i32::from; [] u32 => u32::from; [] i64 => i64::from; [] u64 => u64::from; [] usize => usize::from;
    [] f32 => f64::from; [] f64 => f64::from; [] Null => |_| Ptr::<Void>::NULL;
    [T] Ptr<T> => AnyPointer::untyped; [T] &Buffer<T> => AnyPointer::untyped; [P, S] Func<P, S> => Func::from;
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        #[allow(non_snake_case, unused_variables)]
        impl<$($name: Arguments),*> Arguments for ($($name,)*) {
            #[inline]
            fn give<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>> {
                let ($($name,)*) = self;
                $(let call = $name.give(call)?;)*
                Ok(call)
            }

            #[inline]
            fn take(received: &mut Rest, cage: &Cage) -> Result<Self> {
                Ok(($($name::take(received, cage)?,)*))
            }
        }

        #[allow(non_snake_case)]
        impl<$($name: Variadic),*> Variadic for ($($name,)*) {
            #[inline]
            fn add_to<R: Returns>(self, call: Call<'_, R>) -> Result<Call<'_, R>> {
                let ($($name,)*) = self;
                $(let call = $name.add_to(call)?;)*
                Ok(call)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P);
