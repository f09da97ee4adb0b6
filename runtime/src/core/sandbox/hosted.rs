//! A guest thread together with what the layers above keep for it, and its ways in.
//!
//! The common call, with nothing to attend to, takes [`Hosted::call`] alone. Everything else goes through
//! [`Hosted::activate`].

use super::thread::Thread;
use crate::core::crossing::{self, Arguments, Attention, CACHE_SIZE, Callee, Cdecl, HostThread, Registers, Returned};
use crate::core::os::{PAGE, address_of_mut, copy, fork};
use crate::core::signals;
use crate::error::{Error, Fault, Result};
use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u32 = 128;
/// The deepest nesting of calls on one guest thread.
const MAX_DEPTH: u32 = 128;
/// The host's stack that must be left for a nested call, besides what the last level took. It covers a trap's backtrace.
const STACK_ROOM: u64 = 20 << 10;

/// What the layers above keep for each guest thread, and do for it.
pub(crate) trait Host: Sized + Send + 'static {
    /// Serves the system call in `registers`, and leaves those with which the guest goes on.
    fn syscall(&self, thread: &Thread, registers: &mut Registers);
    /// The same, for a guest that has made a `fault` or been alerted.
    fn interrupted(&self, thread: &Thread, registers: &mut Registers, fault: Option<Fault>);
    /// Runs `work`, which is a call that is not nested, under whatever limits its time.
    fn supervise<T>(&self, work: impl FnOnce() -> T) -> Result<T>;
    /// `%eax`, `%ebx`, `%ecx` and `%edx` for this leaf.
    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4];
    /// The live callback in the slot with this number. Revoking one must alert the sandbox's threads.
    fn callback(&self, index: u32) -> Option<Function<Self>>;
    /// Called before the first call in a child of `fork`, which may have cost the sandbox its other threads.
    fn forked(&self, thread: &Thread);
}

/// An import or a callback.
pub(crate) struct Function<H> {
    /// Its entry takes a thread of `H`, and its closure lives as long as `owner`.
    pub(super) callee: Callee,
    pub(super) owner: Arc<dyn Any + Send + Sync>,
    /// Calls the closure in any state of the thread.
    pub(super) call_slowly: unsafe fn(usize, &mut crossing::HostCall, Option<&Arguments>) -> Returned,
    /// How a `nacl32` guest expects the result.
    pub result: Cdecl,
    pub(super) host: PhantomData<fn(H)>,
}

impl<H> Clone for Function<H> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), ..*self }
    }
}

/// The imports of a module, in the order of their slots.
pub(crate) struct Imports<H> {
    pub(super) functions: Box<[Function<H>]>,
    /// The same, as `switch.s` reads them.
    pub(super) callees: Box<[Callee]>,
}

impl<H> Imports<H> {
    pub fn new(functions: Box<[Function<H>]>) -> Self {
        Self { callees: functions.iter().map(|function| function.callee).collect(), functions }
    }
}

/// A guest thread. `switch.s` passes the address of its context, which is also its own.
#[repr(C)]
pub(super) struct Hosted<H> {
    pub thread: Thread,
    pub host: H,
    pub imports: Arc<Imports<H>>,
    /// What keeps the callbacks in the context's cache alive.
    pub cache: [Cell<Option<Arc<dyn Any + Send + Sync>>>; CACHE_SIZE],
}

/// Where a guest waits in a call to the host.
#[derive(Clone, Copy)]
pub(super) struct Outer {
    /// The guest's stack pointer.
    pub rsp: u32,
    /// The activation's frame, on the host's stack.
    pub frame: u64,
}

impl<H: Host> Hosted<H> {
    /// Calls the function at `target`, with these arguments in registers and on the `stack`.
    ///
    /// # Safety
    ///
    /// The caller has exclusive use of this thread, which waits at `outer` if it is in a call to the host.
    #[inline(always)]
    pub unsafe fn call(
        &self,
        outer: Option<Outer>,
        target: u32,
        arguments: Arguments,
        stack: &[u8],
    ) -> Result<Returned> {
        let (host, Thread { context, home, generation, .. }) = (HostThread::current(), &self.thread);
        let status = &*context.status;
        let is_plain = stack.is_empty() && outer.is_none() && generation.get() == fork::generation();
        if is_plain && host.frame.get() == HostThread::IDLE && host.is_ready() {
            status.set_runner(host.id.get());
            if !status.has(Attention::ANY) {
                crossing::set_base(context.origin);
                // SAFETY: the conditions were just checked or established, and a sandbox that is not threaded can be
                // reached only through this thread.
                let returned = unsafe { crossing::call(host, context, target, frame_below(home.get(), 0), &arguments) };
                status.set_runner(0);
                if status.has(Attention::ANY) {
                    std::hint::cold_path();
                    self.settle();
                    self.thread.outcome()?;
                }
                return Ok(returned);
            }
            status.set_runner(0);
        }
        std::hint::cold_path();
        // SAFETY: passed on. A copy that only this path makes lets the other keep the arguments in registers.
        unsafe { self.call_slowly(outer, target, &{ arguments }, stack, None) }
    }

