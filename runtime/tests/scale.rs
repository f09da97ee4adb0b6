//! Many instances, and many uses of one. These count the whole process's resources, so they run
//! in turn, in a process of their own. `HALITE_CYCLES` sets the number of cycles.

mod common;

use common::trap_kind;
use halite_runtime::{Config, Error, Template, TrapKind};

const GUEST: &str = "
    #include <stdlib.h>
    #include <unistd.h>
    static int counter;
    int next(void) { return ++counter; }
    void misbehave(size_t size) {
        int ends[2];
        if (!pipe(ends)) *(volatile char *)8 = *(volatile char *)malloc(size);
    }";

/// The resident pages, mappings, descriptors and threads of the process.
fn resources() -> [usize; 4] {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let count = |path| std::fs::read_dir(path).unwrap().count();
    let resident = read("/proc/self/statm").split(' ').nth(1).unwrap().parse().unwrap();
    [resident, read("/proc/self/maps").lines().count(), count("/proc/self/fd"), count("/proc/self/task")]
}

fn cycles_leak_nothing(template: &Template) {
    let cycle = |round: u32| {
        let mut guest = template.instantiate().unwrap();
        assert_eq!(guest.call::<_, i32>("next", ()).unwrap(), 1);
        guest.alloc::<u8>(100).unwrap().leak();
        guest.handles().insert(vec![1_u8; 1000]).unwrap();
        guest.callback(|_, (): ()| Ok(())).unwrap().leak();
        let size: usize = if round.is_multiple_of(8) { 1 << 20 } else { 100 };
        assert_eq!(trap_kind(guest.call::<_, ()>("misbehave", size)), TrapKind::MemoryAccess);
        guest.reset().unwrap();
    };
    (0..100).for_each(cycle);
    let before = resources();
    (0..std::env::var("HALITE_CYCLES").map_or(20_000, |count| count.parse().unwrap())).for_each(cycle);
    let after = resources();
    println!("resident pages, mappings, descriptors, threads: {before:?}, then {after:?}");
    assert!(after[0] <= before[0] + 32 && after[1..] == before[1..]);
}

fn thousands_live_at_once(template: &Template) {
    let limit: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    let before = resources()[1];
    let mut guests = Vec::with_capacity(10_000);
    guests.extend((0..8000).map(|_| template.instantiate().unwrap()));
    for guest in &mut guests {
        guest.alloc_value(1).unwrap().leak();
        assert_eq!(guest.call::<_, i32>("next", ()).unwrap(), 1);
    }
    assert!(resources()[1] - before <= 8 * 8000 + 100, "an instance takes more than eight mappings");

    if limit > 65_530 {
        return println!("skipped reaching the limit: vm.max_map_count is above its default");
    }
    let error = std::iter::repeat_with(|| template.instantiate().map(|guest| guests.push(guest))).find_map(Result::err);
    let count = guests.len();
    drop(guests);
    println!("{count} instances, then: {error:?}");
    assert!(
        error.is_some_and(|error| matches!(error, Error::MapCount(_)) && error.to_string().contains("max_map_count"))
    );
    assert!(resources()[1] < before + 1000);
}

#[test]
fn instances_scale_and_leak_nothing() {
    // Where huge pages are the default, the kernel fills the heap's gaps in the background, which looks like a leak.
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let template = Template::new(&common::compile(GUEST, &[]), &Config::new()).unwrap();
    cycles_leak_nothing(&template);
    thousands_live_at_once(&template);
}
