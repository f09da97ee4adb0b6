//! Generates bindings, and builds and runs C++ hosts with them.

use halite_bind::Bind;
use std::path::Path;
use std::process::{Command, Output};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn shell(directory: &Path, line: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", line]).current_dir(directory).env("PKG_CONFIG_PATH", "lib/pkgconfig").env("ROOT", ROOT);
    command.env("LD_LIBRARY_PATH", "lib").output().unwrap()
}

fn succeed(directory: &Path, line: &str) {
    let output = shell(directory, line);
    assert!(output.status.success(), "{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// A directory with the installed interface, `NAME.hpp` and `NAME.sbx`.
fn set_up(bind: &Bind, name: &str) -> tempfile::TempDir {
    let (directory, bindings) = (tempfile::tempdir().unwrap(), bind.read(name).unwrap());
    assert!(Command::new(env!("CARGO_BIN_EXE_halite-capi-install")).arg(directory.path()).status().unwrap().success());
    std::fs::write(directory.path().join(format!("{name}.hpp")), bindings.cpp()).unwrap();
    std::fs::write(directory.path().join(format!("{name}.sbx")), bindings.link().unwrap().0).unwrap();
    directory
}

const FLAGS: &str = "-std=c++17 -Wall -Wextra -Wpedantic -Werror -I. $(pkg-config --cflags --libs halite) -o host";

#[test]
fn each_kind_of_declaration_works_with_and_without_exceptions() {
    let data = format!("{ROOT}/bind/tests/data");
    let directory = set_up(Bind::new(format!("{data}/features.h")).file(format!("{data}/features.c")), "features");
    for compiler in ["g++ -fsanitize=address,undefined", "clang++-19 -fno-exceptions"] {
        succeed(directory.path(), &format!("{compiler} \"$ROOT/bind/tests/data/features.cpp\" {FLAGS} && ./host"));
    }
    succeed(directory.path(), "readelf -d host | grep -F '[libhalite.so.0.2]'");
}

#[test]
fn the_jpeg_example_decodes_as_it_does_natively() {
    let directory = set_up(Bind::new("jpeglib.h").archive("jpeg"), "jpeg");
    succeed(
        directory.path(),
        &format!("cp \"$ROOT\"/examples/bindings/data/* . && c++ \"$ROOT/examples/bindings/jpeg.cpp\" {FLAGS}"),
    );
    succeed(directory.path(), "./host < gradient.jpg | cmp - gradient.rgb");
    assert_eq!(shell(directory.path(), "echo GIF89a | ./host").stderr, b"Not a JPEG file: starts with 0x47 0x49\n");
    assert_eq!(shell(directory.path(), "head -c -30 gradient.jpg | ./host").stderr, b"the file ends early\n");
    assert!(include_str!("../../examples/bindings/jpeg.cpp").lines().count() <= 35);
}
