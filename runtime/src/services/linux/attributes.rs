//! Reading extended attributes.
//!
//! A guest cannot set any. But it must see a file's access control list, or it would take the list's mask for the
//! group's permissions and give those to a copy. As it is, a program that copies permissions says that it failed.

use super::lookup::Found;
use crate::core::os::Errno;
use crate::services::PRIVATE_ATTRIBUTE;
use crate::services::call::{Call, Reply, fail, refuse};
use crate::services::state::{File, HostFile};
use rustix::buffer::spare_capacity;
use rustix::fs;
use std::sync::Arc;

/// Linux's limit on a value, and on a list of names.
const MAX_SIZE: usize = 64 << 10;

/// The other namespaces are the business of the host's administrator.
fn is_shown(name: &[u8]) -> bool {
    (name.starts_with(b"user.") || name.starts_with(b"system.posix_acl_")) && name != PRIVATE_ATTRIBUTE.as_bytes()
}

impl Call<'_> {
    /// The file of `path`, or else the open file `fd`.
    fn attributed_file(&self, fd: u64, path: Option<u64>, flags: u64) -> Reply<Arc<HostFile>> {
        let file = match path {
            Some(path) => self.locate(fd, &self.path(path)?, flags, false)?,
            None if self.fcntl(fd, libc::F_GETFL, 0)? & libc::O_PATH as u64 != 0 => return fail(libc::EBADF),
            None => Found::Own(self.file(fd)?),
        };
        let is_above_grant = matches!(&file, Found::Outside(path) if self.stand_in(path).is_some());
        match (!is_above_grant).then(|| file.file()).transpose()? {
            Some(File::Host(file)) if file.origin.is_some() => Ok(file),
            _ => refuse(libc::ENOTSUP, "only files in granted directories show their extended attributes"),
        }
    }

    pub(super) fn attribute(&self, fd: u64, path: Option<u64>, flags: u64, [name, buffer, size]: [u64; 3]) -> Reply {
        let (file, name, mut value) =
            (self.attributed_file(fd, path, flags)?, self.c_path(name)?, Vec::with_capacity(MAX_SIZE));
        if !is_shown(name.as_bytes()) {
            return refuse(libc::ENODATA, "a guest sees only users' attributes and access control lists");
        }
        self.kernel(|| match fs::fgetxattr(&file, &name, spare_capacity(&mut value)) {
            // The file is merely located.
            Err(Errno::BADF) => fs::getxattr(file.alias(), &name, spare_capacity(&mut value)),
            read => read,
        })?;
        self.store_sized(&value, buffer, size)
    }

    pub(super) fn attribute_names(&self, fd: u64, path: Option<u64>, flags: u64, [buffer, size]: [u64; 2]) -> Reply {
        let (file, mut names) = (self.attributed_file(fd, path, flags)?, Vec::with_capacity(MAX_SIZE));
        self.kernel(|| match fs::flistxattr(&file, spare_capacity(&mut names)) {
            Err(Errno::BADF) => fs::listxattr(file.alias(), spare_capacity(&mut names)),
            read => read,
        })?;
        let shown = names.split(|&byte| byte == 0).filter(|name| is_shown(name));
        self.store_sized(&Vec::from_iter(shown.flat_map(|name| name.iter().chain(&[0]).copied())), buffer, size)
    }

    /// A `size` of zero only asks how many bytes there are.
    fn store_sized(&self, bytes: &[u8], buffer: u64, size: u64) -> Reply {
        match bytes.len() as u64 {
            length if size == 0 || length == 0 => Ok(length),
            length if length > size => fail(libc::ERANGE),
            length => self.store(buffer, bytes).and(Ok(length)),
        }
    }
}
