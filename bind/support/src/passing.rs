//! Calls and callbacks that the runtime's typed ones do not cover: with structs by value, or variable arguments.
//!
//! This is the System V convention. A value takes a register for each eight bytes if enough are left, and otherwise
//! goes on the stack as a whole. A result in memory is written through a pointer that comes before the arguments.

use crate::export::Export;
use crate::pointers::{AnyPointer, Null, Void};
use crate::record::Member;
use halite_runtime::zerocopy::IntoBytes;
use halite_runtime::{Argument, Buffer, Cage, Error, Func, Guest, Incoming, Params, Ptr};
use halite_runtime::{Result, Results, Returned, Value};
use std::marker::PhantomData;

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;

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

    /// Writes its bytes for `cage` into `words`, which are zeros.
    #[inline(always)]
    fn to_words(&self, words: &mut [u64], cage: &Cage) -> Result<()> {
        self.encode(words.as_mut_bytes(), cage)
    }
}

macro_rules! scalars {
    ($class:ident: $($type:ident $(<$($parameter:ident),*>)?),*) => {$(
        impl$(<$($parameter: 'static),*>)? Passed for $type$(<$($parameter),*>)? {
            const CLASSES: &'static [Class] = &[Class::$class];

            /// A callee may expect a narrow integer to be extended.
            #[inline(always)]
            fn to_words(&self, words: &mut [u64], cage: &Cage) -> Result<()> {
                self.check(cage).map(|()| words[0] = self.into_bits())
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
        let floats =
            usize::from(classes.first() == Some(&Class::Float)) + usize::from(classes.get(1) == Some(&Class::Float));
        !classes.is_empty()
            && classes.len() - floats <= INTEGER_REGISTERS.saturating_sub(self.used[0])
            && floats <= FLOAT_REGISTERS.saturating_sub(self.used[1])
    }

    #[inline(always)]
    fn put(&mut self, class: Class, word: u64) {
        // Indexing by a variable would keep the compiler from taking the arrays apart.
        macro_rules! set {
            ($array:ident, $used:literal: $($index:literal)*) => {{
                $(if self.used[$used] == $index { self.$array[$index] = word })*
                self.used[$used] += 1;
            }};
        }
        if class == Class::Float { set!(floats, 1: 0 1 2 3 4 5 6 7) } else { set!(integers, 0: 0 1 2 3 4 5) }
    }

    #[inline(always)]
    fn next(&mut self, class: Class) -> u64 {
        let index = self.used[class as usize];
        self.used[class as usize] += 1;
        if class == Class::Float { self.floats[index] } else { self.integers[index] }
    }
}

impl Params for Registers {
    #[inline(always)]
    fn each(self, mut push: impl FnMut(Argument)) {
        self.integers.into_iter().for_each(|word| push(Argument::Integer(word)));
        self.floats.into_iter().take(self.used[Class::Float as usize]).for_each(|word| push(Argument::Float(word)));
    }

    fn take(_: &Cage, _: &mut Incoming<'_>) -> Result<Self> {
        Err(Error::Usage("a callback reads its registers through `Rest`"))
    }
}

/// The words in which an `R` is returned, if that is in registers.
struct Halves<R>(u64, u64, PhantomData<R>);

impl<R: Returns> Results for Halves<R> {
    #[inline(always)]
    fn from_returned(mut returned: Returned) -> Self {
        let mut half =
            |index| if index < R::REGISTERS.len() { *result_register(&mut returned, R::REGISTERS, index) } else { 0 };
        Self(half(0), half(1), PhantomData)
    }

    #[inline(always)]
    fn into_returned(self) -> Returned {
        let (mut returned, halves) = (Returned::default(), [self.0, self.1]);
        (0..R::REGISTERS.len()).for_each(|index| *result_register(&mut returned, R::REGISTERS, index) = halves[index]);
        returned
    }
}

/// The register that holds the eight bytes at `index` of a result.
#[inline(always)]
fn result_register<'a>(returned: &'a mut Returned, classes: &[Class], index: usize) -> &'a mut u64 {
    let place = usize::from(index == 1 && classes[0] == classes[1]);
    if classes[index] == Class::Float { &mut returned.floats[place] } else { &mut returned.integers[place] }
}

/// The result of a function: nothing, or one value.
pub trait Returns: Sized + 'static {
    /// The class of each register that it is returned in.
    const REGISTERS: &'static [Class];
    /// Its size, if it is returned in memory.
    const IN_MEMORY: Option<usize>;
    /// Reads it from its registers, or from `memory`.
    fn receive(words: [u64; 2], memory: Ptr<u8>, cage: &Cage) -> Result<Self>;
    /// Puts it in its registers, or in `memory`.
    fn deliver(self, memory: Ptr<u8>, cage: &Cage) -> Result<Returned>;
}

impl Returns for () {
    const REGISTERS: &'static [Class] = &[];
    const IN_MEMORY: Option<usize> = None;

    fn receive(_: [u64; 2], _: Ptr<u8>, _: &Cage) -> Result<()> {
        Ok(())
    }

    fn deliver(self, _: Ptr<u8>, _: &Cage) -> Result<Returned> {
        Ok(Returned::default())
    }
}

impl<T: Passed + 'static> Returns for T {
    const REGISTERS: &'static [Class] = T::CLASSES;
    const IN_MEMORY: Option<usize> = if T::CLASSES.is_empty() { Some(T::BYTES) } else { None };

    #[inline(always)]
    fn receive(words: [u64; 2], memory: Ptr<u8>, cage: &Cage) -> Result<Self> {
        match T::CLASSES {
            [] => Ok(T::decode(&cage.read_slice(memory.slice(T::BYTES))?, cage)),
            _ => Ok(T::decode(words.as_bytes(), cage)),
        }
    }

    #[inline(always)]
    fn deliver(self, memory: Ptr<u8>, cage: &Cage) -> Result<Returned> {
        if T::CLASSES.is_empty() {
            let mut bytes = vec![0; T::BYTES];
            self.encode(&mut bytes, cage).and_then(|()| cage.write_slice(memory, &bytes))?;
            return Ok(Returned { integers: [memory.offset(), 0], floats: [0; 2] });
        }
        let mut words = [0; 2];
        self.to_words(&mut words, cage).map(|()| Halves::<T>(words[0], words[1], PhantomData).into_returned())
    }
}

