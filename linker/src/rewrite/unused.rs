//! Finds the symbols of archive members that nothing else names, so that the rewriter can leave those functions out.

use crate::error::Result;
use crate::input::elf::each_global;
use crate::options::{Collect, Options};
use crate::select::redirect::Redirects;
use crate::select::roots::{THREAD_STARTER, root_names};
use crate::select::{Chosen, Reason};
use rustc_hash::FxHashMap;

/// For each object, the names that it alone mentions. A second definition is a mention too, since it may give way to this one.
pub fn find(chosen: &[Chosen], redirects: &Redirects, options: &Options) -> Result<Vec<Vec<Vec<u8>>>> {
    let is_member = |object: &Chosen| matches!(object.reason, Reason::Needed | Reason::System);
    if options.collect == Collect::Nothing || !chosen.iter().any(is_member) {
        return Ok(Vec::new());
    }
    // The object that defines each name, while it is the only one to mention it.
    let mut owners: FxHashMap<&[u8], Option<usize>> =
        root_names(options).chain([THREAD_STARTER]).map(|name| (name.as_bytes(), None)).collect();
    for (number, object) in chosen.iter().enumerate() {
        each_global(&object.origin, object.bytes, |global| {
            let name = if global.is_defined { global.name } else { redirects.apply(object.reason, global.name) };
            let owner = (global.is_defined && is_member(object)).then_some(number);
            owners.entry(name).and_modify(|owner| *owner = None).or_insert(owner);
        })?;
    }
    let mut unused = vec![Vec::new(); chosen.len()];
    for (name, owner) in owners {
        if let Some(number) = owner.filter(|_| !options.version_script.names(name)) {
            unused[number].push(name.to_vec());
        }
    }
    Ok(unused)
}
