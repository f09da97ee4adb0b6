//! Executables, position-independent or fixed.

use super::{LIBRARY, PRINTF, PROGRAM, library};
use crate::harness::Project;

const FORMS: [&str; 3] = ["cc -fPIE -pie", "cc -fno-pie -no-pie", "clang-19 -fno-pie -no-pie"];

#[test]
fn an_executable_shares_variables_and_function_addresses_with_its_libraries() {
    let main = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        extern int table[4];
        extern const char *const names[2];
        extern char **environ;
        int bump(void), is_same(void *, void *, void *);
        int own(void) { return 0; }
        int *volatile cell = &table[2];
        __thread int first = 6;
        static __thread char second[100] __attribute__((aligned(64)));
        int main(int count, char **words) {
            int *end;
            asm("lea table + 16(%%rip), %0" : "=r"(end));
            end[-2] += *cell - 2, second[count] += first, setenv("A", "b", 1);
            getopt(2, (char *[]){"", "-x", 0}, "x");
            fprintf(stdout, "%d %d %d %s %d", bump(), table[2], optind, names[count], is_same(free, bump, own));
            printf(" %d %d %d", second[1], (int)((size_t)second % 64), !!environ[0]);
            return 3;
        }"#;
    let source = r#"int table[4] = {1, 2, 3, 4}, own(void);
        const char *const names[2] = {"zero", "one"};
        extern __thread int first;
        __thread char zeroed[3] __attribute__((aligned(256)));
        void free(void *);
        int bump(void) { return table[2] + first + zeroed[1]; }
        int is_same(void *a, void *b, void *c) { return (a == free) + (b == bump) + (c == own); }"#;
    let project = Project::new("", &[]);
    library(&project, "x", source, "");
    for form in FORMS {
        project
            .write("main.c", main)
            .tool(&format!("{form} -O2 -s main.c -Lnative -lx -Wl,-rpath,$ORIGIN/native -o program"));
        assert_eq!(project.assert_same_as_native("program"), (3, "x 10 4 2 one 3 6 0 1".to_owned()), "{form}");
    }
}

#[test]
fn dlsym_gives_the_address_that_an_executable_has_for_a_function() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int plain(void), chosen(void);
        int main(void) {
            int (*found)(void) = dlsym(RTLD_DEFAULT, "chosen"), (*own)(void) = dlsym(dlopen("libx.so", RTLD_NOW), "plain");
            printf("%d %d %d ", dlsym(RTLD_DEFAULT, "plain") == plain, found == chosen, dlsym(dlopen(0, RTLD_NOW), "puts") == puts);
            printf("%d %d %d", found(), own(), dlsym(RTLD_NEXT, "plain") == own);
        }"#;
    let source = r#"int plain(void) { return 7; }
        static int eight(void) { return 8; }
        static void *choose(void) { return eight; }
        int chosen(void) __attribute__((ifunc("choose")));"#;
    let project = Project::new("", &[]);
    library(&project, "x", source, "");
    for form in FORMS {
        project
            .write("main.c", main)
            .tool(&format!("{form} -O2 main.c -Lnative -lx -Wl,-rpath,$ORIGIN/native -o program"));
        assert_eq!(project.assert_same_as_native("program").1, "x 1 1 1 8 7 1", "{form}");
    }
}

#[test]
fn dlsym_finds_the_names_that_the_c_library_exports_for_its_own_use() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <signal.h>
        #include <stdio.h>
        typedef int action(int, const struct sigaction *, struct sigaction *);
        int __sigaction(int signal, const struct sigaction *new, struct sigaction *old) {
            return 5 + ((action *)dlsym(RTLD_NEXT, "__sigaction"))(signal, new, old);
        }
        int main(void) {
            void *(*allocate)(size_t) = dlsym(RTLD_DEFAULT, "__libc_malloc"), *(*grow)(long) = dlsym(RTLD_NEXT, "__sbrk");
            printf("%d %d %d %d", __sigaction(SIGINT, 0, 0), !allocate(1), !grow(0), !dlsym(RTLD_DEFAULT, "__nothing"));
        }"#;
    let project = Project::new("", &[]);
    for form in FORMS {
        project.write("main.c", main).tool(&format!("{form} -O2 -rdynamic main.c -o program"));
        assert_eq!(project.assert_same_as_native("program").1, "5 0 0 1", "{form}");
    }
}

