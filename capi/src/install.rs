//! Installs the headers, both libraries and a pkg-config file: `cargo run --release -p halite-capi -- PREFIX`.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

const HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/halite.h"));

const CPP_HEADERS: [(&str, &str); 5] = [
    ("halite.hpp", include_str!("../cpp/halite.hpp")),
    ("halite/error.hpp", include_str!("../cpp/halite/error.hpp")),
    ("halite/memory.hpp", include_str!("../cpp/halite/memory.hpp")),
    ("halite/calls.hpp", include_str!("../cpp/halite/calls.hpp")),
    ("halite/instance.hpp", include_str!("../cpp/halite/instance.hpp")),
];

/// Its paths are relative to itself, so the tree can be moved or packaged.
const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n\n",
    "Name: halite\n",
    concat!("Description: ", env!("CARGO_PKG_DESCRIPTION"), "\n"),
    concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n"),
    "Cflags: -I${prefix}/include\n",
    "Libs: -L${prefix}/lib -lhalite\n",
    "Libs.private: -lpthread -ldl -lm\n",
);

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        [prefix] if !prefix.as_encoded_bytes().starts_with(b"-") => match install(Path::new(prefix)) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => eprintln!("cannot install into {prefix:?}: {error}"),
        },
        _ => eprintln!("usage: cargo run --release -p halite-capi -- PREFIX"),
    }
    ExitCode::FAILURE
}

fn install(prefix: &Path) -> io::Result<()> {
    let built = std::env::current_exe()?.with_file_name("deps");
    for (name, installed) in [("libhalite.a", "libhalite.a"), ("libhalite.so", env!("HALITE_SONAME"))] {
        replace(&prefix.join("lib").join(installed), &fs::read(built.join(name))?)?;
    }
    let link = prefix.join("lib/libhalite.so.partial");
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(env!("HALITE_SONAME"), &link)?;
    fs::rename(link, prefix.join("lib/libhalite.so"))?;
    for (name, text) in CPP_HEADERS {
        replace(&prefix.join("include").join(name), text.as_bytes())?;
    }
    replace(&prefix.join("include/halite.h"), HEADER.as_bytes())?;
    replace(&prefix.join("lib/pkgconfig/halite.pc"), PKG_CONFIG.as_bytes())
}

/// Renames a new file into place, because a running program may have the old one mapped.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&partial, content)
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}
