//! An object that is in the link, and its standing there.

use crate::error::Result;
use crate::input::elf::{Global, globals};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::sync::Arc;

/// Why an object is in the link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The user named it, or its whole archive.
    Named,
    /// It is part of a shared library.
    Shared,
    /// It is an archive member that defines a missing symbol, or one whose symbols are not to be shown.
    Needed,
    /// The linker added it, or its archive.
    System,
}

/// Which part of a dynamically linked process an object would be in. Constructors run in this order.
///
/// A link with no shared library is static through and through, so there everything is part of the program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier(pub u16);

impl Tier {
    /// The C library, and other archives that stand for shared libraries. Carried libraries follow it.
    pub const SYSTEM: Self = Self(0);
    /// The plugins, which end after the program and before its libraries.
    pub const PLUGINS: Self = Self(u16::MAX - 1);
    pub const PROGRAM: Self = Self(u16::MAX);
}

/// What the names in one carried library mean.
#[derive(Default)]
pub struct Scope<'data> {
    /// The same for every copy of the library.
    pub identity: u64,
    /// The module shows its functions to the host.
    pub is_exported: bool,
    /// The symbols that it defines and nothing else can see.
    pub private: FxHashSet<&'data [u8]>,
    /// The names that do not mean what they do to the program, each with the library whose definition it means.
    pub bindings: FxHashMap<&'data [u8], u64>,
}

/// An object that is in the link.
pub struct Chosen<'data> {
    pub origin: Cow<'data, str>,
    pub bytes: &'data [u8],
    /// Its symbols that other objects can see.
    pub(super) globals: Vec<Global<'data>>,
    pub reason: Reason,
    /// The library that carried it, if one did.
    pub scope: Option<Arc<Scope<'data>>>,
    pub tier: Tier,
    /// glibc's converters are kept if any of its code is.
    pub keeps_converters: bool,
    /// It was made of a native shared library, whose unused functions nothing can ask for later.
    pub is_linked: bool,
    /// It is from an archive that stands for a shared library.
    pub(super) is_stand_in: bool,
    /// It is from an archive that `--exclude-libs` names.
    pub(super) is_excluded: bool,
    /// The index of its library among those that were taken.
    pub(super) library: Option<usize>,
    /// The step that brought it in.
    pub(super) position: usize,
}

impl<'data> Chosen<'data> {
    /// An object of the program that came from no archive or library.
    pub fn new(origin: Cow<'data, str>, bytes: &'data [u8], reason: Reason) -> Result<Self> {
        let (scope, tier, library) = (None, Tier::PROGRAM, None);
        let [keeps_converters, is_linked, is_stand_in, is_excluded] = [false; 4];
        Ok(Self {
            globals: globals(&origin, bytes)?,
            origin,
            bytes,
            reason,
            scope,
            tier,
            keeps_converters,
            is_linked,
            is_stand_in,
            is_excluded,
            library,
            position: 0,
        })
    }
}
