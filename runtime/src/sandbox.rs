//! One sandbox: its cage, its code, and what its threads share.
//!
//! Above the module, from the top down: 1 MiB for the host's buffers, the first thread's stack,
//! a guard, then mappings, which grow down towards the `brk` heap. An idle library takes eight of
//! the kernel's mappings: trampolines, words, text, constants, data, a gap, the stack, a gap.

use crate::cage::{CHUNK, CodeTable, Kind, Reservation};
use crate::control::{Attention, Cause, Control};
use crate::functions::{Callbacks, HostFunction};
use crate::linux::{Grants, Process};
use crate::module::Text;
use crate::sys::{Errno, PAGE, READ_EXECUTE, READ_WRITE, lock};
use crate::thread::{Dormancy, Parked, Thread};
use crate::{Cage, Config, Error, Module, Ptr, Result, Target, TrapKind, crossing, explain, watchdog};
use halite_verifier::layout::*;
use std::any::Any;
use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

/// Large enough that few stack frames can step over it.
const STACK_GUARD: u64 = 1 << 20;

/// A module and a configuration, with the imports and grants resolved.
pub(crate) struct Setup {
    pub module: Module,
    pub config: Config,
    pub imports: Box<[HostFunction]>,
    pub grants: Grants,
}

impl Setup {
    pub fn new(module: &Module, config: &Config) -> Result<Arc<Self>> {
        if !(64 << 10..=1 << 30).contains(&config.stack_size) {
            return Err(Error::Usage("the stack size is from 64 KiB to 1 GiB"));
        }
        crate::signals::catch_up();
        let resolve = |name: &str| match config.imports.get(name) {
            Some(function) => Ok(function.clone()),
            None => Err(Error::MissingImport(name.into())),
        };
        Ok(Arc::new(Self {
            imports: module.imports().map(resolve).collect::<Result<_>>()?,
            grants: Grants::open(config)?,
            module: module.clone(),
            config: config.clone(),
        }))
    }
}

/// What the threads of an instance share.
pub(crate) struct Sandbox {
    pub setup: Arc<Setup>,
    debug_entry: Mutex<Option<explain::DebugEntry>>,
    pub cage: Cage,
    pub control: Arc<Control>,
    pub process: Process,
    /// The first thread's stack.
    pub stack: Range<u64>,
    callbacks: OnceLock<Arc<Callbacks>>,
    /// The host's own state.
    pub data: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
    is_threaded: AtomicBool,
    pub dormancy: Dormancy,
    /// The host threads that run the threads that the guest made.
    pub workers: Mutex<Vec<JoinHandle<()>>>,
    /// How many instances use this sandbox.
    pub owners: Mutex<usize>,
    /// The threads of dropped instances, for the next that shares this sandbox.
    pub spares: Mutex<Vec<Parked>>,
}

