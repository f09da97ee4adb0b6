//! The host's access to a sandbox's memory.

use crate::each_base;
use halite_runtime::{Error, Ptr};

#[test]
fn no_pointer_reaches_outside() {
    each_base(|mut guest| {
        let host = 7_u64;
        let host_address = (&raw const host).addr() as u64;
        let edge = 1 << 32;
        for offset in
            [0, 8, edge - 0x1_0004, edge - 4, edge, edge + 0x2_0000, host_address.wrapping_sub(guest.base()), !0]
        {
            let pointer = Ptr::<u64>::new(offset);
            assert!(matches!(guest.read(pointer), Err(Error::Access { .. })), "{offset:#x}");
            assert!(matches!(guest.write(pointer, 0), Err(Error::Access { .. })));
            assert!(matches!(guest.view(pointer.slice(1)), Err(Error::Access { .. })));
        }
        let buffer = guest.alloc::<u64>(1).unwrap();
        for len in [1 << 28, 1 << 61, usize::MAX] {
            assert!(matches!(guest.read_slice(buffer.ptr().slice(len)), Err(Error::Access { .. })));
            assert!(guest.read(buffer.ptr().at(len)).is_err() && guest.alloc::<[u64; 2]>(len).is_err());
        }
    });
}

#[test]
fn unmapped_and_protected_pages_are_errors() {
    each_base(|mut guest| {
        let start: Ptr<u8> = guest.call("map", 8192).unwrap();
        guest.view_mut(start.slice(8192)).unwrap().fill(b'x');
        assert!(matches!(guest.read_c_string(start, 100), Err(Error::Unterminated { .. })));
        guest.call::<_, i32>("unmap", (start.at(4096), 4096)).unwrap();
        assert!(matches!(guest.read_c_string(start, 9000), Err(Error::Access { .. })));
        assert!(guest.view(start.slice(4097)).is_err() && guest.read_into(start, &mut [0; 4097]).is_err());

        guest.write(start.at(4095), 0).unwrap();
        assert_eq!(guest.read_c_string(start.at(4092), 3).unwrap(), c"xxx");
        assert!(guest.read_c_string(start.at(4092), 2).is_err());
        assert_eq!(guest.read_c_string(start.at(1), 5000).unwrap().as_bytes(), [b'x'; 4094]);
        assert!(matches!(guest.view(start.at(1).cast::<u32>().slice(1)), Err(Error::Usage(_))));

        guest.call::<_, i32>("protect", (start, 4096, libc::PROT_READ)).unwrap();
        let constant: Ptr<u8> = guest.call("get_constant", ()).unwrap();
        assert_eq!(guest.view(constant.slice(8)).unwrap(), b"constant");
        for pointer in [start, constant] {
            assert!(guest.view_mut(pointer.slice(1)).is_err() && guest.write(pointer, 0).is_err());
        }
    });
}

#[test]
fn buffers_are_zeroed_and_freed() {
    each_base(|mut guest| {
        let before = guest.usage();
        for size in [0, 1, 100, 5000, (1 << 20) - 1, 3 << 20] {
            for _ in 0..2 {
                let buffer = guest.alloc::<u8>(size).unwrap();
                assert!(!buffer.ptr().is_null() && guest.usage().allocated >= size as u64);
                assert_eq!(guest.read_slice(buffer.slice()).unwrap(), vec![0; size]);
                guest.view_mut(buffer.slice()).unwrap().fill(0xff);
            }
        }
        assert_eq!(guest.usage(), before);

        // A buffer from before a reset must not free its successor.
        let stale = guest.alloc::<u8>(16).unwrap();
        guest.reset().unwrap();
        let fresh = guest.alloc::<u8>(16).unwrap();
        drop(stale);
        assert_ne!(guest.alloc::<u8>(16).unwrap().ptr(), fresh.ptr());
    });
}

#[test]
fn copies_of_every_short_length_are_exact_and_stop_at_the_last_page() {
    let cage = halite_runtime::Cage::new(1 << 24).unwrap();
    let buffer = cage.alloc::<u8>(1 << 20).unwrap();
    let end = buffer.ptr().at(buffer.len());
    assert!(cage.read(end).is_err());
    for length in 0..300 {
        let text = Vec::from_iter((0..length).map(|index| 1 + (index * 7 + length) as u8 % 255).chain([0]));
        let start = buffer.ptr().at(buffer.len() - text.len());
        cage.write_slice(start, &text).unwrap();
        let mut bytes = vec![9];
        cage.read_onto(start.slice(length), &mut bytes).unwrap();
        cage.read_c_string_onto(start, length, &mut bytes).unwrap();
        assert_eq!(bytes, [&[9], &text[..length], &text].concat());
        assert_eq!(cage.read(buffer.ptr().at(buffer.len() - text.len() - 1)).unwrap(), 0);
        assert!(cage.read_onto(start.slice(length + 2), &mut bytes).is_err());
        assert!(length == 0 || matches!(cage.read_c_string(start, length - 1), Err(Error::Unterminated { .. })));
    }
}
