//! What each name comes to mean.

use crate::harness::Project;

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
        let project = Project::new(&format!("-fcommon {flags}"), &[("main.c", main), ("other.c", other)]);
        let (_, output) = project.compare("main.o other.o");
        assert!(output.starts_with("2 -1 1 5 0 42 8 "), "{flags}: {output}");
        assert!(output.ends_with(" 42 0 merged string string\n"), "{flags}: {output}");
    }
}

#[test]
fn a_call_to_an_undefined_weak_function_traps() {
    let project =
        Project::new("", &[("main.c", "void absent(void) __attribute__((weak)); int main(void) { absent(); }")]);
    assert_eq!(project.compare("main.o").0, 128 + 11);
}

#[test]
fn comdat_groups_are_linked_once_and_still_unwind() {
    let header = "#include <cstdio>
        inline __attribute__((noinline)) int next(int limit) { static int n; if (++n > limit) throw n; return n; }\n";
    let main =
        "int other(); int main() { other(); next(5); try { next(1); } catch (int n) { std::printf(\"%d\", n); } }";
    let other = [header, "int other() { return next(9); }"].concat();
    let project = Project::new("-g -gz", &[("main.cpp", &[header, main].concat()), ("other.cpp", &other)]);
    assert_eq!(project.compare("main.o other.o -lstdc++").1, "3");
}

#[test]
fn macro_tables_refer_to_the_kept_copy_of_a_group() {
    let project = Project::new("-g3", &[("a.c", "int _start;"), ("b.c", "void f(void) {}")]);
    project.link("-nostdlib -e f a.o b.o -o a.sbx");
    let dump = project.tool("readelf --debug-dump=macro a.sbx");
    let imports: Vec<_> = dump.lines().filter(|line| line.contains("DW_MACRO_import")).collect();
    let (first, second) = imports.split_at(imports.len() / 2);
    assert!(!first.is_empty() && first == second, "{imports:?}");
}

#[test]
fn wrap_and_defsym_redirect_symbols() {
    let main = r#"#include <stdio.h>
        int value(void), __real_value(void), alias(void);
        extern char number[], second[];
        int __wrap_value(void) { return 10 * __real_value(); }
        int main(void) { printf("%d %d %ld %c", value(), alias(), (long)number, *second); }"#;
    let other = "int value(void) { return 4; } int three(void) { return 3; } char text[] = \"xy\";";
    let project = Project::new("-fno-pic", &[("main.c", main), ("other.c", other)]);
    let options = "--wrap=value --defsym alias=three --defsym=number=0x20 -defs=second=text+1";
    assert_eq!(project.compare(&format!("main.o other.o {options}")).1, "40 3 32 y");
}

#[test]
fn a_file_of_plain_data_gets_three_symbols() {
    let main = r#"#include <stdio.h>
        extern char _binary_my_data_x_1_txt_start[], _binary_my_data_x_1_txt_end[], _binary_my_data_x_1_txt_size[];
        extern char _binary_empty_size[];
        int after(void);
        int main(void) {
            char *start = _binary_my_data_x_1_txt_start;
            int length = _binary_my_data_x_1_txt_end - start;
            start[0] = 'i';
            printf("%.*s %ld %ld %d", length, start, (long)_binary_my_data_x_1_txt_size, (long)_binary_empty_size, after());
        }"#;
    let project = Project::new("-fno-pic", &[("main.c", main), ("after.c", "int after(void) { return 9; }")]);
    project.write("my.data/x-1.txt", "INPUT(a)").write("empty", "");
    let outcome = project.compare("main.o -b binary my.data/x-1.txt empty --format=elf64-x86-64 after.o");
    assert_eq!(outcome.1, "iNPUT(a) 8 0 9");
}
