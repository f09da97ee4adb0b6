//! What the host can do to a guest's files and descriptors while that is not running.

use super::file::{Descriptor, Directory, File};
use super::grants::Grants;
use super::host_file::HostFile;
use super::image::own_position;
use super::memory_file::LockedTree;
use super::path::GuestPath;
use super::process::Process;
use super::tree::{Content, Number, ROOT};
use crate::core::os::{Errno, Fd};
use crate::error::{Error, Result};
use libc::{O_APPEND, O_RDONLY, O_WRONLY, S_IFDIR, S_IFREG};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What a guest has written to a descriptor whose output the host collects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Captured {
    /// The bytes, as far as there was room.
    pub bytes: Vec<u8>,
    /// Whether a write met the limit of the capture or of the guest's memory, and failed with `ENOSPC`.
    pub is_truncated: bool,
}

fn no_room(_: Errno) -> Error {
    Error::Limit("memory")
}

impl Process {
    pub fn grant_descriptor(&self, number: u16, host: Fd) -> Result<()> {
        let (position, host) = (own_position(&host), Arc::new(host));
        let file =
            position.map_or_else(|| HostFile::granted(host.clone(), None), |at| HostFile::positioned(host.clone(), at));
        self.set_descriptor(number, File::Host(file))
    }

    pub fn grant_bytes(&self, number: u16, bytes: Vec<u8>) -> Result<()> {
        self.set_descriptor(number, self.files.nameless(bytes, O_RDONLY, |_| {}).map_err(no_room)?.into())
    }

    pub fn capture(&self, number: u16, limit: u64) -> Result<()> {
        let file = self.files.nameless(Vec::new(), O_WRONLY | O_APPEND, |node| node.limit.0 = limit.min(node.limit.0));
        let file = file.map_err(no_room)?;
        self.set_descriptor(number, file.clone().into())?;
        let _dropped_after_the_lock = self.mutable.lock().captures.insert(number, file);
        Ok(())
    }

    fn set_descriptor(&self, number: u16, file: File) -> Result<()> {
        if usize::from(number) >= self.policy.max_descriptors {
            return Err(Error::Limit("descriptors"));
        }
        let _dropped_after_the_lock =
            self.mutable.lock().entry(number.into()).replace(Descriptor { file, close_on_exec: false });
        Ok(())
    }

    pub fn take_captured(&self, number: u16) -> Result<Captured> {
        let file = self.mutable.lock().captures.get(&number).cloned();
        let file = file.ok_or(Error::Usage("the descriptor's output is not captured; call `capture` first"))?;
        let mut tree = self.files.lock();
        let bytes = take_bytes(&mut tree, file.node, true).map_err(Error::system("read a guest's output"))?;
        Ok(Captured { bytes, is_truncated: tree.change(file.node, |node| std::mem::take(&mut node.limit.1)) })
    }

    pub fn grant_directory(&self, path: PathBuf, is_writable: bool) -> Result<()> {
        let old = self.mutable.lock().settings.grants.clone();
        let new = Arc::new(Grants::clone(&old).and(&[(path, is_writable)])?);
        let mut mutable = self.mutable.lock();
        if matches!(&mutable.directory, Directory::Named(path) if **path == GuestPath::default()) {
            mutable.directory = new.working_directory.clone();
        }
        mutable.settings.grants = new;
        Ok(())
    }

    pub fn put_file(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.at_path(path, true, |tree, directory, name| {
            tree.reserve(bytes.len() as u64 + 2 * super::tree::OVERHEAD)?;
            if tree.find(directory, name)?.is_some() {
                tree.remove(directory, name, false)?;
            }
            let node = tree.create(directory, name, S_IFREG | 0o644)?;
            tree.change(node, |node| (node.size, node.content) = (bytes.len() as u64, Content::Bytes(bytes.into())));
            Ok(())
        })
    }

    pub fn take_file(&self, path: &Path) -> Result<Vec<u8>> {
        self.at_path(path, false, |tree, directory, name| {
            let node = tree.find(directory, name)?.ok_or(Errno::NOENT)?;
            let bytes = take_bytes(tree, node, tree[node].links + tree[node].opens == 1)?;
            tree.detach(directory, name, node);
            Ok(bytes)
        })
    }

    pub fn file_paths(&self) -> Vec<PathBuf> {
        let paths = self.files.lock_unplanted().files();
        let mut paths = Vec::from_iter(paths.iter().map(|path| OsStr::from_bytes(path.as_bytes()).into()));
        paths.sort();
        paths
    }

    /// Gives `work` the directory in memory and the name that an absolute `path` means. It may `make` the directories.
    fn at_path<T>(
        &self,
        path: &Path,
        make: bool,
        work: impl FnOnce(&mut LockedTree, Number, &[u8]) -> Result<T, Errno>,
    ) -> Result<T> {
        let failed = |reason: io::Error| Error::MemoryFile { path: path.into(), reason };
        let refused = |reason| Err(failed(io::Error::new(io::ErrorKind::InvalidInput, reason)));
        let normal = GuestPath::new(path.as_os_str().as_bytes()).normal();
        if path.is_relative() || normal.as_bytes().contains(&0) {
            return refused("the path must be absolute, with no zero byte");
        } else if self.mutable.lock().settings.grants.split(&normal).is_some() {
            return refused("a granted directory is in that place");
        }
        let (mut tree, mut directory, mut names) = (self.files.lock(), ROOT, normal.components().peekable());
        let done = (|| loop {
            let name = names.next().ok_or(Errno::ISDIR)?;
            if names.peek().is_none() {
                return work(&mut tree, directory, name);
            }
            directory = match tree.find(directory, name)? {
                None if make => tree.create(directory, name, S_IFDIR | 0o755)?,
                found => found.ok_or(Errno::NOENT)?,
            };
        })();
        done.map_err(|errno| if errno == Errno::NOSPC { no_room(errno) } else { failed(errno.into()) })
    }
}

/// The bytes of a file, which is left empty if it `may_be_emptied`. A hole must fit in the guest's memory too.
fn take_bytes(tree: &mut LockedTree, number: Number, may_be_emptied: bool) -> Result<Vec<u8>, Errno> {
    let (content, size) = (tree[number].content.clone(), tree[number].size as usize);
    let stored = if let Content::Bytes(bytes) = &content { bytes.len() } else { size };
    tree.reserve(size.saturating_sub(stored) as u64)?;
    let mut bytes = match content {
        Content::Directory(_) => return Err(Errno::ISDIR),
        Content::Kernel(file) => crate::core::os::sealed::read(&file.host, 0..size)?,
        Content::Bytes(bytes) => {
            if may_be_emptied {
                tree.change(number, |node| node.content = Content::Bytes(Arc::default()));
            }
            Arc::unwrap_or_clone(bytes)
        }
    };
    bytes.resize(size, 0);
    if may_be_emptied { tree.resize(number, 0).map(|()| bytes) } else { Ok(bytes) }
}
