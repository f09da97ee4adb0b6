//! What the written module holds, and in what order.

use crate::harness::{Project, has_symbol};
use halite_linker::{Input, Options, link};
use object::Object;

#[test]
fn constructors_run_in_order_of_priority() {
    let main = r#"#include <stdio.h>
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
        int main(void) { printf("main "); }"#;
    let other = r#"#include <stdio.h>
        __attribute__((constructor)) static void plain(void) { printf("plain "); }
        __attribute__((constructor(101))) static void early(void) { printf("c101 "); }
        __attribute__((destructor(101))) static void late(void) { printf("d101"); }"#;
    let project = Project::new("-fno-pic", &[("main.c", main), ("other.c", other)]);
    assert_eq!(
        project.compare("main.o other.o").1,
        "pre c101 old_150 c200 old_b old_a plain main end_a end_b d200 d101"
    );
}

#[test]
fn the_same_inputs_give_the_same_bytes() {
    let project = Project::new("-g", &[("a.c", "#include <stdio.h>\nint main(void) { printf(\"%f\", 1.5); }")]);
    let object = project.read("a.o");
    let link_on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| link(&[Input::memory("a.o", &object)], &Options::default())).unwrap()
    };
    assert!(link_on(1) == link_on(5));
}

#[test]
fn constants_that_hold_addresses_become_read_only() {
    let main = r#"int x, variable = 1;
        int *const pointer = &x;
        extern void *__init_array_start[];
        int main(void) { *(volatile int *)&variable = 2; *(void *volatile *)PLACE = 0; return 3; }"#;
    for place in ["&pointer", "__init_array_start"] {
        let project = Project::new(&format!("-w -O0 -fPIC -DPLACE={place}"), &[("main.c", main)]);
        for (option, status) in [("", 128 + 11), ("-z relro -z now", 128 + 11), ("-z norelro", 3)] {
            assert_eq!(project.compare(&format!("main.o {option}")).0, status, "{place} {option}");
        }
    }
}

#[test]
fn a_library_has_relro_only_if_it_asks() {
    let project = Project::new("", &[("a.c", "void f(void) {}")]);
    for (option, expected) in [("", false), ("-z relro", true)] {
        project.link(&format!("--library a.o {option}"));
        assert_eq!(project.tool("readelf -l module").contains("GNU_RELRO"), expected);
    }
}

#[test]
fn a_program_finds_its_build_id_and_stack_size_in_its_headers() {
    let main = r#"#define _GNU_SOURCE
        #include <link.h>
        #include <stdio.h>
        static int visit(struct dl_phdr_info *info, size_t size, void *data) {
            for (const Elf64_Phdr *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
                if (header->p_type == PT_GNU_STACK) printf("%lx", header->p_memsz);
                if (header->p_type != PT_NOTE) continue;
                for (unsigned *note = (void *)header->p_vaddr; (size_t)note < header->p_vaddr + header->p_memsz;
                     note += 3 + (note[0] + 3) / 4 + (note[1] + 3) / 4)
                    if (note[0] == 4 && note[2] == NT_GNU_BUILD_ID) printf("%u %x ", note[1], note[4]);
            }
            return 1;
        }
        int main(void) { dl_iterate_phdr(visit, 0); }"#;
    let project = Project::new("", &[("main.c", main)]);
    assert_eq!(project.compare("main.o --build-id=0x0102030405 -z stack-size=0x80000").1, "5 4030201 80000");
}

#[test]
fn a_build_id_is_a_hash_of_the_module() {
    let project = Project::new("", &[("a.c", "int _start() { return 1; }"), ("b.c", "int _start() { return 2; }")]);
    let id = |arguments| {
        let module = project.link(&format!("-nostdlib -s {arguments}"));
        object::File::parse(&*module).unwrap().build_id().unwrap().map(<[u8]>::to_vec)
    };
    assert_eq!(id("a.o --build-id"), id("a.o --build-id=sha1"));
    assert_ne!(id("a.o --build-id"), id("b.o --build-id"));
    assert_ne!(id("a.o --build-id=uuid"), id("a.o --build-id=uuid"));
    let styles = ["a.o", "a.o --build-id", "a.o --build-id=md5", "a.o --build-id --build-id=none"];
    assert_eq!(styles.map(|style| id(style).map(|id| id.len())), [None, Some(20), Some(16), None]);
}

#[test]
fn data_that_is_named_like_a_note_stays_apart_from_the_notes() {
    let main = r#"#include <stdio.h>
        __asm__(".section .note.halite,\"a\",@progbits\n first: .long 1\n"
                ".section .note.package,\"a\",@progbits\n second: .long 2\n .text");
        extern const int first, second;
        int main(void) { printf("%d %d", first, second); }"#;
    let project = Project::new("", &[("main.c", main)]);
    assert_eq!(project.compare("main.o").1, "1 2");
    project.link("main.o --package-metadata={}");
    assert!(project.tool("readelf -n module").contains("Packaging Metadata: {}"));
}

#[test]
fn package_metadata_and_local_symbols_follow_the_options() {
    let project =
        Project::new("-O0", &[("a.c", "static int local(void) { return 1; } int _start() { return local(); }")]);
    assert!(has_symbol(&project.link(r#"-nostdlib a.o --package-metadata={"name":"salt"}"#), "local"));
    assert!(project.tool("readelf -n module").contains(r#"Packaging Metadata: {"name":"salt"}"#));
    assert!(!has_symbol(&project.link("-nostdlib a.o -x"), "local"));
}
