//! The calls that ask about the process, or end it.

use crate::core::memory::Query;
use crate::error::Error;
use crate::services::call::{Call, PIECE, Reply, fail};
use rustix::process;
use std::ffi::c_int;
use std::mem::offset_of;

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
        self.until_done(size, |done| self.query(Query::Random((size - done).min(PIECE), flags as u32), buffer + done))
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

    /// The memory that the guest may have, and how much of that is free.
    pub(super) fn memory_totals(&self) -> [u64; 2] {
        let total = self.policy().max_memory.min(self.memory().size());
        [total, total.saturating_sub(self.memory().pages().charged())]
    }

    pub(super) fn system_info(&self, buffer: u64) -> Reply {
        let mut words = [0_u64; size_of::<libc::sysinfo>() / 8];
        words[offset_of!(libc::sysinfo, uptime) / 8] = self.read_clock(libc::CLOCK_BOOTTIME as u64)?[0] as u64;
        words[offset_of!(libc::sysinfo, totalram) / 8..][..2].copy_from_slice(&self.memory_totals());
        words[offset_of!(libc::sysinfo, procs) / 8] = self.process.supervisor.thread_count() as u64;
        words[offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
        self.store(buffer, &words)
    }

    /// The user and the group that own what the guest makes.
    pub(super) fn process_owner(&self) -> (u32, u32) {
        (process::geteuid().as_raw(), process::getegid().as_raw())
    }

    /// `getresuid` and `getresgid`, given the `real` and the `effective` id.
    pub(super) fn store_ids(&self, buffers: [u64; 3], real: u32, effective: u32) -> Reply {
        buffers.into_iter().zip([real, effective, effective]).try_fold(0, |_, (buffer, id)| self.store(buffer, &id))
    }

    pub(super) fn groups(&self, count: c_int, buffer: u64) -> Reply {
        let groups = Vec::from_iter(process::getgroups()?.into_iter().map(|group| group.as_raw()));
        match usize::try_from(count) {
            Ok(0) => Ok(groups.len() as u64),
            Ok(count) if count >= groups.len() => self.store(buffer, &groups[..]).map(|_| groups.len() as u64),
            _ => fail(libc::EINVAL),
        }
    }
}
