//! The calls on an open file in memory. They do what Linux does on `tmpfs`.

use crate::core::memory::Transfer;
use crate::core::os::{Errno, PAGE, sealed};
use crate::services::call::{Call, PIECE, Reply, fail, refuse};
use crate::services::state::tree::{self, Content, Node, Number};
use crate::services::state::{HostFile, LockedTree, MemoryFile};
use libc::*;
use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, memfd_create, openat};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The device that these files claim to be on. Linux gives no file system its numbers.
const DEVICE: [u32; 2] = [0, 0xfffff];
/// `F_GETFL` shows this on every open file.
const LARGE_FILE: c_int = 0o100000;

impl Call<'_> {
    /// Makes one transfer of at most a [`PIECE`].
    pub(super) fn transfer_in_memory(&self, file: &MemoryFile, transfer: Transfer, buffer: u64, size: u64) -> Reply {
        let (position, access) = match transfer {
            Transfer::Read(position) => (position, R_OK),
            Transfer::Write(position) => (position, W_OK),
            Transfer::Entries => return self.list_in_memory(file, buffer, size),
        };
        let mut tree = file.files.lock();
        let appends = access == W_OK && file.flags() & O_APPEND != 0;
        let start = if appends { tree[file.node].size } else { position.unwrap_or(file.offset.load(Relaxed)) };
        let count = match access {
            _ if !file.allows(access) => fail(EBADF),
            _ if tree[file.node].listing().is_some() => fail(EISDIR),
            _ if size == 0 => return Ok(0),
            R_OK => self.read_node(&tree[file.node], start, buffer, size),
            _ => self.write_node(&mut tree, file.node, start, buffer, size),
        }?;
        if position.is_none() {
            file.offset.store(start + count, Relaxed);
        }
        Ok(count)
    }

    fn read_node(&self, node: &Node, start: u64, buffer: u64, size: u64) -> Reply {
        let size = size.min(node.size.saturating_sub(start));
        match &node.content {
            Content::Kernel(file) => {
                Ok(self.memory().transfer(Transfer::Read(Some(start)), file.as_fd(), buffer, size)?)
            }
            Content::Bytes(bytes) => {
                let stored = bytes.get(start as usize..).unwrap_or_default();
                let stored = &stored[..stored.len().min(size as usize)];
                self.store(buffer, stored)?;
                self.memory().zero(buffer + stored.len() as u64..buffer + size)?;
                Ok(size)
            }
            Content::Directory(_) => fail(EISDIR),
        }
    }

    fn write_node(&self, tree: &mut LockedTree, number: Number, start: u64, buffer: u64, wanted: u64) -> Reply {
        let (&Node { limit: (limit, _), seals, size: old_size, .. }, time) = (&tree[number], tree::now());
        let size = wanted.min(limit.saturating_sub(start));
        if seals & F_SEAL_WRITE != 0 || (seals & F_SEAL_GROW != 0 && start + size > old_size) {
            return fail(EPERM);
        }
        let stored = if size == 0 { fail(ENOSPC) } else { self.set_aside(tree, number, start + size) };
        tree.change(number, |node| {
            node.limit.1 |= size < wanted || stored.is_err();
            stored?;
            let count = match &mut node.content {
                Content::Kernel(file) => {
                    self.memory().transfer(Transfer::Write(Some(start)), file.as_fd(), buffer, size)?
                }
                Content::Bytes(bytes) => {
                    let target = &mut Arc::make_mut(bytes)[start as usize..][..size as usize];
                    // What lies past the end of the file must stay zeros.
                    let kept = old_size.saturating_sub(start).min(size) as usize;
                    self.memory().read_into(buffer, target).inspect_err(|_| target[kept..].fill(0))?;
                    size
                }
                Content::Directory(_) => return fail(EISDIR),
            };
            node.size = node.size.max(start + count);
            node.times[1..].fill(time);
            Ok(count)
        })
    }

    /// Makes sure that a file has memory for its first `size` bytes.
    fn set_aside(&self, tree: &mut LockedTree, number: Number, size: u64) -> Reply<()> {
        let stored =
            if let Content::Bytes(bytes) = &tree[number].content { bytes.len() as u64 } else { tree[number].size };
        tree.reserve(size.saturating_sub(stored))?;
        tree.change(number, |node| {
            while let Content::Bytes(bytes) = &mut node.content
                && let missing @ 1.. = (size as usize).saturating_sub(bytes.len())
            {
                let bytes = Arc::make_mut(bytes);
                if bytes.try_reserve(missing).is_err() || self.thread.is_stopped() {
                    return fail(ENOSPC);
                }
                bytes.resize(bytes.len() + missing.min(PIECE as usize), 0);
            }
            Ok(())
        })
    }

    /// `getdents64`.
    fn list_in_memory(&self, file: &MemoryFile, buffer: u64, size: u64) -> Reply {
        let (tree, mut records) = (file.files.lock(), Vec::new());
        let listing = match tree[file.node].listing() {
            _ if !file.allows(R_OK) => return fail(EBADF),
            Some(_) if tree[file.node].links == 0 => return fail(ENOENT),
            listing => listing.ok_or(Errno::NOTDIR)?,
        };
        let mut offset = file.offset.load(Relaxed);
        let dots = [(0, &b"."[..], file.node), (1, b"..", listing.parent.0)].into_iter().skip(offset as usize);
        let named = listing.entries.range(offset..).map(|(&position, (name, node))| (position, &**name, *node));
        for (position, name, node) in dots.chain(named) {
            let (start, length) = (records.len(), (20 + name.len()).next_multiple_of(8));
            match (start + length) as u64 <= size {
                true => offset = position + 1,
                false if start == 0 => return fail(EINVAL),
                false => break,
            }
            records.extend([node as u64 + 1, offset].into_iter().flat_map(u64::to_le_bytes));
            records.extend((length as u16).to_le_bytes().into_iter().chain([(tree[node].mode >> 12) as u8]));
            records.extend(name);
            records.resize(start + length, 0);
        }
        self.store(buffer, &records[..])?;
        file.offset.store(offset, Relaxed);
        Ok(records.len() as u64)
    }

    pub(super) fn seek_in_memory(&self, file: &MemoryFile, offset: i64, whence: c_int) -> Reply {
        let tree = file.files.lock();
        if file.flags() & O_PATH != 0 {
            return fail(EBADF);
        }
        let position = super::io::new_position(file.offset.load(Relaxed), tree[file.node].size, offset, whence)?;
        file.offset.store(position, Relaxed);
        Ok(position)
    }

    pub(super) fn truncate_in_memory(&self, file: &MemoryFile, size: u64) -> Reply {
        match file.allows(W_OK) {
            _ if (size as i64) < 0 => fail(EINVAL),
            false => fail(if file.allows(0) { EINVAL } else { EBADF }),
            true => Ok(file.files.lock().resize(file.node, size).map(|()| 0)?),
        }
    }

    pub(super) fn allocate_in_memory(&self, file: &MemoryFile, flags: c_int, offset: i64, size: i64) -> Reply {
        let mut tree = file.files.lock();
        let end = match offset.checked_add(size) {
            _ if offset < 0 || size <= 0 => return fail(EINVAL),
            _ if !file.allows(W_OK) => return fail(EBADF),
            _ if flags & !FALLOC_FL_KEEP_SIZE != 0 => {
                return refuse(EOPNOTSUPP, "a file in memory has no holes to make");
            }
            end => end.ok_or(Errno::FBIG)? as u64,
        };
        self.set_aside(&mut tree, file.node, end)?;
        if flags == 0 && end > tree[file.node].size {
            tree.resize(file.node, end)?;
        }
        Ok(0)
    }

    /// `fstat`, or `statx` if it `is_extended`.
    pub(super) fn status_in_memory(&self, file: &MemoryFile, buffer: u64, is_extended: bool) -> Reply {
        let Node { mode, links, size, times, .. } = file.files.lock()[file.node];
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let (user, group) = self.process_owner();
        let (number, blocks) = (file.node as u64 + 1, size.next_multiple_of(PAGE) / 512);
        let [[a, b], [c, d], [e, f]] = times.map(|time| time.map(|part| part as u64));
        if !is_extended {
            let head = [makedev(DEVICE[0], DEVICE[1]), number, links.into(), pair(mode, user), group.into(), 0];
            return self.store(buffer, &[head, [size, PAGE, blocks, a, b, c], [d, e, f, 0, 0, 0]]);
        }
        let head =
            [pair(STATX_BASIC_STATS, PAGE as u32), 0, pair(links, user), pair(group, mode), number, size, blocks, 0];
        self.store(buffer, &[head, [a, b, 0, 0, e, f, c, d], [0, pair(DEVICE[0], DEVICE[1]), 0, 0, 0, 0, 0, 0], [0; 8]])
    }

    /// `fstatfs`.
    pub(super) fn describe_memory_files(&self, buffer: u64) -> Reply {
        let [total, free] = self.memory_totals().map(|bytes| bytes / PAGE);
        self.store(buffer, &[TMPFS_MAGIC as u64, PAGE, total, free, free, total, free, 0, 255, PAGE, 0, 0, 0, 0, 0])
    }

    /// The operations of `fcntl` that concern the open file.
    pub(super) fn control_in_memory(&self, file: &MemoryFile, operation: c_int, argument: c_int) -> Reply {
        const SETTABLE: c_int = O_APPEND | O_NONBLOCK;
        let mut tree = file.files.lock();
        let is_mapped = matches!(tree[file.node].content, Content::Kernel(_));
        match operation {
            F_GETFL if file.flags() & O_PATH != 0 => return Ok(file.flags() as u64),
            F_GETFL => return Ok((file.flags() | LARGE_FILE) as u64),
            _ if !file.allows(0) => return fail(EBADF),
            F_SETFL if argument & (O_DIRECT | O_ASYNC) == 0 => {
                file.flags.store(file.flags() & !SETTABLE | argument & SETTABLE, Relaxed);
            }
            F_GET_SEALS => return Ok(tree[file.node].seals as u64),
            F_ADD_SEALS if !file.allows(W_OK) || tree[file.node].seals & F_SEAL_SEAL != 0 => return fail(EPERM),
            F_ADD_SEALS if is_mapped && argument & F_SEAL_WRITE != 0 => {
                return refuse(EBUSY, "the file has been mapped");
            }
            F_ADD_SEALS if argument & !(F_SEAL_SEAL | sealed::SEALS.bits() as c_int) == 0 => {
                tree.change(file.node, |node| node.seals |= argument);
            }
            _ => return refuse(EINVAL, "a file in memory does not serve this operation"),
        }
        Ok(0)
    }

    pub(super) fn flock_in_memory(&self, file: &MemoryFile, operation: c_int) -> Reply {
        let wanted = match operation & !LOCK_NB {
            LOCK_UN => 0,
            LOCK_SH => 1,
            LOCK_EX => -1,
            _ => return fail(EINVAL),
        };
        let attempt = |node: &mut Node| {
            node.locks -= file.lock.swap(0, Relaxed);
            let is_free = wanted == 0 || node.locks == 0 || (wanted > 0 && node.locks > 0);
            is_free.then(|| (node.locks += wanted, file.lock.store(wanted, Relaxed))).is_some()
        };
        // Only another of the guest's own threads can end the wait, which is rare enough to be polled for.
        while !file.files.lock().change(file.node, attempt) {
            match operation & LOCK_NB {
                0 => self.sleep(CLOCK_MONOTONIC as u64, 0, [0, 1_000_000], 0)?,
                _ => fail(EWOULDBLOCK)?,
            };
        }
        Ok(0)
    }

    pub(super) fn create_memory_file(&self, name: u64, flags: u32) -> Reply {
        const MAX_NAME: usize = 249;
        match self.memory().read_c_string(name, MAX_NAME) {
            _ if flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL) != 0 => return fail(EINVAL),
            Err(crate::error::Error::Unterminated { .. }) => return fail(EINVAL),
            name => name?,
        };
        let may_seal = flags & (MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL) != 0;
        let file = self.process.files.nameless(Vec::new(), O_RDWR, |node| node.seals &= c_int::from(!may_seal))?;
        self.install(file.into(), 0, flags & MFD_CLOEXEC != 0)
    }

    /// A file of the kernel's to map in place of `file`. It allows no more than that does, now or by `mprotect`.
    pub(super) fn stand_in_for_mapping(&self, file: &MemoryFile, is_for_writing: bool) -> Reply<Arc<HostFile>> {
        let is_sealed = file.files.lock()[file.node].seals & F_SEAL_WRITE != 0;
        let kernel = if is_sealed && is_for_writing { fail(EPERM) } else { self.give_to_kernel(file) }?;
        if file.allows(W_OK) && !is_sealed {
            return Ok(kernel);
        }
        let for_reading = openat(CWD, kernel.alias(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(HostFile::new(for_reading, None).into())
    }

    /// The kernel's file that holds the bytes of `file` from now on.
    fn give_to_kernel(&self, file: &MemoryFile) -> Reply<Arc<HostFile>> {
        let (charge, grants) = (self.charge(), self.grants());
        let mut tree = file.files.lock();
        let (bytes, size) = match &tree[file.node].content {
            Content::Kernel(kernel) => return Ok(kernel.clone()),
            Content::Bytes(bytes) => (bytes.clone(), tree[file.node].size),
            Content::Directory(_) => return fail(ENODEV),
        };
        tree.reserve(size.saturating_sub(bytes.len() as u64)).or(fail(ENOMEM))?;
        let mut kernel = HostFile::new(memfd_create(c"halite-file", MemfdFlags::CLOEXEC)?, None);
        kernel.charge = Some(charge.and_then(|charge| self.check_reserve(&grants, &kernel.host).map(|()| charge))?);
        let mut rest = &bytes[..bytes.len().min(size as usize)];
        while !rest.is_empty() && !self.thread.is_stopped() {
            rest = &rest[rustix::io::write(&kernel, &rest[..rest.len().min(PIECE as usize)])?..];
        }
        rustix::fs::ftruncate(&kernel, size)?;
        let kernel = Arc::new(kernel);
        tree.change(file.node, |node| node.content = Content::Kernel(kernel.clone()));
        Ok(kernel)
    }
}
