//! Any bytes as additions to a live instance, made before and while another thread runs in the same page.
//!
//! What is mapped must be what the second opinion passes, in each form, and running it must end in a result or a trap.

#![no_main]

#[path = "../../verifier/tests/second_opinion/oracle.rs"]
#[allow(dead_code, reason = "the sweep of encodings uses the rest")]
mod oracle;
#[path = "../../verifier/tests/second_opinion/room.rs"]
mod room;

use halite_assembler::{Assembler, Target};
use halite_runtime::{Config, Error, Func, Instance, Module, Ptr};
use halite_verifier::layout::{BASE_WORD, THREAD_POINTER_WORD, HLT};
use halite_verifier::{Addition, MachineState, Mode, Verified, layout, verify_addition};
use room::Room;
use std::sync::LazyLock;
use std::time::Duration;

/// `add base(%rip),%rX` and `mov base(%rip),%rX` have this displacement in an input, wherever they are.
const TO_BASE: [u8; 4] = *b"base";

static EMPTY: LazyLock<Module> = LazyLock::new(|| {
    Module::new(halite_fuzz::link(&Assembler::new().finish().unwrap(), Target::X86_64).unwrap()).unwrap()
});

/// Adds `bytes` to the instance and to the model of its room, which must agree. Returns the start, if they accept.
fn add(guest: &mut Instance, room: &mut Room, bytes: &[u8]) -> Option<Func<(), u64>> {
    let (start, mut text) = (guest.free_room().ptr(), bytes.to_vec());
    for end in (4..=bytes.len()).filter(|&end| bytes[..end].ends_with(&TO_BASE)) {
        text[end - 4..end].copy_from_slice(&BASE_WORD.wrapping_sub(room.end() + end as u32).to_le_bytes());
    }
    text.resize(bytes.len().max(1).next_multiple_of(32), HLT);
    // The other thread's timeout may come at any moment.
    let added = Some(guest.add_code(start, &text)).filter(|added| !matches!(added, Err(Error::Poisoned)))?;
    match (added, room.add(&text)) {
        (Ok(()), true) => Some(start.into()),
        (Err(Error::Rejected(_)), false) => None,
        verdicts => panic!("{verdicts:?}"),
    }
}

fn check(guest: &Instance, room: &Room, start: u64, mode: Mode) {
    let image = room.audit(mode).unwrap();
    let mut mapped = vec![0; image.len()];
    guest.read_into(Ptr::<u8>::new(start), &mut mapped).unwrap();
    assert_eq!(mapped, image);
    assert!(
        guest.read(Ptr::<u8>::new(start + image.len() as u64)).is_err() && guest.write(Ptr::new(start), 0_u8).is_err()
    );
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The first byte chooses the form, the size of each addition, and how much comes before the first.
    let [choice, code @ ..] = data else { return };
    let (by_jump, zero_base, size) = (choice & 1 == 1, choice & 2 == 2, 32 << (choice >> 2 & 1));
    let config =
        Config::new().timeout(Duration::from_millis(5)).max_memory(16 << 20).max_threads(4).stack_size(64 << 10);
    let config = config.room_for_code(1 << 20).return_by_jump(by_jump).zero_base(zero_base);
    let mut guest = Instance::new(&EMPTY, &config).unwrap();
    let start = guest.free_room().ptr().offset();
    let mut room = Room::new(start as u32);
    let lone = match (by_jump, guest.base()) {
        (true, _) => Mode::Module,
        (false, 0) => Mode::FastAtZero,
        (false, _) => Mode::Fast,
    };

    // It loads the thread pointer, which shows what the threaded form makes of that, for ever.
    let mut spin = [&[0x65, 0x48, 0x8b, 0x04, 0x25][..], &THREAD_POINTER_WORD.to_le_bytes(), &[0xeb, 0xf5]].concat();
    spin.resize(32 + 128 * usize::from(choice >> 3), HLT);
    let spin = add(&mut guest, &mut room, &spin).unwrap();
    let (early, late) = code.split_at(code.len() / 2 / size * size);
    let mut functions = Vec::from_iter(early.chunks(size).filter_map(|bytes| add(&mut guest, &mut room, bytes)));
    check(&guest, &room, start, lone);

    let mut other = guest.share().unwrap();
    let threaded = Mode::Threaded { fs_offset: guest.read(Ptr::new(start + 5)).unwrap() };
    std::thread::scope(|scope| {
        scope.spawn(move || spin.call(&mut other, ()).unwrap_err());
        functions.extend(late.chunks(size).filter_map(|bytes| add(&mut guest, &mut room, bytes)));
        check(&guest, &room, start, threaded);
        let _ = functions.last().map(|function| function.call(&mut guest, ()));
        guest.canceller().cancel();
    });

    guest.recover().unwrap();
    for function in functions {
        check(&guest, &room, start, if guest.is_threaded() { threaded } else { lone });
        if let Err(error) = function.call(&mut guest, ()) {
            std::hint::black_box(format!("{error:#}"));
            let Ok(()) = guest.recover() else { return };
        }
    }
});
