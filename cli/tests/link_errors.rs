//! Bad input to `halite link` and `halite cc` gets one clear message, and the old output stays.

mod common;

use common::{HALITE, Outcome, Scratch};
use halite_linker::{Input, Options, link};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[track_caller]
fn refuses(scratch: &Scratch, arguments: &str, parts: &[&str]) {
    scratch.write("out", "old");
    scratch.halite(&format!("{arguments} -o out")).failed(1, parts);
    assert_eq!(scratch.read("out"), b"old");
}

fn with_main() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("main.c", "int f(void); int main(void) { return f(); }");
    scratch.write("f.c", "int f(void) { return 0; }").tool("cc -c main.c f.c");
    scratch
}

#[test]
fn foreign_and_damaged_files_are_named() {
    let scratch = with_main();
    scratch.write("cut.o", &scratch.read("f.o")[..200]).write("empty.o", "");
    scratch.tool("ar rc libf.a f.o");
    scratch.write("libcut.a", &scratch.read("libf.a")[..400]);
    scratch.tool("cc -shared -fPIC f.c -o libshared.so");
    scratch.tool("cc -flto -c f.c -o lto.o");
    scratch.tool("ar rc liblto.a lto.o");
    scratch.tool("cc -m32 -c f.c -o narrow.o");
    scratch.write("llvm.o", b"BC\xc0\xde....").write("loop.a", "INPUT(loop.a)").write("layout.ld", "SECTIONS {}");
    for (input, parts) in [
        ("absent.o", &["cannot read absent.o"][..]),
        (".", &["not a regular file"]),
        ("cut.o", &["cut.o", "truncated", "rebuild"]),
        ("empty.o", &["empty.o", "empty"]),
        ("libcut.a", &["libcut.a(f.o)", "truncated"]),
        ("f.c", &["f.c", "not an ELF object", "halite cc"]),
        ("libshared.so", &["libshared.so", "shared library", "libshared.a"]),
        ("-L. -lshared", &["libshared.a", "only the shared library"]),
        ("-lnowhere", &["libnowhere.a", "-L"]),
        ("liblto.a", &["liblto.a(lto.o)", "LTO", "-flto"]),
        ("llvm.o", &["llvm.o", "LTO"]),
        ("narrow.o", &["narrow.o", "not 64-bit"]),
        ("loop.a", &["loop.a", "nested"]),
        ("layout.ld", &["layout.ld", "SECTIONS"]),
    ] {
        refuses(&scratch, &format!("link main.o {input}"), parts);
    }
}

#[test]
fn symbol_errors_name_the_file_member_and_function() {
    let scratch = with_main();
    scratch.write("user.cpp", "namespace n { int g(int); } extern \"C\" int f() { return n::g(1); }");
    scratch.write("tls.c", "__thread int f;").write("ctor.c", "__attribute__((constructor)) void c(void) {}");
    scratch.write("huge.c", "char a[1500000000], b[1500000000]; char *p[] = {a, b}; int f(void) { return *p[1]; }");
    scratch.tool("cc -c -fdata-sections user.cpp tls.c ctor.c huge.c");
    scratch.tool("ar rc libuser.a user.o");
    refuses(&scratch, "link main.o libuser.a", &["undefined symbol `n::g(int)`", "`f` in libuser.a(user.o)", "-l"]);
    refuses(&scratch, "link f.o", &["`main`", "--library"]);
    refuses(&scratch, "cc main.c f.c f.o", &["`f` is defined in both f.c and f.o"]);
    refuses(&scratch, "link main.o tls.o", &["main.o", "`f`", "thread-local"]);
    refuses(&scratch, "link main.o huge.o", &["2 GiB"]);
    refuses(&scratch, "link -nostdlib f.o", &["entry point `_start`"]);
    refuses(&scratch, "link -nostdlib --library ctor.o", &["ctor.o", "constructor", "-nostdlib"]);
}

#[test]
fn options_that_could_change_the_meaning_are_errors() {
    let scratch = with_main();
    scratch.write("self", "@self").write("wide", b"\xff\xfef\0").write("list", "f\ng h\n").write("none", "# nothing\n");
    for (arguments, parts) in [
        ("link --frobnicate", &["`--frobnicate`"][..]),
        ("link -z interpose", &["`-z interpose`"]),
        ("link --defsym x=1*2", &["--defsym x=1*2"]),
        ("link @self", &["self", "nest"]),
        ("link @wide", &["wide", "UTF-16"]),
        ("link --library --export-list list", &["list:2", "`g h`"]),
        ("link --library --export-list none", &["none", "empty"]),
        ("link --sysroot .", &["crt1.o", "libc6-dev"]),
        ("cc -Wl,-Ttext=0x1000", &["-Ttext", "layout is fixed"]),
        ("cc -specs=other", &["cannot link as `cc` would", "other"]),
        ("cc -nolibc", &["`-nolibc`"]),
        ("cc -fsanitize=address", &["-fsanitize=address", "native"]),
        ("cc -m32", &["-m32"]),
    ] {
        refuses(&scratch, &format!("{arguments} main.o f.o"), parts);
    }
    scratch.halite("link main.o f.o -o ./f.o").failed(1, &["f.o is an input"]);
    scratch.halite("cc main.c f.c -o f.c").failed(1, &["f.c is an input"]);
    scratch.halite("link main.o f.o -o absent/out").failed(1, &["cannot write absent/out"]);
    scratch.halite("link main.o f.o -o /dev/full").failed(1, &["cannot write /dev/full", "No space"]);
    let mut without_compiler = scratch.command(HALITE, "c++ main.c");
    Outcome::of(without_compiler.env("PATH", "").env_remove("HALITE_CXX")).failed(1, &["`c++`", "g++", "HALITE_CXX"]);
}

