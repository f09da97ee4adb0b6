//! What each instance has for itself: streams, files, grants, environment and budget.

use crate::common::trap_kind;
use crate::{GUEST, assert_works, config, each_base, start_thread};
use halite_runtime::{Budget, Error, Instance, Module, Program, Ptr, Template, TrapKind};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Has the guest copy the file `from` to `to`, and returns the error number.
pub fn copy(guest: &mut Instance, from: &str, to: &str) -> i32 {
    let [from, to] = [from, to].map(|path| guest.alloc_c_string(path).unwrap());
    guest.call("copy_file", (from.ptr(), to.ptr())).unwrap()
}

pub fn variable(guest: &mut Instance, name: &str) -> Option<String> {
    let name = guest.alloc_c_string(name).unwrap();
    let value: Ptr<u8> = guest.call("get_variable", name.ptr()).unwrap();
    (!value.is_null()).then(|| guest.read_c_string(value, 100).unwrap().into_string().unwrap())
}

#[test]
fn streams_are_bytes_in_memory_up_to_a_limit() {
    each_base(|mut guest| {
        guest.set_stdin("twelve bytes").unwrap();
        guest.capture(1, 20).unwrap();
        guest.call::<(), ()>("echo", ()).unwrap();
        let output = guest.take_output(1).unwrap();
        assert_eq!((&output.bytes[..], output.is_truncated), (&b"twelve bytes"[..], false));

        guest.set_stdin([b'x'; 30]).unwrap();
        guest.call::<(), ()>("echo", ()).unwrap();
        let output = guest.take_output(1).unwrap();
        assert_eq!((output.bytes, output.is_truncated), (vec![b'x'; 20], true));
        assert!(matches!(guest.take_output(2), Err(Error::Usage(_))));
    });
}

#[test]
fn nothing_of_one_request_reaches_the_next() {
    let (directory, mut file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    file.write_all(b"XYZ").unwrap();
    let granted = directory.path().join("out").into_os_string().into_string().unwrap();
    let template = Template::new(&GUEST, &config().descriptor(3, file.reopen().unwrap()).env("KEPT", "yes")).unwrap();
    for _ in 0..2 {
        let mut guest = template.instantiate().unwrap();
        assert_eq!(guest.call::<_, i32>("read_byte", 3).unwrap(), b'X'.into());
        assert_eq!(guest.call::<_, i32>("read_byte", 4).unwrap(), -libc::EBADF);
        assert_eq!((variable(&mut guest, "OWN"), guest.files()), (None, vec![]));
        guest.put_file("/in/a file", "text").unwrap();
        assert_eq!(copy(&mut guest, "/in/a file", &granted), libc::ENOENT);

        guest.set_descriptor(4, file.reopen().unwrap()).unwrap();
        guest.set_env("OWN", "mine").unwrap();
        guest.grant_dir(directory.path()).unwrap();
        assert_eq!(guest.call::<_, i32>("read_byte", 4).unwrap(), b'X'.into());
        assert_eq!(["OWN", "KEPT"].map(|name| variable(&mut guest, name).unwrap()), ["mine", "yes"]);
        assert_eq!([&granted, "/tmp/copy"].map(|to| copy(&mut guest, "/in/a file", to)), [0, 0]);
        assert_eq!(guest.files(), ["/in/a file", "/tmp/copy"].map(PathBuf::from));
        assert_eq!([guest.take_file("/tmp/copy").unwrap(), std::fs::read(&granted).unwrap()], [b"text"; 2]);
    }
}

#[test]
fn a_bad_path_for_a_file_in_memory_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let mut guest = Instance::new(&GUEST, &config().dir_read_only(directory.path()).max_memory(8 << 20)).unwrap();
    let message = |error: Error| error.to_string();
    assert!(message(guest.put_file("relative", "").unwrap_err()).contains("must be absolute"));
    assert!(message(guest.put_file(directory.path().join("x"), "").unwrap_err()).contains("a granted directory"));
    assert!(message(guest.take_file("/tmp/missing").unwrap_err()).contains("\"/tmp/missing\""));
    assert!(message(guest.take_file("/tmp").unwrap_err()).contains("Is a directory"));
    assert!(matches!(guest.put_file("/tmp/large", vec![0; 8 << 20]), Err(Error::Limit("memory"))));
    assert!(matches!(guest.grant_dir(directory.path().join("..")), Err(Error::Grant { .. })));
    // The guest cannot write where the host would never look.
    guest.put_file("/tmp/small", "x").unwrap();
    assert_eq!(copy(&mut guest, "/tmp/small", "/elsewhere"), libc::ENOENT);
}

#[test]
fn a_budget_covers_all_the_calls_of_a_request() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    assert!(matches!(guest.spent(), Err(Error::Usage(_))));
    let limit = Duration::from_millis(30);
    guest.set_budget(Budget::new().processor(limit)).unwrap();
    let failure = std::iter::repeat_with(|| guest.call::<_, i32>("add", (1, 2))).find(Result::is_err).unwrap();
    assert!(trap_kind(failure) == TrapKind::Timeout && guest.spent().unwrap().processor >= limit);

    // Time between calls costs no processor, but the guest's own threads do.
    guest.reset().unwrap();
    guest.set_budget(Budget::new().processor(Duration::from_secs(60))).unwrap();
    std::thread::sleep(limit);
    let spent = guest.spent().unwrap();
    assert!(spent.wall >= limit && spent.processor.is_zero(), "{spent:?}");
    guest.set_budget(Budget::new().processor(limit)).unwrap();
    assert_eq!(
        trap_kind(start_thread(&mut guest, "spin", 0).and_then(|_| guest.call::<u64, u64>("block", 0))),
        TrapKind::Timeout
    );

    guest.reset().unwrap();
    guest.set_budget(Budget::new().wall(limit)).unwrap();
    assert_eq!(trap_kind(guest.call::<u64, u64>("block", 0)), TrapKind::Timeout);
    guest.reset().unwrap();
    std::thread::sleep(2 * limit);
    assert_works(&mut guest);
}

