//! Native shared libraries and programs as inputs, against the dynamic linker.

mod bad_input;
mod executables;
mod hand_written;
mod plugins;

use crate::harness::Project;
use halite_verifier::Module;

const PRINTF: &str = "int printf(const char *, ...);";

/// A library with most of what compilers make: tables, pointers, IFUNCs and every model of thread-local storage.
const LIBRARY: &str = r#"
    #include <stdio.h>
    #include <string.h>
    int shared = 3, replaced(void) __attribute__((weak)), absent(void) __attribute__((weak));
    extern int from_program;
    __thread int global_thread = 5;
    static __thread long own_thread[3] = {1, 2, 3}, zeroed_thread;
    static __thread const char *thread_pointer = "thread";
    __attribute__((tls_model("initial-exec"))) static __thread int fast_thread = 7;
    static char zeroed[100];
    static int twice(int x) { return 2 * x; }
    static int (*choose(void))(int) { return twice; }
    #ifdef __code_model_large__
    #define chosen twice
    #define own_chosen twice
    #else
    int chosen(int) __attribute__((ifunc("choose")));
    static int own_chosen(int) __attribute__((ifunc("choose")));
    #endif
    int (*volatile pointers[])(int) = {twice, chosen};
    size_t (*volatile length)(const char *) = strlen;
    __attribute__((constructor)) static void start(void) { zeroed[99] = 9; }
    __attribute__((destructor)) static void end(void) { printf("end"); }
    __attribute__((cold, noinline)) static void rare(int x) { printf("rare%d ", x); }
    static const char *name(int x) {
        switch (x) { case 0: return "zero"; case 1: return "one"; case 2: return "two"; case 3: return "three"; }
        return "many";
    }
    static int interpret(const volatile char *code) {
        for (int sum = 0;; code++) switch (*code) {
            case 0: rare(sum); break;
            case 1: sum += shared; break;
            case 2: sum *= 7; break;
            case 3: sum ^= printf("%s ", name(sum & 3)); break;
            case 4: sum -= from_program; break;
            case 5: sum <<= 2; break;
            case 6: return sum;
        }
    }
    static int threaded(const volatile char *code) {
        static void *const labels[] = {&&add, &&triple, &&done};
        int sum = 0;
        goto *labels[*code++];
        add: sum += 4; goto *labels[*code++];
        triple: sum *= 3; goto *labels[*code++];
        done: return sum;
    }
    void *report(void *unused) {
        printf("%d %d ", interpret("\1\2\3\0\4\5\3\6"), threaded("\0\1\0\2"));
        printf("%d %ld %ld %s %d ", global_thread++, own_thread[shared & 1]++, ++zeroed_thread, thread_pointer++, ++fast_thread);
        printf("%d %d %d %zu ", pointers[0](1) + pointers[1](2), chosen(3), own_chosen(4), length("four"));
        fprintf(stdout, "%d %d %d\n", replaced(), absent ? 1 : 0, zeroed[99]);
        return 0;
    }"#;

const PROGRAM: &str = r#"#include <pthread.h>
    extern int shared;
    extern __thread int global_thread;
    int from_program = 2;
    int replaced(void) { return 8; }
    void *report(void *);
    int main(void) {
        pthread_t thread;
        shared++, global_thread += 10;
        report(0), report(0);
        return pthread_create(&thread, 0, report, 0) || pthread_join(thread, 0);
    }"#;

#[test]
fn a_library_does_what_it_does_natively_however_it_was_built() {
    let project = Project::new("-fPIC", &[("main.c", PROGRAM)]);
    project.write("library.c", LIBRARY);
    for command in [
        "cc -O0",
        "cc -O2 -s",
        "cc -O2 -fno-plt -Wl,-z,now,-z,pack-relative-relocs,-Bsymbolic-functions",
        "cc -Os -fcf-protection -Wl,-z,ibtplt,-z,noseparate-code",
        "cc -O2 -mtls-dialect=gnu2",
        "cc -O2 -fuse-ld=gold",
        "cc -O2 -mcmodel=medium -mlarge-data-threshold=64",
        "cc -O2 -mcmodel=large",
        "cc -O2 -fno-asynchronous-unwind-tables -s",
        "clang-19 -O2",
        "clang-19 -O2 -fuse-ld=lld -Wl,-z,retpolineplt",
        "clang-19 -O2 -fuse-ld=lld -Wl,-z,retpolineplt,-z,now",
    ] {
        project.tool(&format!("{command} -w -fPIC -shared library.c -o native/libx.so"));
        let output = project.compare_dynamic("main.o -Lnative -lx");
        assert!(output.lines().count() == 4 && output.ends_with("8 0 9\nend"), "{command}: {output}");
    }
}

