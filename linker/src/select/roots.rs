//! The symbols that a link needs whether or not an object uses them.

use crate::options::Options;

/// The C library's functions that a library module exports, for a host or the runtime to call.
pub const RUNTIME_EXPORTS: [&str; 5] = ["malloc", "free", "fflush", "setenv", THREAD_STARTER];
/// With this the runtime gives each host thread a guest thread. It is exported whenever it is linked.
const THREAD_STARTER: &str = "pthread_create";
/// This takes a function pointer that may be an original address to its code. A library has it if it has such addresses.
pub const TRANSLATOR: &str = "__halite_translate";
/// The runtime enters signal handlers through this, in a module that has original addresses.
pub const HANDLER_ENTRY: &str = "__halite_enter_handler";

pub fn entry_name(options: &Options) -> &str {
    options.entry.as_deref().unwrap_or("_start")
}

pub fn runtime_exports<'a>(options: &Options, threads: bool) -> impl Iterator<Item = &'a str> {
    let names = RUNTIME_EXPORTS.into_iter().filter(move |&name| threads || name != THREAD_STARTER);
    names.filter(|_| options.library && options.start_files)
}

/// The names of each `kind` of thing, such as `"function"`, that the interface declares.
pub fn declared<'a>(options: &'a Options, kind: &'static str) -> impl Iterator<Item = &'a str> {
    options.interface.lines().filter_map(move |line| line.strip_prefix(kind)?.split(' ').nth(1))
}

/// The symbols that the options ask for, whether or not an object uses them.
pub fn root_names(options: &Options) -> impl Iterator<Item = &str> {
    let bases = options.definitions.iter().filter_map(|definition| definition.base.as_ref());
    let named = options.exports.iter().chain(&options.keep).chain(&options.required).chain(bases).map(String::as_str);
    let named = named.chain(declared(options, "function")).chain(declared(options, "variable"));
    named.chain([entry_name(options)]).chain(runtime_exports(options, options.threads))
}
