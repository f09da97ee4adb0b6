//! Finds what a module needs of the C library beyond its undefined symbols.
//!
//! A shared C library is all there. `dlsym` finds any of its functions, and it goes on using its own where a program or
//! library defines one of the same name. So a link also takes the functions that a caller of `dlsym` seems to ask for, and
//! those that a native shared library or executable replaces. A definition that another replaces is *shadowed*: it is linked
//! under a name of its own, to which the C library's references and `RTLD_NEXT` lead.

use crate::error::Result;
use crate::input::elf::data_sections;
use crate::libc;
use crate::select::chosen::{Chosen, Reason};
use rustc_hash::FxHashSet;

pub type Names<'data> = FxHashSet<&'data [u8]>;

/// Those of the names that `is_offered` which a caller of `dlsym` holds as a string, or which it or a linked file defines.
pub fn asked_for<'data>(chosen: &[Chosen<'data>], is_offered: impl Fn(&[u8]) -> bool) -> Result<Names<'data>> {
    let is_public = |name: &&[u8]| name.first().is_some_and(u8::is_ascii_alphabetic) && is_offered(name);
    // The C library exports some of its own names too, such as `__sigaction`, but nothing says which.
    let is_findable =
        |name: &&[u8]| is_public(name) || (matches!(name, [b'_', b'_', b'a'..=b'z', ..]) && is_offered(name));
    let mut asked = Names::default();
    for object in chosen.iter().filter(|object| object.reason != Reason::System) {
        let calls_dlsym = object.globals.iter().any(|it| !it.is_defined && matches!(it.name, b"dlsym" | b"dlvsym"));
        let functions = object.globals.iter().filter(|it| it.is_defined && it.is_function).map(|it| it.name);
        if calls_dlsym {
            let sections = data_sections(&object.origin, object.bytes)?;
            let strings = sections.into_iter().flat_map(|data| data.split(|&byte| byte == 0));
            asked.extend(strings.filter(is_findable).chain(functions.filter(is_public)));
        } else if object.is_linked {
            asked.extend(functions.filter(is_public).filter(|name| !libc::is_allocator(name)));
        }
    }
    Ok(asked)
}

/// The names that the system's archives define.
pub fn defined_by_system<'data>(chosen: &[Chosen<'data>]) -> Names<'data> {
    let globals = chosen.iter().filter(|object| object.reason == Reason::System).flat_map(|object| &object.globals);
    globals.filter(|global| global.is_defined).map(|global| global.name).collect()
}

/// The system's definitions that others replace, as far as they are functions that were `asked` for. From `first_added`
/// on no undefined symbol called for the objects, so all theirs count, lest they clash.
pub fn shadowed<'data>(chosen: &[Chosen<'data>], first_added: usize, asked: &Names) -> Names<'data> {
    let (mut candidates, mut replaced) = (Names::default(), Names::default());
    for (number, object) in chosen.iter().enumerate() {
        for global in &object.globals {
            if !global.is_defined || global.is_common || (global.is_hidden && object.library.is_some()) {
                continue;
            }
            if object.reason != Reason::System {
                replaced.insert(global.name);
            } else if number >= first_added || (global.is_function && asked.contains(global.name)) {
                candidates.insert(global.name);
            }
        }
    }
    &candidates & &replaced
}
