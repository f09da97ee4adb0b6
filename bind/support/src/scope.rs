//! Callbacks that borrow local variables.
//!
//! The runtime wants a callback to be `'static`, `Send` and `Sync`, since any of the guest's threads may call it at any
//! time. So it gets a [`Loan`], which runs the closure only on the scope's own thread and only while the scope lasts.

use crate::passing::{Arguments, Rest, Returns};
use halite_runtime::{Callback, Error, Func, Guest, Incoming, Ptr, Result, Returned};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::{self, ThreadId};

type Closure<'env> = Box<dyn FnMut(&mut Guest, Incoming<'_>) -> Result<Returned> + 'env>;

thread_local! {
    /// Asking the standard library for it would double the cost of a callback.
    static THREAD: ThreadId = thread::current().id();
}

/// Runs `work` with a [`Scope`], whose callbacks may borrow anything that outlives this call.
///
/// ```no_run
/// # fn example(guest: &mut halite_bindings::Guest) -> halite_bindings::Result<()> {
/// let mut seen = Vec::new();
/// halite_bindings::scope(|scope| {
///     let visit = scope.callback(guest, |_, value: i32| Ok(seen.push(value)))?;
///     guest.call::<_, ()>("walk", visit)
/// })?;
/// # Ok(())
/// # }
/// ```
///
/// What a callback borrows cannot end before the scope does:
///
/// ```compile_fail,E0373
/// # fn example(guest: &mut halite_bindings::Guest) -> halite_bindings::Result<()> {
/// halite_bindings::scope(|scope| {
///     let mut seen = Vec::new();
///     scope.callback(guest, |_, value: i32| Ok(seen.push(value))).map(drop)
/// })
/// # }
/// ```
pub fn scope<'env, T>(work: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
    work(&Scope { loans: RefCell::default(), borrowed: PhantomData })
}

/// Makes callbacks that are revoked when [`scope`] returns.
pub struct Scope<'env> {
    loans: RefCell<Vec<Lent>>,
    /// This keeps `'env` from shrinking, and the scope on its thread.
    borrowed: PhantomData<*mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// Makes `function` callable through a C function pointer, as [`Guest::callback`] does.
    ///
    /// A call from another thread than the scope's, or from inside `function` itself, is an error.
    pub fn callback<P: Arguments, R: Returns>(
        &self,
        guest: &Guest,
        mut function: impl FnMut(&mut Guest, P) -> Result<R> + 'env,
    ) -> Result<Func<P, R>> {
        let closure: Closure<'env> = Box::new(move |guest, incoming| {
            let mut received = Rest::receive(incoming, guest)?;
            let memory = if R::IN_MEMORY.is_some() { received.take(guest)? } else { Ptr::NULL };
            let arguments = P::take(&mut received, guest)?;
            function(guest, arguments)?.deliver(memory, guest)
        });
        // SAFETY: only the lifetime changes. The closure is dropped with `Lent`, which is in a scope that its maker
        // owns and drops within `'env`.
        let closure = unsafe { std::mem::transmute::<Closure<'env>, Closure<'static>>(closure) };
        let loan = Arc::new(Loan { thread: THREAD.with(|id| *id), closure: RefCell::new(Some(closure)) });
        let mut lent = Lent { loan: loan.clone(), callback: None };
        let func = lent.callback.insert(guest.callback_raw(move |guest, incoming| loan.call(guest, incoming))?).func();
        self.loans.borrow_mut().push(lent);
        Ok(func.cast())
    }
}

struct Loan {
    thread: ThreadId,
    closure: RefCell<Option<Closure<'static>>>,
}

// SAFETY: only `thread` touches the closure, and `Lent` takes it out there before another thread can drop the loan.
unsafe impl Send for Loan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loan {}

impl Loan {
    fn call(&self, guest: &mut Guest, incoming: Incoming<'_>) -> Result<Returned> {
        if THREAD.with(|id| *id) != self.thread {
            return Err(Error::Usage("a scope's callback was called on another thread; use `Guest::callback`"));
        }
        let busy = Error::Usage("a scope's callback was called from inside itself; use `Guest::callback`");
        let mut closure = self.closure.try_borrow_mut().or(Err(busy))?;
        closure.as_mut().ok_or(Error::Usage("a callback was called after its scope"))?(guest, incoming)
    }
}

/// Ends a loan when it is dropped.
struct Lent {
    loan: Arc<Loan>,
    callback: Option<Callback<(), ()>>,
}

impl Drop for Lent {
    fn drop(&mut self) {
        // Only a fiber that is suspended inside the closure can hold it now, and that must never go on.
        let Ok(mut closure) = self.loan.closure.try_borrow_mut() else { std::process::abort() };
        closure.take();
    }
}
