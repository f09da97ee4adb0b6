//! Putting the runtime's handler in front of the host's.

use super::handler::{Action, DISPLACED, ENTRIES, Handler};
use super::protocol::{BACKGROUND, Envelope, INTERNAL, INTERRUPT, Message, SHARED, WRITE_ERRORS, members, raw_action};
use super::stack;
use crate::core::crossing::HostThread;
use crate::core::os::{Lock, mask, threads};
use crate::error::{Error, Result};
use libc::{SA_NOCLDSTOP, SA_NOCLDWAIT, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SIG_IGN};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

/// The process whose signal functions the runtime interposes. It is zero before [`install`], and if it is bypassed.
static INTERPOSED: AtomicU32 = AtomicU32::new(0);
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Whether changes to the process's signals may go unseen.
pub(super) fn is_bypassed() -> bool {
    INTERPOSED.load(SeqCst) == 0
}

/// Whether the interposed functions are to act. A child of `vfork` shares this memory, but not the parent's actions.
pub(super) fn is_interposing() -> bool {
    INTERPOSED.load(SeqCst) == std::process::id()
}

/// Takes the signals that the runtime needs, once for the process.
pub(crate) fn install() -> Result<()> {
    static INSTALLING: Lock<()> = Lock::new(());
    extern "C" fn in_child() {
        INTERPOSED.store(if is_bypassed() { 0 } else { std::process::id() }, SeqCst);
        stack::forget_other_threads();
    }
    if IS_INSTALLED.load(SeqCst) {
        return Ok(());
    }
    // These two take the dynamic linker's lock, so they must not wait under one of the runtime's.
    let is_interposed = inspect_linkage();
    if raw_action(INTERNAL[0], None)[0] <= SIG_IGN as u64 {
        threads::provoke_internal_handlers(BACKGROUND).map_err(Error::system("start a thread"))?;
    }
    let alone = INSTALLING.lock();
    let is_first = !IS_INSTALLED.load(SeqCst);
    if is_first {
        INTERPOSED.store(if is_interposed { std::process::id() } else { 0 }, SeqCst);
        stack::create_key();
        secure();
        IS_INSTALLED.store(true, SeqCst);
    }
    drop(alone);
    if is_first {
        // SAFETY: the function only stores to atomics and thread-locals.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    Ok(())
}

/// Whether the process's `sigaction` is this copy's. This also keeps a library that holds the runtime from being
/// unloaded, since the handler and the watchdog outlive any `dlclose`.
fn inspect_linkage() -> bool {
    // SAFETY: zeros are a valid `Dl_info`, and the names are C strings.
    #[cfg(not(target_feature = "crt-static"))]
    unsafe {
        let (mut own, mut bound): (libc::Dl_info, libc::Dl_info) = std::mem::zeroed();
        libc::dladdr(ENTRIES[0] as *const _, &mut own);
        libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, c"sigaction".as_ptr()), &mut bound);
        let mut program: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(libc::getauxval(libc::AT_PHDR) as *const _, &mut program);
        if own.dli_fbase != program.dli_fbase {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
        own.dli_fbase == bound.dli_fbase
    }
    #[cfg(target_feature = "crt-static")]
    true
}

/// Catches up with raw system calls: those that installed handlers, and those that changed this thread's mask or signal stack.
pub(crate) fn secure_handlers() {
    HostThread::current().forget_signal_stack();
    // If this fails, no sandbox exists yet. Making the first one tries again, and reports the failure.
    if install().is_ok() {
        secure();
    }
}

fn secure() {
    for signal in members(!mask(&INTERNAL)) {
        let action = Action::current(signal);
        if SHARED & mask(&[signal]) != 0 || (action.handler > SIG_IGN && !is_bypassed()) {
            take(signal);
        } else if action.handler > SIG_IGN && action.flags & SA_ONSTACK == 0 {
            // SAFETY: this is the host's own handler.
            unsafe { Action { flags: action.flags | SA_ONSTACK, ..action }.install(signal) };
        }
    }
    for signal in INTERNAL {
        let [handler, flags, restorer, mask] = raw_action(signal, None);
        raw_action(signal, Some([handler, flags | SA_ONSTACK as u64, restorer, mask]));
    }
}

