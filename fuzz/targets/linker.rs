//! Any bytes as an object or archive. A module that the linker returns must load.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Linker scripts and thin archives name other files.
    if data.starts_with(b"\x7fELF") || data.starts_with(b"!<arch>\n") {
        let _ = halite_assembler::listing::functions(data, &["c*"]);
        for module in halite_fuzz::targets(data).iter().flat_map(|&target| halite_fuzz::link(data, target)) {
            halite_runtime::Module::new(module).unwrap();
        }
    }
});
