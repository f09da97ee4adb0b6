//! A cage's memory and handles.

use crate::error::halite_error;
use crate::{HostData, halite_finalizer, produce, slice, status};
use halite_runtime::{Buffer, Cage, Error, Handle, Ptr, Result};
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

/// Guarded memory that is addressed by offsets, with a table of host objects outside it.
pub struct halite_cage(());

impl halite_cage {
    pub(crate) fn of(cage: &Cage) -> *const Self {
        std::ptr::from_ref(cage).cast()
    }

    unsafe fn get<'a>(cage: *const Self) -> &'a Cage {
        // SAFETY: every such pointer is made from a `Cage`, and the header requires it to be live.
        unsafe { &*cage.cast() }
    }
}

/// Bytes that the host allocated in a cage.
pub struct halite_buffer(Buffer<u8>);

/// How much of a cage is in use.
#[repr(C)]
pub struct halite_usage {
    /// The bytes that count against the memory limit.
    pub committed: u64,
    /// The bytes in live buffers.
    pub allocated: u64,
    /// The number of live handles.
    pub handles: usize,
}

/// What a handle names.
struct Tagged {
    tag: u32,
    data: HostData,
}

/// Reserves a cage that stands alone: a power of two from 1 MiB to 1 TiB, between 32 GiB guards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_cage_new(size: u64, cage: *mut *mut halite_cage) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(cage, || Ok(Box::into_raw(Box::new(Cage::new(size)?)).cast())) }
}

/// Frees a cage from halite_cage_new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_cage_free(cage: *mut halite_cage) {
    // SAFETY: the pointer is null or came from a box.
    drop((!cage.is_null()).then(|| unsafe { Box::<Cage>::from_raw(cage.cast()) }));
}

/// The host address of offset zero. Use it only with a cage from halite_cage_new: a write to an
/// instance's memory that does not go through this interface can let its guest escape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_cage_base(cage: *const halite_cage) -> usize {
    // SAFETY: the header's contract.
    unsafe { halite_cage::get(cage) }.base() as usize
}

/// How much of the cage is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_cage_usage(cage: *const halite_cage) -> halite_usage {
    // SAFETY: the header's contract.
    let usage = unsafe { halite_cage::get(cage) }.usage();
    halite_usage { committed: usage.committed, allocated: usage.allocated, handles: usage.handles }
}

/// Copies `size` bytes out of the cage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_read(
    cage: *const halite_cage,
    address: u64,
    to: *mut c_void,
    size: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract. A pointer to no bytes may be null.
    unsafe {
        let to: &mut [MaybeUninit<u8>] =
            if size == 0 { &mut [] } else { std::slice::from_raw_parts_mut(to.cast(), size) };
        status(|| halite_cage::get(cage).read_into(Ptr::new(address), to))
    }
}

/// Copies a string out of the cage, if it fits `capacity` bytes with its terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_read_string(
    cage: *const halite_cage,
    address: u64,
    to: *mut c_char,
    capacity: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract, and the string is shorter than the capacity.
    status(|| unsafe {
        let limit = capacity.checked_sub(1).ok_or(Error::Usage("a string needs room for its terminator"))?;
        let string = halite_cage::get(cage).read_c_string(Ptr::new(address), limit)?;
        to.copy_from_nonoverlapping(string.as_ptr(), string.count_bytes() + 1);
        Ok(())
    })
}

/// Copies `size` bytes into the cage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_write(
    cage: *const halite_cage,
    address: u64,
    from: *const c_void,
    size: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| unsafe { halite_cage::get(cage).write_slice(Ptr::new(address), slice(from.cast::<u8>(), size)) })
}

/// Allocates `size` bytes, aligned to 16: a copy of `content`, or zeros if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_buffer_new(
    cage: *const halite_cage,
    content: *const c_void,
    size: usize,
    buffer: *mut Box<halite_buffer>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe {
        let cage = halite_cage::get(cage);
        let bytes = if content.is_null() { cage.alloc(size) } else { cage.alloc_slice(slice(content.cast(), size)) };
        produce(buffer, || Ok(Box::new(halite_buffer(bytes?))))
    }
}

/// The buffer's address in the cage.
#[unsafe(no_mangle)]
pub extern "C" fn halite_buffer_address(buffer: &halite_buffer) -> u64 {
    buffer.0.ptr().offset()
}

/// Frees a buffer, before or after its cage.
#[unsafe(no_mangle)]
pub extern "C" fn halite_buffer_free(buffer: Option<Box<halite_buffer>>) {
    drop(buffer);
}

/// Gives a host object a handle. `tag` names its type. It is finalised when the handle is removed,
/// when the cage is reset or freed, or if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_handle_new(
    cage: *const halite_cage,
    tag: u32,
    object: *mut c_void,
    finalizer: halite_finalizer,
    handle: *mut u32,
) -> Option<Box<halite_error>> {
    let tagged = Tagged { tag, data: HostData(object, finalizer) };
    // SAFETY: the header's contract.
    unsafe { produce(handle, || halite_cage::get(cage).handles().insert(tagged).map(Handle::bits)) }
}

/// The object that a live handle with this `tag` names. It is valid until the handle is removed,
/// so a host whose threads share the cage must keep that from happening meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_handle_get(
    cage: *const halite_cage,
    tag: u32,
    handle: u32,
    object: *mut *mut c_void,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(object, || Ok(find(halite_cage::get(cage), tag, handle)?.data.pointer())) }
}

/// Removes a live handle with this `tag`, and finalises its object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_handle_remove(
    cage: *const halite_cage,
    tag: u32,
    handle: u32,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    let cage = unsafe { halite_cage::get(cage) };
    status(|| find(cage, tag, handle).and_then(|_| cage.handles().remove(Handle::<Tagged>::new(handle)).map(drop)))
}

fn find(cage: &Cage, tag: u32, handle: u32) -> Result<Arc<Tagged>> {
    let found = cage.handles().get(Handle::<Tagged>::new(handle))?;
    (found.tag == tag).then_some(found).ok_or(Error::BadHandle(handle))
}
