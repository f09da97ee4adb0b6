//! Instrumented modules, their profiles, and the modules that are optimised by those.

mod common;

use common::{HALITE, Outcome, Program, Scratch};

/// `main` calls `step` through a pointer, which calls `scale` in another object. It traps when it has an argument.
const MAIN: &str = r#"#include <stdio.h>
    long scale(long *values, long index);
    __attribute__((noinline)) long step(long *values, long index) {
        return 1 + scale(values, index); /* STEP */
    }
    long (*volatile pointer)(long *, long) = step;
    int main(int count, char **) {
        long values[8] = {1, 2, 3, 4, 5, 6, 7, 8}, sum = 0;
        for (long index = 0; index < 200000; index++)
            sum += pointer(count > 1 && index == 777 ? 0 : values, index); /* LOOP */
        printf("%ld\n", sum);
    }"#;
const SCALE: &str = "static inline long fetch(long *values, long index) {
        return ((volatile long *)values)[index % 8]; /* FETCH */
    }
    long scale(long *values, long index) {
        return 3 * fetch(values, index); /* SCALE */
    }";
const OBJECTS: &str = "main.c.o scale.c.o";

fn program(compiler: &str, flags: &str) -> Program {
    let main = MAIN.replace("char **)", "char **arguments)");
    Program::c(&main).source("scale.c", SCALE).compiler(compiler).flags(flags).build()
}

/// Makes `profile` and, by it, `fast.sbx`.
fn optimise(scratch: &Scratch, inputs: &str) {
    scratch.halite(&format!("cc --instrument {inputs} -o counting.sbx")).succeeded();
    scratch.halite("run --write-profile profile counting.sbx").succeeded();
    assert_eq!(scratch.halite(&format!("cc --profile profile {inputs} -o fast.sbx")).succeeded().stderr, "");
}

fn line(file: &str, source: &str, word: &str) -> String {
    format!("{file}:{}\n", source.lines().position(|line| line.contains(word)).unwrap() + 1)
}

/// The lines of a backtrace, without their addresses.
fn frames(report: &str) -> Vec<String> {
    let without_addresses =
        |line: &str| Vec::from_iter(line.split_whitespace().filter(|word| !word.contains("0x"))).join(" ");
    report.lines().skip(1).map(without_addresses).collect()
}

#[test]
fn hot_calls_are_inlined_across_objects_and_through_pointers() {
    let program = program("gcc", "");
    optimise(&program.scratch, OBJECTS);
    assert_eq!(program.scratch.run("fast.sbx").succeeded().stdout, "2900000\n");
    let multiplications = |module| {
        let listing = program.scratch.halite(&format!("dump {module} -f scale")).succeeded().stdout;
        listing.matches("(%rax,%rax,2)").count()
    };
    // The function itself stays, and `step` and `main` each get a copy.
    assert_eq!((multiplications("program.sbx"), multiplications("fast.sbx")), (1, 3));
}

#[test]
fn a_trap_in_inlined_code_has_the_backtrace_of_the_source() {
    for build in ["gcc -g", "gcc -gdwarf-4 -fno-pie", "clang-19 -g -ffunction-sections"] {
        let (compiler, flags) = build.split_once(' ').unwrap();
        let scratch = &program(compiler, flags).scratch;
        optimise(scratch, OBJECTS);
        let lines = [
            line("scale.c", SCALE, "FETCH"),
            line("scale.c", SCALE, "SCALE"),
            line("main.c", MAIN, "STEP"),
            line("main.c", MAIN, "LOOP"),
        ];
        let [plain, fast] = ["program", "fast"]
            .map(|name| scratch.run(&format!("{name}.sbx trap")).failed(139, &lines.each_ref().map(String::as_str)));
        assert_eq!(frames(&plain.stderr), frames(&fast.stderr), "{build}");
    }
}

