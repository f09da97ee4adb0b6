//! The traits of a value that is only a number.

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
