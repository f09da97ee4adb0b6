//! Says at link time when the chosen code needs what a sandbox lacks.
//!
//! These are warnings, since the code may never run.

use crate::error::{Result, printable};
use crate::input::Files;
use crate::input::elf::wants_executable_stack;
use crate::libc;
use crate::options::Options;
use crate::select::chosen::{Chosen, Reason};
use indexmap::IndexMap;

const NO_EXECUTABLE_STACK: &str = "which a sandbox never has, so code that runs there traps";

pub fn warnings(files: &Files, chosen: &[Chosen], options: &Options) -> Result<Vec<String>> {
    let stack = executable_stack(chosen, options)?;
    let converters = files.converters.get().map(|converters| &converters.warning);
    let of_files = files.linked.iter().map(|file| &file.warning).chain(converters).flatten().cloned();
    Ok(stack.into_iter().chain(of_files).chain(failing_functions(chosen, options)).collect())
}

fn executable_stack(chosen: &[Chosen], options: &Options) -> Result<Option<String>> {
    if let Some(is_wanted) = options.executable_stack {
        return Ok(is_wanted.then(|| format!("`-z execstack` asks for an executable stack, {NO_EXECUTABLE_STACK}")));
    }
    for object in chosen.iter().filter(|object| object.reason != Reason::System) {
        if wants_executable_stack(&object.origin, object.bytes)? {
            return Ok(Some(format!(
                "{} needs an executable stack, {NO_EXECUTABLE_STACK}; do not take the address of a nested function that \
                 uses its parent's variables, or pass `-z noexecstack` if that code never runs",
                object.origin
            )));
        }
    }
    Ok(None)
}

/// Only the user's own objects count: many libraries have a call of this kind that few programs reach.
fn failing_functions(chosen: &[Chosen], options: &Options) -> Vec<String> {
    if !options.default_libraries {
        return Vec::new();
    }
    // The first user of each function, or `None` once the user has defined it.
    let mut users: IndexMap<&[u8], Option<&str>> = options.imports.iter().map(|name| (name.as_bytes(), None)).collect();
    for object in
        chosen.iter().filter(|object| matches!(object.reason, Reason::Named | Reason::Shared) && !object.is_linked)
    {
        for global in object.globals.iter().filter(|global| libc::lacking_for(global.name).is_some()) {
            let user = users.entry(global.name).or_insert(Some(&object.origin));
            *user = user.filter(|_| !global.is_defined);
        }
    }
    if !options.plugins.is_empty() {
        users.shift_remove(&b"dlopen"[..]);
    }
    let warn = |(name, user): (&[u8], Option<&str>)| {
        Some(format!("{} uses `{}`, which fails in a sandbox: {}", user?, printable(name), libc::lacking_for(name)?))
    };
    users.into_iter().filter_map(warn).collect()
}
