//! The record of what a JIT has put in its sandbox.

use super::handlers::Handlers;
use super::memory::Area;
use crate::{FunctionInfo, Result};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_module::{DataId, FuncId};
use halite_runtime::{Guest, Module, Ptr, Raw};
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
            constants: Area::new(false),
            variables: Area::new(true),
            handlers: Handlers::Waiting(Vec::new()),
        }
    }

    /// Gives each host function that the `library` imports the same address in added code.
    pub fn share_imports(&mut self, library: &Module) {
        let slots = (0..).map(|index| library.target().slot_address(index).into());
        self.imports.extend(library.imports().map(str::to_owned).zip(slots));
    }

    /// A pointer to `address`. If the JIT put something there, it lasts only as long as that.
    pub fn pointer(&self, address: u64) -> Ptr<u8> {
        let anchored = self.anchor.and_then(|anchor| Some(anchor.at(address.checked_sub(anchor.offset())? as usize)));
        anchored.unwrap_or(Ptr::new(address))
    }

    /// Checks that these are the contents of `guest`.
    pub fn claim(&mut self, guest: &Guest) -> Result<()> {
        const FOREIGN: &str =
            "the JIT's code is in another instance, or was reset away; use `JITModule::reset` or a new JIT";
        let anchor = *self.anchor.get_or_insert_with(|| guest.free_room().ptr());
        Ok(Raw::new(anchor, guest).map(drop).or(Err(halite_runtime::Error::Usage(FOREIGN)))?)
    }
}
