//! A verified module, and the two images of its code.
//!
//! The file's bytes are a private copy. Each image is patched from them, verified and written to a
//! sealed in-memory file, which every instance maps. So the bytes that run are the bytes that were checked.

use crate::crossing::{self, HostThread};
use crate::explain::Explainer;
use crate::{Error, Func, Params, Result, Results, machine, sys};
use halite_verifier::layout::TEXT_START;
use halite_verifier::{Job, Mode, Segment, Verified, verify_in_parallel};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

/// The largest file that [`Module::open`] reads.
const MAX_FILE_SIZE: u64 = 4 << 30;
/// Less text than this is not worth a thread of its own to verify.
const MIN_JOB_SIZE: usize = 128 << 10;

/// A program or library that the verifier has accepted. Clones share everything.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Loaded>);

/// Part of the file, and where it goes in a sandbox.
pub(crate) struct Part {
    pub in_file: Range<usize>,
    pub pages: Range<u64>,
}

/// The template of a thread's local storage.
pub(crate) struct Tls {
    pub in_file: Range<usize>,
    pub size: u64,
    pub align: u64,
}

pub(crate) struct Loaded {
    /// The whole file.
    pub bytes: Arc<Vec<u8>>,
    pub text: Part,
    pub rodata: Part,
    pub data: Part,
    pub tls: Tls,
    pub entry: Option<u32>,
    /// The program headers' address and number.
    pub program_headers: (u32, u16),
    exports: Option<BTreeMap<Box<str>, u32>>,
    pub imports: Vec<Box<str>>,
    verified: Verified,
    /// The machine state that crossings must look after.
    pub touches: u8,
    /// The fast text, then the read-only data.
    pub code: File,
    threaded_text: OnceLock<File>,
    /// The file that it was read from, for profilers.
    pub source: Option<File>,
    explainer: Explainer,
}

impl Module {
    /// Verifies the module in `bytes`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::load(bytes.into(), None)
    }

    /// Reads and verifies a module file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(path).map_err(Error::Read)?;
        Self::load(read(&file).map_err(Error::Read)?, Some(file))
    }

    fn load(bytes: Vec<u8>, source: Option<File>) -> Result<Self> {
        machine::check()?;
        let module = halite_verifier::Module::parse(&bytes)?;
        let in_file = |part: &[u8]| match part.first().and_then(|b| bytes.element_offset(b)) {
            Some(start) => start..start + part.len(),
            None => 0..0,
        };
        let part = |segment: Segment| Part {
            in_file: in_file(segment.bytes),
            pages: segment.address.into()..segment.end().into(),
        };
        let text = part(Segment { address: TEXT_START, size: module.text.len() as u32, bytes: module.text });
        let rodata = part(module.rodata);
        let data = part(module.data.unwrap_or(Segment { address: module.end(), size: 0, bytes: &[] }));
        let tls = Tls {
            in_file: module.tls.map_or(0..0, |tls| in_file(tls.bytes)),
            size: module.tls.map_or(0, |tls| tls.size.into()),
            align: module.tls.map_or(1, |tls| tls.align.into()),
        };
        let exports = module.exports.as_ref().map(|exports| {
            let pairs = exports.iter().map(|each| (each.name.into(), each.address));
            pairs.collect()
        });
        let imports = module.imports.iter().map(|&name| name.into()).collect();
        let program_headers = (module.program_headers, module.program_header_count);
        let entry = module.entry;

        let verified = verify(module.text)?;
        let fast_text = patch(&verified, module.text, Mode::Fast)?;
        let code = sys::sealed_file(c"halite-code", &[&fast_text, module.rodata.bytes])?;

        let bytes = Arc::new(bytes);
        Ok(Self(Arc::new(Loaded {
            explainer: Explainer::new(bytes.clone()),
            touches: crossing::touches(verified.state()),
            threaded_text: OnceLock::new(),
            bytes,
            text,
            rodata,
            data,
            tls,
            entry,
            program_headers,
            exports,
            imports,
            verified,
            code,
            source,
        })))
    }

    /// Whether it is a library. Otherwise it is a program, for [`crate::run`].
    pub fn is_library(&self) -> bool {
        self.0.exports.is_some()
    }

    /// The names of its exports, in sorted order.
    pub fn exports(&self) -> impl Iterator<Item = &str> {
        self.0.exports.iter().flatten().map(|(name, _)| &**name)
    }

    /// The names of the functions that the host must define.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.0.imports.iter().map(|name| &**name)
    }

    /// The export `name`, to call in any instance of this module.
    ///
    /// Modules carry no signatures. A wrong one gives wrong values, but nothing escapes.
    pub fn func<P: Params, R: Results>(&self, name: &str) -> Result<Func<P, R>> {
        self.export(name).map(Func::at)
    }

    /// The offset of the export `name`, for [`crate::Guest::call_raw`].
    pub fn export(&self, name: &str) -> Result<u64> {
        let exports = self.0.exports.as_ref().ok_or(Error::NotALibrary)?;
        let address = exports.get(name).map(|&address| address.into());
        address.ok_or_else(|| Error::MissingExport(name.into()))
    }

    pub(crate) fn explainer(&self) -> &Explainer {
        &self.0.explainer
    }

    /// The text for an instance with several threads: returns jump, and the thread pointer is
    /// a host thread-local. It is made and verified on first use.
    pub(crate) fn threaded_text(&self) -> Result<&File> {
        let loaded = &*self.0;
        if let Some(file) = loaded.threaded_text.get() {
            return Ok(file);
        }
        let fs_offset = HostThread::fs_offset(offset_of!(HostThread, thread_pointer));
        let text = patch(&loaded.verified, &loaded.bytes[loaded.text.in_file.clone()], Mode::Threaded { fs_offset })?;
        let file = sys::sealed_file(c"halite-code-threaded", &[&text])?;
        Ok(loaded.threaded_text.get_or_init(|| file))
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Module({} bytes of code)", self.0.text.in_file.len())
    }
}

