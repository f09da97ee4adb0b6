//! The signals that wait for a guest, and which of its threads takes each. None of them ever reaches the kernel.

use super::{Member, State, Supervisor, Ward};
use crate::core::crossing::Attention;
use crate::core::os::{Errno, mask};
use crate::error::TrapKind;
use libc::*;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The signals that can be neither caught nor blocked.
pub(crate) const UNCATCHABLE: u64 = mask(&[SIGKILL, SIGSTOP]);
/// The signals whose default action is nothing.
const HARMLESS: u64 = mask(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH]);
/// The signals whose default action would suspend a process.
const SUSPENDING: u64 = mask(&[SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);
/// The first signal of which several can wait.
const FIRST_QUEUED: c_int = 32;
/// How many queued signals may wait for a process and its threads together. Those of timers may come on top.
pub(crate) const MAX_PENDING: usize = 1024;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: c_int) -> bool {
        self.flags as c_int & flag != 0
    }

    pub fn has_handler(&self) -> bool {
        self.handler > SIG_IGN as u64
    }

    fn ignores(&self, signal: c_int) -> bool {
        self.handler == SIG_IGN as u64 || (!self.has_handler() && mask(&[signal]) & (HARMLESS | SUSPENDING) != 0)
    }
}

/// The actions that a guest has set. Instances share them with their snapshot until one changes.
pub(crate) type Actions = Arc<BTreeMap<c_int, Action>>;

/// The part of `siginfo_t` that Linux keeps.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Info {
    pub signal: c_int,
    errno: c_int,
    pub code: c_int,
    padding: c_int,
    /// An address; or a sender and its user, or a timer and its overruns, and then a value.
    pub fields: [u64; 4],
}

impl Info {
    pub fn new(signal: c_int, code: c_int, first: u64, second: u64) -> Self {
        Self { signal, code, fields: [first, second, 0, 0], ..Self::default() }
    }

    /// Whether it waits even if another of its number does.
    fn is_queued(&self) -> bool {
        self.signal >= FIRST_QUEUED || self.code == SI_TIMER
    }
}

/// Whom a signal is for.
#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    Process,
    Thread(u32),
}

/// Signals that wait, oldest first.
#[derive(Default)]
pub(super) struct Pending(pub Vec<Info>);

impl Pending {
    fn set(&self) -> u64 {
        self.0.iter().fold(0, |set, info| set | mask(&[info.signal]))
    }

    fn add(&mut self, info: Info) {
        if info.is_queued() || self.set() & mask(&[info.signal]) == 0 {
            self.0.push(info);
        }
    }

    /// Takes the oldest of the lowest signal in `set`.
    fn take(&mut self, set: u64) -> Option<Info> {
        let wanted = self.0.iter().enumerate().filter(|(_, info)| set & mask(&[info.signal]) != 0);
        let (index, _) = wanted.min_by_key(|(_, info)| info.signal)?;
        Some(self.0.remove(index))
    }
}

impl Ward {
    /// The signals for which it would break off what it is doing.
    fn wanted(&self) -> u64 {
        !self.blocked.load(SeqCst) | self.awaited.load(SeqCst)
    }
}

impl Supervisor {
    pub fn actions(&self) -> Actions {
        self.state.lock().actions.clone()
    }

    /// Returns the action for `signal`, and sets any `new` one.
    pub fn exchange_action(self: &Arc<Self>, signal: c_int, new: Option<Action>) -> Action {
        let mut state = self.state.lock();
        let old = state.action(signal);
        if let Some(new) = new {
            // Timers that were ignored until now must not fire for the past.
            state.fire_timers(self);
            Arc::make_mut(&mut state.actions).insert(signal, new);
            if new.ignores(signal) {
                state.queues().for_each(|queue| queue.0.retain(|info| info.signal != signal));
            }
            self.plan_timers(state);
        }
        old
    }

    /// Sends a signal. Signal zero only checks that the recipient exists.
    pub fn send(&self, recipient: Recipient, info: Info) -> Result<(), Errno> {
        let mut state = self.state.lock();
        // Nothing could ever continue a guest that was suspended.
        if mask(&[info.signal]) & SUSPENDING != 0 && state.action(info.signal).handler == SIG_DFL as u64 {
            return Err(Errno::PERM);
        } else if info.is_queued() && state.queues().map(|queue| queue.0.len()).sum::<usize>() >= MAX_PENDING {
            return Err(Errno::AGAIN);
        }
        state.send(self, recipient, info)
    }

