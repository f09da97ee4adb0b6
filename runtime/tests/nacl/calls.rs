//! Calls in both directions.

use crate::*;
use halite_runtime::Target;
use halite_runtime::{Argument, Error, Func, Guest, Params, Results};
use std::fmt::Debug;

/// Has the guest pass `value` to an import that returns it.
fn round_trip<T: Params + Results + Copy + PartialEq + Debug>(value: T) {
    on_both_targets(&Config::new().import("host", |_, value: T| Ok(value)), |mut guest| {
        assert_eq!(guest.call::<T, T>("forward", value).unwrap(), value, "{:?}", guest.module().target());
    });
}

#[test]
fn every_kind_of_value_makes_the_round_trip() {
    round_trip(-5_i32);
    round_trip(-5_isize);
    round_trip(0xfedc_ba98_usize);
    round_trip(0x0123_4567_89ab_cdef_u64);
    round_trip(Ptr::<u8>::new(0xf000_0000));
    round_trip(1.1_f32);
    round_trip(1.1_f64);
}

#[test]
fn nacl32_arguments_take_their_own_sizes() {
    let sum = |_: &mut Guest, (a, b, c, d): (i32, i64, f32, f64)| Ok(f64::from(a) + b as f64 + f64::from(c) + d);
    on_nacl32(&Config::new().import("host", sum), |mut guest| {
        // More calls than the x87 stack has room for, if a result were left there.
        for name in ["add_mixed", "forward"].repeat(9) {
            let sum: f64 = guest.call(name, (-1, 1_i64 << 40, 0.5_f32, 0.25)).unwrap();
            assert_eq!(sum, (1_u64 << 40) as f64 - 0.25);
        }
        let identity = guest.module().export("identity_64").unwrap();
        assert_eq!(guest.call_raw(identity, [3, 4].map(Argument::Integer)).unwrap().integers, [3, 4]);
        assert!(matches!(guest.call_raw(identity, [Argument::Float(0)]), Err(Error::Usage(_))));
    });
}

#[test]
fn the_guests_registers_survive_a_nested_call_and_a_service() {
    on_both_targets(&Config::new().import("host", |guest, (): ()| guest.call::<_, u32>("seven", ())), |mut guest| {
        for _ in 0..2 {
            assert_eq!(guest.call::<(), u32>("keeps_registers", ()).unwrap(), 0);
            guest = guest.share().unwrap();
        }
    });
}

#[test]
fn a_callback_works_until_it_is_revoked() {
    on_both_targets(&config(), |mut guest| {
        let callback = guest.callback(|_, x: i32| Ok(x + 1)).unwrap();
        let pointer: Func<i32, i32> = callback.func();
        assert_eq!(pointer.call(&mut guest, 1).unwrap(), 2);
        drop(callback);
        assert!(matches!(pointer.call(&mut guest, 1), Err(Error::BadFunction(_))));
    });
}

#[test]
fn a_guest_may_jump_out_of_a_nested_call() {
    // It goes on to return at once, or to call the host first.
    for argument in [0, 77_u32] {
        let host = move |guest: &mut Guest, given: u32| {
            if given != 77 {
                let stack = guest.read(DATA)?;
                assert!(matches!(guest.call::<_, ()>("jump_out", (argument, stack)), Err(Error::Unwound)));
            }
            Ok(())
        };
        on_both_targets(&Config::new().import("host", host), |mut guest| {
            assert_eq!(guest.call::<_, i32>("call_and_catch", 0).unwrap(), 42);
        });
    }
}

#[test]
fn host_threads_share_a_library_with_threads_of_its_own_making() {
    let source = "#include <errno.h>\nint *own_errno(void) { return &errno; }";
    for target in [Target::Nacl64, Target::Nacl32] {
        let module = common::build("guest.c", source, |build| build.target(target).threads(true));
        let _turn = nacl32_turn();
        let mut first = Instance::new(&module, &Config::new()).unwrap();
        let mut second = first.share().unwrap();
        let theirs = std::thread::spawn(move || second.call::<(), Ptr<i32>>("own_errno", ()).unwrap());
        assert_ne!(first.call::<(), Ptr<i32>>("own_errno", ()).unwrap(), theirs.join().unwrap());
    }
}

#[test]
fn a_reset_leaves_nothing() {
    on_both_targets(&config(), |mut guest| {
        guest.call::<_, ()>("store", (DATA, 5)).unwrap();
        let mutex: i32 = guest.call("service_70", ()).unwrap();
        guest.reset().unwrap();
        assert_eq!(guest.read(DATA).unwrap(), 0);
        assert_eq!(guest.call::<_, i32>("service_71", mutex).unwrap(), -libc::EBADF);
    });
}
