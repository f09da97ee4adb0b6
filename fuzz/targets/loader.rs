//! Any bytes as a module: listed, loaded, run, reset, and its traps explained.

#![no_main]

use halite_assembler::listing;
use halite_runtime::{Config, Error, Instance, Module};
use std::time::Duration;

fn explain<T>(result: Result<T, Error>) -> Option<T> {
    if let Err(Error::Trap(trap)) = &result {
        std::hint::black_box((trap.backtrace(), trap.site()));
    }
    result.map_err(|error| error.to_string()).ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = listing::functions(data, &["c*"]);
    let Some(module) = explain(Module::new(data)) else { return };
    let config =
        Config::new().timeout(Duration::from_millis(5)).max_memory(16 << 20).max_threads(4).stack_size(64 << 10);
    let config = module.imports().fold(config, |config, name| config.import(name, |_, (): ()| Ok(0_u64)));
    if !module.is_library() {
        explain(halite_runtime::run(&module, &config));
    } else if let Some(mut guest) = explain(Instance::new(&module, &config)) {
        for name in module.exports().take(3) {
            explain(guest.call::<(u64,), u64>(name, (3,)));
            explain(guest.reset());
        }
    }
});
