//! `halite wrap`: the shipped drop-in libraries against the originals and against liars, and the language's errors.

#[path = "../common/mod.rs"]
mod common;
mod language;

use common::{Outcome, Scratch};

/// A library, the hosts that exercise it, and how many seeds each runs natively and sandboxed.
struct Library {
    name: &'static str,
    link_name: &'static str,
    hosts: &'static [&'static str],
    seeds: u32,
    /// Its place in [`MODES`], unless `HALITE_MODE` gives another.
    mode: usize,
}

const STREAMS: &str = include_str!("streams.c");
const FILES: &str = include_str!("files.c");
const MODES: [&str; 4] = ["--returns jump", "--returns ret", "--returns jump --zero-base", "--returns ret --zero-base"];

fn shell(scratch: &Scratch, line: &str) -> Outcome {
    Outcome::of(scratch.command("bash", "-euo pipefail -c").arg(line).env("HALITE", common::HALITE))
}

/// Runs the part of `corners.c` that `flags` choose, on the drop-in library.
fn corners(scratch: &Scratch, flags: &str) -> Outcome {
    scratch.write("corners.c", include_str!("corners.c")).tool(&format!("cc corners.c {flags} -pthread -o corners"));
    shell(scratch, "LD_LIBRARY_PATH=safe ./corners").succeeded()
}

/// How many seeds meet the liar. `HALITE_SEEDS` makes it a campaign.
fn hostile_seeds() -> u32 {
    std::env::var("HALITE_SEEDS").map_or(40, |seeds| seeds.parse().unwrap())
}

impl Library {
    fn mode(&self) -> &str {
        MODES[std::env::var("HALITE_MODE").map_or(self.mode, |mode| mode.parse().unwrap())]
    }

    fn check(&self) -> Scratch {
        let (Self { name, link_name, hosts, seeds, .. }, scratch) = (self, Scratch::new());
        scratch.halite(&format!("wrap {name} {} -o safe", self.mode())).succeeded();
        self.build_liar(&scratch);
        for host in *hosts {
            scratch
                .write("host.c", host)
                .tool(&format!("cc -O1 -g -fsanitize=address -D{name} host.c -l{link_name} -o host"));
            let native = shell(&scratch, &format!("./host 0 {seeds}")).succeeded().stdout;
            assert_eq!(native.matches("right").count(), *seeds as usize, "{native}");
            let sandboxed = shell(
                &scratch,
                &format!("export LD_LIBRARY_PATH=safe; ldd host | grep -c safe/ >&2; ./host 0 {seeds}"),
            );
            assert_eq!((&sandboxed.stdout, &*sandboxed.stderr, sandboxed.status), (&native, "1\n", 0));
            // The engine uses the memory of its copies again, but not under the sanitizer.
            let plain = format!("cc -D{name} host.c -l{link_name} -o plain; LD_LIBRARY_PATH=safe ./plain 0 {seeds}");
            assert_eq!(shell(&scratch, &plain).succeeded().stdout, native);
            self.meet_liar(&scratch);
        }

        let symbols = |file: &str| {
            shell(&scratch, &format!("nm -D {file} | awk '$2 == \"T\" {{ print $3 }}'")).succeeded().stdout
        };
        let (original, own) = (
            symbols(&format!("$(cc -print-file-name=lib{link_name}.so)")),
            symbols(&format!("safe/lib{link_name}.so")),
        );
        assert_eq!(Vec::from_iter(original.lines().filter(|symbol| !own.lines().any(|line| line == *symbol))), [""; 0]);
        scratch
    }

    fn build_liar(&self, scratch: &Scratch) {
        let (Self { name, link_name, .. }, mode) = (self, self.mode());
        scratch.write("liar.c", include_str!("liar.c"));
        let build = format!(
            "nm -D safe/lib{link_name}.so | awk '$2 == \"T\" {{ sub(/@.*/, \"\", $3); print $3 }}' | sort -u > exported
             original=$(cc -print-file-name=lib{link_name}.a)
             nm $original 2>/dev/null | awk '$2 == \"T\" {{ print $3 }}' | sort -u | comm -12 - exported > names
             sed 's/.*/LIAR(&)/' names > functions.h; sed 's/.*/& real_&/' names > renamed
             objcopy --redefine-syms renamed $original real.a
             $HALITE wrap {name} --with liar.c --with real.a --timeout 2s {mode} -o lying"
        );
        shell(scratch, &build).succeeded();
    }

