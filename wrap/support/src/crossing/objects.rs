//! The objects of a call: finding them, choosing its sandbox, and making and ending them.
//!
//! A handle is the address of a [`Proxy`]'s visible part. A stream holds such a handle in its state field, and has a
//! twin in the guest.

use super::context::{Crossing, check_strings, copy_plain, put_word, violation};
use super::receive::Receiving;
use crate::host::{Address, Words};
use crate::plan::{self, Function, Kind, Number, Plan, Role, Stream};
use crate::state::{Inside, Library, Notes, Object, Proxy, Slot};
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

/// Adds the objects among the `arguments` to `given`.
#[inline]
pub fn find(plan: &'static Plan, function: &Function, arguments: Words, given: &mut SmallVec<[Given; 2]>) {
    for &(param, plan::Object { kind, role, .. }) in &function.objects {
        let (kind, address) = (&plan.kinds[kind], Address(arguments.get(function.signature.params[param].words[0])));
        let handle = match &kind.stream {
            _ if address.is_null() => continue,
            Some(_) if matches!(role, Role::New | Role::Copy(_)) => Address(0),
            Some(stream) => Address(address.plus(stream.state).word()),
            None => address,
        };
        let proxy = (!handle.is_null()).then(|| Proxy::of(handle));
        given.push(Given { param, role, kind, address, proxy, object: proxy.and_then(Proxy::object) });
    }
}

/// The object that keeps what belongs to this call: the one that it makes, or else the first that it is given.
#[inline]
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
    object.notes.get(&inside).file = None;
    if inside.owned.get() == 0 && !object.sandbox.is_common {
        inside.handles.take().into_values().for_each(Proxy::release);
    }
    if object.sandbox.reclaim(&inside) {
        *object.notes.get(&inside) = Notes::default();
    }
}

/// Lets go of the handle that a call has made before it failed, which the program will never see.
pub fn abandon(function: &Function, inside: &Inside, object: &Object) {
    let key = function.makes.map(|kind| (kind, object.notes.get(inside).address));
    let proxy = key.and_then(|key| inside.handles.borrow().get(&key).copied());
    proxy.inspect(|proxy| forget(inside, object, proxy));
}

fn forget(inside: &Inside, object: &Object, proxy: &'static Proxy) {
    let mut notes = object.notes.get(inside);
    inside.owned.update(|count| count - usize::from(std::mem::take(&mut notes.is_owned)));
    let (mut handles, key) = (inside.handles.borrow_mut(), (object.kind.unwrap_or(0), notes.address));
    if handles.get(&key).is_some_and(|&known| std::ptr::eq(known, proxy)) {
        handles.remove(&key);
    }
    proxy.release();
}

