//! `halite run`: limits that are neither too tight nor too loose, and a working directory that loses no data.

mod common;

use common::{HALITE, Program, Scratch};
use std::io::Read;
use std::process::Stdio;
use std::sync::LazyLock;

static GUEST: LazyLock<Vec<u8>> =
    LazyLock::new(|| Program::c(include_str!("run/resources.c")).flags("-w").build().scratch.read("program.sbx"));

fn stage() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("guest.sbx", &*GUEST);
    scratch
}

#[track_caller]
fn check(options: &str, case: &str) {
    assert_eq!(stage().run(&format!("{options} guest.sbx {case}")).succeeded().stdout, "ok\n");
}

#[test]
fn buffers_double_by_realloc() {
    check("", "double_buffers");
}

#[test]
fn a_mapping_that_was_made_in_pieces_can_grow() {
    check("", "remap_patchwork");
}

#[test]
fn a_buffer_that_grows_is_charged_once() {
    check("--max-memory 16M", "grow_near_the_limit");
}

#[test]
fn the_locks_of_a_file_are_bounded() {
    check("--dir .", "hoard_locks");
}

#[test]
fn memory_that_is_given_back_is_no_longer_charged() {
    check("--max-memory 16M", "decommit");
}

#[test]
fn memory_that_is_only_protected_is_still_charged() {
    check("--max-memory 16M", "hoard");
}

#[test]
fn select_takes_every_descriptor_in_every_set() {
    // The kernel refuses to poll more entries than this limit, which is the usual one.
    assert_eq!(stage().tool(&format!("prlimit --nofile=1024 {HALITE} run guest.sbx wait_for_many")).stdout, "ok\n");
}

#[test]
fn a_timeout_holds_when_nobody_reads_the_output() {
    let scratch = stage();
    for (arguments, statuses) in [
        ("guest.sbx flood", &[124][..]),
        ("--trace guest.sbx flood", &[124]),
        ("guest.sbx flood_then_trap", &[124, 134]),
        ("guest.sbx flood_then_fail", &[124, 1]),
    ] {
        let (_reader, writer) = std::io::pipe().unwrap();
        let mut command = scratch.command("timeout", "--signal=KILL 60");
        command.args([HALITE, "run", "--timeout", "300ms"]).args(arguments.split(' '));
        let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert!(status.code().is_some_and(|code| statuses.contains(&code)), "{arguments}: {status}");
    }
}

#[test]
fn the_working_directory_follows_the_directory() {
    let program = Program::c(include_str!("run/directories.c")).flags("-w").link("-pthread");
    assert_eq!(program.run_options("--dir .").compare().stdout.lines().last(), Some("done"));
}

#[test]
fn the_directories_above_a_grant_are_not_taken_for_it() {
    let program = r#"#define _GNU_SOURCE
        #include <fcntl.h>
        #include <sys/stat.h>
        int main(void) {
            struct stat own, parent, root, again;
            struct statx extended;
            if (stat(".", &own) || stat("..", &parent) || stat("/", &root) || stat("/./", &again)) return 1;
            if (statx(AT_FDCWD, "/", 0, STATX_INO, &extended)) return 2;
            if (own.st_ino == parent.st_ino || own.st_ino == root.st_ino || parent.st_ino == root.st_ino) return 3;
            return root.st_ino != again.st_ino || root.st_ino != extended.stx_ino;
        }"#;
    let scratch = common::Scratch::new();
    scratch.write("inner/main.c", program);
    let mut command = scratch.command(HALITE, "run --dir . main.c");
    common::Outcome::of(command.current_dir(scratch.path("inner"))).succeeded();
}

#[test]
fn a_working_directory_that_is_moved_out_of_its_grant_leads_nowhere() {
    let scratch = stage();
    scratch.write("granted/inner/file", "").write("private/secret", "");
    let mut command = scratch.command(HALITE, "run --no-second-wall --dir granted guest.sbx be_moved");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::fs::rename(scratch.path("granted/inner"), scratch.path("private/inner")).unwrap();
    assert_eq!(String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout), "ok\n");
}

