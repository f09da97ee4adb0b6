//! Where the first thread's stack and the host's buffers lie in a sandbox.
//!
//! Above the module, from the top down: 1 MiB for the host's buffers, the first thread's stack, a guard, then mappings,
//! which grow down towards the `brk` heap. Any room for code lies between that and the module. An idle library takes
//! eight of the kernel's mappings: trampolines, words, text, constants, data, a gap, the stack, a gap.

use super::module::Module;
use crate::core::os::{PAGE, READ_WRITE};
use crate::error::{Error, Result};
use crate::services::memory::{Kind, PagedMemory, mapping_failed};
use halite_verifier::Target;
use halite_verifier::layout::{GUARD_SIZE, IMAGE_LIMIT, NACL32_REGION_SIZE, REGION_SIZE};
use std::ops::Range;

/// The room for the host's buffers, which is mapped in advance.
const ARENA_SIZE: u64 = 1 << 20;
/// Large enough that few stack frames can step over it.
const STACK_GUARD: u64 = 1 << 20;

/// The offsets of the first thread's stack, of the host's buffers and of added code.
pub(crate) struct Layout {
    pub room: Range<u64>,
    pub stack: Range<u64>,
    pub arena: Range<u64>,
}

impl Layout {
    pub fn new(module: &Module, stack_size: u64, room_for_code: u64) -> Result<Self> {
        let start = module.0.code.data.end;
        if room_for_code != 0 && module.target() != Target::X86_64 {
            return Err(Error::Usage("code can be added only on the default target, not on Native Client's"));
        } else if room_for_code > u64::from(IMAGE_LIMIT) - start {
            return Err(Error::Usage("the module and the room for code must fit in 2 GiB; ask for less room"));
        }
        let room = start..start + room_for_code.next_multiple_of(PAGE);
        let size = if module.target() == Target::Nacl32 { NACL32_REGION_SIZE.into() } else { REGION_SIZE };
        let (end, stack_size) = (size - u64::from(GUARD_SIZE) - ARENA_SIZE, stack_size.next_multiple_of(PAGE));
        if room.end + STACK_GUARD + stack_size > end {
            return Err(Error::Limit("memory (the module and its stack do not fit in the sandbox)"));
        }
        Ok(Self { room, stack: end - stack_size..end, arena: end..end + ARENA_SIZE })
    }

    /// The stack and the arena together.
    pub fn top(&self) -> Range<u64> {
        self.stack.start..self.arena.end
    }

    /// Maps the data of `module`, the stack and the arena in an empty `memory`.
    pub fn load(&self, memory: &PagedMemory, module: &Module) -> Result<()> {
        let (mut pages, data, low) = (memory.pages(), module.0.code.data.clone(), &module.0.code.low_data);
        // The core has mapped data that lies below the text, but it counts like any other.
        pages.limits().charged =
            pages.limits().charged.checked_sub(low.end - low.start).ok_or(Error::Limit("memory"))?;
        if !data.is_empty() {
            pages.map(data, Kind::zeros(READ_WRITE)).map_err(mapping_failed)?;
        }
        (pages.map(self.top(), Kind { charged: false, ..Kind::zeros(READ_WRITE) }))
            .and_then(|()| pages.map(self.stack.start - STACK_GUARD..self.stack.start, Kind::EMPTY))
            .map_err(mapping_failed)?;
        memory.data.avoid_huge_pages(self.top());
        drop(pages);
        module.0.initial_data.load(memory)
    }
}
