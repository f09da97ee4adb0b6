//! The parts of a sandbox that never change, and which form of the code is among them.

use crate::core::code::{Code, Form};
use crate::core::crossing::{self, Room, Touches};
use crate::core::memory::{Memory, Space};
use crate::core::os::sealed::Sealed;
use crate::core::os::{Errno, Lock, NO_ACCESS, PAGE, READ, READ_WRITE};
use crate::core::stopping::{Control, Summon};
use crate::error::{Error, Position, Result, Trap, TrapKind};
use halite_verifier::layout::*;
use halite_verifier::{Addition, MachineState, Target};
use rustix::mm::ProtFlags;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

const EXECUTE: ProtFlags = READ.union(ProtFlags::EXEC);

pub(crate) type Announcement = Box<dyn Send>;

/// The diagnostics of a sandbox. Nothing that they answer takes part in confinement.
pub(crate) trait Observer: Send + Sync {
    /// The trap of a guest that was at `position`, with its backtrace.
    fn describe(&self, kind: TrapKind, accessed: Option<u32>, position: Option<Position>, memory: &Memory) -> Trap;
    /// Whether a profiler is watching, which looks names up only for code in anonymous memory.
    fn is_profiled(&self) -> bool;
    /// Tells debuggers and profilers that the text is mapped at `base`, until the result is dropped.
    fn announce(&self, base: u64) -> Option<Announcement>;
}

/// What the host chooses of a sandbox.
#[derive(Clone, Copy, Default)]
pub(crate) struct Preference {
    pub return_by_jump: Option<bool>,
    pub zero_base: bool,
    /// The size of the room for added code, which is whole pages.
    pub room: u32,
}

/// What the threads of an instance share.
pub(crate) struct Sandbox {
    pub code: Arc<Code>,
    /// The one record of which form is mapped, and its announcement, which is dropped before the memory.
    pub(super) text: Lock<(Option<Form>, Option<Announcement>)>,
    pub room: Arc<Room>,
    /// With room for code this is everything, since a running thread holds whatever its crossing did not wipe.
    pub touches: Touches,
    pub(super) observer: Box<dyn Observer>,
    pub memory: Arc<Memory>,
    pub control: Arc<Control>,
    /// The form of the code while there is one thread.
    pub(super) lone_form: Form,
}

impl Sandbox {
    /// Maps the parts that never change. The rest is empty.
    pub fn new(code: &Arc<Code>, wanted: Preference, observer: Box<dyn Observer>, summon: Summon) -> Result<Self> {
        let space = match code.target {
            Target::X86_64 => Space::slot(wanted.zero_base)?,
            Target::Nacl64 => Space::guarded(REGION_SIZE, NACL64_GUARD_SIZE)?,
            Target::Nacl32 => Space::low(wanted.zero_base)?,
        };
        let (mut memory, mut touches) = (Memory::new(space, c"halite-sandbox", code.constants.end)?, code.touches);
        let room = Arc::new(Room::new(code.proof.clone(), code.data.end..code.data.end + u64::from(wanted.room)));
        if !room.pages.is_empty() {
            assert!(code.target == Target::X86_64, "additions are verified by the default target's rules");
            (memory.data.hole, touches) = (room.pages.clone(), Touches::new(MachineState::all(), code.target));
        }
        let (base, memory, control, text) = (memory.base(), Arc::new(memory), Control::new(summon), Lock::default());
        let lone_form = Form::for_one_thread(code.target, wanted.return_by_jump, base == 0);
        if !room.pages.is_empty() && observer.is_profiled() {
            // A profiler hears of pages that become executable, but not of those that are moved in. No guest exists yet.
            let protect = |access| memory.interior.protect(room.pages.clone(), access).map_err(failed);
            protect(EXECUTE).and_then(|()| protect(NO_ACCESS))?;
        }
        let sandbox = Self { code: code.clone(), text, room, touches, observer, memory, control, lone_form };

        let slots = TRAMPOLINE_START.into()..TRAMPOLINE_END.into();
        sandbox.map_sealed(slots, EXECUTE, &crossing::trampolines(code.target, base), 0, false)?;
        let base_word = if code.target == Target::X86_64 { base } else { 0 }.to_le_bytes();
        sandbox.write_fixed(THREAD_POINTER_WORD.into()..TEXT_START.into(), BASE_WORD.into(), &base_word, READ)?;
        sandbox.map_text(lone_form)?;
        // Pages past the end of the file would raise SIGBUS, so only the stored ones come from it.
        let stored = code.constants.start..code.constants.start + code.stored_constants;
        let zeros = stored.end.next_multiple_of(PAGE)..code.constants.end;
        match &code.file {
            Some(file) => sandbox.memory.map_constants(stored.start..zeros.start, file).map_err(failed)?,
            None => sandbox.map_sealed(stored, READ, &code.sealed, code.text_size(), false)?,
        }
        let anonymous = [(zeros, READ), (code.low_data.clone(), READ_WRITE)];
        for (pages, access) in anonymous.into_iter().filter(|(pages, _)| !pages.is_empty()) {
            sandbox.memory.interior.protect(pages, access).map_err(failed)?;
        }
        Ok(sandbox)
    }

