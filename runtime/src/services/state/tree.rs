//! The files and directories that exist only in the runtime's memory, for one guest.
//!
//! They fill the places that no grant covers. At first there are just `/tmp` and `/dev/shm`, below *fixed* directories
//! that the guest can neither list nor change. This is plain data, and a copy shares the bytes of each file until one
//! side changes them.

use super::host_file::HostFile;
use super::path::GuestPath;
use crate::core::os::Errno;
use libc::{R_OK, S_IFDIR, S_IFREG, W_OK, X_OK};
use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

/// What a file or a name is charged, besides its bytes.
pub(crate) const OVERHEAD: u64 = 512;
const MAX_NAME: usize = 255;
const MAX_PATH: usize = libc::PATH_MAX as usize;
pub(crate) const ROOT: Number = 0;

/// Names a [`Node`].
pub(crate) type Number = usize;

/// A file or a directory.
#[derive(Clone)]
pub(crate) struct Node {
    pub content: Content,
    /// Its type and permissions.
    pub mode: u32,
    pub links: u32,
    /// How many open files refer to it.
    pub(super) opens: u32,
    /// When it was last read, written and changed.
    pub times: [[i64; 2]; 3],
    pub size: u64,
    /// The most bytes that it may hold, and whether a write has met that limit.
    pub limit: (u64, bool),
    /// Those of `memfd_create`.
    pub seals: c_int,
    /// How many shared `flock`s it has, or minus one for an exclusive one.
    pub locks: i32,
}

#[derive(Clone)]
pub(crate) enum Content {
    /// The start of a file. The rest is zeros.
    Bytes(Arc<Vec<u8>>),
    /// A file that has been mapped, which only the kernel can do.
    Kernel(Arc<HostFile>),
    Directory(Box<Listing>),
}

#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub is_fixed: bool,
    /// The directory that holds it, and its position there.
    pub parent: (Number, u64),
    /// Each name and its node, by a position that never changes. The first two positions are those of `.` and `..`.
    pub entries: BTreeMap<u64, (Arc<[u8]>, Number)>,
    positions: BTreeMap<Arc<[u8]>, u64>,
    added: u64,
}

impl Node {
    pub fn listing(&self) -> Option<&Listing> {
        if let Content::Directory(listing) = &self.content { Some(listing) } else { None }
    }

    /// The bytes that it is charged.
    fn cost(&self) -> u64 {
        OVERHEAD
            + match &self.content {
                Content::Bytes(bytes) => bytes.len() as u64,
                Content::Kernel(_) => self.size,
                Content::Directory(listing) => listing.entries.len() as u64 * OVERHEAD,
            }
    }

    /// Checks that its owner, which is the guest, has this `access`.
    pub fn allow(&self, access: c_int) -> Result<(), Errno> {
        let may_search = access & X_OK == 0 || self.listing().is_some() || self.mode & 0o111 != 0;
        match (self.mode >> 6) as c_int & access == access {
            true => Ok(()),
            false if may_search && rustix::process::geteuid().is_root() => Ok(()),
            false => Err(Errno::ACCESS),
        }
    }
}

/// The time that a change is stamped with.
pub(crate) fn now() -> [i64; 2] {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    [time.tv_sec, time.tv_nsec]
}

/// All of a guest's files in memory. It has no nodes until it is first used.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    nodes: Vec<Option<Node>>,
    free: Vec<Number>,
    /// The bytes that it is charged.
    pub used: u64,
}

impl std::ops::Index<Number> for Tree {
    type Output = Node;

    fn index(&self, number: Number) -> &Node {
        self.nodes[number].as_ref().expect("a node lives while it is named or open")
    }
}

impl Tree {
    pub(super) fn is_planted(&self) -> bool {
        !self.nodes.is_empty()
    }

    /// Makes the first directories.
    pub(super) fn plant(&mut self) {
        self.nodes.reserve(8);
        let [root, devices, temporary, shared] = [0o555, 0o555, 0o1777, 0o1777].map(|mode| self.add(S_IFDIR | mode));
        for (parent, name, child) in [(root, "dev", devices), (root, "tmp", temporary), (devices, "shm", shared)] {
            self.change_listing(parent, |listing| listing.is_fixed = true);
            self.attach(parent, name.as_bytes(), child);
        }
        self.nodes[ROOT].iter_mut().for_each(|root| root.links += 2);
    }

    /// A copy in which no file is open, unless the kernel holds one of them.
    pub fn closed_copy(&self) -> Option<Self> {
        let mut copy = self.clone();
        copy.nodes.iter_mut().flatten().for_each(|node| node.opens = 0);
        self.nodes.iter().flatten().all(|node| !matches!(node.content, Content::Kernel(_))).then_some(copy)
    }

    /// Changes a node, and frees it if nothing refers to it then.
    pub fn change<T>(&mut self, number: Number, change: impl FnOnce(&mut Node) -> T) -> T {
        let node = self.nodes[number].as_mut().expect("a node lives while it is named or open");
        self.used -= node.cost();
        let result = change(node);
        if node.links + node.opens == 0 {
            self.nodes[number] = None;
            self.free.push(number);
        } else {
            self.used += node.cost();
        }
        result
    }

