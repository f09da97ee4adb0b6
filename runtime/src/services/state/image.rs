//! A process as it can be copied: what a new instance starts with, and what a snapshot holds.

use super::file::{Descriptor, Directory, File};
use super::grants::Grants;
use super::host_file::HostFile;
use super::path::GuestPath;
use super::process::{Mutable, Process, Settings};
use super::tree::{Number, Tree};
use crate::core::os::{Errno, Fd};
use crate::error::{Error, Result};
use crate::services::supervisor::Actions;
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// All that a process has apart from its memory and its threads.
pub(crate) struct ProcessImage {
    pub settings: Settings,
    /// The open files. The fields below name them by their index.
    files: Vec<FileImage>,
    /// Each descriptor's number and file, and whether it closes on `exec`.
    descriptors: Vec<(usize, usize, bool)>,
    captures: Vec<(u16, usize)>,
    /// The working directory, which is an open file or else just a name.
    directory: Result<usize, Arc<GuestPath>>,
    tree: Arc<Tree>,
    pub actions: Actions,
}

/// How each instance gets an open file.
enum FileImage {
    /// They share it. It has no position, or is a stream that the host wants them all to use.
    Shared(Arc<HostFile>),
    /// Each has a position of its own in a file that the host granted.
    Positioned(Arc<Fd>, u64),
    /// Each opens it again, with these flags and at this position.
    Reopened(Arc<HostFile>, OFlags, u64),
    Memory(Number, c_int, u64),
}

impl FileImage {
    fn of(file: &File) -> Result<Self> {
        let host = match file {
            File::Memory(file) if file.lock.load(Relaxed) == 0 => {
                return Ok(Self::Memory(file.node, file.flags(), file.offset.load(Relaxed)));
            }
            File::Host(file) if !file.has_locked() => file,
            _ => return Err(Error::Uncopyable("it has locked a file")),
        };
        if host.is_granted {
            return Ok(host
                .position()
                .map_or(Self::Shared(host.clone()), |at| Self::Positioned(host.host.clone(), *at)));
        }
        let unreadable = Error::system("examine an open file");
        let (flags, status) =
            fs::fcntl_getfl(host).and_then(|flags| Ok((flags, fs::fstat(host)?))).map_err(unreadable)?;
        let handle = HostFile::granted(host.host.clone(), host.origin.clone());
        match FileType::from_raw_mode(status.st_mode) {
            _ if flags.contains(OFlags::PATH) => Ok(Self::Shared(handle)),
            FileType::RegularFile if flags.intersects(OFlags::ACCMODE) && !flags.contains(OFlags::APPEND) => {
                Err(Error::Uncopyable("it has a file of the host's open for writing"))
            }
            FileType::RegularFile | FileType::Directory | FileType::CharacterDevice => {
                Ok(Self::Reopened(handle, flags - OFlags::NOFOLLOW, fs::tell(host).unwrap_or(0)))
            }
            _ => Err(Error::Uncopyable("it has a pipe, socket, epoll, eventfd or timerfd open")),
        }
    }

    fn open(&self, process: &Process, grants: &Grants) -> Result<File, Errno> {
        match self {
            Self::Shared(file) => Ok(File::Host(file.clone())),
            Self::Positioned(host, position) => Ok(File::Host(HostFile::positioned(host.clone(), *position))),
            Self::Reopened(file, flags, position) => {
                let opened =
                    fs::openat(fs::CWD, file.alias(), *flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())?;
                let mut new = HostFile::new(opened, file.origin.clone());
                if *position != 0 {
                    fs::seek(&new, SeekFrom::Start(*position))?;
                }
                new.charge = Some(process.charge().filter(|_| grants.may_keep(&new.host)).ok_or(Errno::MFILE)?);
                Ok(File::Host(new.into()))
            }
            Self::Memory(node, flags, offset) => {
                let file = process.files.describe(&mut process.files.lock(), *node, *flags);
                file.offset.store(*offset, Relaxed);
                Ok(File::Memory(file))
            }
        }
    }
}