#[test]
fn exceptions_cross_libraries() {
    let thrower = r#"#include <cstdio>
        #include <stdexcept>
        struct Noisy { ~Noisy() { std::printf("unwound "); } };
        void fail(int how, void (*back)()) {
            Noisy noisy;
            try { if (how == 0) throw std::range_error("range"); if (how == 1) throw 1.5; back(); }
            catch (double number) { std::printf("%g ", number); }
            catch (const char *text) { std::printf("%s ", text); throw 7; }
        }
        void check(void (*back)()) throw(int, long) { back(); }"#;
    let main = r#"#include <cstdio>
        #include <stdexcept>
        void fail(int, void (*)()), check(void (*)());
        int main() {
            for (int how = 0; how < 4; how++)
                try { how < 3 ? fail(how, [] { throw "text"; }) : check([] { throw 8; }); }
                catch (std::runtime_error &error) { std::printf("%s ", error.what()); }
                catch (int number) { std::printf("%d ", number); }
        }"#;
    let project = Project::new("", &[("main.cpp", main)]);
    for compiler in ["c++", "clang++-19"] {
        project
            .write("x.cpp", thrower)
            .tool(&format!("{compiler} -w -std=c++14 -O2 -fPIC -shared -s x.cpp -o native/libx.so"));
        assert_eq!(
            project.compare_dynamic("main.o native/libx.so -lstdc++"),
            "unwound range 1.5 unwound text unwound 7 8 "
        );
    }
}

