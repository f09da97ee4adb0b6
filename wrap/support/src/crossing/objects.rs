//! The objects of a call: finding them, choosing its sandbox, and making and ending them.
//!
//! A handle is the address of a [`Proxy`]'s visible part. A stream holds such a handle in its state field, and has a
//! twin in the guest.

use super::context::{Bytes, Crossing, copy_plain, put_word, violation};
use super::receive::Receiving;
use crate::host::{Address, Frame};
use crate::plan::{self, Function, Kind, Number, Plan, Role, Stream};
use crate::state::{Inside, Library, Object, Proxy, Slot};
use halite_runtime::{Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;

/// The most handles that the program may have into one sandbox.
const MAX_HANDLES: usize = 1 << 22;

/// A parameter that is an object, and is not null.
pub struct Given {
    pub param: usize,
    pub role: Role,
    pub kind: &'static Kind,
    pub address: Address,
    /// A stream that has not been set up has none.
    pub proxy: Option<&'static Proxy>,
    pub object: Option<Arc<Object>>,
}

pub fn given(plan: &'static Plan, function: &Function, arguments: &Frame) -> SmallVec<[Given; 2]> {
    let each = function.objects.iter().filter_map(|&(param, plan::Object { kind, role })| {
        let (kind, address) = (&plan.kinds[kind], Address(arguments.get(function.signature.params[param].words[0])));
        let handle = match &kind.stream {
            _ if address.is_null() => return None,
            Some(_) if matches!(role, Role::New | Role::Copy(_)) => Address(0),
            Some(stream) => Address(address.plus(stream.state).word()),
            None => address,
        };
        let proxy = (!handle.is_null()).then(|| Proxy::of(handle));
        Some(Given { param, role, kind, address, proxy, object: proxy.and_then(Proxy::object) })
    });
    each.collect()
}

/// The object that keeps what belongs to this call: the one that it makes, or else the first that it is given.
pub fn choose(library: &'static Library, function: &Function, given: &mut [Given]) -> Result<Arc<Object>> {
    for each in given.iter_mut() {
        if each.role == Role::Renew && each.object.as_ref().is_none_or(|object| object.sandbox.has_failed()) {
            end(each);
        } else if each.object.is_none() && each.proxy.is_some() {
            return Err(Error::Usage("its object has been freed"));
        }
    }
    let mut objects = given.iter().filter_map(|each| each.object.as_ref());
    let first = objects.next();
    if objects.any(|other| first.is_some_and(|first| !Arc::ptr_eq(&first.sandbox, &other.sandbox))) {
        return Err(Error::Usage("its objects are in different sandboxes; the interface needs `shared`"));
    }
    let is_renewed = given.iter().any(|each| each.role == Role::Renew && each.object.is_some());
    match (function.makes.filter(|_| !is_renewed), first) {
        (None, Some(first)) => Ok(first.clone()),
        (None, None) => library.common(),
        (kind, parent) => {
            let sandbox = parent.map_or_else(|| library.sandbox_for_new(), |parent| Ok(parent.sandbox.clone()))?;
            Ok(Object::new(sandbox, kind, &library.plan, parent.map(|parent| &**parent)))
        }
    }
}

/// Lets go of an object, whatever has become of the guest. A sandbox ends with the last that the program owns.
pub fn end(given: &mut Given) {
    if let Some(stream) = &given.kind.stream {
        given.address.plus(stream.state).write(&[0; 8]);
    }
    let (Some(proxy), Some(object)) = (given.proxy.take(), given.object.take()) else { return };
    let inside = object.sandbox.lock();
    forget(&inside, &object, proxy);
    if inside.owned.get() == 0 && !object.sandbox.is_common {
        inside.handles.take().into_values().for_each(Proxy::release);
    }
}

/// Lets go of the handle that a call has made before it failed, which the program will never see.
pub fn abandon(function: &Function, inside: &Inside, object: &Object) {
    let key = function.makes.map(|kind| (kind, object.notes.lock().address));
    let proxy = key.and_then(|key| inside.handles.borrow().get(&key).copied());
    proxy.inspect(|proxy| forget(inside, object, proxy));
}

fn forget(inside: &Inside, object: &Object, proxy: &'static Proxy) {
    let mut notes = object.notes.lock();
    inside.owned.update(|count| count - usize::from(std::mem::take(&mut notes.is_owned)));
    let (mut handles, key) = (inside.handles.borrow_mut(), (object.kind.unwrap_or(0), notes.address));
    if handles.get(&key).is_some_and(|&known| std::ptr::eq(known, proxy)) {
        handles.remove(&key);
    }
    proxy.release();
}

impl Crossing<'_> {
    pub fn send_handle(&self, wanted: plan::Object, handle: Address) -> Result<u64> {
        let object = Proxy::of(handle).object().filter(|object| object.kind == Some(wanted.kind));
        let object = object.filter(|object| Arc::ptr_eq(&object.sandbox, &self.object.sandbox));
        let object = object.ok_or(Error::Usage("a handle is freed, of another type or from another sandbox"))?;
        let mut notes = object.notes.lock();
        if let Role::Store(slot) = wanted.role {
            notes.slots[slot] = Slot::Handle;
        }
        Ok(notes.address)
    }

    /// The handle for the guest's object at `address`.
    pub fn receive_handle(&mut self, plan::Object { kind, role }: plan::Object, address: u64) -> Result<Address> {
        let (plan, is_new) = (&self.library.plan, role == Role::New);
        let known =
            self.inside.handles.borrow().get(&(kind, address)).and_then(|&proxy| Some((proxy, proxy.object()?)));
        match known {
            Some((proxy, object)) if !is_new => return self.show(&object).map(|()| proxy.handle()),
            // The library has freed the earlier one together with another.
            Some((proxy, object)) if object.sandbox.is_common || !object.notes.lock().is_owned => {
                forget(self.inside, &object, proxy)
            }
            Some(_) => return Err(violation("a new object is where a live one is")),
            None if self.inside.handles.borrow().len() >= MAX_HANDLES => return Err(Error::Limit("handles")),
            None => {}
        }
        let is_own = is_new && self.object.kind == Some(kind) && self.object.notes.lock().address == 0;
        let derive = || Object::new(self.object.sandbox.clone(), Some(kind), plan, Some(self.object));
        let object = if is_own { self.object.clone() } else { derive() };
        let proxy = Proxy::new(object.clone(), self.layout(plan.kinds[kind].layout).size);
        self.inside.handles.borrow_mut().insert((kind, address), proxy);
        let mut notes = object.notes.lock();
        (notes.address, notes.handle, notes.is_owned) = (address, proxy.handle(), is_new);
        drop(notes);
        self.inside.owned.update(|count| count + usize::from(is_new));
        self.show(&object).map(|()| proxy.handle())
    }

    /// Updates what the program's macros read through the handle of `object`.
    pub fn show(&self, object: &Object) -> Result<()> {
        let Some(kind) = object.kind.map(|kind| &self.library.plan.kinds[kind]) else { return Ok(()) };
        let (layout, notes) = (self.layout(kind.layout), object.notes.lock());
        if !layout.plain.is_empty() {
            let bytes = self.read(notes.address, layout.size)?;
            layout.plain.iter().for_each(|run| notes.handle.plus(run.start).write(&bytes[run.clone()]));
        }
        kind.shows.iter().for_each(|&(slot, offset)| notes.handle.plus(offset).write(&notes.word(slot).to_le_bytes()));
        Ok(())
    }

    /// Brings the twin of a stream up to date, and returns its address.
    pub fn send_stream(&mut self, given: &mut Given, stream: &Stream) -> Result<u64> {
        let (layout, is_new) = (self.layout(given.kind.layout), given.object.is_none());
        if is_new && matches!(given.role, Role::New | Role::Copy(_) | Role::Renew) {
            let (buffer, mut notes) = (self.guest.alloc_uncleared(layout.size)?, self.object.notes.lock());
            (notes.address, notes.is_owned) = (buffer.ptr().offset(), true);
            notes.twin = Some(buffer);
            self.inside.owned.update(|count| count + 1);
            (given.proxy, given.object) = (Some(Proxy::new(self.object.clone(), 0)), Some(self.object.clone()));
        }
        let twin = match &given.object {
            // The library is to refuse a stream that is not set up, in its own way.
            None => self.scratch(layout.size)?,
            Some(object) => {
                let mut notes = object.notes.lock();
                notes.handle = given.address;
                notes.address
            }
        };
        let mut bytes = if is_new { Bytes::from_elem(0, layout.size) } else { self.read(twin, layout.size)? };
        // The struct of a new stream may hold anything.
        if !matches!(given.role, Role::New | Role::Copy(_)) {
            copy_plain(layout, given.address.bytes(layout.size), &mut bytes);
        }
        stream.cursor_fields.iter().for_each(|field| bytes[field.clone()].fill(0));
        self.write(twin, &bytes).map(|()| twin)
    }

    /// Checks the twin at `address`, and prepares what the program's stream is to hold.
    pub fn receive_stream(&mut self, given: &Given, stream: &Stream, address: u64) -> Result<()> {
        let layout = self.layout(given.kind.layout);
        let original = match given.role {
            Role::Copy(source) if self.params[source] != 0 => Address(self.params[source] as u64),
            _ => given.address,
        };
        let (twin, mut bytes) = (self.read(address, layout.size)?, Bytes::from_slice(original.bytes(layout.size)));
        for (field, is_output) in &stream.counters {
            let count = |bytes: &[u8]| Number::Unsigned(field.len()).of_bytes(&bytes[field.clone()]);
            let before = if given.role == Role::New { 0 } else { count(&bytes) };
            if count(&twin) > before + self.moved[usize::from(*is_output)] as i128 {
                return Err(violation("a stream counts more bytes than have moved"));
            }
        }
        self.receive(layout, &twin, &mut bytes, Receiving::Nothing)?;
        put_word(&mut bytes, stream.state, given.proxy.map_or(0, |proxy| proxy.handle().0));
        self.pending.push((given.address, bytes));
        Ok(())
    }
}
