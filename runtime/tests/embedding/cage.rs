//! The cage on its own.

use halite_runtime::{Cage, CodePtr, Error, Handle, Ptr};
use std::sync::Arc;

#[test]
fn guards_are_reserved_and_named() {
    let cage = Cage::new(Cage::MAX_SIZE).unwrap();
    let buffer = cage.alloc_value(1_u8).unwrap();
    assert!(buffer.ptr().offset() > 1 << 39 && cage.base().is_multiple_of(cage.size()));
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for start in [cage.base() - Cage::GUARD_SIZE, cage.base() + cage.size()] {
        let line = format!("{start:x}-{:x} ---p", start + Cage::GUARD_SIZE);
        assert!(maps.lines().any(|each| each.starts_with(&line) && each.contains("halite-cage-guard")), "{maps}");
    }
    for size in [0, 1 << 19, 3 << 30, 1 << 41] {
        assert!(matches!(Cage::new(size), Err(Error::Usage(_))));
    }
}

#[test]
fn blocks_never_overlap_and_all_space_comes_back() {
    let mut cage = Cage::new(Cage::MIN_SIZE).unwrap();
    let (mut live, mut random) = (Vec::new(), crate::scribble::Random(1));
    for round in 0..20_000_u32 {
        match cage.alloc_slice(&vec![round; random.below(2000) as usize]) {
            Ok(buffer) if random.below(9) != 0 || live.is_empty() => live.push((buffer, round)),
            Ok(_) | Err(Error::Limit("memory")) => {
                let (buffer, round) = live.swap_remove(random.below(live.len() as u64) as usize);
                assert!(cage.view(buffer.slice()).unwrap().iter().all(|&word| word == round));
            }
            Err(error) => panic!("{error}"),
        }
    }
    drop(live);
    assert_eq!(cage.usage().allocated, 0);
    assert!(cage.alloc::<u8>(800 << 10).is_ok() && cage.read(Ptr::<u8>::new(cage.size())).is_err());
}

#[test]
fn only_a_live_handle_of_the_right_type_and_cage_works() {
    let [cage, other] = [(); 2].map(|()| Cage::new(Cage::MIN_SIZE).unwrap());
    let (handles, object) = (cage.handles(), Arc::new(()));
    let foreign = other.handles().insert(object.clone()).unwrap();
    let stale = handles.insert(object.clone()).unwrap();
    handles.remove(stale).unwrap();
    let live = handles.insert(object.clone()).unwrap();
    for handle in [foreign, stale, Handle::new(0), Handle::new(live.bits() ^ 1)] {
        assert!(matches!(handles.get(handle), Err(Error::BadHandle(_))));
    }
    assert!(matches!(handles.remove(Handle::<String>::new(live.bits())), Err(Error::BadHandle(_))));
    assert!(handles.get(live).is_ok());
    drop((cage, other));
    assert_eq!(Arc::strong_count(&object), 1);
}

#[test]
fn only_a_live_function_with_the_right_signature_is_called() {
    let cage = Cage::new(Cage::MIN_SIZE).unwrap();
    let functions = cage.functions();
    let double = functions.insert(|value: i32| 2 * value).unwrap();
    assert_eq!(functions.call(double, 4).unwrap(), 8);
    assert!(functions.call(CodePtr::<i32, i64>::new(double.bits()), 4).is_err());
    functions.revoke(double).unwrap();
    functions.insert(|value: i32| value).unwrap();
    for pointer in [double, CodePtr::new(0), CodePtr::new(!0)] {
        assert!(matches!(functions.call(pointer, 4), Err(Error::BadFunction(_))));
    }
}

#[test]
fn a_bare_cage_has_limits_too() {
    let mut cage = Cage::new(1 << 30).unwrap();
    cage.set_max_memory(8 << 20);
    cage.set_max_handles(1);
    assert!(cage.alloc::<u8>(1 << 20).is_ok() && cage.handles().insert(1).is_ok());
    assert!(matches!(cage.alloc::<u8>(16 << 20), Err(Error::Limit("memory"))));
    assert!(matches!(cage.handles().insert(2), Err(Error::Limit("handles"))));
}
