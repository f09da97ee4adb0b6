//! Opening the files of a guest's [`Tree`], and charging them to its memory.

use super::path::GuestPath;
use super::tree::{Content, Node, Number, OVERHEAD, ROOT, Tree, needed_access, now};
use crate::core::os::{Errno, Lock, Locked};
use crate::services::memory::PagedMemory;
use libc::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

/// A guest's files in memory.
pub(crate) struct MemoryFiles {
    tree: Lock<Arc<Tree>>,
    memory: Arc<PagedMemory>,
}

/// The right to change a [`Tree`]. What that costs is charged when this is dropped.
pub(crate) struct LockedTree<'a> {
    tree: Locked<'a, Arc<Tree>>,
    memory: &'a PagedMemory,
    charged: u64,
}

impl LockedTree<'_> {
    /// Charges the guest for `bytes` more, if it has room. Its other threads could otherwise take the same room.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), Errno> {
        if bytes != 0 {
            let (wanted, mut pages) = (self.used.saturating_add(bytes), self.memory.pages());
            pages.has_room_for_files(wanted).then(|| pages.charge_files(wanted)).ok_or(Errno::NOSPC)?;
            self.charged = wanted;
        }
        Ok(())
    }

    /// Adds a node with this `mode`, under a `name` that is free in `directory`.
    pub fn create(&mut self, directory: Number, name: &[u8], mode: u32) -> Result<Number, Errno> {
        self.reserve(2 * OVERHEAD)?;
        let node = self.add(mode);
        self.attach(directory, name, node);
        Ok(node)
    }

    /// Changes the size of a file.
    pub fn resize(&mut self, number: Number, size: u64) -> Result<(), Errno> {
        let node = &self[number];
        if node.seals & if size < node.size { F_SEAL_SHRINK } else { F_SEAL_GROW } != 0 && size != node.size {
            return Err(Errno::PERM);
        } else if size > node.limit.0 {
            return Err(Errno::FBIG);
        } else if let Content::Kernel(file) = &node.content {
            let (file, growth) = (file.clone(), size.saturating_sub(node.size));
            self.reserve(growth)?;
            rustix::fs::ftruncate(file, size)?;
        }
        self.change(number, |node| {
            if let Content::Bytes(bytes) = &mut node.content
                && size < bytes.len() as u64
            {
                match Arc::get_mut(bytes) {
                    Some(own) => {
                        own.truncate(size as usize);
                        own.shrink_to_fit();
                    }
                    None => *bytes = Arc::new(bytes[..size as usize].into()),
                }
            }
            node.size = size;
            node.times[1..].fill(now());
        });
        Ok(())
    }
}

impl std::ops::Deref for LockedTree<'_> {
    type Target = Tree;

    fn deref(&self) -> &Tree {
        &self.tree
    }
}

impl std::ops::DerefMut for LockedTree<'_> {
    fn deref_mut(&mut self) -> &mut Tree {
        Arc::make_mut(&mut self.tree)
    }
}

impl Drop for LockedTree<'_> {
    fn drop(&mut self) {
        if self.used != self.charged {
            self.memory.pages().charge_files(self.used);
        }
    }
}

impl MemoryFiles {
    pub fn new(memory: Arc<PagedMemory>) -> Self {
        Self { tree: Lock::default(), memory }
    }