/// What a [`Call`] has outside registers. It is apart, so that the compiler can keep the rest out of memory.
#[derive(Default)]
pub struct Memory {
    stack: Vec<u64>,
    result: Option<Buffer<u128>>,
}

/// A call that returns an `R`, while its arguments are added.
pub struct Call<'a, R> {
    guest: &'a mut Guest,
    registers: Registers,
    memory: &'a mut Memory,
    marker: PhantomData<R>,
}

impl<'a, R: Returns> Call<'a, R> {
    /// A call with no arguments yet. The `memory` is new.
    #[inline(always)]
    pub fn new(guest: &'a mut Guest, memory: &'a mut Memory) -> Result<Self> {
        let mut registers = Registers::default();
        if let Some(size) = R::IN_MEMORY {
            registers.put(Class::Integer, memory.result.insert(guest.alloc(size.div_ceil(16))?).ptr().offset());
        }
        Ok(Self { guest, registers, memory, marker: PhantomData })
    }

    /// Adds an argument.
    #[inline(always)]
    pub fn with<T: Passed>(&mut self, value: T) -> Result<&mut Self> {
        if self.registers.have_room(T::CLASSES) {
            let mut words = [0; 2];
            value.to_words(&mut words, self.guest)?;
            if let Some(&class) = T::CLASSES.first() {
                self.registers.put(class, words[0]);
            }
            if let Some(&class) = T::CLASSES.get(1) {
                self.registers.put(class, words[1]);
            }
        } else {
            let start = self.memory.stack.len().next_multiple_of(T::ALIGN.div_ceil(8));
            self.memory.stack.resize(start + T::BYTES.div_ceil(8), 0);
            value.to_words(&mut self.memory.stack[start..], self.guest)?;
        }
        Ok(self)
    }

    /// Adds the variable arguments.
    #[inline(always)]
    pub fn with_rest(&mut self, rest: impl Variadic) -> Result<&mut Self> {
        rest.add_to(self).map(|()| self)
    }

    /// Makes the call to an export.
    #[inline(always)]
    pub fn export(&mut self, export: &Export) -> Result<R> {
        let function = export.find::<Registers, Halves<R>>(self.guest)?;
        if !self.memory.stack.is_empty() {
            return self.finish(function.offset());
        }
        // A typed call lets the compiler keep the arguments in their registers.
        let halves = function.call(self.guest, self.registers)?;
        self.receive(halves)
    }

