//! Modules, templates and instances.

use crate::cage::halite_cage;
use crate::config::{halite_canceller, halite_config};
use crate::error::halite_error;
use crate::{HostData, halite_finalizer, produce, slice, status, text};
use halite_runtime::{Canceller, Error, Guest, Instance, Module, Result, Template};
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};

/// A program or library that the verifier has accepted.
pub struct halite_module(pub(crate) Module);

/// A library whose constructors have run, from which instances are cheap.
pub struct halite_template(Template);

/// A library in a sandbox of its own, or the caller of a host function.
pub struct halite_instance {
    // C has no borrow checker, so a call from inside a host function is caught here.
    guest: RefCell<Held>,
    cage: *const halite_cage,
}

enum Held {
    Owned(Instance),
    /// Valid for one call of a host function.
    Caller(*mut Guest),
}

const BUSY: Error = Error::Usage("the instance is in a call; use the `caller` of the host function");

impl halite_instance {
    fn owning(instance: Instance) -> Box<Self> {
        Box::new(Self { cage: halite_cage::of(&instance), guest: RefCell::new(Held::Owned(instance)) })
    }

    /// Lends `guest` to C for the length of `work`.
    pub(crate) fn lend<T>(guest: &mut Guest, work: impl FnOnce(&Self) -> T) -> T {
        work(&Self { cage: halite_cage::of(guest), guest: RefCell::new(Held::Caller(guest)) })
    }

    pub(crate) fn with_guest<T>(&self, work: impl FnOnce(&mut Guest) -> Result<T>) -> Result<T> {
        match &mut *self.guest.try_borrow_mut().or(Err(BUSY))? {
            Held::Owned(instance) => work(instance),
            // SAFETY: `lend` holds the guest exclusively for as long as `self` exists.
            Held::Caller(guest) => work(unsafe { &mut **guest }),
        }
    }

    fn with_instance<T>(&self, work: impl FnOnce(&mut Instance) -> Result<T>) -> Result<T> {
        match &mut *self.guest.try_borrow_mut().or(Err(BUSY))? {
            Held::Owned(instance) => work(instance),
            Held::Caller(_) => Err(Error::Usage("a host function cannot reset, share or copy its caller")),
        }
    }
}

/// Reads and verifies a module file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_module_open(
    path: *const c_char,
    module: *mut Box<halite_module>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(module, || Ok(Box::new(halite_module(Module::open(text(path))?)))) }
}

/// Copies and verifies a module in memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_module_new(
    bytes: *const u8,
    size: usize,
    module: *mut Box<halite_module>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(module, || Ok(Box::new(halite_module(Module::new(slice(bytes, size))?)))) }
}

/// The address of an export, for halite_call in any instance of the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_module_export(
    module: &halite_module,
    name: *const c_char,
    function: *mut u64,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(function, || module.0.export(&text(name).to_string_lossy())) }
}

/// Runs a program on this thread, and gives its exit status.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_run(
    module: &halite_module,
    config: &halite_config,
    status: *mut c_int,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(status, || halite_runtime::run(&module.0, &config.0)) }
}

/// Frees a module. What was made from it is not affected.
#[unsafe(no_mangle)]
pub extern "C" fn halite_module_free(module: Option<Box<halite_module>>) {
    drop(module);
}

/// Runs a library's constructors, once for all the instances that are made from the result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_template_new(
    module: &halite_module,
    config: &halite_config,
    result: *mut Box<halite_template>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(result, || Ok(Box::new(halite_template(Template::new(&module.0, &config.0)?)))) }
}

/// A new instance.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_template_instantiate(
    source: &halite_template,
    instance: *mut Box<halite_instance>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(instance, || source.0.instantiate().map(halite_instance::owning)) }
}

/// Frees a template. Its instances are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn halite_template_free(source: Option<Box<halite_template>>) {
    drop(source);
}

/// Loads a library into a new sandbox and runs its constructors.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_instance_new(
    module: &halite_module,
    config: &halite_config,
    instance: *mut Box<halite_instance>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(instance, || Instance::new(&module.0, &config.0).map(halite_instance::owning)) }
}

/// Another way into the same sandbox, for another thread. The library must be linked with -pthread.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn halite_instance_share(
    instance: &halite_instance,
    other: *mut Box<halite_instance>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(other, || instance.with_instance(Instance::share).map(halite_instance::owning)) }
}

/// A template whose instances start where this one is now. It fails if the instance has a second thread, or other state
/// that cannot be copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_snapshot(
    instance: &halite_instance,
    result: *mut Box<halite_template>,
) -> Option<Box<halite_error>> {
    // SAFETY: the header's contract.
    unsafe { produce(result, || Ok(Box::new(halite_template(instance.with_instance(Instance::snapshot)?)))) }
}

/// Returns to the state that its template gives. Buffers, handles and callbacks become void.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn halite_instance_reset(instance: &halite_instance) -> Option<Box<halite_error>> {
    status(|| instance.with_instance(Instance::reset))
}

/// The instance's memory and handles. It lives as long as the instance.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_cage(instance: &halite_instance) -> *const halite_cage {
    instance.cage
}

/// Attaches the host's own state to the instance, until its next reset finalises it.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_set_data(
    instance: &halite_instance,
    data: *mut c_void,
    finalizer: halite_finalizer,
) -> Option<Box<halite_error>> {
    let data = HostData(data, finalizer);
    status(|| {
        instance.with_guest(|guest| {
            guest.set_data(data);
            Ok(())
        })
    })
}

/// What halite_instance_set_data attached, or NULL. In a host function, ask its `caller`.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_data(instance: &halite_instance) -> *mut c_void {
    instance.with_guest(|guest| guest.data::<HostData>()).map_or(std::ptr::null_mut(), |data| data.pointer())
}

/// A canceller for this instance alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn halite_instance_canceller(
    instance: &halite_instance,
    canceller: *mut Box<halite_canceller>,
) -> Option<Box<halite_error>> {
    let wrap = |canceller: Canceller| Box::new(halite_canceller(canceller));
    // SAFETY: the header's contract.
    unsafe { produce(canceller, || instance.with_guest(|guest| Ok(wrap(guest.canceller())))) }
}

/// Ends the guest's threads and frees the instance, which must not be in a call.
#[unsafe(no_mangle)]
pub extern "C" fn halite_instance_free(instance: Option<Box<halite_instance>>) {
    drop(instance);
}