    /// Whether anything but one thread may write the memory.
    pub(super) fn is_threaded(&self) -> bool {
        self.text.lock().0 == Some(Form::Threaded)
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

    /// Maps a `form` of the text and of the added code. No guest code may run meanwhile, or after a failure.
    pub(super) fn map_text(&self, form: Form) -> Result<()> {
        let (sealed, mut text) = (self.code.form(form)?, self.text.lock());
        *text = (None, None);
        self.map_sealed(self.code.text.clone(), EXECUTE, &sealed, 0, self.observer.is_profiled())?;
        // An addition that failed may have left anything in the rest of the room.
        self.memory.interior.release(self.room.pages.clone()).map_err(failed)?;
        if let (start, added @ [_, ..]) = (self.room.pages.start, &self.room.text()[..]) {
            self.write_added(start, &Addition::new(start as u32, added, form.mode())?.image)?;
        }
        self.memory.data.may_share.store(form == Form::Threaded, SeqCst);
        *text = (Some(form), self.observer.announce(self.memory.base()));
        Ok(())
    }

    /// Puts the `sealed` bytes from offset `at` on in `range`. Sandboxes share them, unless this one is to `copy` them.
    fn map_sealed(&self, range: Range<u64>, access: ProtFlags, sealed: &Sealed, at: u64, copy: bool) -> Result<()> {
        let (interior, pages) = (&self.memory.interior, range.start..range.end.next_multiple_of(PAGE));
        if let (Sealed::File(file), false) = (sealed, copy) {
            return interior.map_file(pages, access, file, at).map_err(failed);
        }
        let bytes = sealed.read(at as usize..(at + range.end - range.start) as usize).map_err(failed)?;
        interior.release(pages.clone()).map_err(failed)?;
        self.write_fixed(pages, range.start, &bytes, access)
    }

    /// Writes an `image` of added code in place. No guest code may run meanwhile, or after a failure.
    pub(super) fn write_added(&self, start: u64, image: &[u8]) -> Result<()> {
        self.write_fixed(start / PAGE * PAGE..start + image.len() as u64, start, image, EXECUTE)
    }

    /// Puts an `image` at the end of the added code while other threads run, by moving whole new pages in.
    ///
    /// The kernel never merges moved pages with their neighbours, so each addition would cost a mapping. Therefore older
    /// pages are copied and moved too: when the page number goes from 7 to 8, for example, pages 0 to 8 become one
    /// mapping. The room then has at most one mapping for each binary digit of its count of pages.
    pub(super) fn swap_added(&self, start: u64, image: &[u8]) -> Result<()> {
        let first = self.room.pages.start;
        let [old, new] = [start, start + image.len() as u64].map(|end| (end - first).saturating_sub(1) / PAGE);
        let from = first + PAGE * (old & !(((old ^ new) + 1).next_power_of_two() - 1));
        let mut earlier = Vec::new();
        self.memory.read_onto(from, (start - from) as usize, &mut earlier)?;
        self.memory.interior.replace(from, &[&earlier, image].concat(), EXECUTE).map_err(failed)
    }

    /// Writes `bytes` at `offset` in `pages`, and leaves those with this `access`. No guest code may run meanwhile.
    fn write_fixed(&self, pages: Range<u64>, offset: u64, bytes: &[u8], access: ProtFlags) -> Result<()> {
        self.memory.interior.protect(pages.clone(), READ_WRITE).map_err(failed)?;
        self.memory.write(offset, bytes)?;
        self.memory.interior.protect(pages, access).map_err(failed)
    }
}

pub(super) fn failed(errno: Errno) -> Error {
    Error::system("map a sandbox")(errno)
}
