//! Calls as futures, and host functions that await.

use crate::common::trap_kind;
use crate::{GUEST, assert_works, config, each_base};
use halite_runtime::{Budget, Callback, Error, Instance, TrapKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls `future` on a new thread each time. Returns its result and how often it was pending.
fn hop<T: Send>(future: impl Future<Output = T> + Send) -> (T, usize) {
    let mut future = std::pin::pin!(future);
    let mut poll = || std::thread::scope(|scope| scope.spawn(|| poll_once(future.as_mut())).join().unwrap());
    (0..).find_map(|count| if let Poll::Ready(result) = poll() { Some((result, count)) } else { None }).unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// Is pending once.
async fn step_aside() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// A callback that never ends, and holds a clone of `witness` meanwhile.
fn endless(guest: &Instance, witness: &Arc<()>) -> Callback<i32, i32> {
    let witness = Arc::downgrade(witness);
    let callback = guest.callback_async(move |_, _: i32| {
        let held = witness.upgrade();
        Box::pin(async move { (std::future::pending().await, held).0 })
    });
    callback.unwrap()
}

#[test]
fn a_host_function_awaits_and_the_call_goes_on_on_another_thread() {
    each_base(|mut guest| {
        let inner =
            guest.callback_async(|_, value: i32| Box::pin(async move { Ok((step_aside().await, 2 * value).1) }));
        let inner = inner.unwrap().leak();
        let outer = guest.callback_async(move |guest, value: i32| {
            Box::pin(async move {
                step_aside().await;
                let local: i32 = guest.call("bump_local", ())?;
                Ok(guest.call_async::<_, i32>("call", (inner, value)).await? + local)
            })
        });
        let outer = outer.unwrap();
        let (result, waits) = hop(guest.call_async::<_, i32>("call", (outer.func(), 10)));
        assert!(result.unwrap() == 21 + 6 + 1 && waits >= 2);
        assert_works(&mut guest);
    });
}

#[test]
fn a_long_computation_yields_and_keeps_every_register() {
    each_base(|mut guest| {
        let (mut rounds, mut waits) = (100_000_u64, 0);
        while waits < 3 {
            let expected: f64 = guest.call("compute", rounds).unwrap();
            let (result, count) = hop(guest.call_async::<_, f64>("compute", rounds));
            assert_eq!(result.unwrap(), expected);
            (rounds, waits) = (2 * rounds, count);
        }
    });
}

#[test]
fn a_guest_yields_while_it_is_blocked_or_only_calls_the_host() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    assert!(poll_once(std::pin::pin!(guest.call_async::<u64, u64>("block", 0))).is_pending());
    guest.reset().unwrap();
    let slow = guest.callback(|_, (): ()| Ok((std::thread::sleep(Duration::from_millis(1)), 0).1)).unwrap();
    assert!(poll_once(std::pin::pin!(guest.call_async::<_, i32>("call_until_true", slow.func()))).is_pending());
}

#[test]
fn dropping_the_future_stops_the_guest_and_runs_the_hosts_destructors() {
    let (mut guest, witness) = (Instance::new(&GUEST, &config()).unwrap(), Arc::new(()));
    drop(guest.call_async::<u64, u64>("spin", 0));
    assert_works(&mut guest);

    let callback = endless(&guest, &witness);
    let mut call = Box::pin(guest.call_async::<_, i32>("call", (callback.func(), 0)));
    while Arc::strong_count(&witness) == 1 {
        assert!(poll_once(call.as_mut()).is_pending());
    }
    drop(call);
    assert!(Arc::strong_count(&witness) == 1 && guest.is_poisoned());

    guest.reset().unwrap();
    assert!(poll_once(std::pin::pin!(guest.call_async::<u64, u64>("spin", 0))).is_pending());
    assert!(guest.is_poisoned());
    guest.reset().unwrap();
    assert_works(&mut guest);
}

#[test]
fn forgetting_the_future_poisons_the_instance() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    let mut call = Box::pin(guest.call_async::<u64, u64>("spin", 0));
    assert!(poll_once(call.as_mut()).is_pending());
    std::mem::forget(call);
    assert!(matches!(guest.call::<_, i32>("add", (1, 2)), Err(Error::Poisoned)));
    guest.reset().unwrap();
    assert_eq!(block_on(guest.call_async::<_, i32>("add", (1, 2))).unwrap(), 3);
}

