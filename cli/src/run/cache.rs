//! Keeps the modules that `halite run` has made of executables.
//!
//! The cache may lie below a guest's grant, so it does not rest on where its files are. Its directory and its entries have
//! an extended attribute, which a guest can neither read nor set, and the runtime opens no file that has it. An entry's is
//! its *seal*: its request, its sizes and a checksum. So a file that a guest has made, renamed or cut short is
//! a miss, as is a damaged one.
//!
//! An entry is the module and then the evidence of its link. It appears whole, by a rename, and never changes. So runs
//! need no lock.

use halite_linker::Evidence;
use halite_runtime::PRIVATE_ATTRIBUTE;
use rustix::fs::{OFlags, XattrFlags};
use std::fs::{DirBuilder, File, FileTimes};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const SEAL_SIZE: usize = 2 * 8 + 4 + blake3::OUT_LEN;

pub struct Cache {
    directory: PathBuf,
    /// The most bytes that the entries may take.
    limit: u64,
}

/// Names an entry: a hash of all that decides a link, but for the files that it reads.
pub type Request = blake3::Hash;

impl Cache {
    /// The user's cache, if there is a place for one.
    pub fn of_user(limit: u64) -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let parent = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
        (limit > 0).then(|| Self { directory: parent.join("halite"), limit })
    }

    /// The entry for `request`, if there is one with a seal.
    pub fn open(&self, request: &Request) -> Option<Entry> {
        let (path, flags) = (self.path(request), (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
        let file = File::options().read(true).custom_flags(flags).open(&path).ok()?;
        let size = file.metadata().ok().filter(|it| it.uid() == rustix::process::geteuid().as_raw())?.len();
        let mut seal = [0; SEAL_SIZE];
        rustix::fs::fgetxattr(&file, PRIVATE_ATTRIBUTE, &mut seal).ok()?;
        (size <= self.limit).then_some(Entry { file, path, request: *request, size, seal })
    }

    pub fn store(&self, request: &Request, module: &[u8], evidence: &Evidence) -> io::Result<()> {
        let Some(room) = self.limit.checked_sub((module.len() + evidence.0.len()) as u64) else { return Ok(()) };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        // This fails on a symbolic link, which a guest may have put in the directory's place.
        rustix::fs::lsetxattr(&self.directory, PRIVATE_ATTRIBUTE, &[], XattrFlags::empty())?;
        let mut entry = tempfile::NamedTempFile::new_in(&self.directory)?;
        let mut digest = Digest::default();
        digest.write_all(module)?;
        rustix::fs::fsetxattr(&entry, PRIVATE_ATTRIBUTE, &digest.seal(request, evidence), XattrFlags::empty())?;
        self.shrink_to(room)?;
        [module, &evidence.0].iter().try_for_each(|part| entry.write_all(part))?;
        entry.persist(self.path(request))?;
        // Other runs may have stored theirs meanwhile.
        self.shrink_to(self.limit)
    }

    /// Removes the oldest entries, and what killed runs have left, until the rest take at most `size` bytes.
    fn shrink_to(&self, size: u64) -> io::Result<()> {
        let is_ours = |path: &Path| rustix::fs::lgetxattr(path, PRIVATE_ATTRIBUTE, &mut [0u8; 0]).is_ok();
        let describe = |entry: std::fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(|_| is_ours(&entry.path()))?;
            Some((metadata.accessed().ok()?, metadata.len(), entry.path()))
        };
        let mut entries = Vec::from_iter(self.directory.read_dir()?.flatten().filter_map(describe));
        entries.sort();
        let mut total = 0;
        for (_, length, path) in entries.into_iter().rev() {
            total += length;
            if total > size {
                _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, request: &Request) -> PathBuf {
        self.directory.join(request.to_hex().as_str())
    }
}

/// A file of the cache, which may yet turn out to be damaged or out of date.
pub struct Entry {
    pub file: File,
    pub path: PathBuf,
    request: Request,
    size: u64,
    seal: [u8; SEAL_SIZE],
}

impl Entry {
    /// Whether a link that may read only `readable` would make its module again. If so, it counts as used.
    pub fn is_current(&self, readable: &[PathBuf]) -> bool {
        let is_current = self.evidence().is_some_and(|evidence| evidence.holds(readable));
        if is_current {
            // The entries that were used longest ago go first. A new time of modification would alarm the runs that
            // map this one.
            _ = self.file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        }
        is_current
    }

    /// The evidence of its link, unless the file differs from what was sealed.
    fn evidence(&self) -> Option<Evidence> {
        // The module passes through a small buffer, since fresh memory costs more than reading it twice.
        let (mut reader, mut module) = (BufReader::with_capacity(64 << 10, &self.file), Digest::default());
        io::copy(&mut (&mut reader).take(u64::from_le_bytes(*self.seal.first_chunk()?)), &mut module).ok()?;
        let mut evidence = Evidence(Vec::new());
        reader.take(self.size).read_to_end(&mut evidence.0).ok()?;
        (module.seal(&self.request, &evidence) == self.seal).then_some(evidence)
    }
}

/// The size and checksum of the module that has been written to it.
#[derive(Default)]
struct Digest {
    size: u64,
    checksum: crc32fast::Hasher,
}

impl Digest {
    fn seal(mut self, request: &Request, Evidence(evidence): &Evidence) -> Vec<u8> {
        self.checksum.update(evidence);
        let sizes = [self.size, evidence.len() as u64].map(u64::to_le_bytes);
        [sizes.as_flattened(), &self.checksum.finalize().to_le_bytes(), request.as_bytes()].concat()
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len() as u64;
        self.checksum.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
