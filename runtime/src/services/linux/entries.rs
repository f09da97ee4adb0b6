//! The calls that add, remove or move a name in a directory.
//!
//! Each first opens the directory with [`Call::look_up`]. The kernel then gets that descriptor and one last component,
//! which it does not follow.

use super::files::{NO_FOLLOW, permissions};
use super::lookup::Found;
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::tree::{OVERHEAD, trim};
use crate::services::state::{Access, File, GuestPath, HostFile, host_umask, open_beneath};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags};
use std::ffi::c_int;

const ONLY_PLAIN: &str = "only files and directories can be in memory";

/// A writable directory, and a name in it that may end in slashes.
type Entry = (File, Vec<u8>);

impl Call<'_> {
    pub(super) fn make_directory(&self, fd: u64, path: u64, mode: u64) -> Reply {
        let mode = self.masked(permissions(mode & 0o1777, FileType::Directory)?);
        match self.new_entry(fd, path)? {
            (File::Host(directory), name) => {
                self.command(|| fs::mkdirat(&directory, &name, mode))?;
                self.complete_mode(&directory, &name, mode)
            }
            (File::Memory(directory), name) => {
                let has_umask = self.process.mutable.lock().settings.umask.is_some();
                let mode = libc::S_IFDIR | mode.bits() & !if has_umask { 0 } else { host_umask(false) };
                let (mut tree, (name, _)) = (directory.files.lock(), trim(&name));
                tree.check_vacant(directory.node, name)?;
                Ok(tree.create(directory.node, name, mode).map(|_| 0)?)
            }
        }
    }

    pub(super) fn make_node(&self, fd: u64, path: u64, mode: u64) -> Reply {
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            _ => return refuse(libc::EPERM, "a guest cannot make devices or sockets"),
        };
        let (File::Host(directory), name) = self.new_entry(fd, path)? else { return refuse(libc::EPERM, ONLY_PLAIN) };
        let mode = self.masked(permissions(mode, kind)?);
        self.command(|| fs::mknodat(&directory, &name, kind, mode, 0))?;
        self.complete_mode(&directory, &name, mode)
    }

    /// Gives a new file the part of its `mode` that only the host's umask has taken away.
    fn complete_mode(&self, directory: &HostFile, name: &[u8], mode: Mode) -> Reply {
        let locate =
            || open_beneath(directory, name, Access::locate(OFlags::NOFOLLOW, true), ResolveFlags::NO_SYMLINKS);
        if let Some(Ok(file)) = self.is_cut_short(mode).then(locate) {
            let (status, file) = (fs::fstat(&file)?, HostFile::new(file, None));
            let is_directory = FileType::from_raw_mode(status.st_mode) == FileType::Directory;
            let inherited = if is_directory { Mode::from_raw_mode(status.st_mode) & Mode::SGID } else { Mode::empty() };
            // A file system without permissions refuses, and has ignored the mode as well.
            let _ = self.change_host_mode(&file, mode | inherited);
        }
        Ok(0)
    }

    pub(in crate::services) fn unlink(&self, fd: u64, path: u64, flags: u64) -> Reply {
        if flags as c_int & !libc::AT_REMOVEDIR != 0 {
            return fail(libc::EINVAL);
        }
        match self.old_entry(fd, path)? {
            (File::Host(directory), name) => {
                self.command(|| fs::unlinkat(&directory, &name, AtFlags::from_bits_retain(flags as u32)))
            }
            (File::Memory(directory), name) => {
                Ok(directory.files.lock().remove(directory.node, &name, flags as u32 != 0).map(|()| 0)?)
            }
        }
    }

    pub(super) fn rename(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return fail(libc::EINVAL);
        }
        let ((from, old_name), (to, new_name)) = (self.old_entry(old[0], old[1])?, self.entry(new[0], new[1])?);
        match (from, to) {
            (File::Host(from), File::Host(to)) => {
                self.command(|| fs::renameat_with(&from, &old_name, &to, &new_name, flags))
            }
            (File::Memory(_), File::Memory(_)) if flags.contains(RenameFlags::EXCHANGE) => {
                refuse(libc::EINVAL, "files in memory cannot be exchanged")
            }
            (File::Memory(from), File::Memory(to)) => Ok(from
                .files
                .lock()
                .rename((from.node, &old_name), (to.node, &new_name), flags.is_empty())
                .map(|()| 0)?),
            _ => fail(libc::EXDEV),
        }
    }

    /// The old name must be writable too, or the new one would give a way to change the file.
    pub(super) fn link(&self, old: [u64; 2], new: [u64; 2], flags: u64) -> Reply {
        let follow = match flags as c_int {
            0 => libc::AT_SYMLINK_NOFOLLOW,
            libc::AT_SYMLINK_FOLLOW => 0,
            _ => return fail(libc::EINVAL),
        };
        match (self.locate(old[0], &self.path(old[1])?, follow as u64, true)?.file()?, self.new_entry(new[0], new[1])?)
        {
            // The alias leads to the very file, even if that is itself a link.
            (File::Host(file), (File::Host(directory), name)) => {
                self.command(|| fs::linkat(fs::CWD, file.alias(), &directory, &name, AtFlags::SYMLINK_FOLLOW))
            }
            (File::Memory(file), (File::Memory(directory), name)) => {
                let (mut tree, (name, has_slash)) = (file.files.lock(), trim(&name));
                tree.check_vacant(directory.node, name)?;
                let is_new = file.flags() & (libc::O_TMPFILE | libc::O_EXCL) == libc::O_TMPFILE;
                match tree[file.node].listing() {
                    _ if has_slash || (tree[file.node].links == 0 && !is_new) => fail(libc::ENOENT),
                    Some(_) => fail(libc::EPERM),
                    None => {
                        Ok(tree.reserve(OVERHEAD).map(|()| tree.attach(directory.node, name, file.node)).map(|()| 0)?)
                    }
                }
            }
            _ => fail(libc::EXDEV),
        }
    }

    pub(super) fn symlink(&self, target: u64, fd: u64, path: u64) -> Reply {
        let target = self.c_path(target)?;
        if target.as_bytes().starts_with(b"/")
            && self.grants().split(&GuestPath::new(target.as_bytes()).normal()).is_none()
        {
            return refuse(libc::EPERM, "an absolute link must lead into a granted directory");
        }
        let (File::Host(directory), name) = self.new_entry(fd, path)? else { return refuse(libc::EPERM, ONLY_PLAIN) };
        self.command(|| fs::symlinkat(&target, &directory, &name))
    }

    /// Like [`Self::entry`], for a name that is to be made.
    fn new_entry(&self, fd: u64, path: u64) -> Reply<Entry> {
        self.entry(fd, path).or_else(|failure| {
            // `mkdir -p` goes through the grant itself and the directories above it.
            self.inspect(fd, path, 0).map_err(|_| failure)?;
            fail(libc::EEXIST)
        })
    }

    /// Like [`Self::entry`], for a name that must exist. Programs expect to be told if it does not, wherever that is.
    fn old_entry(&self, fd: u64, path: u64) -> Reply<Entry> {
        self.entry(fd, path).map_err(|failure| match self.inspect(fd, path, NO_FOLLOW) {
            Err(missing) if missing.errno == libc::ENOENT => missing,
            _ => failure,
        })
    }

    /// The last component of a path, with its directory.
    fn entry(&self, fd: u64, path: u64) -> Reply<Entry> {
        let path = self.path(path)?;
        let Some(last) = path.iter().rposition(|&byte| byte != b'/') else {
            return fail(if path.is_empty() { libc::ENOENT } else { libc::EBUSY });
        };
        let slash = path[..last].iter().rposition(|&byte| byte == b'/');
        let (parent, name) = slash.map_or((&b"."[..], &path[..]), |at| path.split_at(at + 1));
        let directory = self.look_up(fd, parent, Access::locate(OFlags::DIRECTORY, true))?;
        // A name in memory would be hidden by a grant in the same place.
        if let Found::Own(File::Memory(directory)) = &directory
            && self.grants().split(&self.memory_path(directory)?.join(name)).is_some()
        {
            return Err(Errno::BUSY.into());
        }
        Ok((directory.file()?, name.into()))
    }
}
