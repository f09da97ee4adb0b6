//! Calls a library that `build.rs` has sandboxed.

use halite_runtime::{Config, Instance, Module, Ptr, Result};

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/digest.sbx"));

fn digest(text: &str) -> Result<u64> {
    let mut library = Instance::new(&Module::new(MODULE)?, &Config::new())?;
    let digest = library.func::<(Ptr<u8>, u32), u64>("digest")?;
    let bytes = library.alloc_slice(text.as_bytes())?;
    digest.call(&mut library, (bytes.ptr(), text.len() as u32))
}

fn main() -> Result<()> {
    println!("{:016x}", digest("hello")?);
    Ok(())
}

#[test]
fn digest_is_the_sum_and_the_crc() {
    assert_eq!(digest("hello").unwrap(), 532 << 32 | 0x3610_a686);
}

/// The C file is left out, because its code depends on the system's compiler.
#[test]
fn generated_code() {
    let listing = include_str!(concat!(env!("OUT_DIR"), "/digest.lst"));
    insta::assert_snapshot!(&listing[listing.find("# sum.s").unwrap()..]);
}