#[test]
fn the_callbacks_of_a_forgotten_call_do_not_reach_the_next_instance() {
    let template = Instance::new(&GUEST, &config()).unwrap().template();
    let (mut first, calls) = (template.instantiate().unwrap(), Arc::new(AtomicU32::new(0)));
    let counter = calls.clone();
    let old = first.callback(move |_, (): ()| Ok((counter.fetch_add(1, Relaxed), 0).1)).unwrap().leak();
    let mut call = Box::pin(first.call_async::<_, ()>("call_until_true", old));
    while calls.load(Relaxed) == 0 {
        assert!(poll_once(call.as_mut()).is_pending());
    }
    std::mem::forget(call);
    let base = first.base();
    drop(first);

    let mut second = template.instantiate().unwrap();
    let new = second.callback(|_, (): ()| Ok(21)).unwrap();
    assert_eq!((second.base(), new.func().offset()), (base, old.offset()));
    assert_eq!(second.call::<_, i32>("call_twice", new.func()).unwrap(), 42);
}

#[test]
fn a_timeout_a_budget_and_a_canceller_each_wake_a_call_that_awaits() {
    let (soon, witness) = (Duration::from_millis(20), Arc::new(()));
    let wait = |guest: &mut Instance| {
        let callback = endless(guest, &witness);
        trap_kind(block_on(guest.call_async::<_, i32>("call", (callback.func(), 0))))
    };
    let mut hasty = (1..1000).find_map(|tries| Instance::new(&GUEST, &config().timeout(tries * soon)).ok()).unwrap();
    assert_eq!(wait(&mut hasty), TrapKind::Timeout);

    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    guest.set_budget(Budget::new().wall(soon)).unwrap();
    assert_eq!(wait(&mut guest), TrapKind::Timeout);
    guest.reset().unwrap();
    guest.set_budget(Budget::new().processor(soon)).unwrap();
    assert_eq!(trap_kind(hop(guest.call_async::<u64, u64>("spin", 0)).0), TrapKind::Timeout);

    guest.reset().unwrap();
    let canceller = guest.canceller();
    std::thread::spawn(move || (std::thread::sleep(soon), canceller.cancel()));
    assert_eq!((wait(&mut guest), Arc::strong_count(&witness)), (TrapKind::Cancelled, 1));
}

#[test]
fn nothing_suspends_under_a_synchronous_call_or_host_function() {
    let (mut guest, witness) = (Instance::new(&GUEST, &config()).unwrap(), Arc::new(()));
    let callback = endless(&guest, &witness);
    assert!(matches!(guest.call::<_, i32>("call", (callback.func(), 0)), Err(Error::Usage(_))));

    guest.reset().unwrap();
    let inner = endless(&guest, &witness).leak();
    let outer = guest.callback(move |guest, _: i32| {
        let thread = std::thread::current().id();
        guest.call::<u64, f64>("compute", 3_000_000)?;
        assert_eq!(std::thread::current().id(), thread);
        guest.call::<_, i32>("call", (inner, 0))
    });
    let outer = outer.unwrap();
    assert!(matches!(hop(guest.call_async::<_, i32>("call", (outer.func(), 0))).0, Err(Error::Usage(_))));
}

#[test]
fn a_panic_in_a_host_function_reaches_whoever_polls() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    let callback = guest.callback_async::<i32, i32>(|_, _| {
        Box::pin(async {
            step_aside().await;
            panic!("on purpose")
        })
    });
    let callback = callback.unwrap();
    let call = std::panic::AssertUnwindSafe(|| block_on(guest.call_async::<_, i32>("call", (callback.func(), 0))));
    assert_eq!(std::panic::catch_unwind(call).unwrap_err().downcast_ref(), Some(&"on purpose"));
    guest.reset().unwrap();
    assert_works(&mut guest);
}
