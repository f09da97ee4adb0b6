//! The Native Client targets, on a hand-written guest.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod containment;
mod services;

use halite_runtime::{Config, Instance, Module, Ptr, Target};
use std::sync::{LazyLock, Mutex, MutexGuard};

/// The start of the guest's 64 KiB of zeroed data.
const DATA: Ptr<u32> = Ptr::new(0x4_0000);

static NACL64: LazyLock<Module> = LazyLock::new(|| Module::new(assemble(Target::Nacl64)).unwrap());
static NACL32: LazyLock<Module> = LazyLock::new(|| Module::new(assemble(Target::Nacl32)).unwrap());

fn assemble(target: Target) -> Vec<u8> {
    let (bits, emulation) = if target == Target::Nacl32 { (32, "elf_i386") } else { (64, "elf_x86_64") };
    let line = format!(
        "as --{bits} --defsym NACL32={} guest.s -o guest.o && \
         ld -m {emulation} -Ttext=0x10000 -e 0 --oformat binary guest.o -o guest",
        u8::from(bits == 32)
    );
    common::binutils(&line, &[("guest.s", concat!(include_str!("prelude.s"), include_str!("guest.s")))])
}

fn config() -> Config {
    Config::new().import("host", |_, (): ()| Ok(()))
}

/// Few `nacl32` sandboxes fit, so the tests take turns.
fn nacl32_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poison| poison.into_inner())
}

/// Runs `check` on `nacl32` at both bases.
fn on_nacl32(config: &Config, check: impl FnMut(Instance)) {
    let _turn = nacl32_turn();
    common::at_both_bases(&NACL32, config, check);
}

fn on_both_targets(config: &Config, mut check: impl FnMut(Instance)) {
    check(Instance::new(&NACL64, config).unwrap());
    on_nacl32(config, check);
}

#[track_caller]
fn assert_works(guest: &mut Instance) {
    assert_eq!(guest.call::<(), i32>("seven", ()).unwrap(), 7);
}
