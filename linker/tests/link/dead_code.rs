//! What a link leaves out.

use crate::harness::{Project, has_symbol};
use object::{Object, ObjectSection, ObjectSymbol};

#[test]
fn unreachable_code_goes_with_its_unwind_data() {
    let source = "void undefined(void);
        void dead(void) { undefined(); }
        __attribute__((retain, used)) static void retained(void) {}
        __attribute__((cold, noinline)) int rare(void) { return 1; }
        int asked_for(void) { return 2; }
        int _start(void) { return rare() + *(volatile int *)8; }";
    let project = Project::new("-O2 -fno-ipa-pure-const -g -ffunction-sections", &[("a.c", source)]);
    project.link("-nostdlib a.o -u asked_for -o a.sbx");
    let bytes = project.read("a.sbx");
    let kept = ["dead", "retained", "rare", "asked_for"].map(|name| has_symbol(&bytes, name));
    assert_eq!(kept, [false, true, true, true]);

    let module = object::File::parse(&*bytes).unwrap();
    let address = |name| module.symbol_by_name(name).unwrap().address();
    assert!(address("rare") < address("retained"), "cold code comes first");
    let index = module.section_by_name(".eh_frame_hdr").unwrap().data().unwrap();
    assert_eq!(index[8..12], 4u32.to_le_bytes(), "one entry for each live function");
    let line = project.tool(&format!("addr2line -s -e a.sbx {:#x}", address("asked_for")));
    assert_eq!(line, "a.c:5\n");

    project.refuses("-nostdlib a.o --no-gc-sections", &["`undefined`"]);
    project.link("-nostdlib a.o -s -o a.sbx");
    let stripped = project.read("a.sbx");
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
    let project = Project::new("-O2 -g", &[("member.c", member), ("main.c", main), ("missing.c", "int missing() {}")]);
    project.tool("ar rc libmember.a member.o missing.o");
    for (options, is_kept) in [("", false), ("--no-gc-sections", true)] {
        assert_eq!(project.run(&format!("{options} -u by_option main.o libmember.a")).0, 13);
        let module = project.read("module");
        let has = |constant: u32| module.windows(4).any(|bytes| bytes == constant.to_le_bytes());
        assert_eq!([has(0x1234567), has_symbol(&module, "missing"), has(0x7654321)], [is_kept, is_kept, true]);
    }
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
    let project = Project::new("", &sources);
    project.tool("ar rc libcmp.a cmp.o old.o new.o");
    assert_eq!(project.run("main.o libcmp.a").0, 3);
}

#[test]
fn string_functions_for_hidden_extensions_are_left_out() {
    let source = "#include <string.h>\nint main(int count, char **words) { return strcmp(*words, words[count - 1]); }";
    let project = Project::new("", &[("main.c", source)]);
    assert_eq!(project.run("main.o").0, 0);
    let symbols = project.tool("nm module");
    let has = |version: &str| symbols.contains(&format!(" __strcmp_{version}\n"));
    assert_eq!(["sse2_unaligned", "avx2", "avx2_rtm", "evex", "sse42"].map(has), [true, true, false, false, false]);
}
