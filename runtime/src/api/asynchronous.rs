//! Calls that are futures, and host functions that await.
//!
//! An asynchronous call is an ordinary one on a fiber. It suspends when its time slice is over and when a host function
//! awaits, and may go on on another thread. So it must never suspend with a synchronous host function on its stack,
//! whose locals need not be `Send`.

use super::config::Config;
use super::functions::{Callback, Func};
use super::guest::Guest;
use super::strand::Strand;
use super::values::{Params, Results};
use crate::core::os::fiber::Fiber;
use crate::error::{Error, Result};
use crate::services::memory::census::{self, Need};
use crate::services::memory::mapping_failed;
use corosensei::stack::DefaultStack;
use halite_verifier::Target;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Host functions run on a fiber's stack. Only the pages that they touch take memory.
const STACK_SIZE: usize = 2 << 20;

/// What an asynchronous host function returns: `Box::pin(async move { ... })`.
pub type HostFuture<'a, R> = Pin<Box<dyn Future<Output = Result<R>> + Send + 'a>>;

impl<P: Params + Send, R: Results + Send> Func<P, R> {
    /// Like [`Func::call`], as a future for any executor.
    ///
    /// The guest gives up its thread every 2 ms, and whenever an asynchronous host function awaits. Dropping the future
    /// once it has begun stops the guest, which is then poisoned until it is reset. So does forgetting it.
    pub async fn call_async(self, guest: &mut Guest, params: P) -> Result<R> {
        let stack = guest.0.host().stack.take().map_or_else(new_stack, Ok)?;
        let work = |waker| catch_unwind(AssertUnwindSafe(|| on_strand(guest, waker, |guest| self.call(guest, params))));
        let mut call = Running(Some(Fiber::new(stack, work)));
        let result = std::future::poll_fn(|context| call.poll(context)).await;
        let stack = call.0.take().map(|fiber| fiber.0.into_stack());
        drop(call);
        guest.0.host().stack.set(stack);
        result.unwrap_or_else(|payload| resume_unwind(payload))
    }
}

impl Guest {
    /// Looks up the export `name` and calls it. See [`Func::call_async`].
    pub async fn call_async<P: Params + Send, R: Results + Send>(&mut self, name: &str, params: P) -> Result<R> {
        let function = self.func(name)?;
        function.call_async(self, params).await
    }

    /// Like [`Guest::callback`], for a function that awaits. See [`Config::import_async`].
    pub fn callback_async<P: Params, R: Results>(
        &self,
        function: impl Fn(&mut Guest, P) -> HostFuture<'_, R> + Send + Sync + 'static,
    ) -> Result<Callback<P, R>> {
        self.callback(move |guest, params| await_host(guest, |guest| function(guest, params)))
    }
}

impl Config {
    /// Like [`Config::import`], for a function that awaits. Only an asynchronous call can reach it.
    ///
    /// If the guest is stopped meanwhile, the function's future is dropped.
    pub fn import_async<P: Params, R: Results>(
        self,
        name: impl Into<String>,
        function: impl Fn(&mut Guest, P) -> HostFuture<'_, R> + Send + Sync + 'static,
    ) -> Self {
        self.import(name, move |guest, params| await_host(guest, |guest| function(guest, params)))
    }
}

fn new_stack() -> Result<DefaultStack> {
    census::take_mappings(2, Need::Host).map_err(mapping_failed)?;
    DefaultStack::new(STACK_SIZE).map_err(Error::system("map a stack for an asynchronous call"))
}

/// A call that is made to end when it is dropped, so that the destructors on its stack run.
struct Running<'a, T>(Option<Fiber<'a, T>>);

impl<T> Running<'_, T> {
    fn poll(&mut self, context: &Context) -> Poll<T> {
        self.0.as_mut().and_then(|fiber| fiber.resume(Some(context.waker().clone()))).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Running<'_, T> {
    fn drop(&mut self) {
        while let Some(fiber) = self.0.as_mut().filter(|fiber| fiber.0.started() && !fiber.0.done()) {
            fiber.resume(None);
        }
    }
}

/// Makes `call`, which is the first thing on a fiber.
fn on_strand<T>(guest: &mut Guest, waker: Option<Waker>, call: impl FnOnce(&mut Guest) -> Result<T>) -> Result<T> {
    /// Leaves the thread as it was, after a panic too.
    struct Restore<'a>(&'a mut Guest, Option<Strand>);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            let local = self.0.0.host();
            local.strand.set(self.1.take());
            if !self.0.0.is_in_call() {
                local.shared.process.supervisor.end_slices(&local.task.ward);
            }
        }
    }
    let (local, thread) = (guest.0.host(), guest.thread());
    // A guest of Native Client cannot be resumed from where it is interrupted.
    let has_slices = thread.target() == Target::X86_64;
    if has_slices {
        local.shared.process.supervisor.start_slice(&local.task.ward)?;
    }
    let depth = thread.depth() + u32::from(guest.0.is_in_call());
    let outer = local.strand.replace(waker.map(|waker| Strand { waker, depth, has_slices }));
    call(Restore(guest, outer).0)
}

/// Runs a host function's future to its end, suspending the fiber whenever it is pending.
fn await_host<R>(guest: &mut Guest, start: impl FnOnce(&mut Guest) -> HostFuture<'_, R>) -> Result<R> {
    let local = guest.0.host();
    let mut strand = local.take_strand(guest.thread()).ok_or(Error::Usage(
        "an asynchronous host function needs `call_async`, with no synchronous host function between",
    ))?;
    let (supervisor, ward) = (local.shared.process.supervisor.clone(), local.task.ward.clone());
    let mut future = start(guest);
    let result = loop {
        match future.as_mut().poll(&mut Context::from_waker(&strand.waker)) {
            Poll::Ready(result) => break result,
            Poll::Pending => strand.suspend(&supervisor, &ward)?,
        }
    };
    drop(future);
    guest.0.host().strand.set(Some(strand));
    result
}