    #[inline(always)]
    fn finish(&mut self, offset: u64) -> Result<R> {
        let Registers { integers, floats, used } = self.registers;
        let floats = &floats[..used[Class::Float as usize]];
        self.guest
            .call_registers(offset, &integers, floats, &self.memory.stack)
            .and_then(|returned| self.receive(Halves::from_returned(returned)))
    }

    #[inline(always)]
    fn receive(&self, Halves(first, second, _): Halves<R>) -> Result<R> {
        R::receive(
            [first, second],
            self.memory.result.as_ref().map_or(Ptr::NULL, |buffer| buffer.ptr().cast()),
            self.guest,
        )
    }
}

/// Calls a function pointer that takes or returns a struct by value, which [`Func::call`] cannot.
pub fn call<P: Arguments, R: Returns>(guest: &mut Guest, function: Func<P, R>, arguments: P) -> Result<R> {
    function.check(guest)?;
    let mut memory = Memory::default();
    let mut call = Call::new(guest, &mut memory)?;
    arguments.give(&mut call).and_then(|()| call.finish(function.offset()))
}

/// The variable arguments that a callback has received, to be read in order.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    registers: Registers,
    stack: Ptr<u64>,
}

impl Rest {
    #[inline(always)]
    pub(crate) fn receive(incoming: Incoming<'_>, cage: &Cage) -> Result<Self> {
        let (&integers, &floats, stack) = incoming.into_registers()?;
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
    #[inline(always)]
    pub fn take<T: Passed>(&mut self, cage: &Cage) -> Result<T> {
        if self.registers.have_room(T::CLASSES) {
            let mut words = [0_u64; 2];
            words.iter_mut().zip(T::CLASSES).for_each(|(word, &class)| *word = self.registers.next(class));
            return Ok(T::decode(words.as_bytes(), cage));
        }
        let start = self.stack.at(usize::from(T::ALIGN > 8 && !self.stack.offset().is_multiple_of(16)));
        self.stack = start.at(T::BYTES.div_ceil(8));
        Ok(T::decode(&cage.read_slice(start.cast::<u8>().slice(T::BYTES))?, cage))
    }
}

/// The parameters of a function pointer: one value, or a tuple of up to 16, of which the last may be [`Rest`].
pub trait Arguments: Sized + 'static {
    /// Adds them to a call.
    fn give<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()>;
    /// Reads them from what a callback has received.
    fn take(received: &mut Rest, cage: &Cage) -> Result<Self>;
}

impl<T: Passed + 'static> Arguments for T {
    #[inline(always)]
    fn give<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()> {
        call.with(self).map(drop)
    }

    #[inline(always)]
    fn take(received: &mut Rest, cage: &Cage) -> Result<Self> {
        received.take(cage)
    }
}

impl Arguments for Rest {
    fn give<R: Returns>(self, _: &mut Call<'_, R>) -> Result<()> {
        Err(Error::Usage("variable arguments cannot be passed on; cast the function to the types of this call"))
    }

    fn take(received: &mut Rest, _: &Cage) -> Result<Self> {
        Ok(*received)
    }
}

/// The variable arguments of a call: one value or a tuple, in the types that C promotes them to.
pub trait Variadic {
    /// Adds them to a call.
    fn add_to<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()>;
}

macro_rules! promoted {
    ($([$($parameter:ident),*] $type:ty => $convert:expr;)*) => {$(
        impl<$($parameter: 'static),*> Variadic for $type {
            #[inline(always)]
            fn add_to<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()> {
                call.with($convert(self)).map(drop)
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
            #[inline(always)]
            fn give<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()> {
                let ($($name,)*) = self;
                $($name.give(call)?;)*
                Ok(())
            }

            #[inline(always)]
            fn take(received: &mut Rest, cage: &Cage) -> Result<Self> {
                Ok(($($name::take(received, cage)?,)*))
            }
        }

        #[allow(non_snake_case, unused_variables)]
        impl<$($name: Variadic),*> Variadic for ($($name,)*) {
            #[inline(always)]
            fn add_to<R: Returns>(self, call: &mut Call<'_, R>) -> Result<()> {
                let ($($name,)*) = self;
                $($name.add_to(call)?;)*
                Ok(())
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P);
