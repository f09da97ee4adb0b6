//! What generated bindings need: checks of a module's interface, and calls that are laid out by the caller.

use crate::calls::halite_callback;
use crate::error::halite_error;
use crate::instance::{halite_instance, halite_module};
use crate::{HostData, halite_finalizer, produce, slice, status, text};
use halite_runtime::{Guest, Incoming, Result, Returned};
use std::ffi::{c_char, c_void};

/// The registers that carry arguments, in the System V convention. A result is in the first two of each kind.
#[derive(Default)]
#[repr(C)]
pub struct halite_registers {
    /// The general registers.
    pub integers: [u64; 6],
    /// The low halves of the vector registers.
    pub floats: [u64; 8],
}

/// Like halite_host_function. It finds its arguments in `registers` and at the guest address `*stack`, and puts its
/// result in `registers`.
pub type halite_register_function = unsafe extern "C" fn(
    data: *mut c_void,
    caller: *const halite_instance,
    stack: *const u64,
    registers: *mut halite_registers,
) -> Option<Box<halite_error>>;

/// Checks that the module was built for the bindings with this name and digest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_module_check_bindings(
    module: &halite_module,
    name: *const c_char,
    digest: *const c_char,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    status(|| unsafe { module.0.check_bindings(&text(name).to_string_lossy(), &text(digest).to_string_lossy()) })
}

/// Like halite_module_export, and checks the `signature` of halite_call if the module knows the function's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_module_function(
    module: &halite_module,
    name: *const c_char,
    signature: *const c_char,
    function: *mut u64,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe {
        produce(function, || {
            let (name, (params, results)) = (text(name).to_string_lossy(), crate::calls::parse(signature)?);
            let check = |results| module.0.check_signature(&name, params, results);
            // The letter `i` also stands for a narrower result.
            let narrower = [b"b", b"h"].into_iter().any(|narrow| results == b"i" && check(narrow).is_ok());
            if narrower { Ok(()) } else { check(results) }.and_then(|()| module.0.export(&name))
        })
    }
}

/// Like halite_module_export, for the module that the instance runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_export(
    instance: &halite_instance,
    name: *const c_char,
    function: *mut u64,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(function, || instance.with_guest(|guest| guest.module().export(&text(name).to_string_lossy()))) }
}

/// Calls a 64-bit guest with all the general `registers`, the first `float_count` vector ones, and `stack_count` words
/// on the stack. The result replaces the first registers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_call_registers(
    instance: &halite_instance,
    function: u64,
    registers: &mut halite_registers,
    float_count: usize,
    stack: *const u64,
    stack_count: usize,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    let stack = unsafe { slice(stack, stack_count) };
    status(|| {
        let floats = &registers.floats[..float_count.min(registers.floats.len())];
        // SAFETY: these are references. The caller has just stored each word, and a wider load would wait for that.
        let integers = registers.integers.each_ref().map(|word| unsafe { std::ptr::read_volatile(word) });
        let (mut a, mut b, mut x, mut y) = (0, 0, 0, 0);
        instance.with_guest(|guest| {
            Returned { integers: [a, b], floats: [x, y] } = guest.call_registers(function, &integers, floats, stack)?;
            Ok(())
        })?;
        [registers.integers[0], registers.integers[1], registers.floats[0], registers.floats[1]] = [a, b, x, y];
        Ok(())
    })
}

/// Like halite_callback_new, for a function that reads a 64-bit guest's registers itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_callback_new_registers(
    instance: &halite_instance,
    function: halite_register_function,
    data: *mut c_void,
    finalizer: halite_finalizer,
    callback: *mut Box<halite_callback>,
) -> Option<Box<halite_error>> {
    let data = HostData(data, finalizer);
    let adapter = move |guest: &mut Guest, incoming: Incoming<'_>| -> Result<Returned> {
        let (&integers, &floats, stack) = incoming.into_registers()?;
        let (mut registers, stack) = (halite_registers { integers, floats }, stack.offset());
        let pointers = ((&raw const stack).cast(), (&raw mut registers).cast());
        // SAFETY: the host gave the function and its data together.
        unsafe { crate::calls::run(function as usize, &data, guest, pointers) }?;
        let halite_registers { integers: [a, b, ..], floats: [x, y, ..] } = registers;
        Ok(Returned { integers: [a, b], floats: [x, y] })
    };
    // SAFETY: the header's contract.
    unsafe {
        produce(callback, || instance.with_guest(|guest| Ok(Box::new(halite_callback(guest.callback_raw(adapter)?)))))
    }
}

/// In a host function, makes the call that led to it return `error` and leaves the instance usable. Return the result.
///
/// The guest's frames are dropped as by longjmp, so use this only where the library allows one. In a module without
/// generated bindings the result is `error` itself, which poisons the instance.
#[unsafe(no_mangle)]
pub extern "C" fn halite_throw(caller: &halite_instance, error: Box<halite_error>) -> Box<halite_error> {
    let thrown = caller.with_guest(|guest| Ok(guest.throw(error.error)));
    halite_error::new(thrown.unwrap_or_else(|busy| busy))
}
