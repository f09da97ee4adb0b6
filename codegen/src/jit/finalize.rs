//! Adds a JIT's pending definitions to its sandbox.

use super::contents::{Contents, Entry, FunctionCode};
use super::describe::Description;
use super::link::{Layout, Role};
use super::memory::Area;
use super::resolve::{Meaning, Pending, Resolver};
use super::stubs::{self, Stub};
use crate::relocation::Entity;
use crate::symbols::Symbols;
use crate::{Error, FunctionInfo, Result, raw};
use cranelift_module::FuncId;
use halite_assembler::elf::{Object, SymbolId};
use halite_runtime::{Argument, Guest, Ptr};
use rustc_hash::FxHashMap;

/// The function with which a library's unwinder learns of more code.
const REGISTER_FRAME: &str = "__register_frame";

/// Adds the module's pending definitions, and the sandboxed `objects`. With `hotswap`, each new function gets a stub.
pub fn finalize(mut names: Resolver, mut objects: Vec<Vec<u8>>, hotswap: bool) -> Result<()> {
    let has_bytes = names.contents.has_bytes || names.module.has_bytes();
    let preserve_all_pointer = names.contents.preserve_all_pointer.or_else(|| raw::preserve_all_pointer(names.module));
    if has_bytes {
        raw::refuse_pointer(names.module, preserve_all_pointer)?;
    }
    names.add_builtins(&mut objects)?;
    let symbols = Symbols::of_pending(names.module)?;
    let (object, infos) = names.module.sandbox(&symbols)?;
    let mut pending = Pending { symbols, object, globals: FxHashMap::default() };
    objects.iter().try_for_each(|bytes| names.merge(bytes, &mut pending))?;
    let meanings = names.resolve(&pending)?;

    let (Resolver { module, guest, contents, .. }, Pending { symbols, mut object, globals }) = (names, pending);
    let functions = Vec::from_iter(infos.iter().map(|&(id, _)| (id, symbols.id(Entity::Function(id)))));
    let new = functions.iter().filter(|&&(id, _)| hotswap && contents.functions[id].is_none());
    let stubs = stubs::add(&mut object, &Vec::from_iter(new.map(|&(_, symbol)| symbol)))?;
    let mut layout = place(guest, contents, &mut object)?;

    let mut addresses = Vec::from_iter(object.each_symbol().map(|(id, _)| layout.address(&object, id)));
    let entries = find_entries(contents, &functions, &stubs, &mut addresses);
    for (symbol, meaning) in meanings {
        addresses[symbol.0 as usize] = match meaning {
            Meaning::Address(address) => address,
            Meaning::Symbol(other) => addresses[other.0 as usize],
        };
    }
    layout.relocate(&object, &addresses)?;
    install(guest, contents, &object, layout)?;

    (contents.has_bytes, contents.preserve_all_pointer) = (has_bytes, preserve_all_pointer);
    let place_of = |symbol: SymbolId| (addresses[symbol.0 as usize], object[symbol].size);
    contents.globals.extend(globals.into_iter().map(|(name, symbol)| (name, place_of(symbol))));
    module.data.keys().for_each(|&id| contents.data[id] = Some(place_of(symbols.id(Entity::Data(id)))));
    enter(guest, contents, infos.into_iter().zip(entries))
}

/// The entry of each of the `functions`. If one has a stub, new or old, its symbol gets the address of that.
fn find_entries(
    contents: &Contents,
    functions: &[(FuncId, SymbolId)],
    stubs: &[Stub],
    addresses: &mut [u64],
) -> Vec<Entry> {
    let mut stubs = stubs.iter();
    let entry_of = |&(id, symbol): &(FuncId, SymbolId)| {
        let address_of = |symbol: SymbolId| addresses[symbol.0 as usize];
        let start = address_of(symbol);
        let entry = match contents.functions[id] {
            Some(old) => Entry { start, ..old },
            None => match stubs.next() {
                Some(stub) => Entry { address: address_of(stub.code), start, slot: Some(address_of(stub.slot) as u32) },
                None => Entry { address: start, start, slot: None },
            },
        };
        addresses[symbol.0 as usize] = entry.address;
        entry
    };
    functions.iter().map(entry_of).collect()
}

