//! The bounds on where `nacl32` sandboxes, their segments and their threads may be.
//!
//! The descriptor table and the low 4 GiB belong to the whole process, so this is one test.

mod common;

use halite_build::{Build, Target};
use halite_runtime::{Config, Error, Instance, Module};
use halite_verifier::layout::{TEXT_START, TRAMPOLINE_START};

/// Sets an entry of the host's descriptor table to a data segment with this limit, or clears it.
fn set_descriptor(index: u32, limit: u32) {
    // The flags of `struct user_desc` for an empty entry, and for 32 bits.
    let descriptor = [index, 0, limit, if limit == 0 { 0x28 } else { 1 }];
    // SAFETY: the kernel only reads the descriptor, and no register holds it.
    assert_eq!(unsafe { libc::syscall(libc::SYS_modify_ldt, 0x11, &descriptor, size_of_val(&descriptor)) }, 0);
}

fn descriptor_limit(index: usize) -> u16 {
    let mut table = [0_u64; 64];
    // SAFETY: the kernel writes only the table.
    unsafe { libc::syscall(libc::SYS_modify_ldt, 0, table.as_mut_ptr(), size_of_val(&table)) };
    table[index] as u16
}

#[test]
fn nothing_of_the_host_or_another_sandbox_is_taken() {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let code =
        "int create_thread(int start) { return ((int (*)(int, int, int, int))(0x10000 + 32 * 80))(start, 0, 0, 0); }";
    std::fs::write(&source, code).unwrap();
    let bytes = Build::new().target(Target::Nacl32).file(source.path()).library(true).link().unwrap();

    set_descriptor(4090, 7);
    assert!(matches!(Module::new(bytes.clone()), Err(Error::UnfitMachine(_))));
    set_descriptor(4090, 0);
    set_descriptor(5, 7);
    let module = Module::new(bytes).unwrap();
    assert_eq!(descriptor_limit(5), 7);

    let (at_zero, other) = (Config::new().zero_base(true), common::assemble("function f\nreturn", &[]));
    let mut guest = Instance::new(&module, &Config::new()).unwrap();
    for outside in [TRAMPOLINE_START, TEXT_START + (1 << 20)] {
        assert_eq!(guest.call::<_, i32>("create_thread", outside).unwrap(), -libc::EFAULT);
    }
    assert_ne!(Instance::new(&other, &at_zero).unwrap().base(), 0);
    assert_ne!(Instance::new(&module, &at_zero).unwrap().base(), 0);
    drop(guest);
    let holder = Instance::new(&other, &at_zero).unwrap();
    assert!(holder.base() == 0 && matches!(Instance::new(&module, &at_zero), Err(Error::Limit(_))));
}
