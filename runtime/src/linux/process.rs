//! What Linux keeps for a process, and the calls that ask about it.

use super::descriptors::Table;
use super::locks::Holders;
use super::nacl::Objects;
use super::path::GuestPath;
use super::shared::Shared;
use super::signals::Action;
use super::{Call, Reply, ThreadState, fail, refuse};
use crate::Error;
use crate::sandbox::Setup;
use crate::sys::lock;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::sync::{Arc, Mutex};

/// The guest as a process.
pub(crate) struct Process {
    pub(super) descriptors: Shared<Table>,
    pub(super) lock_holders: Shared<Holders>,
    pub(super) objects: Mutex<Objects>,
    pub(super) state: Shared<ProcessState>,
}

/// The part of a process that an image can hold.
#[derive(Clone)]
pub(crate) struct ProcessState {
    pub(super) heap_end: u64,
    pub(super) directory: Arc<GuestPath>,
    pub(super) umask: u64,
    pub(super) actions: BTreeMap<c_int, Action>,
    threads_made: u32,
}

impl Process {
    pub fn new(setup: &Setup) -> Self {
        Self::with(
            setup,
            ProcessState {
                heap_end: setup.module.0.data.end,
                directory: setup.grants.working_directory.clone(),
                umask: 0o022,
                actions: BTreeMap::new(),
                threads_made: 0,
            },
        )
    }

    /// A process in this `state`, with the granted descriptors.
    pub fn with(setup: &Setup, state: ProcessState) -> Self {
        Self {
            descriptors: Shared::new(setup.grants.descriptors.clone()),
            lock_holders: Shared::default(),
            objects: Mutex::default(),
            state: Shared::new(state),
        }
    }

    /// The state, if the descriptors are still exactly the granted ones, and there are no mutexes.
    pub fn capture(&self, setup: &Setup) -> Option<ProcessState> {
        let (own, granted) = (self.descriptors.lock(), &setup.grants.descriptors);
        let (first, added) = own.split_at(granted.len());
        let is_unchanged = first == granted && added.iter().all(Option::is_none);
        drop(own);
        (is_unchanged && lock(&self.objects).is_empty()).then(|| self.state.lock().clone())
    }

    pub fn new_thread_state(&self) -> ThreadState {
        let mut state = self.state.lock();
        state.threads_made = state.threads_made.wrapping_add(1);
        ThreadState::numbered(state.threads_made)
    }
}

impl Call<'_> {
    pub(super) fn exit(&self, status: c_int) -> Reply {
        self.thread.fail(Error::Exit(status & 0xff));
        Ok(0)
    }

    /// A call that has no arguments and changes nothing.
    #[inline(always)]
    pub(super) fn query(&self, call: c_long) -> Reply {
        // SAFETY: the table names only such calls.
        unsafe { self.kernel(call, []) }
    }

    pub(super) fn random(&self, buffer: u64, size: u64, flags: u64) -> Reply {
        // SAFETY: the buffer is bounded.
        unsafe { self.kernel(libc::SYS_getrandom, [self.buffer(buffer, size)?, size, flags]) }
    }

    /// The same on every host, since the runtime is the kernel that the guest sees.
    pub(super) fn uname(&self, buffer: u64) -> Reply {
        let fields = ["Linux", "halite", "5.9.0", "#1", "x86_64", "(none)"].map(|text| {
            let mut field = [0_u8; 65];
            field[..text.len()].copy_from_slice(text.as_bytes());
            field
        });
        self.store(buffer, &fields)
    }

    pub(super) fn system_info(&self, buffer: u64) -> Reply {
        let total = self.sandbox.setup.config.max_memory.min(self.sandbox.cage.size());
        let free = total.saturating_sub(self.sandbox.cage.pages().charged());
        let mut words = [0_u64; size_of::<libc::sysinfo>() / 8];
        words[std::mem::offset_of!(libc::sysinfo, totalram) / 8] = total;
        words[std::mem::offset_of!(libc::sysinfo, freeram) / 8] = free;
        words[std::mem::offset_of!(libc::sysinfo, procs) / 8] = 1;
        words[std::mem::offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
        self.store(buffer, &words)
    }

    pub(super) fn resource_limit(&self, resource: u64, new: u64, old: u64) -> Reply {
        let config = &self.sandbox.setup.config;
        let limit = match resource as u32 {
            libc::RLIMIT_STACK => config.stack_size,
            libc::RLIMIT_NOFILE => config.max_descriptors as u64,
            libc::RLIMIT_NPROC => config.max_threads as u64,
            libc::RLIMIT_DATA => config.max_memory,
            libc::RLIMIT_AS => self.sandbox.cage.size(),
            libc::RLIMIT_CORE => 0,
            ..=libc::RLIMIT_RTTIME => libc::RLIM_INFINITY,
            _ => return fail(libc::EINVAL),
        };
        match self.load_optional::<[u64; 2]>(new)? {
            Some(new) if new != [limit; 2] => refuse(libc::EPERM, "the host sets a guest's limits"),
            _ => self.store_optional(old, &[limit; 2]),
        }
    }
}
