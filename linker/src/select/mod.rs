//! Chooses the objects of a link, from their ordinary symbol tables.

mod chosen;
mod destructors;
pub mod lacks;
mod lookup;
mod members;
pub mod pack;
pub mod redirect;
pub mod roots;
mod shadows;
mod shared;

pub use chosen::{Chosen, Reason, Scope, Tier};

use crate::error::Result;
use crate::input::Files;
use crate::libc::{glibc, unwinder};
use crate::options::Options;
use members::Selection;
use redirect::Redirects;

/// The objects of the link, in order. If the unwinder is one, its wrapper is added and redirected to.
pub fn select<'data>(
    files: &'data Files<'data>,
    redirects: &mut Redirects,
    options: &Options,
) -> Result<Vec<Chosen<'data>>> {
    glibc::LOADER_CALLS.iter().filter(|_| files.has_dlopen).for_each(|(name, other)| redirects.add(name, other));
    let Selection { mut chosen, libraries, stand_ins, shadowed, has_unwinder, orders_destructors } =
        members::choose(files, redirects, options)?;
    chosen.sort_by_key(|object| object.position);
    stand_ins.into_iter().for_each(|(name, stand_in)| redirects.add(name, stand_in));
    shadowed.into_iter().for_each(|name| redirects.shadow(name));
    if has_unwinder && options.descriptor().has_system_libraries() {
        for [function, wrapper, real] in unwinder::wrapped() {
            redirects.add(function.as_bytes(), wrapper.as_bytes());
            redirects.add(real.as_bytes(), function.as_bytes());
        }
        chosen.push(Chosen::new(unwinder::ORIGIN.into(), unwinder::wrapper(), Reason::System)?);
    }
    libraries.finish(&mut chosen, &files.linked, options);
    if orders_destructors {
        destructors::divide(&mut chosen, redirects)?;
    }
    Ok(chosen)
}
