//! Generates `halite.h`.

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let config = cbindgen::Config::from_file("cbindgen.toml").expect("the configuration is valid");
    let header = cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate();
    let directory = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    header.expect("the sources parse").write_to_file(directory.join("halite.h"));
}
