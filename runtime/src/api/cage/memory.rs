//! The cage itself: its memory, and what the host keeps beside that.

use super::code_table::Functions;
use super::handles::{Handles, MAX_HANDLES};
use super::heap::{Heap, HeapImage};
use super::origin::{Near, Origin};
use crate::core::memory::{Memory, Space};
use crate::core::os::Lock;
use crate::core::os::fork::Pass;
use crate::error::{Error, Result};
use crate::services::memory::{Limits, PagedMemory, census};
use std::ops::Range;
use std::sync::Arc;

/// A guarded range of memory that is addressed by offsets and never executable.
///
/// Every sandbox has one of 4 GiB, and [`crate::Instance`] dereferences to it. [`Cage::new`]
/// makes one that stands alone, for the heap of a virtual machine.
///
/// ```
/// use halite_runtime::{Cage, Ptr};
///
/// let cage = Cage::new(1 << 40)?;
/// let numbers = cage.alloc_slice(&[1_u32, 2, 3])?;
/// assert_eq!(cage.read(numbers.ptr().at(2))?, 3);
/// assert!(cage.read(Ptr::<u32>::new(u64::MAX)).is_err());
/// # Ok::<(), halite_runtime::Error>(())
/// ```
pub struct Cage {
    pub(super) memory: Arc<PagedMemory>,
    pub(super) heap: Arc<Lock<Heap>>,
    origins: Arc<Near>,
    /// The origin of the functions of the module that runs here, if one does.
    pub(crate) module_origin: Origin,
    handles: Handles,
    functions: Functions,
}

/// How much of a cage is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes that count against the memory limit.
    pub committed: u64,
    /// The bytes in live [`crate::Buffer`]s.
    pub allocated: u64,
    /// The number of live handles.
    pub handles: usize,
}

impl Cage {
    /// The size of the smallest cage: 1 MiB.
    pub const MIN_SIZE: u64 = 1 << 20;
    /// The size of the largest cage, which takes 40-bit offsets: 1 TiB.
    pub const MAX_SIZE: u64 = 1 << 40;
    /// The size of the guard on each side of a cage that stands alone: 32 GiB.
    pub const GUARD_SIZE: u64 = 32 << 30;

    /// Reserves a cage of `size` bytes, a power of two, at a multiple of its size.
    ///
    /// If this fails with [`Error::AddressSpace`], a smaller size may work. The guards never shrink.
    pub fn new(size: u64) -> Result<Self> {
        if !size.is_power_of_two() || !(Self::MIN_SIZE..=Self::MAX_SIZE).contains(&size) {
            return Err(Error::Usage("a cage's size is a power of two from 1 MiB to 1 TiB"));
        }
        let limits = Limits { charged: u64::MAX, regions: usize::MAX, leaves_reserve: true };
        let memory = census::make_cage(|| Memory::new(Space::guarded(size, Self::GUARD_SIZE)?, c"halite-cage", 0))?;
        Ok(Self::around(PagedMemory::new(memory.into(), 0..0, limits).into(), 0..0, MAX_HANDLES, u64::MAX))
    }

    /// A cage of `memory`, in which the pages of `arena` are mapped in advance for buffers.
    pub(crate) fn around(memory: Arc<PagedMemory>, arena: Range<u64>, max_handles: usize, guarded_size: u64) -> Self {
        let heap = Heap::new(arena, guarded_size);
        let (origins, heap, module_origin) = (heap.origins.near.clone(), Arc::new(Lock::new(heap)), Origin::NONE);
        Self { memory, heap, origins, module_origin, handles: Handles::new(max_handles), functions: Functions::new() }
    }

    /// The cage of an instance of the module with this origin.
    pub(crate) fn of_module(self, module_origin: Origin) -> Self {
        Self { module_origin, ..self }
    }

    /// Limits the bytes that may be committed from now on.
    pub fn set_max_memory(&mut self, bytes: u64) {
        self.memory.pages().limits().charged = bytes;
    }

    /// Limits the number of live handles.
    pub fn set_max_handles(&mut self, count: usize) {
        self.handles.limit = count;
    }

    /// The host address of offset zero.
    #[inline]
    pub fn base(&self) -> u64 {
        self.memory.base()
    }

    /// The size in bytes, without guards.
    #[inline]
    pub fn size(&self) -> u64 {
        self.memory.size()
    }

    /// The table of host objects.
    pub fn handles(&self) -> &Handles {
        &self.handles
    }

    /// The table of host functions, for a cage that stands alone.
    pub fn functions(&self) -> &Functions {
        &self.functions
    }

    /// How much is in use. This also returns freed large buffers to the kernel.
    pub fn usage(&self) -> Usage {
        let (mut heap, mut pages) = (self.heap.lock(), self.memory.pages());
        heap.trim(&mut pages);
        Usage { committed: pages.charged(), allocated: heap.allocated, handles: self.handles.count() }
    }

    /// Returns `offset` if what came from `origin` is valid here.
    #[inline(always)]
    pub(crate) fn check_origin(&self, origin: Origin, offset: u64) -> Result<u64> {
        if self.origins.holds(origin) || self.holds_far(origin) { Ok(offset) } else { Err(Error::Foreign(offset)) }
    }

    #[cold]
    fn holds_far(&self, origin: Origin) -> bool {
        origin == self.module_origin || self.heap.lock().origins.holds(origin)
    }

    /// The origin of what the guest hands over.
    #[inline(always)]
    pub(crate) fn own_origin(&self) -> Origin {
        self.origins.own()
    }

    /// Whether the host has handles or functions here, which a snapshot cannot hold.
    pub(crate) fn has_host_objects(&self) -> bool {
        self.handles.count() + self.functions.count() != 0
    }

    /// Where the host's buffers are, if it has made any.
    pub(crate) fn heap_image(&self) -> Option<HeapImage> {
        self.heap.lock().image()
    }

    pub(crate) fn restore_heap(&self, image: &HeapImage) {
        self.heap.lock().restore(image);
    }

    /// Forgets all buffers, handles and functions.
    pub(crate) fn clear_host_state(&self) {
        // One pass serves all three locks. The host's destructors run once it is gone.
        let pass = Pass::new();
        self.heap.lock().clear();
        let _objects = (self.handles.take_all(), self.functions.take_all());
        drop(pass);
    }
}

impl std::fmt::Debug for Cage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cage({:#x} bytes at {:#x})", self.size(), self.base())
    }
}