    fn change_listing<T>(&mut self, number: Number, change: impl FnOnce(&mut Listing) -> T) -> Option<T> {
        let node = self.nodes[number].as_mut()?;
        self.used -= node.cost();
        let result = if let Content::Directory(listing) = &mut node.content { Some(change(listing)) } else { None };
        self.used += node.cost();
        result
    }

    /// Adds a node with this `mode`, which the caller must name or open.
    pub fn add(&mut self, mode: u32) -> Number {
        let is_file = mode & libc::S_IFMT == S_IFREG;
        let content = if is_file { Content::Bytes(Arc::default()) } else { Content::Directory(Box::default()) };
        let (times, limit, seals) = ([now(); 3], (i64::MAX as u64, false), libc::F_SEAL_SEAL);
        let node = Node { content, mode, links: 0, opens: 0, times, size: 0, limit, seals, locks: 0 };
        let number = self.free.pop().unwrap_or(self.nodes.len());
        self.nodes.resize(self.nodes.len().max(number + 1), None);
        self.used += node.cost();
        self.nodes[number] = Some(node);
        number
    }

    /// What `name` means in a `directory`.
    pub fn find(&self, directory: Number, name: &[u8]) -> Result<Option<Number>, Errno> {
        let listing = self[directory].listing().ok_or(Errno::NOTDIR)?;
        self[directory].allow(X_OK)?;
        match name {
            _ if name.len() > MAX_NAME => Err(Errno::NAMETOOLONG),
            b"." => Ok(Some(directory)),
            // The parent of a directory that has been removed may be gone too.
            _ if self[directory].links == 0 => Ok(None),
            b".." => Ok(Some(listing.parent.0)),
            _ => Ok(listing.positions.get(name).map(|position| listing.entries[position].1)),
        }
    }

    pub fn is_fixed(&self, number: Number) -> bool {
        self[number].listing().is_some_and(|listing| listing.is_fixed)
    }

    /// The path of a `directory`, unless it has been removed or is too long for Linux.
    pub fn path_of(&self, mut directory: Number) -> Result<GuestPath, Errno> {
        let (mut names, mut length) = (Vec::new(), 0);
        while directory != ROOT {
            let (parent, position) = self[directory].listing().ok_or(Errno::NOTDIR)?.parent;
            let parent_listing = (self[directory].links != 0).then(|| self[parent].listing()).flatten();
            let name = &*parent_listing.ok_or(Errno::NOENT)?.entries[&position].0;
            names.push(name);
            (directory, length) = (parent, length + 1 + name.len());
            if length >= MAX_PATH {
                return Err(Errno::NAMETOOLONG);
            }
        }
        names.reverse();
        Ok(GuestPath::new(&names.join(&b'/')))
    }

    /// The path of every file in a directory that has one. They take at most a few times what the files are charged.
    pub fn files(&self) -> Vec<GuestPath> {
        let (mut files, mut work) =
            (Vec::new(), Vec::from_iter(self.nodes.first().map(|_| (ROOT, GuestPath::default()))));
        while let Some((node, path)) = work.pop() {
            match self[node].listing() {
                None => files.push(path),
                Some(_) if path.as_bytes().len() >= MAX_PATH => {}
                Some(listing) => work.extend(listing.entries.values().map(|(name, node)| (*node, path.join(name)))),
            }
        }
        files
    }

    /// Checks that the guest may add a `name` to `directory`.
    pub fn check_vacant(&self, directory: Number, name: &[u8]) -> Result<(), Errno> {
        match self.find(directory, name)? {
            Some(_) => Err(Errno::EXIST),
            None if self[directory].links == 0 => Err(Errno::NOENT),
            None => self[directory].allow(W_OK),
        }
    }

    /// Gives `node` a `name` that is free in `directory`.
    pub fn attach(&mut self, directory: Number, name: &[u8], node: Number) {
        let position = self.change_listing(directory, |listing| {
            let (name, position) = (Arc::<[u8]>::from(name), listing.added + 2);
            listing.added += 1;
            listing.positions.insert(name.clone(), position);
            listing.entries.insert(position, (name, node));
            position
        });
        let is_directory =
            self.change_listing(node, |listing| listing.parent = (directory, position.unwrap_or(0))).is_some();
        self.count_links(directory, node, if is_directory { [1, 2] } else { [0, 1] });
    }

    /// Takes a `name` away from the `node` that it has in `directory`.
    pub fn detach(&mut self, directory: Number, name: &[u8], node: Number) {
        self.change_listing(directory, |listing| listing.positions.remove(name).map(|at| listing.entries.remove(&at)));
        self.count_links(directory, node, if self[node].listing().is_some() { [-1, -2] } else { [0, -1] });
    }

    fn count_links(&mut self, directory: Number, node: Number, changes: [i32; 2]) {
        let time = now();
        if let Some(directory) = &mut self.nodes[directory] {
            directory.links = directory.links.wrapping_add_signed(changes[0]);
            directory.times[1..].fill(time);
        }
        self.change(node, |node| (node.links, node.times[2]) = (node.links.wrapping_add_signed(changes[1]), time));
    }

