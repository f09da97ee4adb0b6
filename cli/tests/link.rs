//! What the linker must get right, each compared with the system's linker where that has an answer.

mod common;

use common::{Program, Scratch};
use halite_verifier::Module;
use object::{Object, ObjectSection, ObjectSymbol};

/// Compiles each `(name, text)` to an object with the same stem.
fn objects(flags: &str, sources: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::new();
    for (name, text) in sources {
        scratch.write(name, text).tool(&format!("cc -O1 {flags} -c {name}"));
    }
    scratch
}

fn has_symbol(module: &[u8], name: &str) -> bool {
    object::File::parse(module).unwrap().symbol_by_name(name).is_some()
}

#[test]
fn constructors_run_in_order_of_priority() {
    let outcome = Program::c(
        r#"#include <stdio.h>
        #define SAY(name) static void name(void) { printf(#name " "); }
        #define ENTRIES(table, where, ...) \
            __attribute__((section(where), used, aligned(8))) static void (*table[])(void) = {__VA_ARGS__};
        SAY(pre) SAY(old_a) SAY(old_b) SAY(old_150) SAY(end_a) SAY(end_b)
        ENTRIES(t0, ".preinit_array", pre)
        ENTRIES(t1, ".ctors", old_a, old_b)
        ENTRIES(t2, ".ctors.65385", old_150)
        ENTRIES(t3, ".dtors", end_a, end_b)
        __attribute__((constructor(200))) SAY(c200)
        __attribute__((destructor(200))) SAY(d200)
        int main(void) { printf("main "); }"#,
    )
    .source(
        "other.c",
        r#"#include <stdio.h>
        __attribute__((constructor)) static void plain(void) { printf("plain "); }
        __attribute__((constructor(101))) static void early(void) { printf("c101 "); }
        __attribute__((destructor(101))) static void late(void) { printf("d101"); }"#,
    )
    .compare();
    assert_eq!(outcome.stdout, "pre c101 old_150 c200 old_b old_a plain main end_a end_b d200 d101");
}

#[test]
fn symbols_resolve_as_natively() {
    let main = r#"#include <stdio.h>
        int shared[2], overridden;
        __attribute__((weak)) int choice(void) { return 1; }
        extern int missing(void) __attribute__((weak));
        extern int missing_data __attribute__((weak));
        extern const int __start_table[], __stop_table[];
        __attribute__((section("table"), used)) static const int first = 30;
        #ifndef __code_model_large__ /* GNU ld cannot link that pair. */
        __attribute__((target_clones("avx2", "default")))
        #endif
        int twice(int x) { return 2 * x; }
        extern int (*twice_elsewhere)(int);
        extern __thread long counter;
        _Alignas(128) __thread char aligned[3];
        const char *tail(void);
        int main(void) {
            int sum = 0;
            for (const int *entry = __start_table; entry < __stop_table; entry++) sum += *entry;
            volatile long address = (long)shared, thread_address = (long)aligned;
            printf("%d %d %d %d %ld ", choice(), missing ? missing() : -1, !&missing_data, overridden, address % 256);
            printf("%d %d %d %ld %ld ", sum, twice(4), twice == twice_elsewhere, ++counter, thread_address % 128);
            printf("%s %s\n", "merged string", tail());
        }"#;
    let other = r#"_Alignas(256) int shared[100];
        int overridden = 5;
        int choice(void) { return 2; }
        __attribute__((section("table"), used)) static int second = 12;
        int twice(int), (*twice_elsewhere)(int) = twice;
        __thread long counter = 41;
        const char *const pointer = "merged string" + 7;
        const char *tail(void) { return *(const char *const volatile *)&pointer; }"#;
    for flags in ["-fno-pic", "-fPIC -fno-plt", "-fPIC -Wa,-mrelax-relocations=no", "-fPIC -mcmodel=large"] {
        let outcome = Program::c(main).source("other.c", other).flags("-fcommon").flags(flags).compare();
        assert!(outcome.stdout.starts_with("2 -1 1 5 0 42 8 "), "{flags}: {}", outcome.stdout);
        assert!(outcome.stdout.ends_with(" 42 0 merged string string\n"), "{flags}: {}", outcome.stdout);
    }
}

#[test]
fn a_call_to_an_undefined_weak_function_traps() {
    let program = Program::c("void absent(void) __attribute__((weak)); int main(void) { absent(); }").build();
    program.run().failed(128 + 11, &["__halite_undefined_weak_function"]);
}

