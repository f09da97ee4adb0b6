//! What one instance has for one request: its own streams, files, grants, environment and budget.

use crate::error::halite_error;
use crate::instance::halite_instance;
use crate::{copy_descriptor, produce, slice, status, text};
use halite_runtime::Budget;
use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

/// Bytes that were taken from a guest.
pub struct halite_bytes {
    bytes: Vec<u8>,
    is_truncated: bool,
}

/// What a guest has used since its budget was set.
#[repr(C)]
pub struct halite_spent {
    /// The time on the clock.
    pub wall_nanoseconds: u64,
    /// The processor time of its threads, and of the host functions that they called.
    pub processor_nanoseconds: u64,
    /// The most bytes that have counted against its memory limit.
    pub peak_memory: u64,
}

/// Makes a copy of `size` bytes the guest's standard input. Like all that follows, it lasts until the next reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_set_stdin(
    instance: &halite_instance,
    bytes: *const c_void,
    size: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| instance.with_guest(|guest| guest.set_stdin(unsafe { slice(bytes.cast::<u8>(), size) })))
}

/// Collects up to `limit` bytes of what the guest writes to the descriptor `number`.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_capture(
    instance: &halite_instance,
    number: u16,
    limit: u64,
) -> Option<Box<halite_error>> {
    status(|| instance.with_guest(|guest| guest.capture(number, limit)))
}

/// Takes what has been collected from the descriptor `number`. A library's C streams are flushed first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_instance_take_output(
    instance: &halite_instance,
    number: u16,
    bytes: *mut Box<halite_bytes>,
) -> Option<Box<halite_error>> {
    let take = || instance.with_guest(|guest| guest.take_output(number));
    // SAFETY: the header's contract.
    unsafe {
        produce(bytes, || {
            take().map(|output| Box::new(halite_bytes { bytes: output.bytes, is_truncated: output.is_truncated }))
        })
    }
}

/// Like halite_config_descriptor, for this instance alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_descriptor(
    instance: &halite_instance,
    number: u16,
    descriptor: c_int,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| instance.with_guest(|guest| guest.set_descriptor(number, unsafe { copy_descriptor(descriptor) }?)))
}

/// Like halite_config_dir, for this instance alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_dir(
    instance: &halite_instance,
    path: *const c_char,
    writable: bool,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    let path = unsafe { text(path) };
    status(|| {
        instance.with_guest(|guest| if writable { guest.grant_dir(path) } else { guest.grant_dir_read_only(path) })
    })
}

/// Like halite_config_env, for this instance alone.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_instance_env(
    instance: &halite_instance,
    name: *const c_char,
    value: *const c_char,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| instance.with_guest(|guest| unsafe { guest.set_env(text(name), text(value)) }))
}

/// Gives the guest a file in memory with a copy of `size` bytes, at an absolute path that is in no granted directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_put_file(
    instance: &halite_instance,
    path: *const c_char,
    bytes: *const c_void,
    size: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| instance.with_guest(|guest| unsafe { guest.put_file(text(path), slice(bytes.cast::<u8>(), size)) }))
}

/// Removes a file in memory, such as one that the guest has made in /tmp, and gives its bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_take_file(
    instance: &halite_instance,
    path: *const c_char,
    bytes: *mut Box<halite_bytes>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe {
        let take = || instance.with_guest(|guest| guest.take_file(text(path)));
        produce(bytes, || take().map(|bytes| Box::new(halite_bytes { bytes, is_truncated: false })))
    }
}

/// Gives the contents of a file for --profile: how often each part of a module linked with --instrument has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_profile(
    instance: &halite_instance,
    bytes: *mut Box<halite_bytes>,
) -> Option<Box<halite_error>> {
    let take = || instance.with_guest(|guest| guest.profile());
    // SAFETY: the header's contract.
    unsafe { produce(bytes, || take().map(|bytes| Box::new(halite_bytes { bytes, is_truncated: false }))) }
}

/// Limits the nanoseconds on the clock and of processor time from now on, however many calls they take, and starts
/// counting for halite_instance_spent. UINT64_MAX is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_set_budget(
    instance: &halite_instance,
    wall: u64,
    processor: u64,
) -> Option<Box<halite_error>> {
    let budget = Budget::new().wall(Duration::from_nanos(wall)).processor(Duration::from_nanos(processor));
    status(|| instance.with_guest(|guest| guest.set_budget(budget)))
}

/// What the guest has used since halite_instance_set_budget.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_spent(
    instance: &halite_instance,
    spent: *mut halite_spent,
) -> Option<Box<halite_error>> {
    let convert = |spent: halite_runtime::Spent| halite_spent {
        wall_nanoseconds: spent.wall.as_nanos() as u64,
        processor_nanoseconds: spent.processor.as_nanos() as u64,
        peak_memory: spent.peak_memory,
    };
    // SAFETY: the header's contract.
    unsafe { produce(spent, || instance.with_guest(|guest| guest.spent().map(convert))) }
}

/// The first of the bytes. They live until halite_bytes_free.
#[unsafe(no_mangle)]
pub extern "C" fn halite_bytes_data(bytes: &halite_bytes) -> *const u8 {
    bytes.bytes.as_ptr()
}

/// How many bytes there are.
#[unsafe(no_mangle)]
pub extern "C" fn halite_bytes_size(bytes: &halite_bytes) -> usize {
    bytes.bytes.len()
}

/// Whether they are output of which some was refused, for want of room.
#[unsafe(no_mangle)]
pub extern "C" fn halite_bytes_are_truncated(bytes: &halite_bytes) -> bool {
    bytes.is_truncated
}

/// Frees the bytes.
#[unsafe(no_mangle)]
pub extern "C" fn halite_bytes_free(bytes: Option<Box<halite_bytes>>) {
    drop(bytes);
}