/// Makes sure that the runtime sees `signal` before the host's handler does.
pub(super) fn take(signal: c_int) {
    let current = Action::current(signal);
    if current.is_marked() && reached_entry(signal, current).is_some() || needs_no_handler(signal, current) {
        return;
    }
    // The host may have saved an entry and put it back with other flags.
    let action = reached_entry(signal, current).map_or(current, |entry| DISPLACED[signal as usize][entry].get());
    // SAFETY: this is the host's own action.
    unsafe { set_host_action(signal, action) };
}

/// The action that the host has for `signal`, as it would be if the runtime were not there.
pub(super) fn host_action(signal: c_int) -> Action {
    let current = Action::current(signal);
    reached_entry(signal, current).map_or(current, |entry| DISPLACED[signal as usize][entry].get())
}

/// Records the host's action for `signal`, and puts the runtime's handler in front of it. Fails as `sigaction` does.
///
/// # Safety
///
/// The action's handler is fit to be one.
pub(super) unsafe fn set_host_action(signal: c_int, action: Action) -> c_int {
    if needs_no_handler(signal, action) {
        // SAFETY: it has no handler.
        return unsafe { action.install(signal) };
    }
    let (current, displaced) = (Action::current(signal), &DISPLACED[signal as usize]);
    let reached = reached_entry(signal, current);
    // Each entry keeps its record as long as possible, since the host may still chain to it.
    static USED: [AtomicU32; 65] = [const { AtomicU32::new(0) }; _];
    let used = USED[signal as usize].load(SeqCst) as usize;
    let known = || displaced[..used].iter().position(|each| each.get().handler == action.handler);
    let entry = reached.or_else(known).unwrap_or(used.min(ENTRIES.len() - 1));
    USED[signal as usize].fetch_max(entry as u32 + 1, SeqCst);
    displaced[entry].set(action);
    if reached.is_some() && current.handler != ENTRIES[entry] as usize {
        return 0;
    }
    let flags = match signal {
        INTERRUPT => Action::MARK,
        _ if SHARED & mask(&[signal]) != 0 => Action::MARK | action.flags & SA_RESTART,
        _ => Action::MARK & !SA_NOCLDSTOP | action.flags & (SA_RESTART | SA_RESETHAND | SA_NOCLDSTOP | SA_NOCLDWAIT),
    };
    // SAFETY: the entry is a handler.
    unsafe { Action { handler: ENTRIES[entry] as usize, flags, mask: !0 }.install(signal) }
}

/// Whether the kernel can be left to carry `action` out. An ignored write error stays ignored across `exec` this way.
fn needs_no_handler(signal: c_int, action: Action) -> bool {
    match mask(&[signal]) {
        bit if bit & WRITE_ERRORS != 0 => action.handler == SIG_IGN,
        bit => bit & SHARED == 0 && action.handler <= SIG_IGN,
    }
}

/// The entry of this copy's that `action` is, or leads to through nothing but other copies of the runtime.
fn reached_entry(signal: c_int, action: Action) -> Option<usize> {
    let probe = || {
        let mut envelope = Envelope::new(signal, Message::Probe);
        // SAFETY: every copy of the runtime answers a probe, and does nothing else.
        unsafe {
            let handler = std::mem::transmute::<usize, Handler>(action.handler);
            handler(signal, (&raw mut envelope).cast(), std::ptr::null_mut());
        }
        envelope.answer.checked_sub(1)
    };
    let own = ENTRIES.iter().position(|&entry| entry as usize == action.handler);
    own.or_else(|| (action.handler > SIG_IGN && action.is_marked()).then(probe)?)
}