impl Sandbox {
    /// Maps the parts that never change. The rest is empty.
    pub fn new(setup: &Arc<Setup>) -> Result<Self> {
        let (module, config) = (&setup.module.0, &setup.config);
        let reservation = match module.target {
            Target::X86_64 => Reservation::slot(config.zero_base)?,
            Target::Nacl64 => Reservation::guarded(REGION_SIZE, NACL64_GUARD_SIZE)?,
            Target::Nacl32 => Reservation::low(config.zero_base)?,
        };
        let (top, stack_size) = (reservation.interior().end, config.stack_size.next_multiple_of(PAGE));
        if module.data.end + STACK_GUARD + stack_size + CHUNK > top {
            return Err(Error::Limit("memory (the module and its stack do not fit in the sandbox)"));
        }
        let mut cage = Cage::within(reservation, module.data.start);
        cage.arena = top - CHUNK..top;
        cage.constants = module.rodata.clone();
        cage.set_max_memory(config.max_memory);
        cage.set_max_handles(config.max_handles);
        cage.pages().max_regions = config.max_mappings;
        let sandbox = Self {
            stack: cage.arena.start - stack_size..cage.arena.start,
            cage,
            setup: setup.clone(),
            debug_entry: Mutex::default(),
            control: Arc::default(),
            process: Process::new(setup),
            callbacks: OnceLock::new(),
            data: Mutex::default(),
            is_threaded: AtomicBool::new(false),
            dormancy: Dormancy::new(module),
            workers: Mutex::default(),
            owners: Mutex::default(),
            spares: Mutex::default(),
        };

        let slots = TRAMPOLINE_START.into()..TRAMPOLINE_END.into();
        let base = sandbox.cage.base();
        sandbox.map_fixed(slots, READ_EXECUTE, crossing::trampolines(module.target, base)?, 0)?;
        let words = THREAD_POINTER_WORD.into()..TEXT_START.into();
        sandbox.write_word(words, BASE_WORD, if module.target == Target::X86_64 { base } else { 0 })?;
        sandbox.map_lone_text()?;
        // Pages past the end of the file would raise SIGBUS, so only the stored ones come from it.
        let Range { start, end } = module.rodata;
        let stored = start + module.stored_rodata.next_multiple_of(PAGE);
        let offset = module.text_size();
        sandbox.map_fixed(start..stored, libc::PROT_READ, &module.code, offset)?;
        if stored < end {
            let zeros = sandbox.cage.reservation().protect(stored..end, libc::PROT_READ);
            zeros.map_err(mapping_failed)?;
        }
        Ok(sandbox)
    }

    /// Maps the module's data and the first thread's stack into an empty cage.
    pub fn load(&self) -> Result<()> {
        let module = &self.setup.module.0;
        let mut pages = self.cage.pages();
        if !module.data.is_empty() {
            let data = pages.map(module.data.clone(), Kind::zeros(READ_WRITE));
            data.map_err(mapping_failed)?;
        }
        let uncounted = Kind { charged: false, ..Kind::zeros(READ_WRITE) };
        let guard = self.stack.start - STACK_GUARD..self.stack.start;
        (pages.map(self.stack.start..self.cage.arena.end, uncounted))
            .and_then(|()| pages.map(guard, Kind::zeros(libc::PROT_NONE)))
            .map_err(mapping_failed)?;
        self.keep_stack_small();
        let data = &module.initial_data;
        (self.cage).write_slice(Ptr::new(module.data.start), data)
    }

    /// Where huge pages are the default, one touch would make 2 MiB of a new stack resident.
    pub fn keep_stack_small(&self) {
        let _ = self.cage.reservation().advise(self.stack.start..self.cage.arena.end, libc::MADV_NOHUGEPAGE);
    }

    /// Sets the word that a lone thread loads the thread pointer from.
    pub fn set_thread_pointer_word(&self, pointer: u32) -> Result<()> {
        let word = u64::from(THREAD_POINTER_WORD);
        if self.cage.read(Ptr::<u64>::new(word))? == pointer.into() {
            return Ok(());
        }
        self.write_word(word..word + PAGE, THREAD_POINTER_WORD, pointer.into())
    }

    pub fn is_threaded(&self) -> bool {
        self.is_threaded.load(SeqCst)
    }

    /// Gives up fast returns, before anything but `thread` can write the sandbox's memory.
    ///
    /// Until then `thread` is the only one, and it is in host code. It resumes only at the start
    /// of a bundle, where the images agree.
    pub fn become_threaded(&self, thread: &Thread) -> Result<()> {
        if self.is_threaded() {
            return Ok(());
        }
        watchdog::start()?;
        let text = self.setup.module.text(Text::Threaded)?;
        self.dormancy.stop_counting();
        if let Err(error) = self.map_text(text, self.setup.module.0.touches) {
            thread.fail(error);
            return Err(Error::Poisoned);
        }
        self.is_threaded.store(true, SeqCst);
        thread.status.raise(Attention::THREADED);
        Ok(())
    }

    /// The callback table, which is made on first use.
    pub fn callbacks(&self) -> &Arc<Callbacks> {
        let new = || CodeTable::new(self.setup.module.0.target.slot_count() as usize - self.setup.imports.len());
        self.callbacks.get_or_init(|| Arc::new(Callbacks { table: Mutex::new(new()), revocations: 0.into() }))
    }

