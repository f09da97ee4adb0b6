//! What a sandbox maps, and which form of the code that is.
//!
//! Above the module, from the top down: 1 MiB for the host's buffers, the first thread's stack,
//! a guard, then mappings, which grow down towards the `brk` heap. An idle library takes eight of
//! the kernel's mappings: trampolines, words, text, constants, data, a gap, the stack, a gap.

use crate::core::code::{Code, Form};
use crate::core::crossing;
use crate::core::memory::{Kind, Limits, Memory, Space};
use crate::core::os::sealed::Sealed;
use crate::core::os::{Errno, Lock, PAGE, READ, READ_WRITE, reserve};
use crate::core::stopping::Control;
use crate::error::{Error, Result};
use halite_verifier::Target;
use halite_verifier::layout::*;
use rustix::mm::{MapFlags, ProtFlags};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

/// The room for the host's buffers, which is mapped in advance.
const ARENA_SIZE: u64 = 1 << 20;
/// Large enough that few stack frames can step over it.
const STACK_GUARD: u64 = 1 << 20;
const EXECUTE: ProtFlags = READ.union(ProtFlags::EXEC);

/// The host's choices that the core carries out.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub timeout: Option<Duration>,
    pub max_threads: usize,
    pub limits: Limits,
    pub stack_size: u64,
    pub zero_base: bool,
    pub return_by_jump: Option<bool>,
}

/// What the threads of an instance share.
pub(crate) struct Sandbox {
    pub code: Arc<Code>,
    /// Dropped before the memory that it describes.
    text: Lock<Text>,
    pub memory: Arc<Memory>,
    pub control: Arc<Control>,
    /// The first thread's stack. The arena lies just above it.
    pub stack: Range<u64>,
    /// The form of the code while there is one thread.
    pub(super) lone_form: Form,
}

/// The one record of which form of the code is mapped.
#[derive(Default)]
struct Text {
    form: Option<Form>,
    announcement: Option<Box<dyn Send>>,
}

impl Sandbox {
    /// Maps the parts that never change. The rest is empty.
    pub fn new(code: &Arc<Code>, settings: &Settings) -> Result<Self> {
        let space = match code.target {
            Target::X86_64 => Space::slot(settings.zero_base)?,
            Target::Nacl64 => Space::guarded(REGION_SIZE, NACL64_GUARD_SIZE)?,
            Target::Nacl32 => Space::low(settings.zero_base)?,
        };
        let memory = Memory::new(space, c"halite-sandbox", code.constants.clone(), settings.limits);
        let (base, stack_end) = (memory.base(), memory.reservation.interior().end - ARENA_SIZE);
        let stack_size = settings.stack_size.next_multiple_of(PAGE);
        if code.data.end + STACK_GUARD + stack_size > stack_end {
            return Err(Error::Limit("memory (the module and its stack do not fit in the sandbox)"));
        }
        let sandbox = Self {
            code: code.clone(),
            text: Lock::default(),
            memory: memory.into(),
            control: Control::new(settings.timeout, settings.max_threads).into(),
            stack: stack_end - stack_size..stack_end,
            lone_form: Form::for_one_thread(code.target, settings.return_by_jump, base == 0),
        };

        let slots = TRAMPOLINE_START.into()..TRAMPOLINE_END.into();
        sandbox.map_sealed(slots, EXECUTE, &crossing::trampolines(code.target, base), 0, false)?;
        let base_word = if code.target == Target::X86_64 { base } else { 0 };
        sandbox.write_fixed(
            THREAD_POINTER_WORD.into()..TEXT_START.into(),
            BASE_WORD.into(),
            &base_word.to_le_bytes(),
            READ,
        )?;
        sandbox.map_text(sandbox.lone_form)?;
        // Pages past the end of the file would raise SIGBUS, so only the stored ones come from it.
        let Range { start, end } = code.constants;
        sandbox.map_sealed(start..start + code.stored_constants, READ, &code.sealed, code.text_size(), false)?;
        let zeros = (start + code.stored_constants).next_multiple_of(PAGE)..end;
        if !zeros.is_empty() {
            sandbox.memory.reservation.protect(zeros, READ).map_err(mapping_failed)?;
        }
        Ok(sandbox)
    }

