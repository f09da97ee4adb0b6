//! Resource limits. The host sets them, and a guest may lower those on its descriptors, data, stack and threads.

use crate::core::os::{PAGE, READ_WRITE};
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::memory::Kind;
use crate::services::state::Rlimits;
use crate::services::supervisor::MAX_PENDING;
use libc::*;
use rustix::process::{Resource, getrlimit};
use std::ops::Range;

impl Call<'_> {
    pub(super) fn limits(&self) -> Rlimits {
        self.process.mutable.lock().settings.limits
    }

    pub(super) fn resource_limit(&self, resource: u32, new: u64, old: u64) -> Reply {
        let new = self.load_optional::<[u64; 2]>(new)?;
        let mut mutable = self.process.mutable.lock();
        let (limits, mut fixed) = (&mut mutable.settings.limits, [0; 2]);
        let (limit, may_lower) = match resource {
            RLIMIT_NOFILE => (&mut limits.descriptors, true),
            RLIMIT_DATA => (&mut limits.data, true),
            RLIMIT_STACK => (&mut limits.stack, true),
            RLIMIT_NPROC => (&mut limits.threads, true),
            _ => {
                fixed.fill(self.fixed_limit(resource)?);
                (&mut fixed, false)
            }
        };
        let current = *limit;
        match new.filter(|&new| new != current) {
            Some([soft, hard]) if soft > hard => return fail(EINVAL),
            Some([_, hard]) if !may_lower || hard > current[1] => {
                return refuse(EPERM, "the host sets a guest's limits");
            }
            Some(new) => *limit = new,
            None => {}
        }
        drop(mutable);
        if let (Some([soft, _]), RLIMIT_STACK) = (new, resource) {
            self.limit_stack(soft)?;
        }
        self.store_optional(old, &current)
    }

    fn fixed_limit(&self, resource: u32) -> Reply {
        match resource {
            RLIMIT_AS => Ok(self.memory().size()),
            RLIMIT_SIGPENDING => Ok(MAX_PENDING as u64),
            RLIMIT_CORE | RLIMIT_MEMLOCK | RLIMIT_NICE | RLIMIT_RTPRIO => Ok(0),
            RLIMIT_FSIZE => Ok(getrlimit(Resource::Fsize).current.unwrap_or(RLIM_INFINITY)),
            ..=RLIMIT_RTTIME => Ok(RLIM_INFINITY),
            _ => fail(EINVAL),
        }
    }

    /// Lets the first thread's stack grow to `size` bytes. As on Linux, it keeps what it has used already.
    fn limit_stack(&self, size: u64) -> Reply<()> {
        let (stack, mut pages) = (self.policy().stack.clone(), self.memory().pages());
        let (rsp, lowest) = (u64::from(self.registers.rsp as u32), stack.end - size.max(PAGE) / PAGE * PAGE);
        let is_used = |&page: &u64| {
            let holds_data = || self.load::<[u64; PAGE as usize / 8]>(page).is_ok_and(|words| words != [0; _]);
            self.thread.is_stopped() || (page..page + 2 * PAGE).contains(&rsp) || holds_data()
        };
        let closed = pages.within(stack.clone()).next().filter(|(_, kind)| *kind == Kind::EMPTY);
        let bottom = closed.map_or(stack.start, |(closed, _)| closed.end);
        match (bottom..lowest).step_by(PAGE as usize).find(is_used).unwrap_or(lowest) {
            new if new > bottom => pages.map(bottom..new, Kind::EMPTY)?,
            new if new < bottom => pages.map(new..bottom, Kind { charged: false, ..Kind::zeros(READ_WRITE) })?,
            _ => {}
        }
        Ok(())
    }

    /// Checks that the guest's own limit on data allows `range` to become writable. The pages keep the host's limit.
    pub(super) fn check_data_limit(&self, range: Range<u64>) -> Reply<()> {
        let limit = self.limits().data[0];
        if limit >= self.policy().max_memory {
            return Ok(());
        }
        let (pages, length) = (self.memory().pages(), |range: Range<u64>| range.end.saturating_sub(range.start));
        let charged = pages.within(range.clone()).filter(|(_, kind)| kind.charged).map(|(part, _)| length(part));
        match length(range) - charged.sum::<u64>() {
            growth @ 1.. if pages.charged().saturating_add(growth) > limit => {
                refuse(ENOMEM, "the guest has lowered its limit on data")
            }
            _ => Ok(()),
        }
    }

    /// Like [`Self::check_data_limit`], for `size` bytes in a place that is yet to be chosen.
    pub(super) fn check_data_growth(&self, size: u64) -> Reply<()> {
        self.check_data_limit(self.memory().size()..self.memory().size().saturating_add(size))
    }
}
