//! Native shared libraries and programs as inputs, against the dynamic linker.

use crate::harness::Project;
use halite_linker::{Input, Options, link};
use halite_verifier::Module;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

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
    int chosen(int) __attribute__((ifunc("choose")));
    static int own_chosen(int) __attribute__((ifunc("choose")));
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
        "clang-19 -O2",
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
fn a_program_is_an_input_too() {
    let main = r#"#include <stdio.h>
        #include <unistd.h>
        extern int table[4];
        int bump(void);
        int main(int count, char **words) { table[2]++; fprintf(stdout, "%d %d %d", bump(), table[2], optind); return 3; }"#;
    let project = Project::new("", &[("main.c", main)]);
    library(&project, "x", "int table[4] = {1, 2, 3, 4}; int bump(void) { return table[2] + 10; }", "");
    project.tool("cc -s main.o -Lnative -lx -Wl,-rpath,$ORIGIN/native -o program");
    assert_eq!(project.assert_same_as_native("program"), (3, "x 14 4 1".to_owned()));
}

#[test]
fn a_library_module_exports_what_the_library_does() {
    let project = Project::new("", &[]);
    library(&project, "inner", "int inner(void) { return 1; }", "");
    library(&project, "outer", "int inner(void), variable; int outer(void) { return inner(); }", "-linner");
    for (options, expected) in [("", "free malloc outer"), ("--export inner", "free inner malloc")] {
        let bytes = project.link(&format!("--library --as-needed native/libouter.so {options}"));
        let exports: Vec<_> =
            Module::parse(&bytes).unwrap().exports.unwrap().iter().map(|export| export.name).collect();
        assert_eq!(exports.join(" "), expected);
    }
}

#[test]
fn plugins_start_when_they_are_opened_and_keep_their_names_apart() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int linked(void);
        static void call(void *handle, const char *name) {
            int (*function)(void) = dlsym(handle, name);
            printf("%d%s ", function ? function() : 0, dlerror() ? "!" : "");
        }
        int main(void) {
            printf("main%d %d ", linked(), !dlopen("libone.so", RTLD_NOW | RTLD_NOLOAD));
            void *one = dlopen("libone.so", RTLD_NOW), *two = dlopen("./native/libtwo.so", RTLD_LAZY);
            call(one, "id"), call(two, "id"), call(two, "use"), call(one, "helper"), call(two, "helper");
            call(RTLD_DEFAULT, "linked"), call(RTLD_DEFAULT, "id");
            printf("%d ", dlopen("libtwo.so", RTLD_NOW | RTLD_GLOBAL) == two);
            call(dlopen(0, RTLD_NOW), "id");
            printf("%d %d ", *(int *)dlsym(one, "variable"), !dlopen("libnone.so", RTLD_NOW) && dlerror() && !dlerror());
        }"#;
    let project = Project::new("", &[("main.c", main)]);
    library(&project, "linked", "int linked(void) { return 5; }", "");
    library(&project, "helper", "int helper(void) { return 6; }", "");
    library(&project, "idle", "int id(void) { return 9; }", "");
    library(
        &project,
        "one",
        "int variable = 7; int id(void) { return 1; } __attribute__((destructor)) static void f(void) { printf(\"end\"); }",
        "-lhelper",
    );
    library(
        &project,
        "two",
        "int id(void) { return 2; } int linked(void) { return 0; } int use(void) { return 10 * id() + linked(); }",
        "",
    );
    project.tool("cc main.o -Lnative -llinked -o program");
    for plugins in ["--plugin native", "--plugin=native/libone.so --plugin native/libtwo.so"] {
        let (_, output) = project.assert_same_as_native(&format!("main.o -Lnative -llinked {plugins}"));
        assert_eq!(output, "linked main5 1 helper one two 1 2 25 6 0! 5 0! 1 2 7 1 end");
    }
    project.refuses("main.o --plugin main.o", &["main.o", "a plugin is a native shared library"]);
}

#[test]
fn dlopen_says_what_to_add() {
    let main = "#include <dlfcn.h>\nint puts(const char *); int main(void) { dlopen(\"libnone.so\", RTLD_NOW); puts(dlerror()); }";
    let project = Project::new("", &[("main.c", main)]);
    library(&project, "x", "", "");
    let (_, output) = project.run("main.o --plugin native");
    assert!(output.starts_with("libnone.so: cannot open") && output.contains("--plugin"), "{output}");
    assert!(project.warnings("main.o")[0].contains("--plugin"));
}

