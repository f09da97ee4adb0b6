//! The record of what a JIT has put in its sandbox.

use super::handlers::Handlers;
use super::memory::Area;
use super::symbol::Keep;
use crate::{FunctionInfo, Result};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_module::{DataId, FuncId};
use halite_runtime::{Guest, Ptr, Raw};
use rustc_hash::FxHashMap;

/// One compiled definition of a function, in the sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionCode {
    /// The function.
    pub id: FuncId,
    /// The address that the offsets of `info` count from. It is the function's own, unless that can be redefined.
    pub start: u64,
    /// Its traps, source locations, stack maps and exception handlers.
    pub info: FunctionInfo,
}

/// A function that has been finalised.
#[derive(Clone, Copy)]
pub struct Entry {
    pub address: u64,
    /// The start of its newest code.
    pub start: u64,
    /// The word that its stub jumps through, if it has one.
    pub slot: Option<u32>,
}

/// What a JIT has put in its sandbox since that was last reset.
pub struct Contents {
    /// The first place that it used. The pointer is foreign to any other instance, and after a reset.
    anchor: Option<Ptr<u8>>,
    pub functions: SecondaryMap<FuncId, Option<Entry>>,
    /// In order of address.
    pub code: Vec<FunctionCode>,
    /// The address and size of each data object, and of each global symbol of an object.
    pub data: SecondaryMap<DataId, Option<(u64, u64)>>,
    pub globals: FxHashMap<Box<[u8]>, (u64, u64)>,
    /// The host's symbols that have been used.
    pub imports: FxHashMap<String, u64>,
    /// Those of them that only the addition in hand has used.
    pub new_imports: Vec<(String, Keep)>,
    /// Whether any function came as bytes, and a `preserve_all` function whose address has been taken.
    pub has_bytes: bool,
    pub preserve_all_pointer: Option<FuncId>,
    pub constants: Area,
    pub variables: Area,
    pub handlers: Handlers,
}

impl Contents {
    pub fn new() -> Self {
        Self {
            anchor: None,
            functions: SecondaryMap::new(),
            code: Vec::new(),
            data: SecondaryMap::new(),
            globals: FxHashMap::default(),
            imports: FxHashMap::default(),
            new_imports: Vec::new(),
            has_bytes: false,
            preserve_all_pointer: None,
            constants: Area::new(false),
            variables: Area::new(true),
            handlers: Handlers::Waiting(Vec::new()),
        }
    }

    /// Keeps the memory and the slots that the addition in hand has taken.
    pub fn keep(&mut self) {
        self.new_imports.drain(..).for_each(|(_, keep)| keep());
        self.constants.keep();
        self.variables.keep();
    }

    /// Gives them back.
    pub fn undo(&mut self, guest: &mut Guest) {
        self.new_imports.drain(..).for_each(|(name, _)| _ = self.imports.remove(&name));
        self.constants.undo(guest);
        self.variables.undo(guest);
    }

    /// A pointer to `address`. If the JIT put something there, it lasts only as long as that.
    pub fn pointer(&self, address: u64) -> Ptr<u8> {
        let anchored = self.anchor.and_then(|anchor| Some(anchor.at(address.checked_sub(anchor.offset())? as usize)));
        anchored.unwrap_or(Ptr::new(address))
    }

    /// Ties these contents to `guest`. Each of its library's imports that `is_shared` has the same address in added code.
    pub fn adopt(&mut self, guest: &Guest, is_shared: impl Fn(&str) -> bool) {
        self.anchor = Some(guest.free_room().ptr());
        let (library, slots) = (guest.module(), 0..);
        let shared = library.imports().zip(slots).filter(|(name, _)| is_shared(name));
        self.imports.extend(shared.map(|(name, slot)| (name.to_owned(), library.target().slot_address(slot).into())));
    }

    /// Checks that these are the contents of `guest`.
    pub fn check(&self, guest: &Guest) -> Result<()> {
        const FOREIGN: &str =
            "the JIT's code is in another instance, or was reset away; use `JITModule::reset`, `reset_in` or a new JIT";
        let anchor = self.anchor.expect("the module has an instance");
        Ok(Raw::new(anchor, guest).map(drop).or(Err(halite_runtime::Error::Usage(FOREIGN)))?)
    }
}