#[test]
fn a_module_with_large_constants_is_read_whole() {
    let program = r#"
        const char table[40 << 20] = { [0] = 1, [20 << 20] = 2, [(40 << 20) - 1] = 4 };
        int main(void) {
            int sum = 0;
            for (const char *volatile next = table; next != table + sizeof table; next++) sum += *next;
            return sum - 7;
        }"#;
    let scratch = Scratch::new();
    scratch.write("table.c", program).halite("cc -O1 table.c -o table.sbx").succeeded();
    scratch.halite("run table.sbx").succeeded();
}

/// It prints a byte from each end of 3 MiB of constants. With an argument it first cuts that file short.
const LARGE_CONSTANTS: &str = r#"#include <stdio.h>
    #include <unistd.h>
    static const char table[3 << 20] = {[0] = 'a', [(3 << 20) - 1] = 'z'};
    static __thread char local = 't';
    int main(int count, char **arguments) {
        if (count > 1 && truncate(arguments[1], 4096)) return 9;
        printf("%c%c%c\n", ((const volatile char *)table)[0], ((const volatile char *)table)[sizeof table - 1], local++);
    }"#;

#[test]
fn large_constants_stay_in_the_file_and_a_write_to_it_is_an_error() {
    let scratch = Program::c(LARGE_CONSTANTS).build().scratch;
    assert_eq!(scratch.run("program.sbx").succeeded().stdout, "azt\n");
    scratch.write("victim.sbx", scratch.read("program.sbx"));
    scratch.halite("run --dir . victim.sbx victim.sbx").failed(125, &["victim.sbx", "overwritten while it ran"]);
}

#[test]
fn a_host_survives_the_loss_of_mapped_constants() {
    use halite_runtime::{Config, Instance, Module, Ptr};
    let scratch = Scratch::new();
    let guest = "const char table[3 << 20] = {1, [1 << 20] = 7};
        const char *middle(void) { return table + (1 << 20); }
        int peek(char *address) { return *address; }";
    scratch.write("guest.c", guest).halite("cc -O2 -shared -nostdlib guest.c -o guest.sbx").succeeded();
    let (path, config) = (scratch.path("guest.sbx"), Config::new());
    let mapped = Module::map_for(std::fs::File::open(&path).unwrap(), &path, &config).unwrap();
    let modules = [mapped, Module::open(&path).unwrap()];
    let [mut mapped, mut copied] = modules.each_ref().map(|module| Instance::new(module, &config).unwrap());
    let middle = Ptr::<u8>::new(mapped.call::<_, u64>("middle", ()).unwrap());
    assert_eq!((mapped.read(middle).unwrap(), modules[0].has_changed()), (7, false));
    assert!(mapped.view(middle.slice(1)).is_err() && mapped.write(middle, 8).is_err());

    std::fs::write(&path, "").unwrap();
    assert!(mapped.read(middle).is_err() && mapped.call::<_, i32>("peek", (middle,)).is_err());
    assert_eq!(copied.view(middle.slice(1)).unwrap(), [7]);
    assert_eq!(modules.each_ref().map(Module::has_changed), [true, false]);
}

#[test]
fn large_initialised_data_behaves_like_any_other() {
    let source = r#"#define _GNU_SOURCE
        #include <stdio.h>
        #include <sys/mman.h>
        #include <unistd.h>
        enum { PAGE = 4096, SIZE = 100 * PAGE };
        _Alignas(PAGE) char large[SIZE + 5] = {[0 ... SIZE + 4] = 7};
        char zeros[2 * PAGE];
        static long sum(volatile char *bytes, int count) { return count ? bytes[0] + sum(bytes + 1, count - 1) : 0; }
        int main(void) {
            int ends[2];
            pipe(ends), write(ends[1], "\1\2", 2), read(ends[0], large + PAGE - 1, 2);
            large[SIZE + 4] = 9;
            printf("%ld %ld %ld", sum(large, 2 * PAGE), sum(large + SIZE, 5), sum(zeros, sizeof zeros));
            char *moved = mremap(large + 8 * PAGE, 32 * PAGE, 32 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
                                 mmap(0, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
            printf(" %ld %d", sum(moved + 31 * PAGE, PAGE), mprotect(large + 50 * PAGE, PAGE, PROT_READ));
            mmap(large + 60 * PAGE, PAGE, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            printf(" %ld", sum(large + 60 * PAGE - 1, PAGE + 2));
        }"#;
    assert_eq!(Program::c(source).flags("-w").compare().stdout, "57333 37 0 28672 0 14");
}