#[test]
fn iconv_has_the_character_sets_that_it_has_natively() {
    let main = r#"#include <iconv.h>
        #include <stdio.h>
        #include <string.h>
        static void convert(const char *to, const char *from, char *text) {
            iconv_t converter = iconv_open(to, from);
            char result[32], *end = result;
            size_t left = strlen(text), room = sizeof result;
            if (converter == (iconv_t)-1 || iconv(converter, &text, &left, &end, &room) == -1) printf("none");
            for (char *byte = result; byte < end; byte++) printf("%02hhx", *byte);
            printf(" ");
        }
        int main(void) {
            convert("UTF-8", "latin2", "\xb1"), convert("SHIFT_JIS", "EUC-JP", "\xb1\xf6");
            convert("UTF-16BE", "windows-1252", "\x80"), convert("UCS-2BE", "UTF-8", "a"), convert("UTF-8", "salt", "a");
        }"#;
    let project = Project::new("", &[("main.c", main), ("plain.c", "int main(void) {}")]);
    assert_eq!(project.compare_dynamic("main.o"), "c485 8996 20ac 0061 none ");
    assert_eq!(project.run("main.o --charsets=Latin2,utf-8").1, "c485 none none 0061 none ");
    assert_eq!(project.run("main.o --charsets=euc-jp,sjis").1, "none 8996 none 0061 none ");
    assert_eq!(project.run("main.o --charsets=none").1, "none none none 0061 none ");
    project.refuses("main.o --charsets=salt", &["`SALT`", "iconv -l"]);
    assert!(project.link("plain.o").len() < 1 << 20, "a program that has no use for converters gets none");
}

#[test]
fn what_cannot_be_followed_is_refused_or_traps() {
    let project = Project::new("", &[("main.c", "int f(int); int main(void) { return f(0); }")]);
    let assemble = |name: &str, text: &str| {
        let source = format!(".globl f\n.type f, @function\nf:\n{text}\n.section .note.GNU-stack\n");
        project.write("x.s", source).tool(&format!("cc -shared x.s -o {name}.so"));
    };
    assemble("text", "movabs $f, %rax; ret");
    assemble(
        "based",
        "1: lea 1b(%rip), %rax; 2: lea 1b(%rip), %rdx; mov 0x2000(%rdx), %eax; ret; .section .rodata; .zero 0x4000",
    );
    assemble("mixed", ".cfi_startproc; ret; .byte 6; .cfi_endproc");
    assemble(
        "computed",
        "lea table(%rip), %rax; movswq (%rax), %rdx; add %rdx, %rax; jmp *%rax; 1: ret; .section .rodata; table: .word 1b - table",
    );
    assemble("far", "nop; 1: nop; lea 1b(%rip), %rdx; mov 0x2000(%rdx), %eax; ret; .section .rodata; .zero 0x4000");
    library(&project, "large", "int v; int f(int x) { return v; }", "-mcmodel=large");
    library(&project, "gone", "", "");
    library(&project, "needy", "int f(int x) { return 0; }", "-lgone");
    let whole = project.read("native/libneedy.so");
    std::fs::remove_file(project.path("native/libgone.so")).unwrap();
    project
        .write("cut.so", &whole[..whole.len() / 2])
        .write("arm.so", [&whole[..18], &[183, 0], &whole[20..]].concat());
    project
        .write("packed.so", [&whole[..40], &[0; 8], &whole[48..]].concat())
        .tool("cc -no-pie main.o based.so -o fixed");
    for (input, parts) in [
        ("text.so", &["text relocations", "-fPIC"][..]),
        ("based.so", &["takes its own address", "static library"]),
        ("far.so", &["hand-written code counts to its data"]),
        ("mixed.so", &["data among its instructions"]),
        ("native/liblarge.so", &["code model"]),
        ("native/libneedy.so", &["needs libgone.so", "-L"]),
        ("cut.so", &["truncated"]),
        ("arm.so", &["not an x86-64 object"]),
        ("packed.so", &["packed"]),
        ("fixed", &["fixed addresses"]),
    ] {
        project.refuses(&format!("main.o {input}"), &[&[input], parts].concat());
    }
    project.refuses("--target nacl64 --library computed.so", &["computed.so", "default target"]);
    assert!(project.warnings("main.o computed.so")[0].contains("1 of its branches go to computed addresses"));
    assert_eq!(project.run("main.o computed.so").0, 128 + 4);
}

#[test]
fn a_damaged_library_never_panics_the_linker() {
    let project = Project::new("", &[]);
    let source = "__thread int t = 1; int g(int); const char *names[] = {\"one\", \"two\"};
        int f(int x) { try { switch (x) { case 0: return g(1); case 1: return t; case 2: return *names[t];
            case 3: return g(x) + 1; case 4: return 9 * t; } } catch (int n) { return n; } return 0; }";
    project
        .write("x.cpp", source)
        .tool("cc -O2 -s -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro x.cpp -o x.so");
    let original = project.read("x.so");
    let definitions = ["_ZTIi", "__gxx_personality_v0"].map(|name| halite_linker::Definition {
        name: name.into(),
        base: None,
        offset: 0,
    });
    let options = Options {
        library: true,
        import_undefined: true,
        start_files: false,
        default_libraries: false,
        definitions: definitions.into(),
        ..Options::default()
    };
    link(&[Input::file(project.path("x.so"))], &options).unwrap();

    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(edits in prop::collection::vec((0..original.len(), any::<u8>()), 1..4))| {
        let mut damaged = original.clone();
        edits.into_iter().for_each(|(at, byte)| damaged[at] = byte);
        if let Ok(module) = link(&[Input::file(project.write("x.so", damaged).path("x.so"))], &options) {
            prop_assert!(Module::parse(&module).is_ok());
        }
    });
}
