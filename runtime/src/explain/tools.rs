//! Tells `gdb` and `perf` what code a sandbox holds.

use crate::Module;
use crate::cage::Reservation;
use crate::sys::{self, READ_EXECUTE, address_of, lock};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::Mutex;

/// Makes profilers read the text's symbols from the module's file.
///
/// The kernel tells them of `mmap` but not of `mremap`. So the file is mapped where the text goes,
/// and the caller moves the verified image over it before any guest code can run.
pub(crate) fn announce_to_profilers(module: &Module, reservation: &Reservation) {
    if let Some(file) = module.0.source.file() {
        reservation.announce_file(module.0.text.clone(), READ_EXECUTE, (file.as_raw_fd(), module.0.text_offset));
    }
}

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
static LIST: Mutex<()> = Mutex::new(());

/// The header of an x86-64 ELF executable that has nothing else.
static EMPTY_FILE: [u64; 8] = [0x0001_0102_464c_457f, 0, 0x0001_003e_0002, 0, 0, 0, 64 << 32, 0];

/// Keeps a module's symbols and debug data on the debugger's list.
pub(crate) struct DebugEntry {
    entry: *mut Entry,
    /// The address and size of a mapping of the file, which only a debugger reads.
    mapping: Option<(u64, u64)>,
    _module: Module,
}

// SAFETY: the entry is reached only under the list's lock.
unsafe impl Send for DebugEntry {}

impl DebugEntry {
    pub fn new(module: &Module) -> Self {
        let map = |file: &File| {
            let (size, file) = (file.metadata().ok()?.len(), Some((file.as_raw_fd(), 0)));
            // SAFETY: the kernel chooses the address.
            Some((unsafe { sys::map(0, size, libc::PROT_READ, libc::MAP_PRIVATE, file) }.ok()?, size))
        };
        let source = &module.0.source;
        let mapping = source.file().and_then(map);
        let (file, size) =
            mapping.unwrap_or_else(|| (address_of(source.unverified()), source.unverified().len() as u64));
        Self { entry: register(file, size), mapping, _module: module.clone() }
    }
}

impl Drop for DebugEntry {
    fn drop(&mut self) {
        // SAFETY: each entry is removed once, and then nothing uses the mapping.
        unsafe {
            unregister(self.entry);
            // Only a new file makes gdb withdraw the old one's breakpoints. It would otherwise
            // think that they are still set in the image that replaces this one.
            unregister(register(address_of(&EMPTY_FILE), size_of_val(&EMPTY_FILE) as u64));
            self.mapping.inspect(|&(address, size)| sys::unmap(address, size));
        }
    }
}

fn register(file: u64, size: u64) -> *mut Entry {
    let _list = lock(&LIST);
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
    let _list = lock(&LIST);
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
