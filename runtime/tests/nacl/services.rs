//! The service runtime, called at Native Client's numbers.

use crate::common::{however_slow, trap_kind};
use crate::*;
use halite_runtime::{Error, Guest, Params, TrapKind};
use libc::*;
use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

fn service(guest: &mut Guest, number: u32, arguments: impl Params) -> i32 {
    guest.call(&format!("service_{number}"), arguments).unwrap()
}

#[test]
fn reads_and_writes_stay_within_the_grants_and_the_sandbox() {
    let ((input, mut to_guest), (mut from_guest, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    on_both_targets(&config().descriptor(0, input).descriptor(1, output), |mut guest| {
        to_guest.write_all(b"salt").unwrap();
        let end = (guest.size() - 2) as u32;
        assert_eq!(service(&mut guest, 12, (0, 0x2_0000, 4)), -EFAULT);
        assert_eq!(service(&mut guest, 12, (0, DATA, 100)), 4);
        assert_eq!(service(&mut guest, 13, (2, DATA, 4)), -EBADF);
        for outside in [0, end, u32::MAX] {
            assert_eq!(service(&mut guest, 13, (1, outside, 4)), -EFAULT);
        }
        assert_eq!(service(&mut guest, 13, (1, DATA, 4)), 4);
        let mut echo = [0; 4];
        from_guest.read_exact(&mut echo).unwrap();
        assert_eq!(&echo, b"salt");
        assert_eq!([service(&mut guest, 1, ()), service(&mut guest, 60, ())], [0, -ENOSYS]);
        assert!(matches!(guest.call::<_, ()>("service_30", 3), Err(Error::Exit(3))));
    });
}

#[test]
fn memory_comes_in_whole_units_and_never_as_code() {
    let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    on_both_targets(&config().stack_size(68 << 10), |mut guest| {
        let start = service(&mut guest, 20, 0);
        assert_eq!((start, service(&mut guest, 20, start + 5000)), (0x5_0000, start + 5000));
        guest.call::<_, ()>("store", (start + 4996, 1)).unwrap();

        let address = service(&mut guest, 21, (0, 1, access, flags, -1, 0)) as u32;
        assert_eq!(address % 0x1_0000, 0);
        guest.call::<_, ()>("store", (address + 0xfffc, 1)).unwrap();
        assert_eq!(service(&mut guest, 22, (address, 1)), 0);
        assert!(guest.read(Ptr::<u32>::new(u64::from(address) + 0xfffc)).is_err());

        assert_eq!(service(&mut guest, 21, (0, 1, PROT_EXEC, flags, -1, 0)), -EPERM);
        for fixed in [0x1_0000, 0x2_0000, (guest.size() - 0x1_0000) as u32] {
            assert_eq!(service(&mut guest, 21, (fixed, 1, access, flags | MAP_FIXED, -1, 0)), -EPERM);
        }
        let beyond = guest.size() as u32;
        // That wraps around to zero in a sandbox of 4 GiB.
        let error = if beyond == 0 { EPERM } else { ENOMEM };
        assert_eq!(service(&mut guest, 21, (beyond, 1, access, flags | MAP_FIXED, -1, 0)), -error);
    });
}

#[test]
fn the_clock_has_native_clients_layout() {
    on_both_targets(&config(), |mut guest| {
        guest.write(DATA.at(3), 99).unwrap();
        assert_eq!(service(&mut guest, 44, (CLOCK_REALTIME, DATA)), 0);
        let [low, high, nanoseconds, untouched] = guest.read(DATA.cast::<[u32; 4]>()).unwrap();
        let time = Duration::new(u64::from(high) << 32 | u64::from(low), nanoseconds);
        assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().abs_diff(time) < Duration::from_secs(60));
        assert_eq!((untouched, service(&mut guest, 44, (-14, DATA))), (99, -EINVAL));
    });
}

#[test]
fn mutexes_and_conditions_report_their_misuse() {
    on_both_targets(&config(), |mut guest| {
        let guest = &mut *guest;
        let (mutex, condition) = (service(guest, 70, ()), service(guest, 74, ()));
        assert_eq!([73, 72, 72].map(|number| service(guest, number, mutex)), [-EPERM, 0, -EBUSY]);
        assert_eq!(service(guest, 71, condition), -EINVAL);
        // The deadline is the zeros of 1970. The mutex is held again afterwards.
        assert_eq!(service(guest, 79, (condition, mutex, DATA)), -ETIMEDOUT);
        assert_eq!([73, 11, 71].map(|number| service(guest, number, mutex)), [0, 0, -EBADF]);
    });
}

#[test]
fn threads_count_under_a_mutex() {
    on_both_targets(&config(), |mut guest| {
        let (mutex, count) = (service(&mut guest, 70, ()), guest.module().export("count").unwrap() as u32);
        let stacks = guest.alloc::<[u8; 4096]>(4).unwrap();
        assert_eq!(service(&mut guest, 80, (count + 1, stacks.ptr().at(1), mutex, 0)), -EFAULT);
        for index in 1..=4 {
            assert_eq!(service(&mut guest, 80, (count, stacks.ptr().at(index), mutex, 0)), 0);
        }
        let deadline = SystemTime::now() + Duration::from_secs(60);
        while guest.read(DATA).unwrap() < 4000 {
            assert!(SystemTime::now() < deadline && !guest.is_poisoned());
            std::thread::yield_now();
        }
        assert!(guest.is_threaded());
    });
}

#[test]
fn a_timeout_ends_every_kind_of_wait() {
    however_slow(|timeout| {
        on_both_targets(&config().timeout(timeout), |mut guest| {
            for name in ["service_71", "service_75"] {
                let (mutex, condition) = (service(&mut guest, 70, ()), service(&mut guest, 74, ()));
                assert_eq!(service(&mut guest, 71, mutex), 0);
                let arguments = if name == "service_71" { (mutex, 0) } else { (condition, mutex) };
                assert_eq!(trap_kind(guest.call::<_, i32>(name, arguments)), TrapKind::Timeout);
                guest.reset().unwrap();
            }
        });
    });
}
