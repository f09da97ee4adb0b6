//! Any bytes as a shared library or an executable. A module that the linker returns must be well formed.

#![no_main]

use halite_linker::{Input, Linked, Options, link_confined};
use std::io::Write;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if !halite_linker::is_linked(data) {
        return;
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(data).unwrap();
    let path = file.path().canonicalize().unwrap();
    let bare = Options { import_undefined: true, start_files: false, default_libraries: false, ..Options::default() };
    // The input names the libraries that it needs, so the link may read nothing else.
    let readable = std::slice::from_ref(&path);
    let attempts = [
        (vec![Input::file(&path)], Options { library: true, ..bare.clone() }),
        (vec![Input::file(&path)], Options { entry: Some("main".into()), ..bare.clone() }),
        (vec![], Options { library: true, plugins: vec![path.clone()], ..bare }),
    ];
    for (Linked { module, .. }, _) in attempts.iter().flat_map(|(inputs, options)| link_confined(inputs, options, readable)) {
        // This link does not verify, so a call to a variable is only found here.
        if let Err(error) = halite_runtime::Module::new(module) {
            assert!(matches!(error, halite_runtime::Error::Rejected(_)), "{error}");
        }
    }
});