    /// Like [`Self::call`]. A `return_slot` is pushed here, for a springboard that does not make the call itself.
    ///
    /// # Safety
    ///
    /// As for [`Self::call`].
    #[inline(never)]
    pub unsafe fn call_slowly(
        &self,
        outer: Option<Outer>,
        target: u32,
        arguments: &Arguments,
        stack: &[u8],
        return_slot: Option<u32>,
    ) -> Result<Returned> {
        let (thread, context) = (&self.thread, &self.thread.context);
        if outer.is_none() && thread.generation.replace(fork::generation()) != fork::generation() {
            self.host.forked(thread);
        }
        self.admit(outer)?;
        let top = outer.map_or(thread.home.get(), |outer| outer.rsp);
        let mut rsp = frame_below(top, stack.len() as u32);
        if !stack.is_empty() {
            thread.memory().write(rsp.into(), stack)?;
        }
        if let Some(slot) = return_slot {
            rsp = rsp.wrapping_sub(size_of_val(&slot) as u32);
            thread.memory().write(rsp.into(), &slot)?;
        }
        // SAFETY: `activate` establishes the conditions, and the caller has exclusive use.
        let enter = |host: &_| unsafe { crossing::call(host, context, target, rsp, arguments) };
        let returned = if outer.is_some() {
            let start = context.outer_start.replace(context.origin + u64::from(top.wrapping_sub(RED_ZONE)));
            context.outer_end.set(context.origin + u64::from(thread.home.get()));
            thread.depth.update(|depth| depth + 1);
            let returned = self.activate(enter);
            thread.depth.update(|depth| depth - 1);
            context.outer_start.set(start);
            returned?
        } else {
            self.host.supervise(|| self.activate(enter))??
        };
        thread.outcome().map(|()| returned)
    }

    /// Checks that the guest may be entered from here. It chooses how deep calls nest, and each takes host stack.
    fn admit(&self, outer: Option<Outer>) -> Result<()> {
        let (frame, rsp) = (HostThread::current().frame.get(), crossing::stack_pointer());
        // The distance to the outer frame is how much stack the last level took. If it is huge, the host function has
        // switched stacks, and it is ignored.
        let last_level = outer.map(|outer| outer.frame.wrapping_sub(rsp)).filter(|&size| size < 1 << 20);
        let is_nested = outer.is_some() || frame != HostThread::IDLE;
        if frame > HostThread::IN_HOST_FUNCTION {
            Err(signals::IN_HANDLER)
        } else if self.thread.has_reported.get() {
            Err(Error::Poisoned)
        } else if self.thread.depth.get() + 1 >= MAX_DEPTH {
            Err(Error::Limit("nested calls"))
        } else if is_nested && !has_stack_room(rsp, STACK_ROOM + last_level.unwrap_or(0)) {
            Err(Error::Limit("nested calls (the host thread's stack is nearly full)"))
        } else {
            self.thread.outcome()
        }
    }

    /// Sets the host thread up for `enter`, which crosses into the guest, and tidies up after it.
    pub fn activate<T: Default>(&self, enter: impl FnOnce(&HostThread) -> T) -> Result<T> {
        let cross = |()| if self.thread.is_stopped() { T::default() } else { enter(HostThread::current()) };
        let result = self.thread.arrive().map(cross);
        self.thread.context.status.set_runner(0);
        self.settle();
        result
    }

    /// Tidies up after an activation.
    #[inline(never)]
    fn settle(&self) {
        self.thread.depart();
        self.thread.take_interruption().inspect(|&(position, fault)| self.thread.halt_at(position, fault));
        self.drop_callbacks();
    }

    /// Lets go of the cached callbacks, unless one of them may be running further up the stack.
    pub fn drop_callbacks(&self) {
        const CACHING: u16 = Attention::CACHED | Attention::REVOKED;
        let context = &self.thread.context;
        if context.status.has(CACHING) && self.thread.depth.get() == 0 {
            context.status.lower(CACHING);
            // An entry only ever holds a number that equals its own index modulo the size, so `way + 1` matches no slot.
            (0..CACHE_SIZE).for_each(|way| context.cached_indices[way].set(way as u32 + 1));
            self.cache.iter().for_each(|owner| owner.set(None));
        }
    }

    /// The import or live callback in the slot with this number.
    pub fn function(&self, index: u32) -> Option<Function<H>> {
        self.imports.functions.get(index as usize).cloned().or_else(|| self.host.callback(index))
    }

    /// Lets `switch.s` call a callback directly until the call ends, or any callback is revoked.
    pub fn cache(&self, index: u32, function: &Function<H>) {
        let (context, way) = (&self.thread.context, index as usize % CACHE_SIZE);
        if self.thread.depth.get() == 0 {
            if !context.status.has(Attention::CACHED) {
                context.status.raise(Attention::CACHED);
            }
            context.cached_indices[way].set(index);
            context.cached[way].set(Some(function.callee));
            self.cache[way].set(Some(function.owner.clone()));
        }
    }
}

/// The aligned stack pointer for a call with `size` bytes of stack arguments, below `top`.
#[inline(always)]
fn frame_below(top: u32, size: u32) -> u32 {
    top.wrapping_sub(RED_ZONE).wrapping_sub(size) & !15
}

/// Whether the `size` bytes below `rsp` hold no guard page. Trying them works for any stack, a fiber's too.
fn has_stack_room(rsp: u64, size: u64) -> bool {
    // SAFETY: this reads a byte that nothing uses, and survives a fault.
    let is_readable = |page| unsafe { copy::halite_copy(address_of_mut(&mut 0_u8), rsp.wrapping_sub(page * PAGE), 1) };
    signals::catching_faults(|| (1..=size.div_ceil(PAGE)).all(is_readable))
}
