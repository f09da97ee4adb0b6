//! What may be given where C wants a pointer.

use halite_runtime::{Buffer, Ptr, Slice};

/// What a `void *` points to.
#[derive(Clone, Copy, Debug)]
pub enum Void {}

/// Stands for the parameters and result of a function pointer that bindings can hold but not call.
#[derive(Clone, Copy, Debug)]
pub enum Unknown {}

/// The type of [`NULL`].
#[derive(Clone, Copy, Debug)]
pub struct Null;

/// The null pointer, as an argument of any pointer type.
pub const NULL: Null = Null;

/// An argument for a `T *`: a [`Ptr`], a [`Slice`], a reference to a [`Buffer`], or [`NULL`].
pub trait Pointer<T> {
    /// The pointer to the first element.
    fn pointer(self) -> Ptr<T>;
}

/// An argument for a `void *`: any [`Pointer`].
pub trait AnyPointer {
    /// The pointer, without its type.
    fn untyped(self) -> Ptr<Void>;
}

macro_rules! pointers {
    ($($type:ty => $get:expr),*) => {$(
        impl<T> Pointer<T> for $type {
            #[inline(always)]
            fn pointer(self) -> Ptr<T> {
                $get(self)
            }
        }

        impl<T> AnyPointer for $type {
            #[inline(always)]
            fn untyped(self) -> Ptr<Void> {
                self.pointer().cast()
            }
        }
    )*};
}

pointers!(Ptr<T> => std::convert::identity, Slice<T> => Slice::ptr, &Buffer<T> => Buffer::ptr);

impl<T> Pointer<T> for Null {
    #[inline(always)]
    fn pointer(self) -> Ptr<T> {
        Ptr::NULL
    }
}

impl AnyPointer for Null {
    #[inline(always)]
    fn untyped(self) -> Ptr<Void> {
        Ptr::NULL
    }
}

/// A pointer to an array, as the accessor of an array field gives.
pub trait ArrayPointer<T> {
    /// Its elements. An array of unknown length has none, so take `elements().ptr().slice(length)`.
    fn elements(self) -> Slice<T>;
}

impl<T, const N: usize> ArrayPointer<T> for Ptr<[T; N]> {
    fn elements(self) -> Slice<T> {
        self.cast().slice(N)
    }
}