#[test]
fn comdat_groups_are_linked_once_and_still_unwind() {
    let header = "#include <cstdio>
        inline __attribute__((noinline)) int next(int limit) { static int n; if (++n > limit) throw n; return n; }\n";
    let main =
        "int other(); int main() { other(); next(5); try { next(1); } catch (int n) { std::printf(\"%d\", n); } }";
    let program = Program::cpp(&[header, main].concat())
        .source("other.cpp", &[header, "int other() { return next(9); }"].concat());
    assert_eq!(program.flags("-g -gz").compare().stdout, "3");
}

#[test]
fn macro_tables_refer_to_the_kept_copy_of_a_group() {
    let scratch = objects("-g3", &[("a.c", "int _start;"), ("b.c", "void f(void) {}")]);
    scratch.halite("link -nostdlib -e f a.o b.o -o a.sbx").succeeded();
    let dump = scratch.tool("readelf --debug-dump=macro a.sbx").stdout;
    let imports: Vec<_> = dump.lines().filter(|line| line.contains("DW_MACRO_import")).collect();
    let (first, second) = imports.split_at(imports.len() / 2);
    assert!(!first.is_empty() && first == second, "{imports:?}");
}

#[test]
fn archives_of_every_kind_serve_each_other() {
    let scratch = objects(
        "",
        &[
            ("main.c", "int a(void); int main(void) { return a(); }"),
            ("a.c", "int b(void); int a(void) { return b() + 1; }"),
            ("b.c", "int c(void); int b(void) { return c() + 2; }"),
            ("c.c", "int c(void) { return 4; }"),
            ("loud.c", "int puts(const char *); __attribute__((constructor)) static void f(void) { puts(\"loud\"); }"),
        ],
    );
    scratch.tool("ar rcS libunindexed.a c.o a.o loud.o");
    scratch.tool("ar rcT libthin.a b.o");
    scratch.write("libscript.a", "/* two libraries */ GROUP ( libunindexed.a -lthin )");
    scratch.halite("link main.o -L. -lscript -o lazy.sbx").succeeded();
    let lazy = scratch.run("lazy.sbx");
    assert_eq!((lazy.status, &*lazy.stdout), (7, ""));

    scratch.write("arguments", "\u{feff}main.o -L .\r\n--whole-archive '-lscript' --no-whole-archive\r\n");
    scratch.halite("link @arguments -o whole.sbx").succeeded();
    let whole = scratch.run("whole.sbx");
    assert_eq!((whole.status, &*whole.stdout), (7, "loud\n"));
}

#[test]
fn wrap_and_defsym_redirect_symbols() {
    let outcome = Program::c(
        r#"#include <stdio.h>
        int value(void), __real_value(void), alias(void);
        extern char number[], second[];
        int __wrap_value(void) { return 10 * __real_value(); }
        int main(void) { printf("%d %d %ld %c", value(), alias(), (long)number, *second); }"#,
    )
    .source("other.c", "int value(void) { return 4; } int three(void) { return 3; } char text[] = \"xy\";")
    .flags("-fno-pic")
    .link("-Wl,--wrap=value,--defsym,alias=three -Xlinker --defsym=number=0x20 -Wl,--defsym=second=text+1")
    .compare();
    assert_eq!(outcome.stdout, "40 3 32 y");
}

#[test]
fn unreachable_code_goes_with_its_unwind_data() {
    let source = "void undefined(void);
        void dead(void) { undefined(); }
        __attribute__((retain, used)) static void retained(void) {}
        __attribute__((cold, noinline)) int rare(void) { return 1; }
        int asked_for(void) { return 2; }
        int _start(void) { return rare() + *(volatile int *)8; }";
    let scratch = objects("-O2 -fno-ipa-pure-const -g -ffunction-sections", &[("a.c", source)]);
    scratch.halite("link -nostdlib a.o -u asked_for -o a.sbx").succeeded();
    let bytes = scratch.read("a.sbx");
    let kept = ["dead", "retained", "rare", "asked_for"].map(|name| has_symbol(&bytes, name));
    assert_eq!(kept, [false, true, true, true]);

    let module = object::File::parse(&*bytes).unwrap();
    let address = |name| module.symbol_by_name(name).unwrap().address();
    assert!(address("rare") < address("retained"), "cold code comes first");
    let index = module.section_by_name(".eh_frame_hdr").unwrap().data().unwrap();
    assert_eq!(index[8..12], 4u32.to_le_bytes(), "one entry for each live function");
    let line = scratch.tool(&format!("addr2line -s -e a.sbx {:#x}", address("asked_for")));
    assert_eq!(line.stdout, "a.c:5\n");

    scratch.halite("link -nostdlib a.o --no-gc-sections -o a.sbx").failed(1, &["`undefined`"]);
    scratch.halite("link -nostdlib a.o -s -o a.sbx").succeeded();
    let stripped = scratch.read("a.sbx");
    assert!(!has_symbol(&stripped, "rare"));
    assert!(object::File::parse(&*stripped).unwrap().section_by_name(".debug_info").is_none());
}

