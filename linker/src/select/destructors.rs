//! Keeps the order in which a dynamically linked program of glibc's ends.
//!
//! There, a library's destructors run just before the exit handlers that it registered as it started, such as those of its
//! C++ objects. A static glibc runs every handler first. So it is shown an empty list of destructors, and
//! `support/supplement/destructors.c` runs them in groups, each from an exit handler of its own.

use super::chosen::{Chosen, Reason, Tier};
use super::redirect::Redirects;
use crate::error::Result;
use crate::input::linked::description::{Word, add_words};
use halite_assembler::elf::{Object, Relocation, Symbol};
use object::elf;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// The supplement's function that registers the handler for a group.
pub const SCHEDULE: &[u8] = b"__halite_schedule_destructors";

/// Starts a group at each library that a module carried, and at the program. Native libraries can share one with the
/// system's, since their last destructor runs their own handlers.
pub fn divide(chosen: &mut Vec<Chosen>, redirects: &mut Redirects) -> Result<()> {
    redirects.add(b"__fini_array_end", b"__fini_array_start");
    redirects.add(b"__halite_destructors_start", b"__fini_array_start");
    redirects.add(b"__halite_destructors_end", b"__fini_array_end");
    let carried = chosen.iter().filter(|it| !it.is_linked && Tier::SYSTEM < it.tier && it.tier < Tier::PLUGINS);
    for tier in BTreeSet::from_iter(carried.map(|object| object.tier).chain([Tier::PLUGINS])) {
        chosen.push(Chosen { tier, ..Chosen::new("the order of destructors".into(), &DIVIDER, Reason::System)? });
    }
    Ok(())
}

/// An object whose entries come first in a tier. Its constructor schedules the group before, and its null destructor ends that.
static DIVIDER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut object = Object::default();
    let [constructor, _] = [".init_array.00000", ".fini_array.00000"]
        .map(|name| add_words(&mut object, name, elf::SHF_WRITE, [Word::Number(0)]));
    let symbol = object.add_symbol(Symbol::named(SCHEDULE));
    object[constructor].relocations.push(Relocation { offset: 0, kind: elf::R_X86_64_64, symbol, addend: 0 });
    object.write().expect("the object is fixed and valid")
});
