//! Growing, shrinking and moving a guest's mappings.

use super::memory::{explain, page_range};
use crate::core::os::{Errno, READ_WRITE};
use crate::error::Error;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::memory::{Backing, Kind, Pages, Relocation};
use libc::{EINVAL, ENOMEM};
use std::ffi::c_int;
use std::ops::Range;

/// How many bytes the runtime copies at once.
const STEP: usize = 64 << 10;

impl Call<'_> {
    #[inline(never)]
    pub(super) fn mremap(&self, [address, size, new_size]: [u64; 3], flags: c_int, target: u64) -> Reply {
        const MOVE_THERE: c_int = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let (old, grown) =
            (page_range(address, size).or(fail(EINVAL))?, page_range(address, new_size).or(fail(EINVAL))?);
        let target = match flags {
            _ if old.is_empty() || grown.is_empty() => return fail(EINVAL),
            0 | libc::MREMAP_MAYMOVE => None,
            MOVE_THERE => match page_range(target, new_size) {
                Ok(target) if target.end <= old.start || old.end <= target.start => Some(target),
                _ => return fail(EINVAL),
            },
            _ => return refuse(EINVAL, "the sandbox does not serve these flags"),
        };
        self.check_data_growth(grown.end.saturating_sub(old.end))?;
        let mut pages = self.memory().pages();
        let kept = old.start..old.end.min(grown.end);
        let Some((_, kind)) = pages.within(kept.clone()).next().filter(|_| pages.covers(kept.clone(), |_| true)) else {
            return fail(libc::EFAULT);
        };
        let is_plain = |kind: Kind| kind.protection == READ_WRITE && kind.backing == Backing::Zeros;
        let is_shared = kind.backing == Backing::Shared && pages.covers(kept.clone(), |other| other == kind);
        if (target.is_some() || kept != grown) && !is_shared && !pages.covers(kept.clone(), is_plain) {
            return refuse(ENOMEM, "only writable anonymous memory and shared files can grow or move");
        } else if kept != old {
            pages.unmap(kept.end..old.end).map_err(explain)?;
        }
        let new_size = grown.end - grown.start;
        let new = match target {
            Some(target) => pages.unmap(target.clone()).map_err(explain).and(Ok(target))?,
            None if kept == grown => return Ok(address),
            None if pages.is_free(old.end..grown.end) => grown,
            None if flags == 0 => return fail(ENOMEM),
            None => {
                // Leave room to grow in place next time, if there is any.
                let room = pages.find_free(new_size.saturating_mul(2));
                let start = room.or_else(|_| pages.find_free(new_size)).map_err(explain)?.start;
                start..start + new_size
            }
        };
        match is_shared {
            true => self.move_shared(pages, kept, new.clone(), kind),
            false if new.start == address => pages.map(old.end..new.end, Kind::zeros(READ_WRITE)).map_err(explain),
            false => self.move_private(pages, kept, new.clone()),
        }
        .map(|()| new.start)
    }

    fn move_shared(&self, mut pages: Pages, old: Range<u64>, new: Range<u64>, kind: Kind) -> Reply<()> {
        pages.duplicate(&old, new.clone(), kind).map_err(explain)?;
        if new.start != old.start {
            pages.unmap(old.clone()).map_err(explain)?;
        }
        drop(pages);
        let files = self.process.mutable.lock().mapped_files.clone();
        let moved = files.into_iter().filter(|(range, _)| range.contains(&old.start));
        self.note_mapped_files(Vec::from_iter(moved.map(|(_, file)| (new.clone(), file))));
        Ok(())
    }

    fn move_private(&self, mut pages: Pages, old: Range<u64>, new: Range<u64>) -> Reply<()> {
        let relocated = pages.relocate(old, new, |part, to| self.copy(part, to));
        drop(pages);
        relocated.map_err(|failure| match failure {
            Relocation::Refused(errno) => explain(errno),
            Relocation::Lost(errno) => {
                self.thread.fail(Error::system("move a guest's memory")(errno));
                errno.into()
            }
        })
    }

    /// Copies the pages of `from` to the offset `to`, where there are zeros.
    fn copy(&self, from: Range<u64>, to: u64) -> Result<(), Errno> {
        let mut buffer = vec![0_u8; STEP.min((from.end - from.start) as usize)];
        for at in from.clone().step_by(STEP).take_while(|_| !self.thread.is_stopped()) {
            let piece = &mut buffer[..STEP.min((from.end - at) as usize)];
            let copied =
                self.memory().read_into(at, piece).and_then(|()| self.memory().write(to + (at - from.start), piece));
            copied.or(Err(Errno::FAULT))?;
        }
        Ok(())
    }
}