#[test]
fn unused_functions_of_an_archive_member_are_left_out() {
    let member = r#"
        int missing(void), plain(void);
        #define NOINLINE __attribute__((noinline))
        static NOINLINE int for_unused(int x) { return x * 0x1234567 + missing(); }
        int unused(int x) { switch (x) { case 0: return 4; case 1: return plain(); case 2: return for_unused(x + 1) + 1;
            case 3: return x << 7; case 4: return for_unused(x) * 3; case 5: return missing() * 9; } return 0; }
        static NOINLINE int for_used(int x) { return 2 * x; }
        NOINLINE int called_here(int x) { return for_used(x) + 1; }
        NOINLINE int in_table(int x) { return x + 2; }
        NOINLINE int taken(int x) { return x + 3; }
        int (*table[])(int) = {in_table};
        int (*used(int *x))(int) { *x = called_here(*x); return taken; }
        int overriding(void) { return 5; }
        int by_option(void) { return 0x7654321; }"#;
    let main = "extern int (*table[])(int), (*used(int *))(int);
                __attribute__((weak, noinline)) int overriding(void) { return 0; }
                int plain(void) { return 0; }
                int main(void) { int x = 1, (*next)(int) = used(&x); return next(table[0](x)) + overriding(); }";
    let scratch = objects("-O2 -g", &[("member.c", member), ("main.c", main), ("missing.c", "int missing() {}")]);
    scratch.tool("ar rc libmember.a member.o missing.o");
    for (options, is_kept) in [("", false), ("--no-gc-sections", true)] {
        scratch.halite(&format!("link {options} -u by_option main.o libmember.a -o main.sbx")).succeeded();
        assert_eq!(scratch.run("main.sbx").status, 13);
        let module = scratch.read("main.sbx");
        let has = |constant: u32| module.windows(4).any(|bytes| bytes == constant.to_le_bytes());
        assert_eq!([has(0x1234567), has_symbol(&module, "missing"), has(0x7654321)], [is_kept, is_kept, true]);
    }
}

#[test]
fn the_same_inputs_give_the_same_bytes() {
    let scratch = objects("-g", &[("a.c", "#include <stdio.h>\nint main(void) { printf(\"%f\", 1.5); }")]);
    for threads in ["1", "5"] {
        let mut link = scratch.command(common::HALITE, &format!("link a.o -o {threads}.sbx"));
        common::Outcome::of(link.env("RAYON_NUM_THREADS", threads).env("PATH", "")).succeeded();
    }
    assert!(scratch.read("1.sbx") == scratch.read("5.sbx"));

    scratch.halite("rewrite a.o -o rewritten.o").succeeded();
    scratch.halite("link rewritten.o -o rewritten.sbx").succeeded();
    assert!(scratch.read("1.sbx") == scratch.read("rewritten.sbx"));
}