#[test]
fn the_clocks_of_processor_time_count_only_the_guest() {
    let own_time = || {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    };
    let burn = move |nanoseconds| {
        let end = own_time() + nanoseconds;
        while own_time() < end {}
    };
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    for clock in [libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID] {
        let busy = guest.callback(move |_, _: i32| Ok((burn(20_000_000), 0).1)).unwrap();
        // What the host's thread has used in the guest's calls, which its clocks cannot exceed.
        let (mut in_calls, mut shown) = (0, 0);
        for round in 0..3 {
            let start = own_time();
            shown = guest.call("processor_time", clock).unwrap();
            guest.call::<_, i32>("call", (busy.func(), round)).unwrap();
            in_calls += own_time() - start;
            burn(50_000_000);
        }
        assert!((40_000_000..in_calls).contains(&shown), "{shown} of {in_calls}");
        guest.reset().unwrap();
    }

    let buffer = guest.alloc::<[u64; 18]>(1).unwrap();
    assert!(guest.call::<_, i64>("usage", buffer.ptr()).unwrap() > 0);
    let (usage, peak) = (guest.read(buffer.ptr()).unwrap(), guest.usage().committed >> 10);
    assert!((1..=2 * peak).contains(&usage[4]) && usage[5..] == [0; 13], "{usage:?}");
}

#[test]
fn a_file_is_taken_with_what_waits_in_its_stream() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    let path = guest.alloc_c_string("/tmp/log").unwrap();
    guest.call::<_, ()>("write_without_closing", path.ptr()).unwrap();
    assert_eq!(guest.take_file("/tmp/log").unwrap(), b"unfinished");
}

#[test]
fn the_peak_of_memory_counts_mappings_and_files() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    guest.set_budget(Budget::new()).unwrap();
    let before = guest.spent().unwrap().peak_memory;
    let mapping: Ptr<u8> = guest.call("map", 8 << 20).unwrap();
    guest.put_file("/tmp/file", vec![1; 4 << 20]).unwrap();
    guest.call::<_, i32>("unmap", (mapping, 8 << 20)).unwrap();
    guest.take_file("/tmp/file").unwrap();
    assert_eq!((guest.spent().unwrap().peak_memory - before) >> 20, 12);
    assert_eq!((guest.usage().committed - before) >> 20, 0);
}

#[test]
fn a_failed_assertion_explains_itself() {
    let mut guest = Instance::new(&GUEST, &config()).unwrap();
    let error = guest.call::<i32, ()>("insist", 0).unwrap_err();
    assert!(error.to_string().ends_with("insist: Assertion `value != 0' failed."), "{error}");
    guest.reset().unwrap();
    assert_eq!(guest.call::<(), ()>("give_up", ()).unwrap_err().trap().unwrap().stderr(), b"");
}

#[test]
fn the_trace_can_go_to_the_host() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let kept = lines.clone();
    let mut guest =
        Instance::new(&GUEST, &config().trace_to(move |line| kept.lock().unwrap().push(line.to_owned()))).unwrap();
    assert_eq!(copy(&mut guest, "/etc/passwd", "/tmp/out"), libc::ENOENT);
    let last = lines.lock().unwrap().pop().unwrap();
    assert!(last.contains("\"/etc/passwd\"") && last.ends_with("no granted directory holds this path"), "{last}");
}

#[test]
fn a_program_has_streams_and_files_in_memory_too() {
    let source = r#"#include <stdio.h>
        int main(void) { return fprintf(fopen("/tmp/result", "w"), "%c", getchar()) + puts("done"); }"#;
    let module: Module = crate::common::build("main.c", source, |build| build.library(false));
    let mut program = Program::new(&module, &config()).unwrap();
    program.set_stdin("q").unwrap();
    program.capture(1, 100).unwrap();
    assert_eq!(program.run().unwrap(), 6);
    assert_eq!(
        [program.take_output(1).unwrap().bytes, program.take_file("/tmp/result").unwrap()],
        [&b"done\n"[..], b"q"]
    );
    assert!(matches!(program.run(), Err(Error::Usage(_))));
}

#[test]
fn programs_of_one_module_each_start_with_its_large_data() {
    let source = "char large[1 << 20] = {[0 ... (1 << 20) - 1] = 7}; int main(void) { return ++large[99999]; }";
    let module: Module = crate::common::build("main.c", source, |build| build.library(false));
    let mut programs = [(); 2].map(|()| Program::new(&module, &config()).unwrap());
    assert_eq!(programs.each_mut().map(|program| program.run().unwrap()), [8, 8]);
    // It counts against the limit like any other data.
    assert!(matches!(Program::new(&module, &config().max_memory(1 << 20)), Err(Error::Limit(_))));
}

#[test]
fn a_guest_has_a_link_to_its_executable_only_if_the_host_names_one() {
    let source = r#"#include <unistd.h>
        int main(void) { char path[100]; return 1 + readlink("/proc/self/exe", path, sizeof path); }"#;
    let module: Module = crate::common::build("main.c", source, |build| build.library(false));
    let run = |config| halite_runtime::run(&module, &config);
    assert_eq!([run(config()).unwrap(), run(config().executable("/opt/tool")).unwrap()], [0, 10]);
    assert!(matches!(run(config().executable("tool")), Err(Error::Usage(_))));
}
