//! Traps, timeouts, cancellation and limits.

use crate::common::{at_both_bases, however_slow, trap_kind};
use crate::{GUEST, Start, assert_works, config, each_base, starting};
use halite_runtime::{Canceller, Error, Instance, Ptr, TrapKind};
use std::io::Read;
use std::time::Duration;

#[test]
fn a_trap_has_a_backtrace_with_lines() {
    each_base(|mut guest| {
        let error = guest.call::<_, ()>("give_up", ()).unwrap_err();
        let trap = error.trap().unwrap();
        assert_eq!(trap.kind(), TrapKind::Abort);
        let frame = trap.backtrace().pop().unwrap();
        let line = include_str!("guest.c").lines().position(|line| line.starts_with("void give_up")).unwrap();
        assert_eq!((frame.function.as_deref(), frame.line), (Some("give_up"), Some(line as u32 + 1)), "{trap:#}");
        assert!(frame.file.unwrap().ends_with("guest.c"));

        guest.reset().unwrap();
        assert!(matches!(guest.call::<_, ()>("leave", 3), Err(Error::Exit(3))));
        assert!(guest.is_poisoned());
    });
}

#[test]
fn constructors_can_be_timed_out_and_cancelled() {
    let timed = starting(Start::Spinning).timeout(Duration::from_millis(20));
    assert_eq!(trap_kind(Instance::new(&GUEST, &timed)), TrapKind::Timeout);

    let canceller = Canceller::new();
    let config = config().canceller(&canceller).import("on_start", move |_, (): ()| {
        let canceller = canceller.clone();
        std::thread::spawn(move || canceller.cancel());
        Ok(Start::Spinning as i32)
    });
    assert_eq!(trap_kind(Instance::new(&GUEST, &config)), TrapKind::Cancelled);
}

#[test]
fn cancellation_wins_every_race() {
    each_base(|mut guest| {
        let canceller = guest.canceller();
        for name in ["spin", "block"].repeat(20) {
            std::thread::scope(|scope| {
                scope.spawn(|| canceller.cancel());
                assert_eq!(trap_kind(guest.call::<_, u64>(name, 0)), TrapKind::Cancelled);
            });
            guest.reset().unwrap();
            assert_works(&mut guest);
        }
    });
}

#[test]
fn the_timeout_is_for_each_call() {
    however_slow(|timeout| {
        let mut guest = Instance::new(&GUEST, &config().timeout(timeout)).unwrap();
        assert_works(&mut guest);
        std::thread::sleep(timeout + timeout / 4);
        assert_works(&mut guest);
        assert_eq!(trap_kind(guest.call::<_, u64>("spin", 0)), TrapKind::Timeout);
    });
}

#[test]
fn limits_fail_inside_the_guest() {
    let limited = config().max_memory(8 << 20).max_descriptors(4).max_handles(1).max_mappings(32);
    at_both_bases(&GUEST, &limited, |mut guest| {
        assert!(guest.call::<_, Ptr<u8>>("malloc", 16 << 20).unwrap().is_null());
        assert!(matches!(guest.alloc::<u8>(16 << 20), Err(Error::Limit("memory"))));
        assert_eq!([(); 3].map(|()| guest.call::<_, i32>("open_pipe", ()).unwrap()), [1, 3, -libc::EMFILE]);
        guest.handles().insert(1).unwrap();
        assert!(matches!(guest.handles().insert(2), Err(Error::Limit("handles"))));

        // Hiding pages does not stop them counting, and splitting them up has a limit too.
        let start: u64 = guest.call("map", 4 << 20).unwrap();
        let mut protect =
            |start: u64, size: u64, access| guest.call::<_, i32>("protect", (start, size, access)).unwrap();
        assert_eq!(protect(start, 4 << 20, libc::PROT_NONE), 0);
        assert!((0..32).any(|page| protect(start + page * 8192, 4096, libc::PROT_READ) == -1));
        assert_eq!(guest.call::<_, i32>("unmap", (start, 1 << 20)).unwrap(), 0);
        assert_eq!(guest.call::<_, i64>("map", 4 << 20).unwrap(), -1);
    });
}

#[test]
fn a_guest_has_only_the_descriptors_that_it_is_given() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    at_both_bases(&GUEST, &config().descriptor(7, writer), |mut guest| {
        let text = guest.alloc_c_string("salt").unwrap();
        let results = [0, 1, 2, 7].map(|fd| guest.call::<_, i32>("say", (fd, text.ptr())).unwrap());
        assert_eq!(results, [-libc::EBADF, -libc::EBADF, -libc::EBADF, 0]);
    });
    let mut said = String::new();
    reader.read_to_string(&mut said).unwrap();
    assert_eq!(said, "salt".repeat(4));
}

#[test]
fn instances_exclude_each_other_from_a_locked_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("database");
    std::fs::write(&path, "").unwrap();
    let lock = |guest: &mut Instance| {
        let path = guest.alloc_c_string(path.to_str().unwrap()).unwrap();
        guest.call::<_, i32>("lock_file", path.ptr()).unwrap()
    };
    let [mut first, mut second] = [(); 2].map(|()| Instance::new(&GUEST, &config().dir(directory.path())).unwrap());
    assert_eq!([lock(&mut first), lock(&mut first), lock(&mut second)], [0, 0, libc::EAGAIN]);
    first.reset().unwrap();
    assert_eq!(lock(&mut second), 0);
}
