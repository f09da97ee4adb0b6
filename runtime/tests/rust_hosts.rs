//! What is particular to a host in Rust: its threads abort the process if they cannot map a signal stack, its
//! thread-locals have destructors, and its panics unwind. `capi/tests/habits` has the habits of all hosts.

mod common;

use common::trap_kind;
use halite_runtime::{Config, Error, Func, Guest, Instance, Module, Template, TrapKind};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::cell::RefCell;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

const SOURCE: &str = "
    #include <pthread.h>
    #include <unistd.h>
    static void *sleep_for_ever(void *unused) { for (;;) pause(); }
    int start_threads(int wanted) {
        int started = 0;
        // Stacks with no guards between them are one mapping, so it is the host's thread that needs more.
        pthread_attr_t small;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 32768), pthread_attr_setguardsize(&small, 0);
        for (pthread_t thread; started < wanted && !pthread_create(&thread, &small, sleep_for_ever, 0);) started++;
        return started;
    }
    int increment(int value) { return value + 1; }
    void spin(void) { for (;;); }
    void call_back(void (*function)(void *)) { function(function); }";

/// The variable that gives a test's own process the path of the module.
const MODULE: &str = "HALITE_TEST_MODULE";

/// Runs this test again in a process of its own, which is where it calls `test`.
fn in_own_process(test: impl FnOnce(Module)) {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
        std::fs::write(&source, SOURCE).unwrap();
        halite_build::Build::new().file(&source).library(true).threads(true).link().unwrap()
    });
    if let Some(path) = std::env::var_os(MODULE) {
        return test(Module::open(path).unwrap());
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &*BYTES).unwrap();
    let mut child = Command::new("timeout");
    child.args(["--signal=KILL", "5m"]).arg(std::env::current_exe().unwrap()).env(MODULE, file.path());
    let output = child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains("1 passed"), "{}\n{stdout}{stderr}", output.status);
}

/// An instance with a short timeout, which even its constructors may miss on a slow machine.
fn hasty(module: &Module) -> Instance {
    let mut timeout = Duration::from_millis(20);
    loop {
        match Instance::new(module, &Config::new().timeout(timeout)) {
            Err(Error::Trap(trap)) if trap.kind() == TrapKind::Timeout => timeout *= 2,
            result => return result.unwrap(),
        }
    }
}

fn check_that_guests_work(module: &Module) {
    assert_eq!(Instance::new(module, &Config::new()).unwrap().call::<_, i32>("increment", 1).unwrap(), 2);
    assert_eq!(trap_kind(hasty(module).call::<_, ()>("spin", ())), TrapKind::Timeout);
}

#[test]
fn a_guest_that_starts_threads_near_the_mapping_limit_gets_an_error() {
    in_own_process(|module| {
        const PAGE: usize = 4096;
        const MOST: usize = 1 << 20;
        let mut guest = Instance::new(&module, &Config::new()).unwrap();
        assert_eq!(guest.call::<_, i32>("start_threads", 1).unwrap(), 1);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the region is new.
        let region = unsafe { libc::mmap(std::ptr::null_mut(), MOST * PAGE, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(region, libc::MAP_FAILED);
        let page = |index: usize| region.wrapping_byte_add(index * PAGE);
        // SAFETY: nothing uses the region. Each readable page splits it in three.
        let is_refused = |&index: &usize| unsafe { libc::mprotect(page(index), PAGE, libc::PROT_READ) != 0 };
        let Some(end) = (1..MOST).step_by(2).find(is_refused) else {
            return println!("skipped: vm.max_map_count is too high to reach");
        };
        // A thread takes several mappings, and each of them is at some point the one too many.
        for spare in 2..24 {
            // SAFETY: as above.
            assert_eq!(unsafe { libc::munmap(page(end - spare), PAGE) }, 0);
            assert!(guest.call::<_, i32>("start_threads", 100).unwrap() < 100);
            // A new thread sets itself up in its own time.
            std::thread::sleep(Duration::from_millis(5));
        }
        // SAFETY: as above. What was given back lies beyond this.
        assert_eq!(unsafe { libc::munmap(region, (end - 24) * PAGE) }, 0);
        guest.reset().unwrap();
        assert_eq!(guest.call::<_, i32>("start_threads", 10).unwrap(), 10);
    });
}

#[test]
fn destructors_of_thread_locals_call_and_drop_instances() {
    struct Kept(Module, Option<Instance>);
    impl Drop for Kept {
        fn drop(&mut self) {
            assert_eq!(self.1.as_mut().unwrap().call::<_, i32>("increment", 1).unwrap(), 2);
            check_that_guests_work(&self.0);
        }
    }
    thread_local!(static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) });

    in_own_process(|module| {
        // It is registered before anything of the runtime's, so it is destroyed after that.
        let keep = move || {
            KEPT.set(Some(Kept(module.clone(), None)));
            let instance = Instance::new(&module, &Config::new()).unwrap();
            KEPT.with_borrow_mut(|kept| kept.as_mut().unwrap().1 = Some(instance));
        };
        std::thread::spawn(keep).join().unwrap();
    });
}