#[test]
fn a_library_lists_its_exports_and_imports() {
    let source = r#"int host(int), unused_import(void), variable;
        __attribute__((visibility("hidden"))) int hidden(void) { return 1; }
        int first(int x) { return host(x); }
        int second(void) { return 2; }"#;
    let scratch = objects("", &[("a.c", source)]);
    scratch.write("exports", "\u{feff}# the interface\r\n second # only\r\n\r\n");
    scratch.write("version", "V1 { global: f*; local: *; };");
    let interface = |arguments: &str| {
        scratch.halite(&format!("{arguments} a.o -o a.sbx")).succeeded();
        let bytes = scratch.read("a.sbx");
        let module = Module::parse(&bytes).unwrap();
        let exports: Vec<_> = module.exports.unwrap().iter().map(|export| export.name).collect();
        format!("{} < {} ({})", exports.join(" "), module.imports.join(" "), module.entry.is_some())
    };
    assert_eq!(interface("link --library -nostdlib --import unused_import,host"), "first second < host (false)");
    assert_eq!(interface("cc -shared -nostdlib -Wl,--version-script=version"), "first < host (false)");
    assert_eq!(interface("cc -shared --export-list exports"), "free malloc second < host (true)");
    assert_eq!(interface("cc -shared -pthread --export=first"), "first free malloc pthread_create < host (true)");

    scratch.halite("link --library a.o -o b.sbx").failed(1, &["`host`", "--import"]);
    scratch.halite("cc -shared -Wl,-z,defs a.o -o b.sbx").failed(1, &["`host`"]);
    scratch.halite("cc -shared a.o --export variable -o b.sbx").failed(1, &["`variable`", "not a function"]);
    scratch.halite("cc -shared a.o --export third -o b.sbx").failed(1, &["`third`", "exports"]);
    scratch.halite("cc -shared a.o --import first -o b.sbx").failed(1, &["a.o", "`first`", "also an import"]);
}

#[test]
fn a_library_named_like_a_shared_one_can_be_linked_against() {
    let scratch = objects(
        "-fPIC",
        &[
            ("main.c", "int inner(void), outer(void); int main(void) { return inner() + outer(); }"),
            ("outer.c", "int inner(void), helper(void); int outer(void) { return inner() + helper(); }"),
            ("inner.c", "int n; int inner(void) { return n; }"),
            ("setup.c", "extern int n; __attribute__((constructor)) static void f(void) { n += 10; }"),
            ("helper.c", "int helper(void) { return 1; }"),
        ],
    );
    scratch.tool("ar rc libhelper.a helper.o");
    scratch.halite("cc -shared inner.o setup.o -Wl,-soname,libinner.so -o libinner.so").succeeded();
    scratch.halite("cc -shared outer.o -L. -linner -lhelper -o libouter.so.1").succeeded();
    scratch.halite("cc main.o libouter.so.1 libinner.so -Wl,-rpath,. -o main").succeeded();
    assert_eq!(scratch.run("main").status, 21);

    scratch.write("own.c", "int inner(void) { return 3; }");
    scratch.halite("cc main.o libouter.so.1 own.c -o main").succeeded();
    assert_eq!(scratch.run("main").status, 7);

    scratch.write("version", "{ global: outer; local: *; };");
    scratch
        .halite("cc -shared outer.o inner.o setup.o helper.o -Wl,--version-script=version -o libprivate.so")
        .succeeded();
    scratch.halite("cc main.o libprivate.so own.c -o main").succeeded();
    assert_eq!(scratch.run("main").status, 14);
    scratch.halite("cc main.o libprivate.so").failed(1, &["undefined symbol `inner`"]);
}

#[test]
fn only_the_c_library_loses_versions_of_its_functions() {
    let resolver = r#"int __cmp_sse2(void), __cmp_sse42(void); volatile int is_new = 1;
        static void *pick(void) { return is_new ? __cmp_sse42 : __cmp_sse2; }
        int cmp(void) __attribute__((ifunc("pick")));"#;
    let sources = [
        ("cmp.c", resolver),
        ("old.c", "int __cmp_sse2(void) { return 2; }"),
        ("new.c", "int __cmp_sse2(void); int __cmp_sse42(void) { return 1 + __cmp_sse2(); }"),
        ("main.c", "int cmp(void); int main(void) { return cmp(); }"),
    ];
    let scratch = objects("", &sources);
    scratch.tool("ar rc libcmp.a cmp.o old.o new.o");
    scratch.halite("link main.o libcmp.a -o main.sbx").succeeded();
    assert_eq!(scratch.run("main.sbx").status, 3);
}

#[test]
fn string_functions_for_hidden_extensions_are_left_out() {
    let source = "#include <string.h>\nint main(int count, char **words) { return strcmp(*words, words[count - 1]); }";
    let program = Program::c(source).build();
    assert_eq!(program.run().status, 0);
    let symbols = program.scratch.tool("nm program.sbx").stdout;
    let has = |version: &str| symbols.contains(&format!(" __strcmp_{version}\n"));
    assert_eq!(["sse2_unaligned", "avx2", "avx2_rtm", "evex", "sse42"].map(has), [true, true, false, false, false]);
}