/// Lays `object` out, and finds memory for what the guest needs of it.
fn place(guest: &mut Guest, contents: &mut Contents, object: &mut Object) -> Result<Layout> {
    let room = guest.free_room();
    let mut layout = Layout::new(object, room.ptr().offset())?;
    contents.handlers.check_room(layout.output(&Role::Handlers).map_or(0, |output| output.size as usize))?;
    if layout.outputs[0].size > room.len() as u64 {
        return Err(halite_runtime::Error::Limit("added code (see `Config::room_for_code`)").into());
    }
    for output in &mut layout.outputs {
        if let Some(area) = area_for(&output.role, contents, guest) {
            output.address = area.allocate(guest, output.size, output.align)?;
        }
    }
    Ok(layout)
}

/// Puts the relocated outputs in the sandbox.
fn install(guest: &mut Guest, contents: &mut Contents, object: &Object, mut layout: Layout) -> Result<()> {
    for output in &layout.outputs {
        match area_for(&output.role, contents, guest) {
            Some(area) if output.role == Role::Zeros => area.zero(guest, output.address, output.size)?,
            Some(area) => area.write(guest, output.address, &output.bytes)?,
            None => {}
        }
    }
    let (start, code) = (Ptr::new(layout.outputs[0].address), std::mem::take(&mut layout.outputs[0].bytes));
    let handlers = layout.output(&Role::Handlers).map(|output| output.bytes.clone());
    let frames = layout.output(&Role::Frames).map(|output| output.address).filter(|&address| address != 0);
    let description = Description::new(object, layout);
    guest.add_code(start, &code).map_err(|error| explain(error, &description))?;
    contents.keep();
    if !code.is_empty() {
        guest.describe_code(start.slice(code.len()), move || description.file())?;
    }
    contents.handlers.add(guest, &handlers.unwrap_or_default())?;
    if let Some(frames) = frames {
        let register = guest.module().export(REGISTER_FRAME)?;
        guest.call_raw(register, [Argument::Integer(frames)])?;
    }
    Ok(())
}

/// Records the functions that have been added. One that was there already goes to its new code from now on.
fn enter(
    guest: &mut Guest,
    contents: &mut Contents,
    functions: impl Iterator<Item = ((FuncId, FunctionInfo), Entry)>,
) -> Result<()> {
    let (first, mut redirected) = (contents.code.len(), Ok(()));
    for ((id, info), entry) in functions {
        contents.code.push(FunctionCode { id, start: entry.start, info });
        if let (Some(_), Some(slot)) = (contents.functions[id].replace(entry), entry.slot) {
            redirected = redirected.and(guest.write_constants(Ptr::new(slot.into()), &entry.start.to_le_bytes()));
        }
    }
    contents.code[first..].sort_unstable_by_key(|code| code.start);
    Ok(redirected?)
}

/// The memory for an output, unless it is code or only the host needs it.
fn area_for<'c>(role: &Role, contents: &'c mut Contents, guest: &Guest) -> Option<&'c mut Area> {
    match role {
        Role::Constants | Role::Originals | Role::Translations => Some(&mut contents.constants),
        Role::Data | Role::Zeros => Some(&mut contents.variables),
        Role::Frames if guest.module().export(REGISTER_FRAME).is_ok() => Some(&mut contents.variables),
        Role::Code | Role::Frames | Role::Handlers | Role::Traps | Role::Debug(_) => None,
    }
}

/// Names the function that the verifier has rejected.
fn explain(error: halite_runtime::Error, description: &Description) -> Error {
    if let halite_runtime::Error::Rejected(rejection) = &error
        && let Some(name) = description.function(rejection.violations()[0].address)
    {
        return Error::definition(&String::from_utf8_lossy(name), format!("is rejected by the verifier: {rejection}"));
    }
    error.into()
}