    /// How many callbacks have been revoked.
    pub fn revocations(&self) -> u64 {
        self.callbacks.get().map_or(0, |callbacks| callbacks.revocations.load(SeqCst))
    }

    /// The import or live callback in the slot with this number.
    pub fn host_function(&self, index: u32) -> Option<HostFunction> {
        let imports = &self.setup.imports;
        match index.checked_sub(imports.len() as u32) {
            None => Some(imports[index as usize].clone()),
            Some(index) => lock(&self.callbacks.get()?.table).get(index),
        }
    }

    /// Whether an image of the memory would miss some of the sandbox's state.
    pub fn has_outside_state(&self) -> bool {
        self.is_threaded() || self.callbacks.get().is_some() || lock(&self.data).is_some() || self.cage.has_host_state()
    }

    /// Stops the guest's own threads, if it has any, and waits for them.
    pub fn stop_workers(&self) {
        if !lock(&self.workers).is_empty() {
            self.control.stop(Cause::Interrupt(TrapKind::Cancelled));
            self.join_workers();
        }
    }

    /// Waits until the guest's own threads have ended.
    pub fn join_workers(&self) {
        let next = || lock(&self.workers).pop();
        for worker in std::iter::from_fn(next) {
            // A host function may drop the last instance from one of them.
            if worker.thread().id() != std::thread::current().id() {
                let _ = worker.join();
            }
        }
    }

    /// Forgets the host's objects and the guest's threads, and maps the text for one thread.
    /// The caller must then unmap any shared file.
    pub fn clear(&mut self) -> Result<()> {
        self.cage.clear_host_state();
        self.callbacks = OnceLock::new();
        self.data = Mutex::default();
        self.spares = Mutex::default();
        if self.is_threaded() {
            self.map_lone_text()?;
            self.is_threaded.store(false, SeqCst);
        }
        Ok(())
    }

    /// The kind of text for this sandbox while it has one thread.
    pub fn lone_text(&self) -> Text {
        Text::for_one_thread(&self.setup.config, &self.setup.module.0.calls, self.cage.base() == 0)
    }

    pub fn map_lone_text(&self) -> Result<()> {
        self.map_text(self.setup.module.text(self.lone_text())?, self.setup.module.0.touches)
    }

    /// Maps a `text` that `touches` this machine state. No guest code may run after a failure.
    pub fn map_text(&self, text: &File, touches: u8) -> Result<()> {
        let module = &self.setup.module;
        let mut debug_entry = lock(&self.debug_entry);
        *debug_entry = None;
        explain::announce_to_profilers(module, self.cage.reservation());
        self.map_fixed(module.0.text.clone(), READ_EXECUTE, text, 0)?;
        self.dormancy.set_touches(touches);
        // The module's symbols and debug data describe this base alone.
        *debug_entry =
            (self.cage.base() == 0 && module.0.target == Target::X86_64).then(|| explain::DebugEntry::new(module));
        Ok(())
    }

    fn map_fixed(&self, pages: Range<u64>, access: c_int, file: &File, offset: u64) -> Result<()> {
        let file = (file.as_raw_fd(), offset);
        let mapped = (self.cage.reservation()).map_file(pages, access, libc::MAP_PRIVATE, file);
        mapped.map_err(mapping_failed)
    }

    /// Writes a word in `pages` and leaves them read-only. No guest code may run meanwhile.
    fn write_word(&self, pages: Range<u64>, address: u32, value: u64) -> Result<()> {
        let protect = |access| self.cage.reservation().protect(pages.clone(), access);
        protect(READ_WRITE).map_err(mapping_failed)?;
        self.cage.write(Ptr::new(address.into()), value)?;
        protect(libc::PROT_READ).map_err(mapping_failed)
    }
}

/// Explains a failure to map a sandbox's own parts.
pub(crate) fn mapping_failed(errno: Errno) -> Error {
    match errno.during("map a sandbox") {
        Error::System { .. } if errno.0 == libc::ENOMEM => Error::Limit("memory"),
        error => error,
    }
}