    /// Maps the module's data, which starts with `initial`, and the first thread's stack and the arena.
    pub fn load(&self, initial: &[u8]) -> Result<()> {
        let mut pages = self.memory.pages();
        if !self.code.data.is_empty() {
            pages.map(self.code.data.clone(), Kind::zeros(READ_WRITE)).map_err(mapping_failed)?;
        }
        let top = self.stack.start..self.arena().end;
        (pages.map(top.clone(), Kind { charged: false, ..Kind::zeros(READ_WRITE) }))
            .and_then(|()| pages.map(self.stack.start - STACK_GUARD..self.stack.start, Kind::EMPTY))
            .map_err(mapping_failed)?;
        pages.avoid_huge_pages(top);
        drop(pages);
        self.memory.write(self.code.data.start, initial)
    }

    /// The room for the host's buffers.
    pub fn arena(&self) -> Range<u64> {
        self.stack.end..self.stack.end + ARENA_SIZE
    }

    /// Whether anything but one thread may write the memory.
    pub(super) fn is_threaded(&self) -> bool {
        self.text.lock().form == Some(Form::Threaded)
    }

    /// Sets the word that a lone thread loads the thread pointer from. No guest code may run meanwhile.
    pub(super) fn set_thread_pointer_word(&self, pointer: u32) -> Result<()> {
        let (word, value) = (THREAD_POINTER_WORD.into(), u64::from(pointer).to_le_bytes());
        if self.memory.read::<[u8; 8]>(word)? == value {
            Ok(())
        } else {
            self.write_fixed(word..word + PAGE, word, &value, READ)
        }
    }

    /// Maps a `form` of the text. No guest code may run meanwhile, or after a failure.
    pub(super) fn map_text(&self, form: Form) -> Result<()> {
        let (sealed, observer) = (self.code.form(form)?, self.code.observer.as_ref());
        let mut text = self.text.lock();
        *text = Text::default();
        let is_profiled = observer.is_some_and(|observer| observer.is_profiled());
        self.map_sealed(self.code.text.clone(), EXECUTE, &sealed, 0, is_profiled)?;
        self.memory.pages().may_share = form == Form::Threaded;
        text.form = Some(form);
        text.announcement = observer.and_then(|observer| observer.announce(self.memory.base()));
        Ok(())
    }

    /// Puts the `sealed` bytes from `offset` on in `range`. They are shared with other sandboxes unless they `must_copy`.
    fn map_sealed(
        &self,
        range: Range<u64>,
        access: ProtFlags,
        sealed: &Sealed,
        offset: u64,
        must_copy: bool,
    ) -> Result<()> {
        let (reservation, pages) = (&self.memory.reservation, range.start..range.end.next_multiple_of(PAGE));
        if let (Sealed::File(file), false) = (sealed, must_copy) {
            return reservation
                .map_file(pages, access, MapFlags::PRIVATE, (file.as_fd(), offset))
                .map_err(mapping_failed);
        }
        let bytes =
            sealed.read(offset as usize..(offset + range.end - range.start) as usize).map_err(mapping_failed)?;
        reservation.release(pages.clone()).map_err(mapping_failed)?;
        self.write_fixed(pages, range.start, &bytes, access)
    }

    /// Writes `bytes` at `offset` in `pages`, and leaves those with this `access`. No guest code may run meanwhile.
    fn write_fixed(&self, pages: Range<u64>, offset: u64, bytes: &[u8], access: ProtFlags) -> Result<()> {
        self.memory.reservation.protect(pages.clone(), READ_WRITE).map_err(mapping_failed)?;
        self.memory.write(offset, bytes)?;
        self.memory.reservation.protect(pages, access).map_err(mapping_failed)
    }
}

/// Explains a failure to map something in a sandbox for the host.
pub(crate) fn mapping_failed(errno: Errno) -> Error {
    match reserve::explain("map a sandbox")(errno) {
        Error::System { .. } if errno == Errno::NOMEM => Error::Limit("memory"),
        Error::System { .. } if errno == Errno::AGAIN => {
            Error::Limit("locked memory (after mlockall, raise `ulimit -l`)")
        }
        error => error,
    }
}
