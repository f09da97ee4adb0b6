//! The NaCl targets from source to execution. Google's own tools judge them outside the tests: see `docs/nacl.md`.

mod common;

use common::{HALITE, Outcome, Scratch};
use halite_build::{Build, Target};
use halite_runtime::{Config, Instance, Module};

const TARGETS: [Target; 2] = [Target::Nacl64, Target::Nacl32];

/// Builds `main.c` with glibc and for each target, and asserts the same status and output. Returns the last.
#[track_caller]
fn compare(source: &str, flags: &str) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("main.c", source).tool("ln -s main.c link");
    let [_, last] = TARGETS.map(|target| {
        scratch.halite(&format!("cc --target {target} {flags} -c main.c")).succeeded();
        scratch.halite(&format!("link --target={target} main.o -lm -lpthread -o main.nexe")).succeeded();
        scratch.tool(&format!("gcc -m{} -no-pie main.o -lm -o native", target.bitness()));
        let native = Outcome::of(&mut scratch.command(scratch.path("native"), "argument"));
        let sandboxed = scratch.halite("run --dir . main.nexe argument");
        assert_eq!(native, sandboxed, "on {target}; the native run is on the left");
        sandboxed
    });
    last
}

#[test]
fn the_support_library_behaves_like_glibc() {
    let outcome = compare(include_str!("nacl/library.c"), "-O1 -w -fno-builtin");
    assert!(outcome.status == 7 && outcome.stdout.ends_with("argument 1\nat exit\nlast"), "{outcome:?}");
}

#[test]
fn the_support_library_does_what_it_reports() {
    assert!(compare(include_str!("nacl/truth.c"), "-O1 -fno-builtin").stdout.ends_with("O_NOFOLLOW): -1\n"));
}

#[test]
fn threads_take_turns() {
    assert_eq!(compare(include_str!("nacl/threads.c"), "-O2").stdout, "4950 5100 5250 5400 10 1 1\n");
}

#[test]
fn a_random_program_matches_native() {
    let source = Scratch::new().tool("csmith --seed 3 --max-funcs 6").stdout;
    assert!(compare(&source, "-O1 -w -I/usr/include/csmith").stdout.starts_with("checksum = "));
}

#[test]
fn stock_i386_archives_link() {
    let scratch = Scratch::new();
    scratch.write("table.c", "static int table[] = {3, 4}; int look_up(int index) { return table[index]; }");
    scratch.write("main.c", "int look_up(int); int main(int count) { return look_up(count); }");
    scratch.tool("gcc -m32 -O2 -fPIC -c table.c main.c");
    scratch.tool("ar rcS libtable.a table.o");
    scratch.halite("link --target nacl32 main.o -L. -ltable -o main.nexe").succeeded();
    assert_eq!(scratch.halite("run main.nexe").status, 4);

    scratch.halite("cc --target nacl32 -shared table.o -o libshared.so").succeeded();
    scratch.halite("cc --target nacl32 main.o -L. -lshared -o main.nexe").succeeded();
    assert_eq!(scratch.halite("run main.nexe").status, 4);
}

#[test]
fn assembly_and_cranelift_are_inputs() {
    let scratch = Scratch::new();
    scratch.write("main.s", ".globl main\nmain: mov $five, %eax\nnacljmp %eax\nfive: mov $5, %eax\nnaclret\n");
    for target in TARGETS {
        scratch.halite(&format!("as --target {target} main.s -o main.o")).succeeded();
        scratch.halite("link main.o -o main.nexe").failed(1, &["main.o", &format!("--target {target}")]);
        scratch.halite(&format!("link --target {target} main.o -o main.nexe")).succeeded();
        assert_eq!(scratch.halite("run main.nexe").status, 5);
    }
    scratch.write("six.clif", "function %main() -> i32 {\nblock0:\nv0 = iconst.i32 6\nreturn v0\n}");
    scratch.halite("cc --target nacl64 six.clif -o six.nexe").succeeded();
    assert_eq!(scratch.halite("run six.nexe").status, 6);
    scratch.halite("compile --target nacl32 six.clif -o six.o").failed(1, &["32-bit", "nacl64"]);
}

#[test]
fn a_library_has_exports_imports_and_constructors() {
    let scratch = Scratch::new();
    let source = "int twice(int); static int base; __attribute__((constructor)) static void start(void) { base = 100; }
        int work(int value) { return base + twice(value); }";
    scratch.write("library.c", source);
    for target in TARGETS {
        let mut build = Build::new();
        build.target(target).file(scratch.path("library.c")).export("work").import("twice").out_dir(scratch.root());
        let path = build.try_compile("library").unwrap();
        assert_eq!(path, scratch.path("library.nexe"));
        let module = Module::open(path).unwrap();
        assert_eq!(module.exports().collect::<Vec<_>>(), ["fflush", "free", "malloc", "work"]);
        let config = Config::new().import("twice", |_, value: i32| Ok(2 * value));
        let mut instance = Instance::new(&module, &config).unwrap();
        assert_eq!(module.func::<i32, i32>("work").unwrap().call(&mut instance, 21).unwrap(), 142);
    }
}

#[test]
fn what_a_target_lacks_is_named() {
    let scratch = Scratch::new();
    let refuses = |target: &str, source: &str, words: &[&str]| {
        scratch
            .write("main.c", source)
            .halite(&format!("cc --target {target} -w main.c -o main.nexe"))
            .failed(1, words);
    };
    refuses("nacl64", "int main(void) { return fork(); }", &["`fork`", "small support library"]);
    refuses("nacl32", "__thread int count; int main(void) { return count; }", &["main.c", "thread-local"]);
    refuses("nacl32", "char large[300 << 20]; int main(void) { return *large; }", &["limit is 256 MiB"]);
    refuses("nacl64", r#"int main(void) { asm("inc %r15"); }"#, &["%r15", "-ffixed-r15"]);
    let ifunc = r#"void *pick(void) { return 0; } int main(void) __attribute__((ifunc("pick")));"#;
    refuses("nacl64", ifunc, &["main.c", "IFUNC"]);
    refuses("nacl16", "", &["nacl16", "nacl32"]);
    refuses("nacl64 -m32", "", &["--target nacl32"]);
    assert!(!scratch.path("main.nexe").exists());
}

#[test]
fn an_unfit_compiler_is_named() {
    let scratch = Scratch::new();
    scratch.write("main.c", "#include <errno.h>\nint main(void) { return errno; }");
    scratch.write("bare-cc", "#!/bin/sh\nexec gcc -nostdinc \"$@\"\n").tool("chmod +x bare-cc");
    let build = |compiler: &str, target: &str| {
        Outcome::of(scratch.command(HALITE, &format!("cc --target {target} main.c")).env("HALITE_CC", compiler))
    };
    build("./bare-cc", "nacl32").failed(1, &["gcc-multilib"]);
    build("clang-19", "nacl64").failed(1, &["Clang", "GCC", "HALITE_CC"]);
    build("clang-19", "nacl32").succeeded();
}