    pub fn lock(&self) -> LockedTree<'_> {
        let mut tree = self.lock_unplanted();
        if !tree.is_planted() {
            tree.plant();
        }
        tree
    }

    /// Makes the files those of `tree`, which is copied only once something changes.
    pub fn restore(&self, tree: &Arc<Tree>) {
        let mut own = self.lock_unplanted();
        if !Arc::ptr_eq(&own.tree, tree) {
            *own.tree = tree.clone();
        }
    }

    /// Like [`Self::lock`], for copying the whole tree.
    pub fn lock_unplanted(&self) -> LockedTree<'_> {
        let tree = self.tree.lock();
        LockedTree { charged: tree.used, tree, memory: &self.memory }
    }

    /// Opens `path`, which has no `..` and had this `ending`, as `open` would.
    ///
    /// There is nothing if it leads to or out of a fixed directory.
    pub fn open(
        self: &Arc<Self>,
        path: &GuestPath,
        flags: c_int,
        mode: u32,
        ending: &[u8],
    ) -> Result<Option<Arc<MemoryFile>>, Errno> {
        let (mut tree, mut node, mut names) =
            (self.lock(), ROOT, path.components().chain((ending == b"/.").then_some(&b"."[..])).peekable());
        let has_slash = ending == b"/";
        while let Some(name) = names.next() {
            let creates = names.peek().is_none() && flags & O_CREAT != 0;
            node = match tree.find(node, name)? {
                None if tree.is_fixed(node) => return Ok(None),
                _ if creates && has_slash => return Err(Errno::ISDIR),
                Some(found) => found,
                None if creates => {
                    let new = tree.check_vacant(node, name).and_then(|()| tree.create(node, name, S_IFREG | mode))?;
                    return Ok(Some(self.describe(&mut tree, new, flags)));
                }
                None => return Err(Errno::NOENT),
            };
        }
        let is_directory = tree[node].listing().is_some();
        let access = needed_access(flags) | if flags & O_TRUNC != 0 { W_OK } else { 0 };
        match () {
            _ if tree.is_fixed(node) => return Ok(None),
            _ if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(Errno::EXIST),
            _ if !is_directory && (has_slash || flags & O_DIRECTORY != 0) => return Err(Errno::NOTDIR),
            _ if flags & O_PATH != 0 => {}
            _ if flags & O_TMPFILE == O_TMPFILE => {
                (access & W_OK != 0).then_some(()).ok_or(Errno::INVAL)?;
                tree[node].allow(W_OK).and(tree.reserve(OVERHEAD))?;
                node = tree.add(S_IFREG | mode);
            }
            _ if is_directory && (access & W_OK != 0 || flags & O_CREAT != 0) => return Err(Errno::ISDIR),
            _ if flags & O_TRUNC != 0 => tree[node].allow(access).and_then(|()| tree.resize(node, 0))?,
            _ => tree[node].allow(access)?,
        }
        Ok(Some(self.describe(&mut tree, node, flags)))
    }

    /// The fixed directory at `path`, if there is one, only to be examined.
    pub fn open_fixed(self: &Arc<Self>, path: &GuestPath) -> Option<Arc<MemoryFile>> {
        let mut tree = self.lock();
        let node = path.components().try_fold(ROOT, |node, name| tree.find(node, name).ok()?)?;
        tree.is_fixed(node).then(|| self.describe(&mut tree, node, O_PATH))
    }

    /// A new file without a name that holds `bytes`, opened with these `flags`. `prepare` gets its node first.
    pub fn nameless(
        self: &Arc<Self>,
        bytes: Vec<u8>,
        flags: c_int,
        prepare: impl FnOnce(&mut Node),
    ) -> Result<Arc<MemoryFile>, Errno> {
        let mut tree = self.lock();
        tree.reserve(OVERHEAD + bytes.len() as u64)?;
        let number = tree.add(S_IFREG | 0o777);
        let file = self.describe(&mut tree, number, flags);
        tree.change(number, |node| {
            (node.size, node.content) = (bytes.len() as u64, Content::Bytes(bytes.into()));
            prepare(node);
        });
        Ok(file)
    }

    /// A new open file of `node`, with the lasting ones of these `flags`. It must not be dropped under the lock.
    pub fn describe(self: &Arc<Self>, tree: &mut LockedTree, node: Number, flags: c_int) -> Arc<MemoryFile> {
        tree.change(node, |node| node.opens += 1);
        let flags = flags & !(O_CREAT | O_EXCL | O_TRUNC | O_NOCTTY | O_CLOEXEC);
        Arc::new(MemoryFile { files: self.clone(), node, flags: flags.into(), offset: 0.into(), lock: 0.into() })
    }
}

/// An open file or directory in memory. Its fields change only under the lock of the tree.
pub(crate) struct MemoryFile {
    pub files: Arc<MemoryFiles>,
    pub node: Number,
    pub flags: AtomicI32,
    pub offset: AtomicU64,
    /// What its `flock` adds to those of the node.
    pub lock: AtomicI32,
}

impl MemoryFile {
    pub fn flags(&self) -> c_int {
        self.flags.load(Relaxed)
    }

    /// Whether it was opened for all of this `access`, and not only to be named.
    pub fn allows(&self, access: c_int) -> bool {
        self.flags() & O_PATH == 0 && needed_access(self.flags()) & access == access
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        let lock = *self.lock.get_mut();
        self.files.lock().change(self.node, |node| (node.opens, node.locks) = (node.opens - 1, node.locks - lock));
    }
}