impl ProcessImage {
    /// That of a process that has not started. A program shares the position of each of its `descriptors` with the host.
    pub fn new(settings: Settings, descriptors: BTreeMap<u16, (Arc<Fd>, bool)>) -> Self {
        let image = |(host, is_shared): (Arc<Fd>, bool)| match (!is_shared).then(|| own_position(&host)).flatten() {
            Some(position) => FileImage::Positioned(host, position),
            None => FileImage::Shared(HostFile::granted(host, None)),
        };
        let numbers = descriptors.keys().enumerate().map(|(index, &number)| (number.into(), index, false)).collect();
        let mut files = Vec::from_iter(descriptors.into_values().map(image));
        let directory = match settings.grants.working_directory.clone() {
            Directory::Open(File::Host(directory)) => {
                files.push(FileImage::Shared(directory));
                Ok(files.len() - 1)
            }
            Directory::Open(File::Memory(_)) => Err(Arc::default()),
            Directory::Named(path) => Err(path),
        };
        let (captures, tree, actions) = Default::default();
        Self { settings, files, descriptors: numbers, captures, directory, tree, actions }
    }

    /// That of `process`, which has one thread and no shared mapping.
    pub fn of(process: &Process) -> Result<Self> {
        let (mutable, mut seen) = (process.mutable.lock(), Vec::<File>::new());
        if !mutable.objects.is_empty() || !mutable.lock_holders.is_empty() {
            return Err(Error::Uncopyable("it has locked a file, or made a mutex outside its memory"));
        } else if process.supervisor.has_signals() {
            return Err(Error::Uncopyable("it has a timer or a pending signal"));
        }
        let mut index = |file: File| {
            seen.iter().position(|each| each.is(&file)).unwrap_or_else(|| {
                seen.push(file);
                seen.len() - 1
            })
        };
        let open = mutable.descriptors.iter().enumerate().filter_map(|(number, entry)| Some((number, entry.as_ref()?)));
        let descriptors =
            open.map(|(number, entry)| (number, index(entry.file.clone()), entry.close_on_exec)).collect();
        let captures =
            mutable.captures.iter().map(|(&number, file)| (number, index(File::Memory(file.clone())))).collect();
        let directory = match mutable.directory.clone() {
            Directory::Open(file) => Ok(index(file)),
            Directory::Named(path) => Err(path),
        };
        let (settings, tree) = (mutable.settings.clone(), process.files.lock_unplanted().closed_copy());
        let tree = tree.ok_or(Error::Uncopyable("it has shared a mapping of a file"))?.into();
        let files = seen.iter().map(FileImage::of).collect::<Result<_>>()?;
        Ok(Self { settings, files, descriptors, captures, directory, tree, actions: process.supervisor.actions() })
    }

    /// Closes all that `process` has open, and makes it like this.
    pub fn restore(&self, process: &Process) -> Result<()> {
        let mut mutable = process.mutable.lock();
        let closed = std::mem::replace(&mut *mutable, Mutable::new(self.settings.clone()));
        // Closing a file can take long, so it is not done under the lock. Few instances have any.
        if closed.has_files() {
            drop(mutable);
            drop(closed);
            mutable = process.mutable.lock();
        }
        process.files.restore(&self.tree);
        let files = self.files.iter().map(|file| file.open(process, &self.settings.grants));
        let files = files.collect::<Result<Vec<_>, _>>().map_err(Error::system("open a template's file again"))?;
        for &(number, index, close_on_exec) in &self.descriptors {
            *mutable.entry(number) = Some(Descriptor { file: files[index].clone(), close_on_exec });
        }
        let in_memory = |&(number, index): &(u16, usize)| Some((number, files[index].in_memory()?.clone()));
        mutable.captures.extend(self.captures.iter().filter_map(in_memory));
        mutable.directory =
            self.directory.clone().map_or_else(Directory::Named, |at| Directory::Open(files[at].clone()));
        Ok(())
    }
}

/// The position of a `file` that the host grants, if each instance is to have one of its own. That is so for a regular
/// file, unless it is only for output, which instances would then write over each other.
pub(crate) fn own_position(file: &Fd) -> Option<u64> {
    let is_regular = FileType::from_raw_mode(fs::fstat(file).ok()?.st_mode) == FileType::RegularFile;
    let is_output = fs::fcntl_getfl(file).ok()?.intersects(OFlags::WRONLY | OFlags::APPEND);
    fs::tell(file).ok().filter(|_| is_regular && !is_output)
}
