//! Templates from between two calls.

use crate::requests::{copy, variable};
use crate::{GUEST, config, each_base, start_thread};
use halite_runtime::{Error, Instance, Ptr};
use libc::{O_RDONLY, O_RDWR, PROT_NONE, PROT_READ, PROT_WRITE};

fn open(guest: &mut Instance, path: impl AsRef<std::path::Path>, flags: i32) -> i32 {
    let path = guest.alloc_c_string(path.as_ref().to_str().unwrap()).unwrap();
    guest.call("open_file", (path.ptr(), flags)).unwrap()
}

#[test]
fn instances_start_where_the_snapshot_was_taken() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("font"), "abc").unwrap();
    each_base(|mut first| {
        first.grant_dir_read_only(directory.path()).unwrap();
        first.put_file("/tmp/kept", "123").unwrap();
        first.set_env("MODE", "warm").unwrap();
        let files = [open(&mut first, directory.path().join("font"), O_RDONLY), open(&mut first, "/tmp/kept", O_RDWR)];
        let read = |guest: &mut Instance| files.map(|file| guest.call::<_, i32>("read_byte", file).unwrap() as u8);
        assert_eq!((read(&mut first), first.call::<i64, i64>("accumulate", 40).unwrap()), (*b"a1", 40));
        let buffer = Ptr::<u32>::new(first.alloc_value(7_u32).unwrap().leak().ptr().offset());
        let double = first.callback(|_, value: i32| Ok(2 * value)).unwrap().leak().offset();
        let template = first.snapshot().unwrap();
        assert_eq!(read(&mut first), *b"b2");
        drop(first);

        let mut guests = [template.instantiate().unwrap(), template.instantiate().unwrap()];
        for index in [0, 1, 0] {
            let guest = &mut guests[index];
            assert_eq!((read(guest), guest.call::<i64, i64>("accumulate", 2).unwrap()), (*b"b2", 42));
            assert_ne!(guest.alloc_value(8_u32).unwrap().ptr().offset(), buffer.offset());
            assert_eq!((guest.read(buffer).unwrap(), variable(guest, "MODE").unwrap()), (7, "warm".into()));
            assert_eq!(guest.call::<_, i32>("call", (double, 5)).unwrap(), 11);
            assert_eq!(
                (copy(guest, "/tmp/kept", "/tmp/new"), guest.take_file("/tmp/new").unwrap()),
                (0, b"123".into())
            );
            assert_eq!(copy(guest, "/dev/null", "/tmp/kept"), 0);
            guest.write(buffer, 9).unwrap();
            guest.reset().unwrap();
        }
        let random = guests.map(|mut guest| guest.call::<(), u64>("random_word", ()).unwrap());
        assert_ne!(random[0], random[1]);
    });
}

#[test]
fn protected_pages_are_copied_and_put_back() {
    // The larger size is mapped from the snapshot, and the smaller one is copied.
    for (size, access) in [(4096, PROT_READ), (4096, PROT_NONE), (2 << 20, PROT_READ), (2 << 20, PROT_NONE)] {
        let mut first = Instance::new(&GUEST, &config()).unwrap();
        let pages = Ptr::<u8>::new(first.call::<usize, u64>("map", size).unwrap());
        let protect =
            |guest: &mut Instance, access: i32| guest.call::<_, i32>("protect", (pages, size, access)).unwrap();
        first.write_slice(pages, &vec![5; size]).unwrap();
        protect(&mut first, access);
        let mut guest = first.snapshot().unwrap().instantiate().unwrap();
        for _ in 0..2 {
            assert!(guest.write(pages, 6).is_err() && guest.read(pages).is_ok() == (access == PROT_READ));
            protect(&mut guest, PROT_READ | PROT_WRITE);
            assert_eq!(guest.read_slice(pages.slice(size)).unwrap(), vec![5; size]);
            guest.write(pages, 6).unwrap();
            protect(&mut guest, access);
            guest.reset().unwrap();
        }
    }
}

#[test]
fn what_cannot_be_copied_is_an_error_that_names_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    std::fs::write(&path, "").unwrap();
    type Spoil<'a> = &'a dyn Fn(&mut Instance);
    let cases: [(&str, Spoil); 5] = [
        ("more than one thread", &|guest| _ = start_thread(guest, "block", 0).unwrap()),
        ("a pipe", &|guest| _ = guest.call::<(), i32>("open_pipe", ()).unwrap()),
        ("open for writing", &|guest| _ = open(guest, &path, O_RDWR)),
        ("a timer", &|guest| _ = guest.call::<u32, u32>("set_alarm", 1000).unwrap()),
        ("handles or data", &|guest| guest.set_data(1)),
    ];
    let mut guest = Instance::new(&GUEST, &config().dir(directory.path())).unwrap();
    for (reason, spoil) in cases {
        spoil(&mut guest);
        assert!(matches!(guest.snapshot(), Err(Error::Uncopyable(text)) if text.contains(reason)), "{reason}");
        guest.reset().unwrap();
    }
    // A thread that has ended is no obstacle.
    let routine = guest.callback(|_, value: u64| Ok(value)).unwrap();
    assert_eq!(guest.call::<_, i32>("call_on_thread", routine.func()).unwrap(), 20);
    crate::assert_works(&mut guest.snapshot().unwrap().instantiate().unwrap());
}
