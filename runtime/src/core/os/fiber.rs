//! Running work on a stack of its own, which it can leave and come back to on another thread.

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use std::cell::Cell;
use std::marker::PhantomData;
use std::task::Waker;

/// What a fiber is resumed with. There is none if it is to end as soon as it can.
type Input = Option<Waker>;

thread_local! {
    /// The innermost fiber that this thread is running.
    static RUNNING: Cell<*const Yielder<Input, ()>> = const { Cell::new(std::ptr::null()) };
}

/// Work that has a stack of its own. It must not panic, and must be resumed until it ends unless it is forgotten.
pub(crate) struct Fiber<'a, T>(pub Coroutine<Input, (), T>, PhantomData<&'a mut ()>);

// SAFETY: the work is `Send`, and `suspend` is called only with nothing else on the stack that is not.
unsafe impl<T: Send> Send for Fiber<'_, T> {}

impl<'a, T> Fiber<'a, T> {
    pub fn new(stack: DefaultStack, work: impl FnOnce(Input) -> T + Send + 'a) -> Self {
        let start = |yielder: &Yielder<Input, ()>, input| (swap_running(yielder), work(input)).1;
        // SAFETY: what `work` borrows outlives this value. If that is forgotten, nothing runs again.
        Self(unsafe { Coroutine::with_stack_unchecked(stack, start) }, PhantomData)
    }

    /// Runs the work until it is suspended, or else returns its result.
    pub fn resume(&mut self, input: Input) -> Option<T> {
        let outer = swap_running(std::ptr::null());
        (self.0.resume(input).as_return(), swap_running(outer)).0
    }
}

/// Leaves the innermost fiber until it is resumed. All that its stack holds must be free to change threads.
pub(crate) fn suspend() -> Input {
    // SAFETY: a fiber is noted only while it is running, and so this is its stack.
    let yielder = unsafe { swap_running(std::ptr::null()).as_ref() }.expect("a fiber is running");
    (yielder.suspend(()), swap_running(yielder)).0
}

/// It is never inlined, so that no address of a thread-local outlasts a change of thread.
#[inline(never)]
fn swap_running(new: *const Yielder<Input, ()>) -> *const Yielder<Input, ()> {
    RUNNING.replace(new)
}
