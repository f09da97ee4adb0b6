//! Tells `gdb` what code a sandbox holds.

use super::symbols::Symbols;
use crate::core::os::{Fd, Lock, READ};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

// The interface for generated code in the GDB manual. The symbols are weak, so that another
// code generator in the process can define them too.
std::arch::global_asm!(
    r#"
    .pushsection .text.halite_jit, "ax", @progbits
    .weak __jit_debug_register_code
    .type __jit_debug_register_code, @function
__jit_debug_register_code:
    ret
    .size __jit_debug_register_code, 1
    .popsection
    .pushsection .data.halite_jit, "aw", @progbits
    .weak __jit_debug_descriptor
    .type __jit_debug_descriptor, @object
    .p2align 3
__jit_debug_descriptor:
    .long 1, 0
    .quad 0, 0
    .size __jit_debug_descriptor, 24
    .popsection
    "#,
    options(att_syntax)
);

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    file: u64,
    size: u64,
}

unsafe extern "C" {
    static mut __jit_debug_descriptor: Descriptor;
    fn __jit_debug_register_code();
}

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;
static LIST: Lock<()> = Lock::new(());

/// The header of an x86-64 ELF executable that has nothing else.
static EMPTY_FILE: [u64; 8] = [0x0001_0102_464c_457f, 0, 0x0001_003e_0002, 0, 0, 0, 64 << 32, 0];

/// Keeps a module's symbols and debug data on the debugger's list.
pub(super) struct DebugEntry {
    entry: *mut Entry,
    // One of these holds the file that the entry names.
    _exhibit: Option<Exhibit>,
    _symbols: Arc<Symbols>,
}

// SAFETY: the entry is reached only under the list's lock.
unsafe impl Send for DebugEntry {}

impl DebugEntry {
    pub fn new(symbols: Arc<Symbols>) -> Self {
        let exhibit = symbols.source.descriptor().and_then(Exhibit::new);
        let file = exhibit.as_ref().map_or_else(|| addresses_of(symbols.file()), Exhibit::addresses);
        Self { entry: register(file), _exhibit: exhibit, _symbols: symbols }
    }
}

fn addresses_of<T>(values: &[T]) -> Range<u64> {
    values.as_ptr_range().start as u64..values.as_ptr_range().end as u64
}

impl Drop for DebugEntry {
    fn drop(&mut self) {
        // SAFETY: each entry is removed once.
        unsafe {
            unregister(self.entry);
            // Only a new file makes gdb withdraw the old one's breakpoints. It would otherwise
            // think that they are still set in the text that replaces this one.
            unregister(register(addresses_of(&EMPTY_FILE)));
        }
    }
}

fn register(file: Range<u64>) -> *mut Entry {
    let (file, size) = (file.start, file.end - file.start);
    let _list = LIST.lock();
    // SAFETY: the list is locked, and each entry on it is alive.
    unsafe {
        let entry =
            Box::into_raw(Box::new(Entry { next: __jit_debug_descriptor.first, previous: null_mut(), file, size }));
        if let Some(next) = (*entry).next.as_mut() {
            next.previous = entry;
        }
        __jit_debug_descriptor.first = entry;
        notify(REGISTER, entry);
        entry
    }
}

/// # Safety
///
/// `entry` came from [`register`], and is not used again.
unsafe fn unregister(entry: *mut Entry) {
    let _list = LIST.lock();
    // SAFETY: as in `register`, which made the entry from a box.
    unsafe {
        let Entry { next, previous, .. } = *entry;
        match previous.as_mut() {
            Some(previous) => previous.next = next,
            None => __jit_debug_descriptor.first = next,
        }
        if let Some(next) = next.as_mut() {
            next.previous = previous;
        }
        notify(UNREGISTER, entry);
        drop(Box::from_raw(entry));
    }
}

/// # Safety
///
/// The list is locked.
unsafe fn notify(action: u32, entry: *mut Entry) {
    // SAFETY: passed on to the caller. The function is only there for a breakpoint.
    unsafe {
        __jit_debug_descriptor.action = action;
        __jit_debug_descriptor.relevant = entry;
        __jit_debug_register_code();
    }
}

/// A read-only mapping of a file, which only a debugger reads.
struct Exhibit(Range<u64>);

impl Exhibit {
    fn new(file: &Fd) -> Option<Self> {
        let (size, flags) = (rustix::fs::fstat(file).ok()?.st_size as u64, rustix::mm::MapFlags::PRIVATE);
        // SAFETY: the kernel chooses the address.
        let start = unsafe { rustix::mm::mmap(std::ptr::null_mut(), size as usize, READ, flags, file, 0) };
        start.ok().map(|start| Self(start as u64..start as u64 + size))
    }

    /// Where the file lies.
    fn addresses(&self) -> Range<u64> {
        self.0.clone()
    }
}

impl Drop for Exhibit {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        let _ = unsafe { rustix::mm::munmap(self.0.start as *mut _, (self.0.end - self.0.start) as usize) };
    }
}
