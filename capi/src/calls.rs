//! Calls in both directions, described by signature strings.

use crate::error::halite_error;
use crate::instance::halite_instance;
use crate::{HostData, halite_finalizer, produce, slice, status, unwinding};
use halite_runtime::{Argument, Callback, Error, Guest, Incoming, Result, Returned, Target, Value};
use std::ffi::{CStr, c_char, c_void};

const MAX_PARAMS: usize = 32;

/// An argument or result. The signature says which member is meant.
#[derive(Clone, Copy)]
#[repr(C)]
pub union halite_value {
    /// `l`: a `long` or a guest address. It has 64 bits, except in a nacl32 guest.
    pub u64: u64,
    /// `l`, signed.
    pub i64: i64,
    /// `i`: a 32-bit integer or a handle. Convert a narrower integer to and from this.
    pub i32: i32,
    /// `i`, unsigned.
    pub u32: u32,
    /// `d`: a double.
    pub f64: f64,
    /// `f`: a float.
    pub f32: f32,
}

/// A function for the guest to call. `caller` is valid until it returns, and serves for nested
/// calls. An error poisons the instance, and the host's call into the guest returns it.
pub type halite_host_function = unsafe extern "C" fn(
    data: *mut c_void,
    caller: *const halite_instance,
    arguments: *const halite_value,
    results: *mut halite_value,
) -> Option<Box<halite_error>>;

/// A host function that the guest can call through a C function pointer.
pub struct halite_callback(pub(crate) Callback<(), ()>);

/// Splits a signature into the letters of its parameters and of its results.
pub(crate) unsafe fn parse<'a>(signature: *const c_char) -> Result<(&'a [u8], &'a [u8])> {
    // SAFETY: the header's contract.
    let mut parts = unsafe { CStr::from_ptr(signature) }.to_bytes().splitn(2, |&byte| byte == b':');
    let (params, results) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let has_known_letters = params.iter().chain(results).all(|letter| matches!(letter, b'i' | b'l' | b'f' | b'd'));
    match has_known_letters && params.len() <= MAX_PARAMS && results.len() <= 2 {
        true => Ok((params, results)),
        false => Err(Error::Usage("a signature is up to 32 of the letters i, l, f and d, a colon, and up to two more")),
    }
}

fn is_float(letter: u8) -> bool {
    matches!(letter, b'f' | b'd')
}

/// A `nacl32` guest has its floats on the x87 stack, which only Rust's typed calls reach.
fn check_target(guest: &Guest, params: &[u8], results: &[u8]) -> Result<()> {
    match guest.module().target() == Target::Nacl32 && params.iter().chain(results).copied().any(is_float) {
        true => {
            Err(Error::Usage("a signature for a nacl32 guest has only the letters i and l; pass floats by pointer"))
        }
        false => Ok(()),
    }
}

/// The bits of the member that `letter` names. The rest of the union may be stale host memory.
unsafe fn bits(letter: u8, value: &halite_value) -> u64 {
    // SAFETY: the header's contract: that member is initialised.
    unsafe { if matches!(letter, b'i' | b'f') { value.u32.into() } else { value.u64 } }
}

/// The register of the result at `index`.
fn register<'a>(returned: &'a mut Returned, letters: &[u8], index: usize) -> &'a mut u64 {
    let place = usize::from(index == 1 && is_float(letters[0]) == is_float(letters[1]));
    if is_float(letters[index]) { &mut returned.floats[place] } else { &mut returned.integers[place] }
}

/// Calls a C `function` with its data, the caller, and two more pointers.
#[inline]
pub(crate) unsafe fn run(
    function: usize,
    data: &HostData,
    guest: &mut Guest,
    (third, fourth): (*const c_void, *mut c_void),
) -> Result<()> {
    let call = |caller: &halite_instance| {
        // SAFETY: the caller answers for the function and its arguments.
        unsafe { unwinding::call(function, (data.pointer(), std::ptr::from_ref(caller).cast(), third, fourth)) }
    };
    let failure = halite_instance::lend(guest, call).ok_or_else(|| Error::host("a host function did not return"))?;
    // SAFETY: this is the function's result, which is a box if it is not null.
    if failure.is_null() { Ok(()) } else { Err(unsafe { Box::from_raw(failure.cast::<halite_error>()) }.error) }
}

/// Adapts a C function to the runtime.
pub(crate) unsafe fn host_function(
    signature: *const c_char,
    function: halite_host_function,
    data: HostData,
) -> Result<impl Fn(&mut Guest, Incoming<'_>) -> Result<Returned> + Send + Sync + 'static> {
    // SAFETY: the header's contract.
    let (params, results) = unsafe { parse(signature) }.map(|(params, results)| (params.to_vec(), results.to_vec()))?;
    Ok(move |guest: &mut Guest, mut incoming: Incoming<'_>| {
        check_target(guest, &params, &results)?;
        let (mut arguments, mut values) = ([halite_value { u64: 0 }; MAX_PARAMS], [halite_value { u64: 0 }; 2]);
        for (argument, &letter) in arguments.iter_mut().zip(&params) {
            argument.u64 = if is_float(letter) {
                incoming.take::<f64>(guest)?.into_bits()
            } else {
                incoming.take::<usize>(guest)?.into_bits()
            };
        }
        // SAFETY: the host gave the function and its data together.
        unsafe { run(function as usize, &data, guest, (arguments.as_ptr().cast(), values.as_mut_ptr().cast())) }?;
        let mut returned = Returned::default();
        for (index, &letter) in results.iter().enumerate() {
            // SAFETY: the values were initialised above.
            *register(&mut returned, &results, index) = unsafe { bits(letter, &values[index]) };
        }
        Ok(returned)
    })
}

/// Calls the guest function at the address `function`.
///
/// `signature` has a letter for each argument (see halite_value), a colon, and a letter for the
/// result, if any: `"lid:i"` is `int (char *, int, double)`. Two letters stand for a struct whose
/// two members each have eight bytes to themselves. An array that would be empty is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_call(
    instance: &halite_instance,
    function: u64,
    signature: *const c_char,
    arguments: *const halite_value,
    results: *mut halite_value,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract: the arrays match the signature.
    status(|| unsafe {
        let (params, letters) = parse(signature)?;
        let values = params.iter().zip(slice(arguments, params.len())).map(|(&letter, value)| match is_float(letter) {
            true => Argument::Float(bits(letter, value)),
            false => Argument::Integer(bits(letter, value)),
        });
        let mut returned = instance
            .with_guest(|guest| check_target(guest, params, letters).and_then(|()| guest.call_raw(function, values)))?;
        for index in 0..letters.len() {
            results.add(index).write(halite_value { u64: *register(&mut returned, letters, index) });
        }
        Ok(())
    })
}

/// Makes a host function callable through a pointer. `data` is finalised even on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_callback_new(
    instance: &halite_instance,
    signature: *const c_char,
    function: halite_host_function,
    data: *mut c_void,
    finalizer: halite_finalizer,
    callback: *mut Box<halite_callback>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe {
        produce(callback, || {
            let function = host_function(signature, function, HostData(data, finalizer))?;
            instance.with_guest(|guest| Ok(Box::new(halite_callback(guest.callback_raw(function)?))))
        })
    }
}

/// The function pointer to give the guest.
#[unsafe(no_mangle)]
pub extern "C" fn halite_callback_address(callback: &halite_callback) -> u64 {
    callback.0.func().offset()
}

/// Revokes the pointer, so that a call through it traps, and frees the callback.
#[unsafe(no_mangle)]
pub extern "C" fn halite_callback_free(callback: Option<Box<halite_callback>>) {
    drop(callback);
}