#[test]
fn a_write_that_is_cut_short_leaves_nothing_behind() {
    let scratch = Scratch::new();
    scratch.write("a.s", ".globl _start\n_start: hlt\n").write("out/module", "old").tool("cc -c a.s");
    // Past this limit on a file's size, the process is killed, or else the write fails.
    for (signal, status) in [("-", 128 + 25), ("''", 1)] {
        let line =
            format!("trap {signal} XFSZ; ulimit -c 0; ulimit -f 2; exec '{HALITE}' link -nostdlib a.o -o out/module");
        Outcome::of(scratch.command("sh", "-c").arg(line)).failed(status, &[]);
        assert_eq!((scratch.tool("ls -A out").stdout, scratch.read("out/module")), ("module\n".into(), b"old".into()));
    }
}

#[test]
fn an_ifunc_needs_a_resolver_in_a_section() {
    let scratch = Scratch::new();
    let source =
        ".globl _start, f\n.type f, @gnu_indirect_function\n.set f, 0x1234\n.data\n.quad f\n.text\n_start: hlt\n";
    scratch.write("a.s", source).tool("cc -c a.s");
    refuses(&scratch, "link -nostdlib a.o", &["a.o", "IFUNC"]);
}

#[test]
fn control_characters_in_names_are_escaped() {
    let scratch = Scratch::new();
    scratch.write("a.s", ".globl _start\n_start: call \"red\x1b[31m\"\nhlt\n").tool("cc -c a.s");
    refuses(&scratch, "link -nostdlib a.o", &["`red\\u{1b}[31m`"]);
}

#[test]
fn exports_and_imports_need_utf8_names() {
    let scratch = Scratch::new();
    scratch.write("export.s", b".globl caf\xe9\ncaf\xe9: ret\n").write("import.s", b".globl f\nf: jmp caf\xe9\n");
    for file in ["export.s", "import.s"] {
        refuses(&scratch, &format!("cc -shared -nostdlib {file}"), &[file, "`caf\\xe9` is not UTF-8"]);
    }
}

#[test]
fn code_that_only_claims_to_be_sandboxed_is_rejected() {
    let scratch = Scratch::new();
    let note = ".section .note.halite,\"\",@note\n.long 7, 8, 1\n.ascii \"Halite\\0\\0\"\n.long VERSION, 0\n";
    let code = ".text\n.p2align 5\n.globl _start\n_start: syscall\n.size _start, 2\n.p2align 5, 0xf4\n";
    scratch.write("a.s", [note, code].concat()).tool("cc -c a.s -Wa,--defsym,VERSION=1");
    refuses(&scratch, "link -nostdlib a.o", &["verification", "`_start` in a.o"]);
    scratch.tool("cc -c a.s -Wa,--defsym,VERSION=99");
    refuses(&scratch, "link -nostdlib a.o", &["a.o", "format"]);
}

#[test]
fn a_damaged_object_never_panics_the_linker() {
    let scratch = Scratch::new();
    let source = "__thread int t = 1; int common; const char *names[] = {\"one\", \"two\"};
        __attribute__((target_clones(\"avx2\", \"default\"))) int g(int x) { return x + t; }
        int __cpu_model[4]; void __cpu_indicator_init(void) {}
        int _start(int x) { return g(common) + *names[x]; }";
    scratch.write("a.c", source).tool("cc -O1 -g -fcommon -fPIC -c a.c");
    let original = halite_rewriter::rewrite_object(&scratch.read("a.o"), &Default::default()).unwrap().bytes;
    let options = Options { start_files: false, default_libraries: false, ..Options::default() };
    link(&[Input::memory("a.o", &original)], &options).unwrap();

    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(edits in prop::collection::vec((0..original.len(), any::<u8>()), 1..4))| {
        let mut damaged = original.clone();
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        if let Ok(module) = link(&[Input::memory("a.o", &damaged)], &options) {
            prop_assert!(halite_verifier::Module::parse(&module).is_ok());
        }
    });
}
