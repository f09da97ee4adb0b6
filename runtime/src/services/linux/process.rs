//! The calls that ask about the process, or end it.

use crate::core::memory::Query;
use crate::error::Error;
use crate::services::call::{Call, Reply, fail, refuse};
use std::ffi::c_int;

impl Call<'_> {
    pub(in crate::services) fn exit(&self, status: c_int) -> Reply {
        self.thread.fail(Error::Exit(status & 0xff));
        Ok(0)
    }

    #[inline(always)]
    pub(in crate::services) fn process_id(&self) -> u32 {
        self.process.id.unwrap_or_else(|| rustix::process::getpid().as_raw_pid() as u32)
    }

    pub(in crate::services) fn random(&self, buffer: u64, size: u64, flags: u64) -> Reply {
        self.in_pieces(size, |done, piece| self.query(Query::Random(piece, flags as u32), buffer + done))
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
        let total = self.policy().max_memory.min(self.memory().size());
        let free = total.saturating_sub(self.memory().pages().charged());
        let mut words = [0_u64; size_of::<libc::sysinfo>() / 8];
        words[std::mem::offset_of!(libc::sysinfo, totalram) / 8] = total;
        words[std::mem::offset_of!(libc::sysinfo, freeram) / 8] = free;
        words[std::mem::offset_of!(libc::sysinfo, procs) / 8] = 1;
        words[std::mem::offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
        self.store(buffer, &words)
    }

    pub(super) fn resource_limit(&self, resource: u64, new: u64, old: u64) -> Reply {
        let policy = self.policy();
        let limit = match resource as u32 {
            libc::RLIMIT_STACK => policy.stack_size,
            libc::RLIMIT_NOFILE => policy.max_descriptors as u64,
            libc::RLIMIT_NPROC => policy.max_threads as u64,
            libc::RLIMIT_DATA => policy.max_memory,
            libc::RLIMIT_AS => self.memory().size(),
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