#[test]
fn gdb_stops_at_a_line_of_inlined_code_and_shows_its_callers() {
    let scratch = &program("gcc", "-g").scratch;
    optimise(scratch, OBJECTS);
    let mut gdb = scratch.command("gdb", "-batch -nx");
    for command in [
        "set breakpoint pending on",
        &format!("break {}", line("scale.c", SCALE, "FETCH").trim_end()),
        "run",
        "backtrace",
    ] {
        gdb.args(["-ex", command]);
    }
    let shown = Outcome::of(gdb.args(["--args", HALITE, "run", "fast.sbx"])).succeeded().stdout;
    let frames = Vec::from_iter(shown.lines().filter(|line| line.starts_with('#')));
    let expected = [
        ("fetch", "scale.c", SCALE, "FETCH"),
        ("scale", "scale.c", SCALE, "SCALE"),
        ("step", "main.c", MAIN, "STEP"),
        ("main", "main.c", MAIN, "LOOP"),
    ];
    assert!(frames.len() >= expected.len(), "{shown}");
    for (frame, (function, file, source, word)) in frames.into_iter().zip(expected) {
        assert!(
            frame.contains(&format!(" {function} (")) && frame.ends_with(line(file, source, word).trim_end()),
            "{shown}"
        );
    }
}

#[test]
fn code_that_has_left_its_shared_library_still_belongs_to_it() {
    let library = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        __attribute__((noinline)) static void *here(void) { return __builtin_return_address(0); }
        long peek(long *value) { return *value + 1; }
        const char *describe(void) { Dl_info info; return dladdr(here(), &info) ? info.dli_sname : "none"; }"#;
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        long peek(long *); const char *describe(void);
        int main(int count, char **arguments) {
            long sum = 0;
            for (long index = 0; index < 100000; index++) sum += peek(count > 1 && index == 77 ? 0 : &index);
            Dl_info info;
            dladdr((char *)dlsym(RTLD_DEFAULT, "peek") + 1, &info);
            printf("%ld %s %s %s\n", sum, info.dli_sname, strrchr(info.dli_fname, '/'), describe());
        }"#;
    let scratch = Scratch::new();
    scratch.write("peek.c", library).write("main.c", main).tool("cc -O2 -g -fPIC -shared peek.c -o libpeek.so");
    scratch.tool("cc -O2 -fPIE -c main.c");
    optimise(&scratch, "main.o ./libpeek.so");
    assert_eq!(scratch.run("fast.sbx").succeeded().stdout, "5000050000 peek /libpeek.so describe\n");
    scratch.run("fast.sbx trap").failed(139, &["peek", "libpeek.so", "peek.c:4"]);
}

#[test]
fn exceptions_pass_through_optimised_code() {
    for build in ["gcc -g", "clang-19 -fno-pie -fno-inline"] {
        let (compiler, flags) = build.split_once(' ').unwrap();
        let program = Program::cpp(include_str!("hard-inputs/unwinding.cpp")).compiler(compiler).flags(flags);
        program.build().compare_with_profiles(0..4);
    }
}

#[test]
fn interpreters_threads_and_jumps_match_native_with_any_profile() {
    Program::c(include_str!("hard-inputs/interpreter.c")).arguments("abfcdfef").build().compare_with_profiles(4..6);
    let threads = r#"#include <pthread.h>
        #include <setjmp.h>
        #include <stdio.h>
        #include <stdlib.h>
        static __thread jmp_buf back;
        __attribute__((noinline)) static int order(const void *one, const void *other) {
            if (*(int *)one == 999) longjmp(back, 1);
            return *(int *)one - *(int *)other;
        }
        static void *work(void *start) {
            volatile long jumps = 0, sum = 0;
            for (volatile int round = 0; round < 3000; round++) {
                int values[9];
                for (int i = 0; i < 9; i++) values[i] = (round * 37 + i * 91 + (long)start) % 1009;
                if (setjmp(back)) jumps++;
                else qsort(values, 9, sizeof *values, order), sum += values[4];
            }
            return (void *)(sum * 10000 + jumps);
        }
        int main(void) {
            pthread_t threads[3];
            for (long i = 0; i < 3; i++) pthread_create(&threads[i], 0, work, (void *)i);
            for (int i = 0; i < 3; i++) { void *result; pthread_join(threads[i], &result); printf("%ld\n", (long)result); }
        }"#;
    Program::c(threads).flags("-fPIC").link("-pthread").build().compare_with_profiles(6..9);
}

