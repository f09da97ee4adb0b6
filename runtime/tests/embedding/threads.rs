//! Guest threads, and host threads that share an instance.

use crate::common::{at_both_bases, trap_kind};
use crate::{GUEST, assert_works, config, each_base, start_thread};
use halite_runtime::{Error, Instance, Ptr, TrapKind};

#[test]
fn host_threads_share_memory_but_not_thread_locals() {
    each_base(|mut guest| {
        let others = [(); 3].map(|()| guest.share().unwrap());
        assert!(matches!(guest.reset(), Err(Error::Usage(_))));
        assert!(matches!(guest.view(Ptr::<u8>::NULL.slice(0)), Err(Error::Usage(_))));
        let work = |mut own: Instance| {
            for count in 1..=1000 {
                own.call::<_, i64>("accumulate", 1).unwrap();
                assert_eq!(own.call::<_, i32>("bump_local", ()).unwrap(), 5 + count);
            }
        };
        std::thread::scope(|scope| others.into_iter().for_each(|other| _ = scope.spawn(move || work(other))));
        assert_eq!(guest.call::<_, i64>("accumulate", 0).unwrap(), 3000);
        assert_eq!(guest.call::<_, i32>("bump_local", ()).unwrap(), 6);

        // Threads are reused, so sharing can go on for ever.
        let committed = guest.usage().committed;
        (0..300).for_each(|_| assert_works(&mut guest.share().unwrap()));
        assert_eq!(guest.usage().committed, committed);
        guest.reset().unwrap();
        assert!(!guest.is_threaded());
    });
}

#[test]
fn a_guest_thread_calls_back_and_is_called_again() {
    each_base(|mut guest| {
        assert_eq!(guest.call::<_, i32>("bump_local", ()).unwrap(), 6);
        let routine =
            guest.callback(|guest, value: i64| Ok(value + i64::from(guest.call::<_, i32>("bump_local", ())?)));
        assert_eq!(guest.call::<_, i32>("call_on_thread", routine.unwrap().leak()).unwrap(), 26);
        assert_eq!(guest.call::<_, i32>("bump_local", ()).unwrap(), 7);
    });
}

#[test]
fn a_trap_in_one_thread_ends_them_all() {
    each_base(|mut guest| {
        let mut other = guest.share().unwrap();
        for routine in ["spin", "block"] {
            assert_eq!(start_thread(&mut guest, routine, 0).unwrap(), 0);
        }
        let spinner = std::thread::spawn(move || trap_kind(other.call::<_, u64>("spin", 0)));
        let error = start_thread(&mut guest, "crash", 0).and_then(|_| guest.call::<_, u64>("block", 0)).unwrap_err();
        assert_eq!(error.trap().unwrap().function().as_deref(), Some("crash"));
        assert_eq!(spinner.join().unwrap(), TrapKind::MemoryAccess);
        guest.reset().unwrap();
        assert_works(&mut guest);
    });
}

#[test]
fn the_limit_on_threads_covers_both_kinds() {
    at_both_bases(&GUEST, &config().max_threads(3), |mut guest| {
        let nothing = guest.callback(|_, _: u64| Ok(0)).unwrap();
        let _other = guest.share().unwrap();
        (0..50).for_each(|_| assert_eq!(guest.call::<_, i32>("call_on_thread", nothing.func()).unwrap(), 0));
        assert_eq!([(); 2].map(|()| start_thread(&mut guest, "block", 0).unwrap()), [0, libc::EAGAIN]);
        assert!(matches!(guest.share(), Err(Error::Limit("threads"))));
    });
}

#[test]
fn a_library_without_a_c_library_has_thread_locals_too() {
    let source = "static __thread int local = 5; int bump(void) { return ++local; }";
    let module = crate::common::build("guest.c", source, |build| build.c_library(false));
    at_both_bases(&module, &config(), |mut guest| {
        let bump = |guest: &mut Instance| guest.call::<_, i32>("bump", ()).unwrap();
        assert_eq!(bump(&mut guest), 6);
        let mut other = guest.share().unwrap();
        assert_eq!([bump(&mut other), bump(&mut guest), bump(&mut other)], [6, 7, 7]);
    });
}