#[test]
fn constants_are_read_only_where_the_dynamic_linker_leaves_them_so() {
    let main = r#"#include <setjmp.h>
        #include <signal.h>
        #include <stdio.h>
        extern const char text[4], *const pointers[2];
        extern char variable[4];
        char *own_text(void), *own_pointers(void), *own_zeroed(void);
        static sigjmp_buf back;
        static void handle(int signal) { siglongjmp(back, 1); }
        static void try(const volatile void *place) {
            if (sigsetjmp(back, 1)) putchar('r');
            else *(volatile char *)place = *(volatile char *)place, putchar('w');
        }
        int main(void) {
            signal(SIGSEGV, handle);
            try("own"), try(text), try(pointers), try(variable), try(own_text()), try(own_pointers()), try(own_zeroed());
        }"#;
    let source = r#"const char text[4] = "abc", *const pointers[2] = {text, "d"};
        char variable[4] = "efg";
        static const char *const hidden[2] = {"h", "i"};
        static char zeroed[10000];
        const void *own_text(void) { return "j"; }
        const void *own_pointers(void) { return hidden; }
        void *own_zeroed(void) { return zeroed; }"#;
    let project = Project::new("-fPIE", &[("main.c", main)]);
    for (flags, expected) in
        [("", "x rrrwrrw"), ("-Wl,-z,now,-z,noseparate-code", "x rrrwrrw"), ("-Wl,-z,norelro", "x rrwwrww")]
    {
        library(&project, "x", source, flags);
        project.tool("cc -pie main.o -Lnative -lx -Wl,-rpath,$ORIGIN/native -o program");
        for inputs in ["program", "main.o -Lnative -lx"] {
            assert_eq!(project.assert_same_as_native(inputs).1, expected, "{flags} {inputs}");
        }
    }
    assert_eq!(project.run("main.o -Lnative -lx -z norelro").1, "x rwwwwww");
}

#[test]
fn an_executable_has_the_tables_and_labels_that_a_library_has() {
    let project = Project::new("", &[]);
    project.write("main.c", PROGRAM).write("library.c", LIBRARY);
    for form in FORMS {
        project.tool(&format!("{form} -w -O2 -s main.c library.c -o program"));
        assert!(project.assert_same_as_native("program").1.ends_with("8 0 9\nend"), "{form}");
    }
}

#[test]
fn an_executable_catches_exceptions() {
    let main = r#"#include <iostream>
        #include <vector>
        struct Own : std::logic_error { using logic_error::logic_error; };
        int main() {
            try { std::vector<int>().at(1); } catch (std::out_of_range &) { std::cout << "range "; }
            try { throw Own("own"); } catch (std::exception &error) { std::cout << error.what(); }
        }"#;
    let project = Project::new("", &[]);
    for form in &FORMS[..2] {
        project.write("main.cpp", main).tool(&format!("{form} -O2 -s main.cpp -lstdc++ -o program"));
        assert_eq!(project.assert_same_as_native("program").1, "range own", "{form}");
    }
}

#[test]
fn registers_reach_a_case_that_only_a_table_leads_to() {
    let main = format!("{PRINTF} int f(long); int main(void) {{ printf(\"%d %d %d\", f(0), f(1), f(2)); }}");
    let scratch = ["ax", "cx", "dx", "si", "8", "9", "10", "11"].map(|name| format!("%r{name}"));
    let set: String = scratch.iter().map(|register| format!("mov $1, {register}; ")).collect();
    let sum: String = scratch.iter().map(|register| format!("add {register}, %rdi; ")).collect();
    let source = format!(
        ".globl f; .type f, @function; f: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; {set} jmp *table(,%rdi,8)
        own: pop %rbx; xor %eax, %eax; ret; .cfi_endproc
        .section .text.unlikely; cold: .cfi_startproc; .cfi_def_cfa_offset 16; {sum} jmp 1f; colder: {sum} 1: mov %edi, %eax; pop %rbx; ret; .cfi_endproc
        .section .rodata; .p2align 3; table: .quad own, cold, colder; .section .note.GNU-stack\n"
    );
    let project = Project::new("", &[("main.c", &main), ("f.s", &source)]);
    project.tool("cc -no-pie -s main.o f.o -o program");
    assert_eq!(project.assert_same_as_native("program").1, "0 9 10");
}