    fn meet_liar(&self, scratch: &Scratch) {
        let name = self.name;
        // A function that cannot report a lie ends the program, and the next seed then goes on in a new one.
        let run = format!(
            "for seed in $(seq 1000 20 {}); do LD_LIBRARY_PATH=lying ./host $seed 20 || true; done",
            999 + hostile_seeds()
        );
        let Outcome { stdout, stderr, .. } =
            shell(scratch, &format!("export ASAN_OPTIONS=detect_leaks=0; {run} | tr -cd '\\n -~'"));
        let lies = stderr.matches("has broken its interface").count();
        println!(
            "{name}: {} runs ended, {} right, {lies} lies caught",
            stdout.matches("right").count() + stdout.matches("wrong").count(),
            stdout.matches("right").count()
        );
        let is_expected = |line: &str| line.starts_with("halite: ") || line.contains("Aborted");
        assert!(lies > 0 && stderr.lines().all(is_expected), "{stderr}");
    }
}

#[test]
fn zlib_also_serves_git_and_links_statically() {
    let scratch = Library { name: "zlib", link_name: "z", hosts: &[FILES, STREAMS], seeds: 25, mode: 0 }.check();
    assert_eq!(corners(&scratch, "-Dzlib -lz").stdout, "cancelled 1, closed 0\nrefused -2, closed 0, kept\n");
    let git = "export LD_LIBRARY_PATH=$PWD/safe HOME=$PWD; ldd $(command -v git) | grep safe/libz
        git init -q first; seq 200000 > first/numbers; cp host.c first; git -C first add .
        git -C first -c user.name=A -c user.email=a@example.invalid commit -qm One
        git clone -q --no-local first second; git -C second fsck --strict; diff -r -x .git first second";
    assert_eq!(shell(&scratch, git).succeeded().stderr, "");

    let link = "export PKG_CONFIG_PATH=safe/pkgconfig
        test $(pkg-config --modversion zlib) = $(env -i pkg-config --modversion zlib)
        cc -Dzlib host.c -Wl,-Bstatic $(pkg-config --cflags --libs zlib) -Wl,-Bdynamic -o static
        nm static | grep halite_drop_in >/dev/null; diff <(./static 0 5) <(./host 0 5)";
    shell(&scratch, link).succeeded();
}

#[test]
fn bzip2_also_serves_its_command_which_uses_files() {
    let scratch = Library { name: "bzip2", link_name: "bz2", hosts: &[FILES, STREAMS], seeds: 20, mode: 1 }.check();
    let found = corners(&scratch, "-Dbzip2 -lbz2").failed(0, &["only if `*path` holds"]).stdout;
    assert_eq!(found, "opened 0 0\nrefused -1, closed 0, full -8, kept\n");
    let commands = "seq 100000 > numbers; bzip2 -k numbers
        export LD_LIBRARY_PATH=safe; ldd $(command -v bzip2) | grep safe/
        bzip2 -c numbers | cmp - numbers.bz2; cat numbers.bz2 numbers.bz2 | bunzip2 | cmp - <(cat numbers numbers)";
    assert_eq!(shell(&scratch, commands).succeeded().stderr, "");
    shell(&scratch, "LD_LIBRARY_PATH=safe bzip2 -c numbers >/dev/full").failed(1, &["No space left on device"]);
}