impl Crossing<'_> {
    /// Keeps the objects that the library has declined to free.
    pub fn spare_objects(&self, given: &mut [Given]) -> Result<()> {
        for each in given.iter_mut().filter(|each| each.role == Role::Free) {
            let Some(object) = &each.object else { continue };
            let refusal = &mut object.notes.get(self.inside).refusal;
            *refusal = Some(refusal.take().map_or_else(|| self.library.count_refusal(), Ok)?);
            each.role = Role::Use;
        }
        Ok(())
    }

    pub fn send_handle(&self, wanted: plan::Object, handle: Address) -> Result<u64> {
        let is_own = self.notes().handle == handle && self.object.kind == Some(wanted.kind);
        let other = if is_own { None } else { Proxy::of(handle).object() };
        let is_right =
            |it: &&Arc<Object>| it.kind == Some(wanted.kind) && Arc::ptr_eq(&it.sandbox, &self.object.sandbox);
        let object = if is_own { Some(self.object) } else { other.as_ref().filter(is_right) };
        let object = object.ok_or(Error::Usage("a handle is freed, of another type or from another sandbox"))?;
        let mut notes = object.notes.get(self.inside);
        if let Role::Store(slot) = wanted.role {
            notes.slots[slot] = Slot::Handle;
        }
        Ok(notes.address)
    }

    /// The handle for the guest's object at `address`.
    pub fn receive_handle(&mut self, plan::Object { kind, role, .. }: plan::Object, address: u64) -> Result<Address> {
        let (plan, is_new) = (&self.library.plan, role == Role::New);
        let known =
            self.inside.handles.borrow().get(&(kind, address)).and_then(|&proxy| Some((proxy, proxy.object()?)));
        match known {
            Some((proxy, object)) if !is_new => return self.show(&object).map(|()| proxy.handle()),
            // The library has freed the earlier one together with another.
            Some((proxy, object)) if object.sandbox.is_common || !object.notes.get(self.inside).is_owned => {
                forget(self.inside, &object, proxy)
            }
            Some(_) => return Err(violation("a new object is where a live one is")),
            None if self.inside.handles.borrow().len() >= MAX_HANDLES => return Err(Error::Limit("handles")),
            None => {}
        }
        let is_own = is_new && self.object.kind == Some(kind) && self.notes().address == 0;
        let derive = || Object::new(self.object.sandbox.clone(), Some(kind), plan, Some(self.object));
        let object = if is_own { self.object.clone() } else { derive() };
        let proxy = Proxy::new(object.clone(), &plan.kinds[kind], self.layout(plan.kinds[kind].layout).size);
        self.inside.handles.borrow_mut().insert((kind, address), proxy);
        let mut notes = object.notes.get(self.inside);
        (notes.address, notes.handle, notes.is_owned) = (address, proxy.handle(), is_new);
        drop(notes);
        self.inside.owned.update(|count| count + usize::from(is_new));
        self.show(&object).map(|()| proxy.handle())
    }

    /// Updates what the program's macros read through the handle of `object`.
    pub fn show(&mut self, object: &Object) -> Result<()> {
        let Some(kind) = object.kind.map(|kind| &self.library.plan.kinds[kind]) else { return Ok(()) };
        let (layout, notes) = (self.layout(kind.layout), object.notes.get(self.inside));
        if !layout.plain.is_empty() {
            let shown = self.read(notes.address, layout.size)?;
            check_strings(layout, &shown.bytes)?;
            layout.plain.iter().for_each(|run| notes.handle.plus(run.start).write(&shown.bytes[run.clone()]));
            self.work.recycle(shown);
        }
        kind.shows.iter().for_each(|&(slot, offset)| notes.handle.plus(offset).write(&notes.word(slot).to_le_bytes()));
        Ok(())
    }

    /// Brings the twin of a stream up to date, and returns its address.
    pub fn send_stream(&mut self, given: &mut Given, stream: &Stream) -> Result<u64> {
        let (layout, is_new) = (self.layout(given.kind.layout), given.object.is_none());
        if is_new && matches!(given.role, Role::New | Role::Copy(_) | Role::Renew) {
            let (buffer, mut notes) = (self.guest.alloc_uncleared(layout.size + size_of::<u64>())?, self.notes());
            (notes.address, notes.is_owned) = (buffer.ptr().offset(), true);
            notes.twin = Some(buffer);
            self.inside.owned.update(|count| count + 1);
            (given.proxy, given.object) =
                (Some(Proxy::new(self.object.clone(), given.kind, 0)), Some(self.object.clone()));
        }
        let twin = match &given.object {
            // The library is to refuse a stream that is not set up, in its own way.
            None => self.scratch(layout.size)?,
            Some(object) => {
                let mut notes = object.notes.get(self.inside);
                notes.handle = given.address;
                notes.address
            }
        };
        let mut sent = if is_new { self.work.image() } else { self.read(twin, layout.size)? };
        sent.bytes.resize(layout.size, 0);
        // The struct of a new stream may hold anything.
        if !matches!(given.role, Role::New | Role::Copy(_)) {
            copy_plain(layout, given.address.bytes(layout.size), &mut sent.bytes);
        }
        stream.cursor_fields.iter().for_each(|field| sent.bytes[field.clone()].fill(0));
        self.write(twin, &sent.bytes)?;
        self.work.recycle(sent);
        Ok(twin)
    }

    /// Checks the twin at `address`, and prepares what the program's stream is to hold.
    pub fn receive_stream(&mut self, given: &Given, stream: &Stream, address: u64) -> Result<()> {
        let layout = self.layout(given.kind.layout);
        let original = match given.role {
            Role::Copy(source) if self.work.params[source] != 0 => Address(self.work.params[source] as u64),
            _ => given.address,
        };
        let (twin, mut own) = (self.read(address, layout.size)?, self.read_host(original, layout.size));
        for (field, is_output) in &stream.counters {
            let count = |bytes: &[u8]| Number::Unsigned(field.len()).of_bytes(&bytes[field.clone()]);
            let before = if given.role == Role::New { 0 } else { count(&own.bytes) };
            if count(&twin.bytes) > before + self.moved[usize::from(*is_output)] as i128 {
                return Err(violation("a stream counts more bytes than have moved"));
            }
        }
        self.receive(layout, &twin.bytes, &mut own.bytes, Receiving::Nothing)?;
        put_word(&mut own.bytes, stream.state, given.proxy.map_or(0, |proxy| proxy.handle().0));
        self.work.recycle(twin);
        self.work.pending.push((given.address, own));
        Ok(())
    }
}