#[test]
fn nested_calls_with_large_frames_stop_before_the_stack_ends() {
    fn call_again(guest: &mut Guest, function: Func<u64, ()>) -> Result<(), Error> {
        let frame = [0_u8; 8 << 10];
        let result = guest.call("call_back", function);
        std::hint::black_box(&frame);
        result
    }
    in_own_process(|module| {
        let mut guest = Instance::new(&module, &Config::new()).unwrap();
        let callback = guest.callback(call_again).unwrap();
        let nest = move || guest.call::<_, ()>("call_back", callback.func());
        let result = std::thread::Builder::new().stack_size(256 << 10).spawn(nest).unwrap().join().unwrap();
        assert!(matches!(result, Err(Error::Limit(_))), "{result:?}");
    });
}

#[test]
fn a_forked_child_drops_a_template_whose_instance_had_threads() {
    in_own_process(|module| {
        let template = Template::new(&module, &Config::new()).unwrap();
        let mut guest = template.instantiate().unwrap();
        let other = guest.share().unwrap();
        assert_eq!(guest.call::<_, i32>("start_threads", 2).unwrap(), 2);
        // SAFETY: the only other thread of the host's waits for this one, and holds no lock.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let verdict = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                assert!(guest.call::<_, i32>("increment", 1).is_err());
                drop((guest, other));
                assert_eq!(template.instantiate().unwrap().call::<_, i32>("start_threads", 2).unwrap(), 2);
                drop(template);
                check_that_guests_work(&module);
            }));
            // SAFETY: this has no preconditions.
            unsafe { libc::_exit(verdict.is_err().into()) };
        }
        let mut status = -1;
        // SAFETY: the status is a local.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        assert_eq!(guest.call::<_, i32>("increment", 1).unwrap(), 2);
    });
}

#[test]
fn instances_use_up_a_limited_address_space_and_the_next_is_an_error() {
    in_own_process(|module| {
        // Slots are reserved in growing batches, and that of the ninth does not fit.
        let limit = Some(15 * halite_verifier::layout::REGION_SIZE);
        setrlimit(Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();
        let mut instances = Vec::new();
        let error = loop {
            match Instance::new(&module, &Config::new()) {
                Ok(instance) => instances.push(instance),
                Err(error) => break error,
            }
        };
        assert!(matches!(error, Error::AddressSpace(_)) && instances.len() > 8, "{}: {error}", instances.len());
    });
}

#[test]
fn a_process_in_which_readable_memory_is_executable_is_refused() {
    in_own_process(|_| {
        // SAFETY: the process is the test's own.
        unsafe { libc::personality(libc::READ_IMPLIES_EXEC as _) };
        let error = Module::open(std::env::var_os(MODULE).unwrap()).unwrap_err();
        assert!(matches!(error, Error::UnfitMachine(_)), "{error}");
    });
}
