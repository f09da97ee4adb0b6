//! The calls that change a file's permissions, owner and times.

use super::files::{EMPTY_PATH, NO_FOLLOW, check_flags, permissions};
use super::time::{Timespec, to_duration, to_rustix};
use crate::core::os::Errno;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::tree::{self, Node};
use crate::services::state::{File, HostFile, MemoryFile};
use libc::AT_FDCWD;
use rustix::fs::{self, AtFlags, Mode, Timestamps};
use std::ffi::c_int;

impl Call<'_> {
    /// The file that a call changes the properties of: that of `path`, or else the open file `fd`.
    fn subject(&self, fd: u64, path: Option<u64>, flags: u64) -> Reply<File> {
        check_flags(flags, EMPTY_PATH | NO_FOLLOW)?;
        let Some(path) = path else {
            return match self.fcntl(fd, libc::F_GETFL, 0)? as c_int & libc::O_PATH {
                0 => self.changeable(self.file(fd)?, true),
                _ => fail(libc::EBADF),
            };
        };
        self.locate(fd, &self.path(path)?, flags, true)?.file()
    }

    pub(super) fn change_mode(&self, fd: u64, path: Option<u64>, mode: u64) -> Reply {
        match self.subject(fd, path, 0)? {
            File::Host(file) => self.change_host_mode(&file, permissions(mode, super::io::type_of(&file)?)?),
            File::Memory(file) => {
                change_node(&file, |node| node.mode = node.mode & libc::S_IFMT | mode as u32 & 0o7777)
            }
        }
    }

    pub(super) fn change_host_mode(&self, file: &HostFile, mode: Mode) -> Reply {
        self.command(|| match fs::fchmod(file, mode) {
            // Before Linux 6.6, this is the only way to change a file that is merely located.
            Err(Errno::BADF) => fs::chmodat(fs::CWD, file.alias(), mode, AtFlags::empty()),
            changed => changed,
        })
    }

    /// Succeeds if the file has this `owner` already. Minus one stands for any user or group.
    pub(super) fn change_owner(&self, fd: u64, path: Option<u64>, owner: [u64; 2], flags: u64) -> Reply {
        let present = match self.subject(fd, path, flags)? {
            File::Host(file) => fs::fstat(file).map(|status| [status.st_uid, status.st_gid])?,
            File::Memory(_) => self.process_owner().into(),
        };
        let is_kept = owner.iter().zip(present).all(|(&wanted, present)| [present, !0].contains(&(wanted as u32)));
        if is_kept { Ok(0) } else { refuse(libc::EPERM, "a guest cannot change owners") }
    }

    pub(super) fn change_times(&self, fd: u64, path: u64, times: u64, flags: u64) -> Reply {
        let times = self.load_optional::<[Timespec; 2]>(times)?.unwrap_or([[0, libc::UTIME_NOW]; 2]);
        if times.iter().all(|time| time[1] == libc::UTIME_OMIT) {
            // Linux does not even look for the file.
            return Ok(0);
        } else if path == 0 && fd as c_int == AT_FDCWD {
            return fail(libc::EFAULT);
        }
        let file = match self.subject(fd, Some(path).filter(|&path| path != 0), flags)? {
            File::Host(file) => file,
            File::Memory(file) => {
                let wanted = times.map(|time| match time[1] {
                    libc::UTIME_OMIT => Ok(None),
                    libc::UTIME_NOW => Ok(Some(tree::now())),
                    fraction => to_duration([0, fraction]).map(|_| Some(time)).ok_or(Errno::INVAL),
                });
                let wanted = [wanted[0]?, wanted[1]?];
                return change_node(&file, |node| {
                    (0..2).for_each(|at| node.times[at] = wanted[at].unwrap_or(node.times[at]))
                });
            }
        };
        let [last_access, last_modification] = times.map(to_rustix);
        self.command(|| fs::utimensat(&file, c"", &Timestamps { last_access, last_modification }, AtFlags::EMPTY_PATH))
    }
}

/// Changes the properties of a `file` in memory.
fn change_node(file: &MemoryFile, change: impl FnOnce(&mut Node)) -> Reply {
    file.files.lock().change(file.node, |node| {
        change(node);
        node.times[2] = tree::now();
    });
    Ok(0)
}