fn read(mut file: &File) -> io::Result<Vec<u8>> {
    // A device or a pipe may never end, so look at the start before reading on.
    let mut bytes = Vec::new();
    (&mut file).take(4).read_to_end(&mut bytes)?;
    if bytes != b"\x7fELF" {
        return Ok(bytes);
    }
    let too_large = || io::Error::other("it is larger than 4 GiB; strip its debug data");
    let size = file.metadata()?.len();
    if size > MAX_FILE_SIZE {
        return Err(too_large());
    }
    bytes.try_reserve_exact(size as usize)?;
    sys::populate(bytes.spare_capacity_mut());
    file.take(MAX_FILE_SIZE).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > MAX_FILE_SIZE {
        true => Err(too_large()),
        false => Ok(bytes),
    }
}

/// The image of `text` for `mode`, verified in its turn.
fn patch(verified: &Verified, text: &[u8], mode: Mode) -> Result<Vec<u8>> {
    let mut image = Vec::with_capacity(text.len());
    sys::populate(image.spare_capacity_mut());
    image.extend_from_slice(text);
    verified.patch(&mut image, mode);
    verified.verify_patched(text, &image, mode)?;
    Ok(image)
}

/// Verifies `text`, on as many cores as pay.
fn verify(text: &[u8]) -> Result<Verified> {
    let pieces = (text.len() / MIN_JOB_SIZE).max(1);
    let threads = match pieces {
        1 => 1,
        _ => sys::processor_count().min(pieces),
    };
    let spread = |jobs: &mut [Job<'_>]| {
        // Threads start late and run unevenly, so each takes small jobs until none is left.
        let queue = Mutex::new(jobs.iter_mut());
        let work = || std::iter::from_fn(|| sys::lock(&queue).next()).for_each(Job::run);
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // The others do the share of a thread that cannot be started.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    };
    let jobs = if threads == 1 { 1 } else { 8 * threads };
    Ok(verify_in_parallel(text, Mode::Module, jobs, spread)?)
}