#[test]
fn a_library_throws_with_an_unwinder_of_its_own() {
    let main = format!("{PRINTF} int f(int); int main(void) {{ printf(\"%d\", f(7)); }}");
    let project = Project::new("", &[("main.c", &main)]);
    project.write("x.cpp", r#"extern "C" int f(int n) { try { throw n; } catch (int caught) { return caught + 1; } }"#);
    project.tool("c++ -fPIC -shared -s -static-libgcc -static-libstdc++ x.cpp -o native/libx.so");
    assert_eq!(project.compare_dynamic("main.o native/libx.so"), "8");
}

/// Makes `native/libNAME.so` of `source`, with a constructor that prints the name.
fn library(project: &Project, name: &str, source: &str, flags: &str) {
    let start = format!("{PRINTF} __attribute__((constructor)) static void start(void) {{ printf(\"{name} \"); }}");
    project.write("library.c", [&start, source].concat());
    project.tool(&format!(
        "cc -fPIC -shared library.c -Wl,--no-as-needed,-soname=lib{name}.so -Lnative {flags} -o native/lib{name}.so"
    ));
}

#[test]
fn dependencies_are_searched_breadth_first_and_started_first() {
    let main = format!("{PRINTF} int f(void); int main(void) {{ printf(\"%d\", f()); }}");
    let project = Project::new("", &[("main.c", &main)]);
    library(&project, "deep", "int g(void) { return 1; }", "");
    library(&project, "left", "int g(void); int f(void) { return g(); }", "-ldeep");
    library(&project, "right", "int g(void) { return 2; }", "-ldeep");
    assert_eq!(project.compare_dynamic("main.o -Lnative -lleft -lright"), "deep right left 2");
    assert_eq!(project.compare_dynamic("main.o -Lnative --as-needed -lleft -lright"), "deep right left 2");
    assert_eq!(project.compare_dynamic("main.o -Lnative --as-needed -lright -lleft"), "deep left 1");
}

#[test]
fn a_reference_keeps_its_version() {
    let main = format!("{PRINTF} int f(void), old(void); int main(void) {{ printf(\"%d %d\", f(), old()); }}");
    let project = Project::new("", &[("main.c", &main)]);
    project.write("one", "V1 { f; };").write("two", "V1 { local: f1; f2; }; V2 {} V1;").write("other", "OTHER { f; };");
    library(&project, "f", "int f(void) { return 0; }", "-Wl,--version-script=one");
    library(&project, "user", "int f(void); int old(void) { return f(); }", "-lf");
    let both = r#"__attribute__((symver("f@V1"))) int f1(void) { return 1; } __attribute__((symver("f@@V2"))) int f2(void) { return 2; }"#;
    library(&project, "f", both, "-Wl,--version-script=two");
    assert!(project.compare_dynamic("main.o -Lnative -luser -lf").ends_with(" 2 1"));

    library(&project, "f", "int f(void) { return 0; }", "-Wl,--version-script=other");
    project.refuses("main.o -Lnative -luser -lf", &["libuser.so", "version V1 of libf.so"]);
}

#[test]
fn a_library_module_exports_what_the_library_does() {
    let project = Project::new("", &[]);
    library(&project, "inner", "int inner(void) { return 1; }", "");
    library(&project, "outer", "int inner(void), variable; int outer(void) { return inner(); }", "-linner");
    for (options, expected) in
        [("", "fflush free malloc outer setenv"), ("--export inner", "fflush free inner malloc setenv")]
    {
        let bytes = project.link(&format!("--library --as-needed native/libouter.so {options}"));
        let exports: Vec<_> =
            Module::parse(&bytes).unwrap().exports.unwrap().iter().map(|export| export.name).collect();
        assert_eq!(exports.join(" "), expected);
    }
}

#[test]
fn the_c_library_has_its_place_in_the_order_of_search() {
    let main = format!("{PRINTF} int f(void); int main(void) {{ printf(\"%d\", f()); }}");
    let project = Project::new("", &[("main.c", &main)]);
    let user =
        "int atoi(const char *), getpagesize(void); int f(void) { return atoi(\"5\") + getpagesize() % 7 * 10; }";
    project.write("versions", "OWN { getpagesize; };");
    library(&project, "deep", "", "");
    library(&project, "first", "", "");
    library(&project, "user", user, "-ldeep");
    library(&project, "deep", "int atoi(const char *text) { return 6; }", "");
    library(&project, "first", "int getpagesize(void) { return 2; }", "-Wl,--version-script=versions");
    assert!(project.compare_dynamic("main.o -Lnative -lfirst -luser").ends_with(" 15"));
}

#[test]
fn old_names_in_the_c_library_keep_their_meaning_or_are_refused() {
    let main = format!("{PRINTF} double f(double); int main(void) {{ printf(\"%g\", f(2)); }}");
    let project = Project::new("", &[("main.c", &main)]);
    let old = |name, version| {
        format!("double old(double); asm(\".symver old, {name}@{version}\"); double f(double x) {{ return old(x); }}")
    };
    library(&project, "x", &old("__exp10_finite", "GLIBC_2.15"), "-lm");
    assert_eq!(project.compare_dynamic("main.o -Lnative -lx"), "x 100");
    let mknod = r#"int old(int, char *, int, long *); asm(".symver old, __xmknod@GLIBC_2.2.5");
        double f(double x) { return old(0, "/absent/pipe", 010600, &(long){0}); }"#;
    library(&project, "x", mknod, "");
    assert_eq!(project.compare_dynamic("main.o -Lnative -lx"), "x -1");
    library(&project, "x", &old("sched_getaffinity", "GLIBC_2.3.3"), "");
    project.refuses("main.o -Lnative -lx", &["sched_getaffinity@GLIBC_2.3.3", "libx.so"]);
}

#[test]
fn a_backtrace_names_the_library_the_function_and_the_line() {
    let project = Project::new("", &[("main.c", "int outer(int *); int main(void) { return outer(0) + 1; }")]);
    let source =
        "__attribute__((noipa)) static int inner(int *p) {\nreturn *p;\n}\nint outer(int *p) { return inner(p) + 1; }";
    project.write("x.c", source).tool("cc -O2 -g -gz -fPIC -shared x.c -o libx.so");
    let frames = || {
        let module = halite_runtime::Module::new(project.link("main.o libx.so")).unwrap();
        let Err(halite_runtime::Error::Trap(trap)) = halite_runtime::run(&module, &<_>::default()) else {
            panic!("no trap")
        };
        let describe = |frame: halite_runtime::Frame| {
            let file = frame.file.map(|file| format!("{}:{}", file.rsplit('/').next().unwrap(), frame.line.unwrap()));
            [frame.function, frame.library, file].map(Option::unwrap_or_default).join(" ")
        };
        Vec::from_iter(trap.backtrace().into_iter().take(3).map(describe))
    };
    let with_lines = ["inner libx.so x.c:2", "outer libx.so x.c:4", "main  "];
    assert_eq!(frames(), with_lines);
    project.tool("objcopy --only-keep-debug libx.so libx.debug");
    project.tool("objcopy --strip-all --add-gnu-debuglink=libx.debug libx.so");
    assert_eq!(frames(), with_lines);
    // The debug file of another build is passed over.
    project.tool("cc -O0 -g -fPIC -shared x.c -o libx.debug");
    let stripped = frames();
    assert!(stripped[0].starts_with("libx.so+0x") && stripped[1] == "outer libx.so ", "{stripped:?}");
}

#[test]
fn all_of_the_c_library_is_there_for_weak_references_and_resolvers() {
    let main = format!("{PRINTF} int f(void); int main(void) {{ printf(\"%d\", f()); }}");
    let project = Project::new("", &[("main.c", &main)]);
    let source = r#"long a64l(const char *) __attribute__((weak));
        static int own(void) { return a64l ? a64l("1") : 0; }
        void *memrchr(const void *, int, unsigned long);
        static void *choose(void) { return memrchr("text", 'x', 4) ? own : 0; }
        int f(void) __attribute__((ifunc("choose")));"#;
    library(&project, "x", source, "-nostdlib -fno-builtin");
    assert_eq!(project.compare_dynamic("main.o -Lnative -lx"), "x 3");
}
