//! Ending a call from inside a host function without poisoning the instance, as `longjmp` would.
//!
//! The guest does the jump itself, in a function that bindings add to its module. So the core sees nothing but a nested
//! call that was left by `longjmp`, and then an ordinary return.

use super::guest::Guest;
use super::local::Thrown;
use super::values::Argument;
use crate::error::Error;

/// The export that returns from the call which encloses its own.
const ABANDON: &str = "__halite_abandon";

impl Guest {
    /// Makes the call that led to this host function return `error`, and leaves the instance usable. Return the result.
    ///
    /// The guest's frames are dropped as by `longjmp`, so use this only where the library allows one, as in libjpeg's
    /// `error_exit`. In a module without generated bindings it returns `error` itself, which poisons the instance.
    #[must_use = "return it from the host function"]
    pub fn throw(&mut self, error: Error) -> Error {
        let (Ok(abandon), Ok(())) = (self.module().export(ABANDON), self.thread().outcome()) else { return error };
        match self.call_raw(abandon, None::<Argument>) {
            Err(Error::Unwound) => {
                self.0.host().thrown.set(Some(Box::new(Thrown(error, self.own_origin()))));
                Error::Unwound
            }
            _ => error,
        }
    }
}
