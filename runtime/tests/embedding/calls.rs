//! Calls in both directions.

use crate::common::trap_kind;
use crate::{GUEST, assert_works, each_base};
use halite_runtime::{Argument, Config, Error, Func, Guest, Instance, Ptr, TrapKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

type Unary = Func<i32, i32>;
type Many = (i64, f64, i32, f32, i64, i64, i64, i64, i8, f64, f64, f64, f64, f64, f64, f64);

/// Counts its drops.
struct Guard(Arc<AtomicU32>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn arguments_travel_in_registers_and_on_the_stack() {
    each_base(|mut guest| {
        let weigh = guest.func::<Many, f64>("weigh").unwrap();
        let many = (1, 2.0, -3, 4.0, 5, 6, 7, 8, -9, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0);
        assert_eq!(weigh.call(&mut guest, many).unwrap(), 196.0);
        let relay = guest.callback(move |guest, many: Many| weigh.call(guest, many)).unwrap();
        assert_eq!(guest.call::<_, f64>("call_many", relay.func()).unwrap(), 196.0);
        assert_eq!(guest.call::<_, (f64, i64)>("split", 2.5).unwrap(), (0.5, 2));

        let (buffer, pattern) = (guest.alloc::<u8>(32).unwrap(), guest.alloc_c_string("%d %.1f").unwrap());
        let arguments = [Argument::from(buffer.ptr()), pattern.ptr().into(), (-4).into(), 0.5.into()];
        let format = guest.module().export("format").unwrap();
        assert_eq!(guest.call_raw(format, arguments).unwrap().integers[0] as i32, 6);
        assert_eq!(guest.read_c_string(buffer.ptr(), 31).unwrap(), c"-4 0.5");
    });
}

#[test]
fn missing_names_are_named() {
    let message = Instance::new(&GUEST, &Config::new()).unwrap_err().to_string();
    assert!(message.contains("imports \"on_start\""), "{message}");
    assert!(matches!(GUEST.func::<(), ()>("absent"), Err(Error::MissingExport(name)) if name == "absent"));
    assert!(matches!(halite_runtime::run(&GUEST, &Config::new()), Err(Error::NotAProgram)));
}

#[test]
fn nesting_has_a_limit_that_the_host_survives() {
    each_base(|mut guest| {
        let own = guest.alloc::<Unary>(1).unwrap();
        let slot = own.ptr();
        let countdown = move |guest: &mut Guest, n: i32| match n {
            0 => Ok(0),
            _ => guest.call("call", (guest.read(slot)?, n - 1)),
        };
        let countdown = guest.callback(countdown).unwrap();
        guest.write(slot, countdown.func()).unwrap();
        assert_eq!(guest.call::<_, i32>("call", (countdown.func(), 50)).unwrap(), 51);
        assert!(matches!(guest.call::<_, i32>("call", (countdown.func(), -1)), Err(Error::Limit("nested calls"))));
    });
}

#[test]
fn a_callback_can_call_another_instance() {
    each_base(|mut guest| {
        let other = std::sync::Mutex::new(Instance::new(&GUEST, &crate::config()).unwrap());
        let callback = guest.callback(move |_, _: i32| {
            let mut other = other.lock().unwrap();
            assert_eq!(trap_kind(other.call::<_, u64>("crash", 0)), TrapKind::MemoryAccess);
            other.reset()?;
            other.call::<_, i32>("bump_local", ())
        });
        assert_eq!(guest.call::<_, i32>("call", (callback.unwrap().leak(), 0)).unwrap(), 7);
        assert_eq!(guest.call::<_, i32>("bump_local", ()).unwrap(), 6);
    });
}

#[test]
fn longjmp_crosses_callbacks_and_runs_their_destructors() {
    each_base(|mut guest| {
        let drops = Arc::new(AtomicU32::new(0));
        let guarded = |inner: Option<Unary>| {
            let drops = drops.clone();
            let body = move |guest: &mut Guest, _: i32| {
                let _guard = Guard(drops.clone());
                let result = match inner {
                    Some(inner) => guest.call::<_, i32>("call", (inner, 0)),
                    None => guest.call("throw", 40),
                };
                assert!(matches!(result, Err(Error::Unwound)));
                assert!(matches!(guest.call::<_, i32>("add", (1, 1)), Err(Error::Unwound)));
                result
            };
            guest.callback(body).unwrap().leak()
        };
        let shallow = guarded(None);
        let deep = guarded(Some(shallow));
        let seen = drops.clone();
        let handler = guest.callback(move |_, thrown: i32| Ok(thrown + seen.load(SeqCst) as i32)).unwrap().leak();

        // The handler's result shows that the destructors ran before it.
        for (body, handler, expected, dropped) in [
            (shallow, Unary::NULL, 40, 1),
            (deep, Unary::NULL, 40, 2),
            (shallow, handler, 42, 1),
            (deep, handler, 43, 2),
        ] {
            assert_eq!(guest.call::<_, i32>("try", (body, handler)).unwrap(), expected);
            assert_eq!(drops.swap(0, SeqCst), dropped);
        }
        assert_works(&mut guest);
    });
}

#[test]
fn a_callbacks_panic_or_error_reaches_the_caller() {
    each_base(|mut guest| {
        let drops = Arc::new(AtomicU32::new(0));
        let counter = drops.clone();
        let inner = guest.callback(|_, _: i32| -> Result<i32, _> { std::panic::resume_unwind(Box::new(17_u8)) });
        let inner = inner.unwrap().leak();
        let outer = guest.callback(move |guest, _: i32| {
            let _guard = Guard(counter.clone());
            guest.call::<_, i32>("call", (inner, 0))
        });
        let outer = outer.unwrap();
        let panic = catch_unwind(AssertUnwindSafe(|| guest.call::<_, i32>("call", (outer.func(), 0)))).unwrap_err();
        assert_eq!((panic.downcast_ref(), drops.load(SeqCst)), (Some(&17_u8), 1));
        assert!(matches!(guest.call::<_, i32>("add", (1, 1)), Err(Error::Poisoned)));

        guest.reset().unwrap();
        let failing = guest.callback(|_, _: i32| Err::<i32, _>(Error::host("no thanks"))).unwrap();
        assert_eq!(guest.call::<_, i32>("call", (failing.func(), 0)).unwrap_err().to_string(), "no thanks");
        assert!(guest.is_poisoned());
    });
}

#[test]
fn function_pointers_are_checked() {
    each_base(|mut guest| {
        let double = guest.callback(|_, value: i32| Ok(2 * value)).unwrap();
        let pointer = double.func();
        assert_eq!(pointer.call(&mut guest, 4).unwrap(), 8);
        let add = guest.module().export("add").unwrap();
        for offset in [pointer.offset(), 0, add + 1, add + (1 << 32), u64::MAX] {
            assert!(matches!(Func::<f64, ()>::at(offset).call(&mut guest, 0.0), Err(Error::BadFunction(_))));
        }

        drop(double);
        let _successor = guest.callback(|_, value: i32| Ok(value)).unwrap();
        let error = guest.call::<_, i32>("call", (pointer, 1)).unwrap_err();
        let trap = error.trap().unwrap();
        assert_eq!((trap.kind(), trap.function().as_deref()), (TrapKind::BadCallback, Some("call")));

        guest.reset().unwrap();
        let all: Vec<_> = std::iter::from_fn(|| guest.callback(|_, value: i32| Ok(value)).ok()).collect();
        assert_eq!(guest.call::<_, i32>("call", (all.last().unwrap().func(), 1)).unwrap(), 2);
        drop(all);
        assert!(guest.callback(|_, (): ()| Ok(Ptr::<u8>::NULL)).is_ok());
    });
}

#[test]
fn an_exception_that_would_cross_a_callback_aborts_the_guest() {
    let source = r#"extern "C" int raise_it() { throw 1; }
                    extern "C" int guard(int (*body)()) { try { return body(); } catch (int) { return -1; } }"#;
    crate::common::at_both_bases(
        &crate::common::build("guest.cpp", source, |build| build),
        &Config::new(),
        |mut guest| {
            let raise = guest.func::<(), i32>("raise_it").unwrap();
            assert_eq!(guest.call::<_, i32>("guard", raise).unwrap(), -1);
            let drops = Arc::new(AtomicU32::new(0));
            let counter = drops.clone();
            let relay = guest.callback(move |guest, (): ()| {
                let _guard = Guard(counter.clone());
                raise.call(guest, ())
            });
            assert_eq!(trap_kind(guest.call::<_, i32>("guard", relay.unwrap().leak())), TrapKind::Abort);
            assert_eq!(drops.load(SeqCst), 1);
        },
    );
}

#[test]
fn a_callback_that_revokes_itself_is_not_called_again() {
    each_base(|mut guest| {
        let own = Arc::new(std::sync::Mutex::new(None));
        let slot = own.clone();
        let once =
            guest.callback(move |_, _: (u64, u64)| Ok(i32::from(slot.lock().unwrap().take().is_some()))).unwrap();
        let pointer = once.func();
        *own.lock().unwrap() = Some(once);
        assert_eq!(trap_kind(guest.call::<_, i32>("call_twice", pointer)), TrapKind::BadCallback);
        assert_eq!(Arc::strong_count(&own), 1);
    });
}