    /// Sends the process a signal from outside. One that it does not handle, ignore or block stops it at once.
    pub fn send_from_outside(&self, signal: c_int) {
        let mut state = self.state.lock();
        let (action, is_wanted) =
            (state.action(signal), |member: &Member| !member.ward.blocked.load(SeqCst) & mask(&[signal]) != 0);
        match !action.has_handler() && !action.ignores(signal) && state.living().any(is_wanted) {
            true => self.stop(state, TrapKind::Signal(signal)),
            false => _ = state.send(self, Recipient::Process, Info::new(signal, SI_USER, 0, 0)),
        }
    }

    /// The signals that wait for the thread `ward` or for the process.
    pub fn pending(&self, ward: &Ward) -> u64 {
        let mut state = self.state.lock();
        state.member(ward).pending.set() | state.pending.set()
    }

    /// Alerts whichever threads should take a waiting signal, after a change of mask or the end of a thread.
    pub fn redirect_signals(&self) {
        self.state.lock().alert_takers(self);
    }

    /// Takes a waiting signal in `set` for the thread `ward`, whatever its action.
    pub fn take_awaited(self: &Arc<Self>, ward: &Ward, set: u64) -> Option<Info> {
        let mut state = self.state.lock();
        state.fire_timers(self);
        let info = state.take(ward, set);
        self.plan_timers(state);
        info
    }

    /// Answers the alert of the thread `ward`, and takes the next signal that it must act on.
    pub fn take_signal(self: &Arc<Self>, ward: &Ward) -> Option<(Info, Action)> {
        let mut state = self.state.lock();
        // This happens only once, or a quick timer whose signal is ignored would keep the loop going under the lock.
        state.fire_timers(self);
        let mut found = None;
        while found.is_none()
            && let Some(info) = state.take(ward, !ward.blocked.load(SeqCst))
        {
            found = Some((info, state.use_action(info.signal))).filter(|(_, action)| !action.ignores(info.signal));
        }
        ward.status.lower(Attention::ALERTED);
        self.plan_timers(state);
        self.control.absorb_interrupts(None);
        found
    }

    /// The action for a fault, if a handler is to run.
    pub fn catch(&self, ward: &Ward, signal: c_int) -> Option<Action> {
        let is_blocked = ward.blocked.load(SeqCst) & mask(&[signal]) != 0;
        (!is_blocked).then(|| self.state.lock().use_action(signal)).filter(Action::has_handler)
    }
}

impl State {
    fn action(&self, signal: c_int) -> Action {
        self.actions.get(&signal).copied().unwrap_or_default()
    }

    /// The action for a signal that is being delivered.
    fn use_action(&mut self, signal: c_int) -> Action {
        let action = self.action(signal);
        if action.has_handler() && action.has(SA_RESETHAND) {
            Arc::make_mut(&mut self.actions).insert(signal, Action { handler: SIG_DFL as u64, ..action });
        }
        action
    }

    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut Pending> {
        self.members.iter_mut().map(|member| &mut member.pending).chain([&mut self.pending])
    }

    /// Whether `signal` would be dropped at once. One that is blocked waits, since its action may yet change.
    pub(super) fn drops(&self, recipient: Recipient, signal: c_int) -> bool {
        let is_meant = |member: &&Member| match recipient {
            Recipient::Process => true,
            Recipient::Thread(id) => member.ward.id.load(SeqCst) == id,
        };
        let blocks = |member: &Member| member.ward.blocked.load(SeqCst) & mask(&[signal]) != 0;
        self.living().find(is_meant).is_none_or(|member| self.action(signal).ignores(signal) && !blocks(member))
    }

    pub(super) fn send(&mut self, supervisor: &Supervisor, recipient: Recipient, info: Info) -> Result<(), Errno> {
        let is_dropped = info.signal == 0 || self.drops(recipient, info.signal);
        let queue = match recipient {
            Recipient::Process => &mut self.pending,
            Recipient::Thread(id) => {
                let is_it = |member: &&mut Member| member.is_living() && member.ward.id.load(SeqCst) == id;
                &mut self.members.iter_mut().find(is_it).ok_or(Errno::SRCH)?.pending
            }
        };
        if !is_dropped {
            queue.add(info);
            self.alert_takers(supervisor);
        }
        Ok(())
    }

    fn take(&mut self, ward: &Ward, set: u64) -> Option<Info> {
        let info = self.member(ward).pending.take(set).or_else(|| self.pending.take(set))?;
        Some(self.note_delivery(info))
    }

    /// A signal for the process goes to the first thread that wants it, as on Linux, unless the host has that thread.
    fn alert_takers(&self, supervisor: &Supervisor) {
        let mut unclaimed = self.pending.set();
        for member in self.living() {
            let Ward { status, .. } = &*member.ward;
            let wanted = member.ward.wanted();
            if (member.pending.set() | unclaimed) & wanted != 0 && !status.has(Attention::ALERTED) {
                supervisor.control.alert(status);
            }
            if status.runner() != 0 {
                unclaimed &= !wanted;
            }
        }
    }
}
