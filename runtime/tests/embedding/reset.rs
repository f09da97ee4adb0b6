//! Templates, and what a reset leaves.

use crate::common::at_both_bases;
use crate::{GUEST, Start, assert_works, config, start_thread, starting};
use halite_runtime::{Config, Guest, Instance, Ptr, Template};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

type Page = [u64; 512];

/// The pages that an instance starts with or can soon have: the data, the heap and the top.
fn pages(guest: &mut Instance) -> Vec<Ptr<Page>> {
    let data = guest.call::<_, u64>("data_start", ()).unwrap() & !4095;
    let ranges = [data..data + (4 << 20), (1 << 32) - (16 << 20)..1 << 32];
    ranges.into_iter().flat_map(|range| range.step_by(4096)).map(Ptr::new).collect()
}

fn contents(guest: &mut Instance, pages: &[Ptr<Page>]) -> Vec<Option<Page>> {
    let contents: Vec<_> = pages.iter().map(|&page| guest.read(page).ok()).collect();
    // Each instance has its own thread id, which the C library keeps in the low half of a word.
    let id = guest.call::<_, u32>("own_id", ()).unwrap();
    let without_id = |page: Page| page.map(|word| if word as u32 == id { word ^ u64::from(id) } else { word });
    contents.into_iter().map(|page| page.map(without_id)).collect()
}

#[test]
fn nothing_of_the_last_use_is_left() {
    let uses: [fn(&mut Instance); 4] = [
        |_| {},
        |guest| _ = [100_000, 100_000, 1 << 20].map(|size| guest.call::<_, u64>("malloc", size).unwrap()),
        |guest| assert_eq!(start_thread(guest, "block", 0).unwrap(), 0),
        |guest| {
            let table = guest.call::<_, u64>("get_table", ()).unwrap().next_multiple_of(4096);
            assert_eq!(guest.call::<_, i32>("discard", (table, 4096)).unwrap(), 0);
            assert_eq!(guest.read(Ptr::<u64>::new(table)).unwrap(), 0);
            assert_eq!(guest.call::<_, i32>("unmap", (table + 4096, 4096)).unwrap(), 0);
            assert_eq!(guest.call::<_, i32>("protect", (table + 8192, 4096, 0)).unwrap(), 0);
        },
    ];
    for start in [Start::Plainly, Start::FillingTable] {
        at_both_bases(&GUEST, &starting(start).stack_size(1 << 20), |mut guest| {
            let (template, pages) = (guest.template(), pages(&mut guest));
            let mut fresh = template.instantiate().unwrap();
            let (expected, usage) = (contents(&mut fresh, &pages), fresh.usage());
            for (index, dirty) in uses.into_iter().enumerate() {
                guest.reset().unwrap();
                assert_eq!(guest.call::<_, i32>("open_pipe", ()).unwrap(), 1);
                let handle = guest.handles().insert("secret").unwrap();
                dirty(&mut guest);
                pages.iter().for_each(|&page| _ = guest.write(page, [!0; 512]));
                if index % 2 == 0 {
                    guest.reset().unwrap();
                } else {
                    drop(guest);
                    guest = template.instantiate().unwrap();
                }
                assert!(contents(&mut guest, &pages) == expected, "after use {index}");
                assert!(guest.handles().get(handle).is_err() && !guest.is_threaded());
                assert_eq!((guest.usage(), guest.call::<_, i32>("bump_local", ()).unwrap()), (usage, 6));
            }
        });
    }
}

fn is_resident(guest: &Instance, page: Ptr<Page>) -> bool {
    let mut flags = 0;
    // SAFETY: the kernel writes one byte for the one page.
    assert_eq!(unsafe { libc::mincore((guest.base() + page.offset()) as _, 4096, &mut flags) }, 0);
    flags & 1 != 0
}

/// Adds 3 MB to the heap.
fn grow(guest: &mut Instance) {
    (0..30).for_each(|_| _ = guest.call::<_, u64>("malloc", 100_000).unwrap());
}

fn heap_end(guest: &mut Instance) -> Ptr<Page> {
    Ptr::new(guest.call::<_, u64>("heap_end", ()).unwrap().next_multiple_of(4096))
}

#[test]
fn a_reset_keeps_only_the_heap_and_only_when_asked() {
    at_both_bases(&GUEST, &config(), |mut guest| {
        let heap = heap_end(&mut guest);
        let use_and_keep = |guest: &mut Instance| {
            grow(guest);
            guest.write(heap.at(400), [1; 512]).unwrap();
            guest.reset_keeping(u64::MAX).unwrap();
        };
        use_and_keep(&mut guest);
        guest.reset_keeping(u64::MAX).unwrap();
        grow(&mut guest);
        assert!(is_resident(&guest, heap.at(400)), "the heap has grown into what was kept");
        guest.reset_keeping(u64::MAX).unwrap();
        guest.reset().unwrap();
        assert!(!is_resident(&guest, heap.at(400)));

        // Each island would stay one of the kernel's mappings, of which no limit knows.
        use_and_keep(&mut guest);
        let islands = [100, 102, 5000].map(|index| heap.at(index));
        for island in islands {
            assert_eq!(guest.call::<_, u64>("map_fixed", (island.offset(), 4096)).unwrap(), island.offset());
            guest.write(island, [1; 512]).unwrap();
        }
        guest.reset_keeping(u64::MAX).unwrap();
        assert!(!islands.into_iter().chain([heap.at(400)]).any(|page| is_resident(&guest, page)));
    });
}