#[test]
fn a_stale_profile_serves_what_has_not_changed_and_several_add_up() {
    let scratch = &program("gcc", "").scratch;
    optimise(scratch, OBJECTS);
    scratch.write("scale.c", SCALE.replace("3 *", "index % 3 +")).tool("cc -O2 -c scale.c -o scale.c.o");
    scratch.write("twice", scratch.read("profile").repeat(2));
    scratch.halite(&format!("cc --profile profile --profile=profile {OBJECTS} -o one.sbx")).succeeded();
    scratch.halite(&format!("cc --profile twice {OBJECTS} -o other.sbx")).succeeded();
    assert!(scratch.read("one.sbx") == scratch.read("other.sbx"));
    assert_eq!(scratch.run("one.sbx").succeeded().stdout, "1299999\n");
}

#[test]
fn what_is_no_profile_is_refused_and_outputs_stay() {
    let scratch = &program("gcc", "").scratch;
    optimise(scratch, OBJECTS);
    let (profile, module) = (scratch.read("profile"), scratch.read("fast.sbx"));
    scratch.write("empty", "").write("short", &profile[..profile.len() - 3]);
    for name in ["empty", "short", "main.c"] {
        scratch.halite(&format!("cc --profile {name} {OBJECTS} -o fast.sbx")).failed(1, &[name, "--write-profile"]);
    }
    scratch.halite(&format!("cc --profile missing {OBJECTS} -o fast.sbx")).failed(1, &["missing"]);
    scratch
        .halite(&format!("cc --profile profile --instrument {OBJECTS} -o fast.sbx"))
        .failed(1, &["a link of its own"]);
    scratch.halite(&format!("cc --profile profile {OBJECTS} -o profile")).failed(1, &["profile", "input"]);
    scratch.halite("run --write-profile profile fast.sbx").failed(125, &["fast.sbx", "--instrument"]);
    scratch.halite("run --write-profile counting.sbx counting.sbx").failed(125, &["counting.sbx", "input"]);
    assert!(scratch.read("profile") == profile && scratch.read("fast.sbx") == module);

    // This is one record, of a function that does not exist.
    scratch.write("foreign", [&b"HLp1\0\0\0\0unknown."[..], &1u64.to_le_bytes(), &[1; 16]].concat());
    let warning = scratch.halite(&format!("cc --profile foreign {OBJECTS} -o fast.sbx")).succeeded().stderr;
    assert!(warning.contains("foreign") && warning.contains("nothing is optimised"), "{warning}");
}

#[test]
fn a_host_takes_the_profile_for_its_build_script() {
    let scratch = Scratch::new();
    scratch.write(
        "sum.c",
        "long sum(long count) { long sum = 0; while (count--) sum += sum % 7 ? count : 1; return sum; }",
    );
    let mut build = halite_build::Build::new();
    build.file(scratch.path("sum.c")).library(true).export("sum");
    let call = |bytes| {
        let module = halite_runtime::Module::new(bytes).unwrap();
        let mut instance = halite_runtime::Instance::new(&module, &halite_runtime::Config::new()).unwrap();
        (instance.call::<_, i64>("sum", (1000i64,)).unwrap(), instance.profile())
    };
    let (expected, profile) = call(build.clone().instrument(true).link().unwrap());
    scratch.write("profile", profile.unwrap());
    let (optimised, warnings) = build.profile(scratch.path("profile")).link_with_warnings().unwrap();
    let (result, profile) = call(optimised);
    assert_eq!((result, warnings), (expected, Vec::new()));
    assert!(profile.unwrap_err().to_string().contains("--instrument"));
}
