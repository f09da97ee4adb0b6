//! Configurations and cancellers.

use crate::calls::{halite_host_function, host_function};
use crate::error::halite_error;
use crate::{HostData, copy_descriptor, halite_finalizer, status, text};
use halite_runtime::{Canceller, Config};
use std::ffi::{CString, c_char, c_int, c_void};
use std::time::Duration;

/// What a guest is granted, and its limits. By default it has no descriptor, file or environment.
pub struct halite_config(pub(crate) Config);

impl halite_config {
    fn change(&mut self, change: impl FnOnce(Config) -> Config) {
        self.0 = change(std::mem::take(&mut self.0));
    }
}

/// Stops instances from any thread.
pub struct halite_canceller(pub(crate) Canceller);

/// Something that a configuration limits.
#[repr(C)]
#[allow(dead_code, reason = "only C makes these")]
pub enum halite_limit {
    /// The wall-clock time of the constructors and of each call. Unlimited by default.
    Nanoseconds,
    /// The bytes of data, heap and mappings. Unlimited by default.
    Memory,
    /// The threads of an instance; 256 by default.
    Threads,
    /// The open descriptors; 256 by default.
    Descriptors,
    /// The live handles; 1,048,576 by default.
    Handles,
    /// The separate mappings; 4,096 by default.
    Mappings,
    /// The bytes of a thread's stack; 8 MiB by default.
    Stack,
}

/// The default configuration.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_new() -> Box<halite_config> {
    Box::new(halite_config(Config::new()))
}

/// Frees a configuration. What was made from it is not affected.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_free(config: Option<Box<halite_config>>) {
    drop(config);
}

/// Sets a limit.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_limit(config: &mut halite_config, limit: halite_limit, value: u64) {
    config.change(|config| match limit {
        halite_limit::Nanoseconds => config.timeout(Duration::from_nanos(value)),
        halite_limit::Memory => config.max_memory(value),
        halite_limit::Threads => config.max_threads(value as usize),
        halite_limit::Descriptors => config.max_descriptors(value as usize),
        halite_limit::Handles => config.max_handles(value as usize),
        halite_limit::Mappings => config.max_mappings(value as usize),
        halite_limit::Stack => config.stack_size(value),
    });
}

/// Adds an argument. The first is the program's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_arg(config: &mut halite_config, argument: *const c_char) {
    // SAFETY: the header's contract.
    config.change(|config| config.args([unsafe { text(argument) }]));
}

/// Makes `/proc/self/exe` a link to this absolute path. That grants nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_executable(config: &mut halite_config, path: *const c_char) {
    // SAFETY: the header's contract.
    config.change(|config| config.executable(unsafe { text(path) }));
}

/// Sets a variable of the guest's environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_env(config: &mut halite_config, name: *const c_char, value: *const c_char) {
    // SAFETY: the header's contract.
    config.change(|config| unsafe { config.env(text(name), text(value)) });
}

/// Grants a directory and all below it, under the same path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_dir(config: &mut halite_config, path: *const c_char, writable: bool) {
    // SAFETY: the header's contract.
    let path = unsafe { text(path) };
    config.change(|config| if writable { config.dir(path) } else { config.dir_read_only(path) });
}

/// Grants the host's standard input, output and error.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_inherit_stdio(config: &mut halite_config) {
    config.change(Config::inherit_stdio);
}

/// Grants a copy of the host's `descriptor` as the guest's `number`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_descriptor(
    config: &mut halite_config,
    number: u16,
    descriptor: c_int,
) -> Option<Box<halite_error>> {
    status(|| {
        // SAFETY: the header's contract.
        let copy = unsafe { copy_descriptor(descriptor) }?;
        config.change(|config| config.descriptor(number, copy));
        Ok(())
    })
}

/// Puts the sandbox at address zero if that is free. It runs slightly faster there, but within
/// reach of the host's own null-plus-offset bugs.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_zero_base(config: &mut halite_config, wanted: bool) {
    config.change(|config| config.zero_base(wanted));
}

/// Makes a guest with one thread call and return by jumps, or else by `call` and `ret`. The default
/// suits the processor.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_return_by_jump(config: &mut halite_config, wanted: bool) {
    config.change(|config| config.return_by_jump(wanted));
}

/// Says that the process exists only to run this guest, so that no descriptors, mappings or threads
/// are kept in reserve for a host.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_dedicated(config: &mut halite_config, dedicated: bool) {
    config.change(|config| config.dedicated(dedicated));
}

/// Prints each system call on standard error.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_trace(config: &mut halite_config, wanted: bool) {
    config.change(|config| config.trace(wanted));
}

/// Takes one line of the trace, on the thread that made the call. It must return normally.
pub type halite_tracer = unsafe extern "C" fn(data: *mut c_void, line: *const c_char);

/// Gives each system call to `tracer`, instead of printing it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_trace_to(
    config: &mut halite_config,
    tracer: halite_tracer,
    data: *mut c_void,
    finalizer: halite_finalizer,
) {
    let data = HostData(data, finalizer);
    // SAFETY: the host gave the two together.
    let trace = move |line: &str| unsafe { tracer(data.pointer(), CString::new(line).unwrap_or_default().as_ptr()) };
    config.change(|config| config.trace_to(trace));
}

/// Lets `canceller` stop every guest made with this configuration, even in its constructors.
#[unsafe(no_mangle)]
pub extern "C" fn halite_config_canceller(config: &mut halite_config, canceller: &halite_canceller) {
    config.change(|config| config.canceller(&canceller.0));
}

/// Defines the import `name`. See halite_call for `signature`. `data` is finalised even on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_config_import(
    config: &mut halite_config,
    name: *const c_char,
    signature: *const c_char,
    function: halite_host_function,
    data: *mut c_void,
    finalizer: halite_finalizer,
) -> Option<Box<halite_error>> {
    status(|| {
        // SAFETY: the header's contract.
        let (name, function) = unsafe { (text(name), host_function(signature, function, HostData(data, finalizer))?) };
        config.change(|config| config.import_raw(name.to_string_lossy(), function));
        Ok(())
    })
}

/// A canceller for halite_config_canceller.
#[unsafe(no_mangle)]
pub extern "C" fn halite_canceller_new() -> Box<halite_canceller> {
    Box::new(halite_canceller(Canceller::new()))
}

/// Stops the canceller's instances, and any that are later made with it. A reset revives one.
#[unsafe(no_mangle)]
pub extern "C" fn halite_cancel(canceller: &halite_canceller) {
    canceller.0.cancel();
}

/// Sends each of the canceller's instances a signal, as kill would send one to a process.
#[unsafe(no_mangle)]
pub extern "C" fn halite_signal(canceller: &halite_canceller, signal: c_int) -> Option<Box<halite_error>> {
    status(|| canceller.0.signal(signal))
}

/// Frees a canceller.
#[unsafe(no_mangle)]
pub extern "C" fn halite_canceller_free(canceller: Option<Box<halite_canceller>>) {
    drop(canceller);
}
