//! Generates `halite.h`, and names the shared library.

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("the configuration is valid");
    let version = |part: &str| std::env::var(format!("CARGO_PKG_VERSION{part}")).expect("Cargo sets it");
    let numbers =
        ["_MAJOR", "_MINOR", "_PATCH"].map(|part| format!("#define HALITE_VERSION{part} {}\n", version(part)));
    config.after_includes = Some(format!("\n#define HALITE_VERSION \"{}\"\n{}", version(""), numbers.concat()));
    // Before version 1, each minor version may change the interface.
    let compatible = if version("_MAJOR") == "0" { format!("0.{}", version("_MINOR")) } else { version("_MAJOR") };
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhalite.so.{compatible}");
    println!("cargo::rustc-env=HALITE_SONAME=libhalite.so.{compatible}");
    let header = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate();
    let directory = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    header.expect("the sources parse").write_to_file(directory.join("halite.h"));
}