#[test]
fn pages_that_a_reset_keeps_are_in_memory_and_hold_zeros() {
    const KEPT: u64 = 1 << 20;
    at_both_bases(&GUEST, &config().stack_size(4 << 20), |mut guest| {
        let (pages, usage) = (pages(&mut guest), guest.usage());
        let heap = heap_end(&mut guest);
        guest.reset().unwrap();
        let before = contents(&mut guest, &pages);
        grow(&mut guest);
        let grown = contents(&mut guest, &pages);
        for kept in [KEPT, 5000, u64::MAX] {
            pages.iter().for_each(|&page| _ = guest.write(page, [!0; 512]));
            guest.reset_keeping(kept).unwrap();
            let resident = [heap.at(100), heap.at(400)].map(|page| is_resident(&guest, page));
            assert_eq!((resident, guest.usage()), ([kept >= KEPT, kept > KEPT], usage));
            assert!(contents(&mut guest, &pages) == before, "after keeping {kept}");
            grow(&mut guest);
            assert!(contents(&mut guest, &pages) == grown, "after keeping {kept} and growing");
        }
    });
}

fn counting(start: Start) -> (Config, Arc<AtomicU32>) {
    let runs = Arc::new(AtomicU32::new(0));
    let counter = runs.clone();
    let on_start = move |_: &mut _, (): ()| {
        counter.fetch_add(1, SeqCst);
        Ok(start as i32)
    };
    (Config::new().import("on_start", on_start), runs)
}

#[test]
fn constructors_run_once_unless_an_image_cannot_hold_their_work() {
    for (start, expected) in [(Start::Plainly, 1), (Start::WithThread, 5)] {
        let (config, runs) = counting(start);
        let template = Template::new(&GUEST, &config).unwrap();
        for mut guest in [(); 2].map(|()| template.instantiate().unwrap()) {
            guest.reset().unwrap();
            let greeting = guest.call("get_greeting", ()).unwrap();
            assert_eq!(guest.read_c_string(greeting, 9).unwrap(), c"hello");
        }
        assert_eq!(runs.load(SeqCst), expected);
    }
}

#[test]
fn constructors_run_again_if_they_leave_host_state() {
    let ways: [fn(&mut Guest) -> halite_runtime::Result<()>; 4] = [
        |guest| guest.alloc::<u8>(1).map(|buffer| _ = buffer.leak()),
        |guest| guest.handles().insert(0).map(drop),
        |guest| guest.functions().insert(|(): ()| ()).map(drop),
        |guest| guest.callback(|_, (): ()| Ok(())).map(|callback| _ = callback.leak()),
    ];
    for leave_state in ways {
        let runs = Arc::new(AtomicU32::new(0));
        let counter = runs.clone();
        let config = Config::new().import("on_start", move |guest, (): ()| {
            counter.fetch_add(1, SeqCst);
            leave_state(guest).map(|()| Start::Plainly as i32)
        });
        Instance::new(&GUEST, &config).unwrap().reset().unwrap();
        assert_eq!(runs.load(SeqCst), 2);
    }
}

#[test]
fn data_belongs_to_one_instance_until_its_reset() {
    let template = Template::new(&GUEST, &config()).unwrap();
    for (number, mut guest) in (10..).zip([(); 2].map(|()| template.instantiate().unwrap())) {
        guest.set_data::<i32>(number);
        let own_number = guest.callback(|guest, _: i32| Ok(*guest.data::<i32>()?)).unwrap();
        assert_eq!(guest.call::<_, i32>("call", (own_number.func(), 0)).unwrap(), number + 1);
        assert!(guest.data::<u8>().is_err());
        guest.reset().unwrap();
        assert!(guest.data::<i32>().is_err());
    }
}

#[test]
fn an_old_canceller_does_not_reach_the_next_tenant() {
    let template = Template::new(&GUEST, &config()).unwrap();
    let first = template.instantiate().unwrap();
    let (canceller, base) = (first.canceller(), first.base());
    drop(first);
    let mut second = template.instantiate().unwrap();
    assert_eq!(second.base(), base);
    canceller.cancel();
    assert_works(&mut second);
}

/// Linux would read the module's file again, and zeros would be a wrong answer.
#[test]
fn initialised_data_cannot_be_discarded() {
    let mut guest = Instance::new(&GUEST, &crate::config()).unwrap();
    let page = guest.call::<_, u64>("get_initialised", ()).unwrap().next_multiple_of(4096);
    assert_eq!(guest.call::<_, i32>("discard", (page, 4096)).unwrap(), -1);
    assert_eq!(guest.read(Ptr::<u8>::new(page)).unwrap(), 7);
}
