//! The few paths under `/dev` and `/proc` that every guest has, whatever its grants.

use super::io::type_of;
use super::lookup::Found;
use crate::core::os::{NO_ACCESS, PAGE, READ_WRITE};
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::memory::Backing;
use crate::services::state::tree::needed_access;
use crate::services::state::{Access, DEVICES, File, GuestPath, HostFile};
use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_getfl, openat};
use std::fmt::Write;

/// The directories that show a process its own descriptors.
const DESCRIPTOR_DIRECTORIES: [&str; 3] = ["/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"];
const STREAMS: [&str; 3] = ["/dev/stdin", "/dev/stdout", "/dev/stderr"];
const EXECUTABLE_LINKS: [&[u8]; 2] = [b"/proc/self/exe", b"/proc/thread-self/exe"];

/// The descriptor that `path` names, if it names one.
pub(super) fn descriptor_named(path: &[u8]) -> Option<u64> {
    let path = str::from_utf8(path).ok()?;
    let by_number = || DESCRIPTOR_DIRECTORIES.iter().find_map(|start| path.strip_prefix(start))?.parse::<u32>().ok();
    STREAMS.iter().position(|&name| name == path).map(|number| number as u64).or_else(|| by_number().map(u64::from))
}

impl Call<'_> {
    /// Where `path` leads, if it is the link to the guest's executable.
    pub(super) fn executable_at(&self, path: &[u8]) -> Option<&[u8]> {
        self.policy().executable.as_deref().filter(|_| EXECUTABLE_LINKS.contains(&path))
    }

    /// Reads that link, if `path` is it. `realpath` asks about the directories above it too, which are no links here.
    pub(super) fn read_special_link(&self, path: &[u8], buffer: u64, size: u32) -> Option<Reply> {
        if self.policy().executable.is_some() && matches!(path, b"/proc" | b"/proc/self" | b"/proc/thread-self") {
            return Some(fail(libc::EINVAL));
        }
        let text = self.executable_at(path)?;
        let text = &text[..text.len().min(size as usize)];
        Some(self.store(buffer, text).and(Ok(text.len() as u64)))
    }

    /// Opens `path` if it is one of these. It `has_slash` if it was written as a directory's.
    pub(super) fn open_special(&self, path: &GuestPath, mut access: Access, has_slash: bool) -> Option<Reply<Found>> {
        let path = Some(path.as_bytes()).filter(|path| path.starts_with(b"/dev/") || path.starts_with(b"/proc/"))?;
        access.flags.set(OFlags::DIRECTORY, has_slash || access.flags.contains(OFlags::DIRECTORY));
        let found = match descriptor_named(path) {
            Some(number) => self.open_descriptor(number, access).map(Found::Own),
            None if path == b"/proc/self/maps" && !access.changes => self.open_maps().map(Found::Own),
            None => {
                let device = DEVICES.into_iter().find(|name| path.starts_with(name.as_bytes()))?;
                match path[device.len()..] {
                    [] => self.open_device(device, access).map(Found::New),
                    [b'/', ..] => fail(libc::ENOTDIR),
                    _ => return None,
                }
            }
        };
        let must_be_new = access.flags.contains(OFlags::CREATE | OFlags::EXCL);
        Some(found.and_then(|found| if must_be_new { fail(libc::EEXIST) } else { Ok(found) }))
    }

    fn open_device(&self, device: &str, access: Access) -> Reply<HostFile> {
        if access.changes && access.flags.contains(OFlags::PATH) {
            return refuse(libc::EPERM, "the device is the host's");
        }
        let kept = OFlags::ACCMODE | OFlags::NONBLOCK | OFlags::APPEND | OFlags::DIRECTORY | OFlags::PATH;
        let file = self.kernel(|| openat(CWD, device, access.flags & kept | OFlags::CLOEXEC, Mode::empty()))?;
        Ok(HostFile::new(file, None))
    }

    /// Linux would open the file anew, which could give more access than the descriptor does. So this never gives more,
    /// and duplicates a stream or an output of the host's.
    fn open_descriptor(&self, number: u64, access: Access) -> Reply<File> {
        let (file, wanted) = (self.file(number).or(fail(libc::ENOENT))?, access.flags.bits() as i32);
        let (flags, kind) = match &file {
            File::Host(file) => (fcntl_getfl(file)?.bits() as i32, type_of(file)?),
            File::Memory(file) => (file.flags(), FileType::from_raw_mode(file.files.lock()[file.node].mode)),
        };
        let needed = needed_access(wanted) | if wanted & libc::O_TRUNC != 0 { libc::W_OK } else { 0 };
        let anew = access.flags - OFlags::CREATE - OFlags::EXCL;
        match &file {
            _ if wanted & libc::O_DIRECTORY != 0 && kind != FileType::Directory => fail(libc::ENOTDIR),
            _ if wanted & libc::O_PATH != 0 => self.changeable(file, access.changes),
            _ if wanted & libc::O_NOFOLLOW != 0 => fail(libc::ELOOP),
            _ if flags & libc::O_PATH != 0 || needed & !needed_access(flags) != 0 => {
                refuse(libc::EACCES, "the descriptor is not open for that")
            }
            _ if access.flags.contains(OFlags::CREATE | OFlags::EXCL) => fail(libc::EEXIST),
            _ if kind == FileType::Directory && access.changes => fail(libc::EISDIR),
            _ if !matches!(kind, FileType::RegularFile | FileType::Directory) => Ok(file),
            File::Host(host) if host.is_granted && kind == FileType::RegularFile && flags & libc::O_ACCMODE == 0 => {
                Ok(File::Host(HostFile::positioned(host.host.clone(), 0)))
            }
            File::Host(host) if host.is_granted => Ok(file),
            File::Host(host) => {
                let charge = self.charge()?;
                let opened = self.kernel(|| openat(CWD, host.alias(), anew | OFlags::CLOEXEC, Mode::empty()))?;
                self.keep(HostFile::new(opened, host.origin.clone()), charge).map(File::Host)
            }
            File::Memory(own) if self.process.mutable.lock().captures.values().any(|it| it.node == own.node) => {
                Ok(file)
            }
            File::Memory(own) => {
                let mut tree = own.files.lock();
                anew.contains(OFlags::TRUNC).then(|| tree.resize(own.node, 0)).transpose()?;
                Ok(own.files.describe(&mut tree, own.node, anew.bits() as i32).into())
            }
        }
    }

    /// The guest's mappings as they are now. The C library finds the first thread's stack in this.
    fn open_maps(&self) -> Reply<File> {
        let (code, stack) = (&self.thread.sandbox.code, &self.policy().stack);
        let mut lines = vec![(code.text.clone(), "r-xp", ""), (code.constants.clone(), "r--p", "")];
        let (room, added) = (&self.thread.sandbox.room.pages, self.thread.sandbox.room.text().len() as u64);
        lines.extend((added != 0).then(|| (room.start..room.start + added.next_multiple_of(PAGE), "r-xp", "")));
        let pages = self.memory().pages();
        for (part, name) in [(0..stack.start, ""), (stack.clone(), "[stack]"), (stack.end..u64::MAX, "")] {
            lines.extend(pages.within(part).map(|(range, kind)| {
                let access = match (kind.protection, matches!(kind.backing, Backing::Shared | Backing::SharedZeros)) {
                    (NO_ACCESS, is_shared) => ["---p", "---s"][usize::from(is_shared)],
                    (READ_WRITE, is_shared) => ["rw-p", "rw-s"][usize::from(is_shared)],
                    (_, is_shared) => ["r--p", "r--s"][usize::from(is_shared)],
                };
                (range, access, name)
            }));
        }
        drop(pages);
        lines.sort_by_key(|(range, ..)| range.start);
        let text = lines.into_iter().fold(String::new(), |mut text, (range, access, name)| {
            let _ = writeln!(text, "{:08x}-{:08x} {access} 00000000 00:00 0 {name}", range.start, range.end);
            text
        });
        Ok(self.process.files.nameless(text.into(), libc::O_RDONLY, |node| node.mode = libc::S_IFREG | 0o444)?.into())
    }
}