    /// Checks that `node` in `directory` may be removed or replaced, as a directory or as a file.
    fn check_removable(&self, directory: Number, node: Number, as_directory: bool) -> Result<(), Errno> {
        self[directory].allow(W_OK)?;
        match (self[node].listing(), as_directory) {
            (None, false) => Ok(()),
            (None, true) => Err(Errno::NOTDIR),
            (Some(_), false) => Err(Errno::ISDIR),
            (Some(listing), true) => listing.entries.is_empty().then_some(()).ok_or(Errno::NOTEMPTY),
        }
    }

    /// `unlink`, or else `rmdir`.
    pub fn remove(&mut self, directory: Number, name: &[u8], as_directory: bool) -> Result<(), Errno> {
        let (bare, has_slash) = trim(name);
        let node = self.find(directory, bare)?.ok_or(Errno::NOENT)?;
        match bare {
            b"." if as_directory => return Err(Errno::INVAL),
            b".." if as_directory => return Err(Errno::NOTEMPTY),
            _ if has_slash && self[node].listing().is_none() => return Err(Errno::NOTDIR),
            _ => self.check_removable(directory, node, as_directory)?,
        }
        self.detach(directory, bare, node);
        Ok(())
    }

    /// Moves a name, and replaces what the new one had if it `may_replace`.
    pub fn rename(&mut self, old: (Number, &[u8]), new: (Number, &[u8]), may_replace: bool) -> Result<(), Errno> {
        let [(old_name, old_slash), (new_name, new_slash)] = [old.1, new.1].map(trim);
        let (node, replaced) = (self.find(old.0, old_name)?, self.find(new.0, new_name)?);
        let holds = |outer: Number, inner: Number| {
            let parent = |&number: &Number| self[number].listing().filter(|_| number != ROOT).map(|list| list.parent.0);
            std::iter::successors(Some(inner), parent).any(|number| number == outer)
        };
        let node = match node {
            _ if matches!(old_name, b"." | b"..") => return Err(Errno::BUSY),
            _ if matches!(new_name, b"." | b"..") => return Err(if may_replace { Errno::BUSY } else { Errno::EXIST }),
            Some(node) if self[new.0].links != 0 => node,
            _ => return Err(Errno::NOENT),
        };
        let is_directory = self[node].listing().is_some();
        match replaced {
            Some(_) if !may_replace => return Err(Errno::EXIST),
            _ if !is_directory && (old_slash || new_slash) => return Err(Errno::NOTDIR),
            _ if holds(node, new.0) => return Err(Errno::INVAL),
            Some(replaced) if holds(replaced, old.0) => return Err(Errno::NOTEMPTY),
            Some(replaced) if replaced == node => return Ok(()),
            _ => self[old.0].allow(W_OK).and(self[new.0].allow(W_OK))?,
        }
        if let Some(replaced) = replaced {
            self.check_removable(new.0, replaced, is_directory)?;
            self.detach(new.0, new_name, replaced);
        }
        // It must not be freed while it has no name.
        self.change(node, |node| node.opens += 1);
        self.detach(old.0, old_name, node);
        self.attach(new.0, new_name, node);
        self.change(node, |node| node.opens -= 1);
        Ok(())
    }
}

/// The access to a file that these flags of `open` need.
pub(crate) fn needed_access(flags: c_int) -> c_int {
    [R_OK, W_OK, R_OK | W_OK, R_OK | W_OK][(flags & libc::O_ACCMODE) as usize]
}

/// A last component without its slashes, and whether it had any.
pub(crate) fn trim(name: &[u8]) -> (&[u8], bool) {
    let end = name.iter().position(|&byte| byte == b'/');
    (&name[..end.unwrap_or(name.len())], end.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make(tree: &mut Tree, directory: Number, name: &[u8], kind: u32) -> Number {
        let node = tree.add(kind | 0o777);
        tree.attach(directory, name, node);
        node
    }

    fn planted() -> Tree {
        let mut tree = Tree::default();
        tree.plant();
        tree
    }

    /// Another thread can remove both between the lookup of a directory and the call on a name in it.
    #[test]
    fn a_removed_directory_has_no_parent() {
        let mut tree = planted();
        let outer = make(&mut tree, ROOT, b"outer", S_IFDIR);
        let inner = make(&mut tree, outer, b"inner", S_IFDIR);
        tree.change(inner, |node| node.opens += 1);
        tree.detach(outer, b"inner", inner);
        tree.detach(ROOT, b"outer", outer);
        assert_eq!(tree.remove(inner, b"..", false), Err(Errno::NOENT));
    }

    #[test]
    fn no_path_is_much_longer_than_linux_allows() {
        let (mut tree, mut directory) = (planted(), ROOT);
        for _ in 0..100 {
            directory = make(&mut tree, directory, &[b'd'; MAX_NAME], S_IFDIR);
            make(&mut tree, directory, b"file", S_IFREG);
        }
        assert_eq!(tree.files().len(), (MAX_PATH - 1) / (MAX_NAME + 1));
        assert_eq!(tree.path_of(directory).err(), Some(Errno::NAMETOOLONG));
    }
}
