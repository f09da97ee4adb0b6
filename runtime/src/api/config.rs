//! What a guest is granted, and its limits.

use super::cage::{GUARDED_SIZE, MAX_HANDLES};
use super::canceller::Canceller;
use super::guest::Guest;
use super::layout::Layout;
use super::local::{HostFunction, Setup, Tracer};
use super::module::Module;
use super::values::{Incoming, Params, Results};
use crate::core::crossing::Returned;
use crate::core::os::Fd;
use crate::core::sandbox::Imports;
use crate::core::sandbox::Preference;
use crate::error::{Error, Result};
use crate::services::memory::Limits;
use crate::services::{Grants, Policy, ProcessImage, Settings};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// What a guest is granted, and its limits.
///
/// By default it has memory, threads, clocks, randomness and a private `/tmp` in its memory, and nothing else: no
/// descriptor, file or environment.
#[derive(Clone)]
#[must_use]
pub struct Config {
    arguments: Vec<OsString>,
    executable: Option<PathBuf>,
    environment: BTreeMap<OsString, OsString>,
    /// Each directory, and whether it is writable.
    pub(super) directories: Vec<(PathBuf, bool)>,
    inherits_stdio: bool,
    descriptors: BTreeMap<u16, Arc<Fd>>,
    imports: BTreeMap<String, HostFunction>,
    timeout: Option<Duration>,
    canceller: Option<Canceller>,
    max_memory: u64,
    max_threads: usize,
    max_descriptors: usize,
    max_handles: usize,
    guarded_size: u64,
    max_mappings: usize,
    stack_size: u64,
    room_for_code: u64,
    pub(super) preference: Preference,
    is_dedicated: bool,
    trace: bool,
    tracer: Option<Tracer>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            executable: None,
            environment: BTreeMap::new(),
            directories: Vec::new(),
            inherits_stdio: false,
            descriptors: BTreeMap::new(),
            imports: BTreeMap::new(),
            timeout: None,
            canceller: None,
            max_memory: u64::MAX,
            max_threads: 256,
            max_descriptors: 256,
            max_handles: MAX_HANDLES,
            guarded_size: GUARDED_SIZE,
            max_mappings: 4096,
            stack_size: 8 << 20,
            room_for_code: 0,
            preference: Preference::default(),
            is_dedicated: false,
            trace: false,
            tracer: None,
        }
    }
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to the guest's arguments. The first is the program's name.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Makes `/proc/self/exe` a link to this absolute `path`, beside which many programs look for their files.
    /// That grants nothing.
    pub fn executable(mut self, path: impl Into<PathBuf>) -> Self {
        self.executable = Some(path.into());
        self
    }

    /// Sets a variable of the guest's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// Grants a directory and all below it, under the same path. `..` and symbolic links cannot
    /// leave it.
    pub fn dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.directories.push((path.into(), true));
        self
    }

    /// Like [`Config::dir`], for reading only.
    pub fn dir_read_only(mut self, path: impl Into<PathBuf>) -> Self {
        self.directories.push((path.into(), false));
        self
    }

    /// Grants the host's standard input, output and error.
    pub fn inherit_stdio(mut self) -> Self {
        self.inherits_stdio = true;
        self
    }

    /// Grants a file, pipe or socket as the guest's descriptor `number`, to read and write as far
    /// as it was opened for.
    ///
    /// Each instance of a library has a position of its own in a regular file. All share a stream, and a file that is
    /// open only for writing or for appending.
    pub fn descriptor(mut self, number: u16, descriptor: impl Into<OwnedFd>) -> Self {
        self.descriptors.insert(number, Arc::new(descriptor.into().into()));
        self
    }

    /// Defines the import `name`. If `function` fails or panics, the instance is poisoned and the
    /// host's call into the guest does the same.
    pub fn import<P: Params, R: Results>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(&mut Guest, P) -> Result<R> + Send + Sync + 'static,
    ) -> Self {
        (self.imports).insert(name.into(), HostFunction::typed(function));
        self
    }

    /// Like [`Config::import`], for a signature that is known only at run time.
    pub fn import_raw(
        mut self,
        name: impl Into<String>,
        function: impl Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static,
    ) -> Self {
        (self.imports).insert(name.into(), HostFunction::raw(function));
        self
    }

    /// Limits the wall-clock time of a program, of a library's constructors, and of each call.
    ///
    /// Between calls, the threads that the guest has made may use as much processor time again.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Lets `canceller` stop every guest made with this configuration, even in its constructors.
    pub fn canceller(mut self, canceller: &Canceller) -> Self {
        self.canceller = Some(canceller.clone());
        self
    }

    /// Limits the guest's data, heap and mappings. Past it, allocation fails inside the guest.
    /// The first thread's stack and the first 1 MiB of the host's buffers are not counted.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.max_memory = bytes;
        self
    }

    /// Limits the threads of an instance, counting the first. The default is 256.
    pub fn max_threads(mut self, count: usize) -> Self {
        self.max_threads = count;
        self
    }

    /// Limits the guest's open descriptors. The default is 256.
    pub fn max_descriptors(mut self, count: usize) -> Self {
        self.max_descriptors = count;
        self
    }

    /// Limits the live handles of an instance. The default is 1,048,576.
    pub fn max_handles(mut self, count: usize) -> Self {
        self.max_handles = count;
        self
    }

    /// Gives each [`crate::Buffer`] of at least `bytes` pages of its own, whose addresses stay unused for a while after it
    /// is dropped. A library that has kept a pointer to it then traps instead of reading the next buffer.
    ///
    /// The default is 256 KiB. Zero finds the mistake for all sizes, at several microseconds for each buffer.
    pub fn guard_buffers(mut self, bytes: u64) -> Self {
        self.guarded_size = bytes;
        self
    }

    /// Limits the guest's separate mappings, which count against the host's. The default is 4,096.
    pub fn max_mappings(mut self, count: usize) -> Self {
        self.max_mappings = count;
        self
    }

    /// Sets the size of the first thread's stack, and the default for others. The default is 8 MiB.
    pub fn stack_size(mut self, bytes: u64) -> Self {
        self.stack_size = bytes;
        self
    }

    /// Sets addresses aside for so many bytes of code, which [`Guest::add_code`] adds later. There are none by default.
    ///
    /// They lie above the module and below 2 GiB. This is the only limit on added code, which takes a little over twice
    /// its size in memory. With any room, crossings switch all the floating-point state, as they do for glibc.
    pub fn room_for_code(mut self, bytes: u64) -> Self {
        self.room_for_code = bytes;
        self
    }

    /// Puts the sandbox at address zero if the low 4 GiB is free, where it runs slightly faster.
    /// That brings guest memory within reach of the host's own null-plus-offset bugs.
    ///
    /// A `nacl32` sandbox runs much faster there, but then no other can be made while it lives.
    pub fn zero_base(mut self, is_wanted: bool) -> Self {
        self.preference.zero_base = is_wanted;
        self
    }

    /// Makes a guest with one thread call and return by jumps, or else by `call` and `ret`.
    ///
    /// The default is jumps on AMD's Zen 5, where most code gains by them. Code that does little but recurse does not.
    pub fn return_by_jump(mut self, is_wanted: bool) -> Self {
        self.preference.return_by_jump = Some(is_wanted);
        self
    }

    /// Says that the process exists only to run this guest, so that none of its descriptors, mappings and threads are
    /// kept in reserve for a host.
    pub fn dedicated(mut self, is_dedicated: bool) -> Self {
        self.is_dedicated = is_dedicated;
        self
    }

    /// Prints each system call on standard error, with the reason if it is refused.
    pub fn trace(mut self, is_wanted: bool) -> Self {
        self.trace = is_wanted;
        self
    }

    /// Like [`Config::trace`], but gives each line to `function` instead. That runs on the thread that made the call.
    pub fn trace_to(mut self, function: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.tracer = Some(Arc::new(function));
        self.trace(true)
    }

    /// Resolves the imports of `module`, and opens the grants.
    pub(super) fn set_up(&self, module: &Module) -> Result<Arc<Setup>> {
        if !(64 << 10..=1 << 30).contains(&self.stack_size) {
            return Err(Error::Usage("the stack size is from 64 KiB to 1 GiB"));
        }
        let resolve = |name: &str| self.imports.get(name).cloned().ok_or_else(|| Error::MissingImport(name.into()));
        let imports: Box<[HostFunction]> = module.imports().map(resolve).collect::<Result<_>>()?;
        let &Self { timeout, max_memory, max_threads, max_descriptors, stack_size, trace, .. } = self;
        let leaves_reserve = !self.is_dedicated;
        let limits = Limits { charged: max_memory, regions: self.max_mappings, leaves_reserve };
        let (grants, layout) = (
            Grants::none(leaves_reserve).and(&self.directories)?,
            Layout::new(module, stack_size, self.room_for_code)?,
        );
        // The standard streams are one with the host's own, and so is all that a program gets.
        let streams = if self.inherits_stdio { grants.standard_streams()? } else { Vec::new() };
        let streams = streams.into_iter().map(|(number, stream)| (number, (stream, true)));
        let granted = self.descriptors.iter().map(|(&number, file)| (number, (file.clone(), !module.is_library())));
        let (stack, handler_entry) = (layout.stack.clone(), module.0.handler_entry);
        let initialised = module.0.initial_data.range.clone();
        if self.executable.as_ref().is_some_and(|path| path.is_relative()) {
            return Err(Error::Usage("the path of a guest's executable must be absolute"));
        }
        let executable = self.executable.clone().map(|path| path.into_os_string().into_encoded_bytes());
        let policy =
            Policy { max_descriptors, max_memory, max_threads, stack, initialised, trace, handler_entry, executable };
        let settings = Settings::new(&policy, grants, layout.room.end);
        let variable = |(name, value): (&OsString, &OsString)| [&**name, value].join("=".as_ref());
        Ok(Arc::new(Setup {
            module: module.clone(),
            preference: Preference { room: (layout.room.end - layout.room.start) as u32, ..self.preference },
            layout,
            timeout,
            limits,
            policy: policy.into(),
            first_process: ProcessImage::new(settings, streams.chain(granted).collect()),
            tracer: self.tracer.clone(),
            import_table: Arc::new(Imports::new(imports.iter().map(|import| import.function.clone()).collect())),
            imports,
            arguments: self.arguments.clone(),
            environment: self.environment.iter().map(variable).collect(),
            canceller: self.canceller.clone(),
            max_handles: self.max_handles,
            guarded_size: self.guarded_size,
        }))
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config")
            .field("directories", &self.directories)
            .field("imports", &self.imports.keys())
            .field("timeout", &self.timeout)
            .field("max_memory", &self.max_memory)
            .finish_non_exhaustive()
    }
}