#[test]
fn xz_also_serves_its_command_with_threads() {
    let scratch = Library { name: "xz", link_name: "lzma", hosts: &[STREAMS], seeds: 20, mode: 2 }.check();
    let commands = "seq 100000 > numbers; xz -1 -T2 --block-size=200000 -k numbers
        export LD_LIBRARY_PATH=safe; ldd $(command -v xz) | grep safe/
        xz -vv -1 -T2 --block-size=200000 -c numbers 2>log | cmp - numbers.xz; grep lzma2=dict=1MiB log
        xz -T2 -dc numbers.xz | cmp - numbers";
    assert_eq!(shell(&scratch, commands).succeeded().stderr, "");
}

#[test]
fn zstd() {
    Library { name: "zstd", link_name: "zstd", hosts: &[STREAMS], seeds: 40, mode: 3 }.check();
}

#[test]
fn expat_also_lets_handlers_throw_and_jump() {
    const PARSER: &str = include_str!("parser.c");
    let scratch = Library { name: "expat", link_name: "expat", hosts: &[PARSER], seeds: 40, mode: 1 }.check();
    let found = corners(&scratch, "-Dexpat -fsanitize=address -lexpat").stdout;
    assert_eq!(found, "a at <a, reset 0, c at <c, b at <b, parsed 1\n");
    scratch.write("leaving.cpp", include_str!("leaving.cpp")).tool("c++ leaving.cpp -lexpat -o leaving");
    let [native, sandboxed] = ["", "safe"].map(|path| shell(&scratch, &format!("LD_LIBRARY_PATH={path} ./leaving")));
    assert!(native.stdout.starts_with("It throws b1 on line 2.\nThe child is freed.\n"), "{}", native.stdout);
    assert_eq!((sandboxed.stdout, &*sandboxed.stderr, sandboxed.status), (native.stdout, "", 0));
}

/// A directory with the toy library's header, source and interface.
fn toy() -> Scratch {
    let scratch = Scratch::new();
    scratch
        .write("toy.h", include_str!("toy.h"))
        .write("toy.c", include_str!("toy.c"))
        .write("toy.wrap", include_str!("toy.wrap"));
    scratch
}

#[test]
fn a_failure_stays_with_its_object_and_values_cross_whole() {
    let scratch = toy();
    // As an editor on Windows would save it.
    scratch.write("my toy.wrap", format!("\u{feff}{}", include_str!("toy.wrap").replace('\n', "\r\n")));
    let build = "$HALITE wrap 'my toy.wrap' --with toy.c --max-memory 256M -o 'a b'
        cc -fsanitize=address -pthread host.c -L'a b' -ltoy -Wl,-rpath,\"$PWD/a b\" -o host";
    shell(scratch.write("host.c", include_str!("toy_host.c")), build)
        .failed(0, &["these functions fail when they are called: toy_print"]);
    let messages = [
        "halite: libtoy.so: toy_tree: the library has broken its interface: a tree leads to one node twice",
        "toy_print: this function is not supported",
        "toy_join: its objects are in different sandboxes",
        "toy_label_of: the library has broken its interface: a string does not end inside its array",
        "toy_line: the library has broken its interface: a string does not end where it is said to",
        "toy_line: the library has broken its interface: 6 elements in room for 5",
        "objects that the library has refused to free",
        "toy_visit: the library has broken its interface: a handle is null",
        "toy_touch: the library has broken its interface: it has opened a file for something else",
        "toy_copy: input that the library had yet to take has changed",
    ];
    shell(&scratch, "cc -pthread host.c -L'a b' -ltoy -Wl,-rpath,\"$PWD/a b\" -o plain; ./plain").failed(0, &messages);
    shell(&scratch, "./host").failed(0, &messages);
    shell(&scratch, "./plain jump 2>&1 | uniq >&2").failed(0, &["toy_pull: a callback was left by `longjmp`"]);
    shell(&scratch, "ulimit -c 0; ./host fatal; exit")
        .failed(134, &["toy_act_alone: it cannot report an error, so the program ends"]);
    shell(&scratch, "$HALITE wrap 'my toy.wrap' --with toy.c --timeout 300ms -o 'a b' && ./plain spin")
        .failed(0, &["toy_act: ", "timeout"]);
}
