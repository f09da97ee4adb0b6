//! Starting a guest: a library's constructors, or one more thread for the host.

use super::first_stack;
use super::guest::Guest;
use super::local::{Capture, Local, Setup};
use super::values::Argument;
use crate::core::os::{PAGE, READ_WRITE};
use crate::core::sandbox::{Ending, Owned, Parked};
use crate::error::{Error, Result};
use crate::services::TaskState;
use crate::services::memory::{Kind, mapping_failed};

/// Room above the thread pointer for the words that compilers expect there.
const CONTROL_BLOCK: u64 = 64;

/// Loads a library into the empty sandbox of its `first` thread, which gets ready to run its constructors.
pub(super) fn load(first: &mut Owned<Local>) -> Result<()> {
    let Setup { module, layout, first_process, .. } = &*first.host().shared.setup;
    first.host().restore(first_process, TaskState::new())?;
    layout.load(first.host().memory(), module)?;
    let parked = if module.0.entry.is_none() { bare_thread(first.host(), layout.stack.end)? } else { Parked::NEW };
    first.revive(parked)
}

/// Runs a library that has just been loaded until it is ready for calls.
pub(super) fn construct(first: &mut Owned<Local>) -> Result<()> {
    let setup = &first.host().shared.setup;
    if setup.module.0.entry.is_none() {
        return Ok(());
    }
    let registers = first_stack::build(first.thread().memory(), setup)?;
    first.thread().home.set(registers.rsp as u32);
    first.run(registers, Ending::AwaitsReady, || {})?;
    first.thread().outcome()
}

/// Makes another thread in the sandbox of `guest`, for the host to call.
pub(super) fn another_thread(guest: &mut Guest) -> Result<Owned<Local>> {
    let (thread, local) = (guest.thread(), guest.0.host());
    if !local.shared.process.has_room() {
        return Err(Error::Limit("threads"));
    }
    thread.outcome()?;
    let spare = local.shared.tenancy.lock().spares.pop();
    if let Some((parked, state)) = spare {
        return local.another_thread(thread, parked, state, false);
    } else if guest.module().0.entry.is_none() {
        let parked = bare_thread(local, map_stack(local)?)?;
        return local.another_thread(thread, parked, TaskState::new(), false);
    }

    // Only the guest's C library can set a thread up. It makes one that starts at the ready slot,
    // and the runtime keeps that one instead of running it on a host thread of its own.
    let create = (guest.module().export("pthread_create"))
        .map_err(|_| Error::Usage("only a library that is linked with `-pthread` can be shared"))?;
    let id = guest.alloc::<u64>(1)?;
    let arguments = [id.ptr().offset(), 0, thread.target().ready_slot().into(), 0].map(Argument::Integer);
    local.capture.set(Capture::Waiting);
    let called = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| guest.call_raw(create, arguments)));
    let captured = guest.0.host().capture.take();
    called.unwrap_or_else(|payload| std::panic::resume_unwind(payload))?;
    let Capture::Caught(caught) = captured else { return Err(Error::Limit("memory or threads")) };
    let (mut thread, registers) = *caught;
    thread.run(registers, Ending::AwaitsReady, || {})?;
    thread.thread().outcome().map(|()| thread)
}

/// Maps a stack above a guard, and returns its top.
fn map_stack(local: &Local) -> Result<u64> {
    const GUARD: u64 = 16 * PAGE;
    let (mut pages, stack) = (local.memory().pages(), &local.shared.setup.layout.stack);
    let range = pages.find_free(GUARD + stack.end - stack.start).map_err(mapping_failed)?;
    let bottom = range.start + GUARD;
    (pages.map(bottom..range.end, Kind::zeros(READ_WRITE)))
        .and_then(|()| pages.map(range.start..bottom, Kind::EMPTY))
        .map_err(mapping_failed)?;
    Ok(range.end)
}

/// A thread for a library without a C library. Its local storage goes at the `top` of its stack.
fn bare_thread(local: &Local, top: u64) -> Result<Parked> {
    let (tls, stack) = (&local.shared.setup.module.0.tls, &local.shared.setup.layout.stack);
    let align = tls.align.max(CONTROL_BLOCK);
    if tls.size + 2 * align > (stack.end - stack.start) / 2 {
        return Err(Error::Limit("thread-local storage (half the stack size)"));
    }
    let pointer = (top - CONTROL_BLOCK) / align * align;
    let block = pointer - tls.size.next_multiple_of(tls.align);
    local.memory().write(block, &tls.bytes[..])?;
    local.memory().write(pointer, &pointer)?;
    Ok(Parked { home: block as u32, pointer: pointer as u32, ..Parked::NEW })
}
