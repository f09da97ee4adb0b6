//! Builds guests for the tests, and runs checks at both bases.

// Each test crate uses its own part of these.
#![allow(dead_code)]

use halite_build::Build;
use halite_runtime::{Config, Error, Guest, Instance, Module, Ptr, TrapKind};
use halite_verifier::layout::*;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// A library from hand-written code, which exports each `function`. See `prelude.s`.
pub fn assemble(source: &str, imports: &[&str]) -> Module {
    Module::new(assemble_bytes(source, imports)).unwrap()
}

/// The file that [`assemble`] loads.
pub fn assemble_bytes(source: &str, imports: &[&str]) -> Vec<u8> {
    let mut script = format!("{}syscall_slot = {SYSCALL_SLOT}; cpuid_slot = {CPUID_SLOT};", include_str!("module.ld"));
    let mut names = String::new();
    for (name, slot) in imports.iter().zip((FIRST_IMPORT_SLOT..).step_by(BUNDLE_SIZE as usize)) {
        script += &format!("{name} = {slot};");
        names += &format!(".asciz \"{name}\"\n");
    }
    let note = |kind| format!(".long 7, 2f - 1f, {kind}\n.asciz \"Halite\"\n.p2align 2\n1:");
    let assembly = format!(
        ".section .note.halite, \"a\", @note\n.p2align 2\n{}.long {FORMAT_VERSION}, {TARGET_X86_64}\n2:\n\
         {}{names}2:.p2align 2\n{}\n.subsection 2\n2:.p2align 2\n.text\n{}\n{source}\n",
        note(NOTE_FORMAT),
        note(NOTE_IMPORTS),
        note(NOTE_EXPORTS),
        include_str!("prelude.s"),
    );
    let line = "as guest.s -o guest.o && ld -T guest.ld -e 0 -z noexecstack guest.o -o guest";
    move_headers(binutils(line, &[("guest.s", &assembly), ("guest.ld", &script)]))
}

/// Adds hand-written code to `guest`, and returns its start.
pub fn add(guest: &mut Guest, source: &str) -> Ptr<u8> {
    let start = guest.free_room().ptr();
    guest.add_code(start, &addition(start, source)).map(|()| start).unwrap()
}

/// Hand-written code, assembled for the address `start`.
pub fn addition(start: Ptr<u8>, source: &str) -> Vec<u8> {
    let assembly = format!("{}\n{source}\n.p2align 5, 0xf4\n", include_str!("prelude.s"));
    let script =
        format!("SECTIONS {{ .text {} : {{ *(.text) }} /DISCARD/ : {{ *(*) }} }} base = {BASE_WORD};", start.offset());
    let line = "as guest.s -o guest.o && ld -T guest.ld -e 0 --oformat binary guest.o -o guest";
    binutils(line, &[("guest.s", &assembly), ("guest.ld", &script)])
}

/// The file `guest` that a command `line` makes of these files.
pub fn binutils(line: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
    let status = Command::new("sh").args(["-c", line]).current_dir(&directory).status().unwrap();
    assert!(status.success(), "these tests need `as` and `ld`, from binutils");
    std::fs::read(directory.path().join("guest")).unwrap()
}

/// `ld` cannot load the file's headers above the text. So this moves the read-only data to the
/// start of the file, with the headers in the page that `module.ld` leaves for them.
fn move_headers(file: Vec<u8>) -> Vec<u8> {
    let word = |at: usize| usize::from_le_bytes(file[at..at + 8].try_into().unwrap());
    let header = |index: usize| 64 + 56 * index;
    let (start, size) = (word(header(1) + 8), word(header(1) + 32));
    let shift = size.next_multiple_of(PAGE_SIZE as usize);
    let mut moved = file[start..start + size].to_vec();
    moved[..header(4)].copy_from_slice(&file[..header(4)]);
    moved.resize(shift, 0);
    moved.extend(&file);

    let sections = word(40);
    let count = u16::from_le_bytes([file[60], file[61]]).into();
    let section_offsets = (0..count).map(|index| (shift, sections + 64 * index + 24));
    for (base, at) in
        [40, header(0) + 8, header(2) + 8, header(3) + 8].map(|at| (0, at)).into_iter().chain(section_offsets)
    {
        moved[base + at..][..8].copy_from_slice(&(word(at) + shift).to_le_bytes());
    }
    moved[header(1) + 8..][..8].fill(0);
    moved
}

/// A library from C, with the C library and threads.
pub fn compile(source: &str, imports: &[&str]) -> Module {
    build("guest.c", source, |build| imports.iter().fold(build.threads(true), |build, &name| build.import(name)))
}

/// A library from one source file.
pub fn build(name: &str, source: &str, configure: impl FnOnce(&mut Build) -> &mut Build) -> Module {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, source).unwrap();
    let module = configure(Build::new().file(path).opt_level(2).debug(true).library(true)).link();
    Module::new(module.unwrap_or_else(|error| panic!("{error}"))).unwrap()
}

/// Only one sandbox at a time can have base zero.
pub fn zero_base_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poison| poison.into_inner())
}

/// Runs `check` on an instance at base zero, and on one at another base, each with both kinds of return.
pub fn at_both_bases(module: &Module, config: &Config, mut check: impl FnMut(Instance)) {
    for (is_zero, by_jump) in [(false, false), (false, true), (true, false), (true, true)] {
        let _turn = is_zero.then(zero_base_turn);
        let instance = Instance::new(module, &config.clone().zero_base(is_zero).return_by_jump(by_jump)).unwrap();
        assert_eq!(instance.base() == 0, is_zero);
        check(instance);
    }
}

/// Runs a `check` in which some calls must end before a timeout, and others must meet it.
///
/// A slow machine may time out the wrong call. So a failure that names a timeout is tried again with a longer one.
pub fn however_slow(mut check: impl FnMut(Duration)) {
    for milliseconds in [50, 250, 1000, 5000] {
        match catch_unwind(AssertUnwindSafe(|| check(Duration::from_millis(milliseconds)))) {
            Ok(()) => return,
            Err(panic)
                if panic.downcast_ref::<String>().is_some_and(|text| text.to_lowercase().contains("timeout")) => {}
            Err(panic) => resume_unwind(panic),
        }
    }
    check(Duration::from_secs(20));
}

/// Has the guest make a system call, through the `linux_function` of `prelude.s`.
pub fn linux(guest: &mut Guest, number: i64, [a, b, c, d, e]: [u64; 5]) -> i64 {
    guest.call("linux", (number, a, b, c, d, e)).unwrap()
}

/// The kind of the trap that `result` must be.
#[track_caller]
pub fn trap_kind(result: Result<impl Debug, Error>) -> TrapKind {
    match result {
        Err(Error::Trap(trap)) => trap.kind(),
        other => panic!("expected a trap, not {other:?}"),
    }
}
