//! `dlopen` and its kin, and the plugins of `iconv`.

use super::library;
use crate::harness::{Project, has_symbol};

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
    library(&project, "x", "void *iconv_open(); void *unused(void) { return iconv_open(\"\", \"\"); }", "");
    let is_small = |arguments| project.link(arguments).len() < 1 << 20;
    assert!(
        is_small("plain.o") && is_small("plain.o native/libx.so"),
        "a program that reaches no iconv gets no converters"
    );
    project.write("stream.cpp", "#include <iostream>\nint main() { std::cout << 1.5; }").tool("c++ -c stream.cpp");
    assert!(!has_symbol(&project.link("stream.o -lstdc++"), "gconv@plugin.0"));
    assert!(has_symbol(&project.link("plain.o --library --export iconv_open"), "gconv@plugin.0"));
    assert!(has_symbol(&project.link("plain.o --charsets=latin2"), "gconv@plugin.0"));
}

#[test]
fn libraries_can_be_told_apart_and_searched_in_turn() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <link.h>
        #include <stdio.h>
        #include <string.h>
        int id(void);
        const char *where(void);
        int exported(void) { return 4; }
        static void name(void *address) {
            Dl_info info;
            if (dladdr(address, &info)) printf("%s:%s:%d ", basename(info.dli_fname), info.dli_sname, (int)((char *)address - (char *)info.dli_saddr));
        }
        static int visit(struct dl_phdr_info *info, size_t size, void *address) {
            for (int i = 0; i < info->dlpi_phnum; i++)
                if (info->dlpi_phdr[i].p_type == PT_LOAD && (size_t)address - info->dlpi_addr - info->dlpi_phdr[i].p_vaddr < info->dlpi_phdr[i].p_memsz)
                    return printf("in[%s] ", basename(info->dlpi_name));
            return 0;
        }
        static int call(void *handle, const char *name) { return ((int (*)(void))dlsym(handle, name))(); }
        int main(void) {
            void *second = dlopen("libsecond.so", RTLD_NOW), *plugin = dlopen("libplugin.so", RTLD_NOW);
            printf("%d %d %d %d %s ", id(), call(second, "id"), call(RTLD_DEFAULT, "exported"), call(plugin, "use"), where());
            printf("%d %d ", *(int *)dlsym(plugin, "local"), dlsym(RTLD_DEFAULT, "strlen") == strlen);
            printf("%g ", ((double (*)(double))dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt"))(27));
            name(dlsym(second, "id")), name((int *)dlsym(plugin, "array") + 2), name(&second);
            dl_iterate_phdr(visit, visit), dl_iterate_phdr(visit, id), dl_iterate_phdr(visit, dlsym(plugin, "use"));
        }"#;
    let first = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        int id(void) { return 10 + ((int (*)(void))dlsym(RTLD_NEXT, "id"))(); }
        __attribute__((noipa)) static void *here(void) { return __builtin_return_address(0); }
        const char *where(void) { Dl_info info; return dladdr(here(), &info) ? info.dli_sname : 0; }"#;
    let project = Project::new("-fPIC", &[("main.c", main)]);
    library(&project, "first", &format!("\n{first}"), "-D_GNU_SOURCE=");
    library(&project, "second", "int id(void) { return 2; }", "");
    let plugin =
        "__thread int local = 8; int array[4]; int exported(void) { return 0; } int use(void) { return exported(); }";
    library(&project, "plugin", plugin, "");
    project.tool("cc -rdynamic main.o -Wl,--no-as-needed -Lnative -lfirst -lsecond -o program");
    let plugins = format!("--plugin native/libplugin.so --plugin {}", project.tool("cc -print-file-name=libm.so.6"));
    for inputs in ["-E main.o -Lnative -lfirst -lsecond", "program -Lnative"] {
        let expected = "second first plugin 12 2 4 4 where 8 1 3 libsecond.so:id:0 libplugin.so:array:8 in[] in[libfirst.so] in[libplugin.so] ";
        assert_eq!(project.assert_same_as_native(&format!("{inputs} {plugins}")).1, expected);
    }
}

#[test]
fn dlsym_finds_the_functions_of_the_c_library_that_its_caller_names() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        static const char *const names[] = {"strverscmp", "no_such_function"};
        int main(void) {
            int (*compare)(const char *, const char *) = dlsym(RTLD_DEFAULT, names[0]);
            long (*decode)(const char *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "a64l");
            printf("%d %ld %d", compare("a9", "a10") < 0, decode("0"), !dlsym(RTLD_DEFAULT, names[1]));
            printf(" %d", dlsym(RTLD_DEFAULT, "fprintf") == fprintf);
        }"#;
    let project = Project::new("", &[("main.c", main)]);
    project.tool("cc main.o -o program");
    for inputs in ["main.o", "program"] {
        assert_eq!(project.assert_same_as_native(inputs).1, "1 2 1 1", "{inputs}");
    }
}

#[test]
fn dlsym_finds_the_thread_local_variables_of_objects_and_of_the_c_library() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <pthread.h>
        #include <stdio.h>
        __thread int own = 5;
        static void *look(void *nothing) {
            printf("%d %d ", dlsym(RTLD_DEFAULT, "own") == &own, dlsym(RTLD_DEFAULT, "errno") == &errno);
            return nothing;
        }
        int main(void) {
            pthread_t thread;
            look(0), pthread_create(&thread, 0, look, 0), pthread_join(thread, 0);
        }"#;
    let project = Project::new("", &[("main.c", main)]);
    project.tool("cc -rdynamic main.o -o program");
    assert_eq!(project.assert_same_as_native("-E main.o").1, "1 1 1 1 ");
}

#[test]
fn a_function_that_replaces_one_of_the_c_library_can_pass_its_calls_on() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        extern volatile int allocations, releases;
        int main(void) {
            int before = allocations - releases;
            char *volatile copy = strdup("41");
            int during = allocations - releases, number = atoi(copy), length = strlen(copy);
            free(copy);
            int after = allocations - releases;
            printf("%d %d %d %d %d", during - before, after - before, number, length, dlsym(RTLD_DEFAULT, "atoi") == atoi);
        }"#;
    // The C library has `free` in one member with `malloc`, `atoi` in one that nothing else needs, and `strlen` as an IFUNC.
    let wrappers = r#"
        #include <dlfcn.h>
        #include <stddef.h>
        #define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
        volatile int allocations, releases;
        void *malloc(size_t size) { return allocations++, NEXT(malloc)(size); }
        void free(void *block) { releases++, NEXT(free)(block); }
        int atoi(const char *text) { return 1 + NEXT(atoi)(text); }
        size_t strlen(const char *text) { return NEXT(strlen)(text); }"#;
    let project = Project::new("-O0 -fno-builtin -fPIC -D_GNU_SOURCE=", &[("main.c", main), ("wrappers.c", wrappers)]);
    project.tool("cc main.o wrappers.o -o program");
    for inputs in ["main.o wrappers.o", "program"] {
        assert_eq!(project.assert_same_as_native(inputs).1, "1 0 42 2 1", "{inputs}");
    }
    library(&project, "x", wrappers, "-D_GNU_SOURCE -fno-builtin");
    project.tool("cc main.o -Lnative -lx -o program");
    let all = format!("program -Lnative --plugin {}", project.tool("cc -print-file-name=libc.so.6"));
    for inputs in ["main.o -Lnative -lx", "program -Lnative", &all] {
        assert_eq!(project.assert_same_as_native(inputs).1, "x 1 0 42 2 1", "{inputs}");
    }
}

#[test]
fn the_c_library_keeps_to_its_own_functions_but_for_the_allocator() {
    let main = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        extern int allocations;
        int main(void) {
            int before = allocations;
            char *volatile text = "abc", *copy = strdup(text);
            printf("%d %d %s", allocations - before, (int)strlen(text), copy);
        }"#;
    let source = r#"int allocations;
        static char heap[1 << 20] __attribute__((aligned(16))), *next = heap;
        void *malloc(unsigned long size) { return allocations++, (next += size + 15 & -16) - (size + 15 & -16); }
        void free(void *block) {}
        unsigned long strlen(const char *text) { return 1; }"#;
    let project = Project::new("-fno-builtin", &[("main.c", main)]);
    library(&project, "x", source, "");
    project.tool("cc main.o -Lnative -lx -o program");
    for inputs in ["main.o -Lnative -lx", "program -Lnative"] {
        assert_eq!(project.assert_same_as_native(inputs).1, "x 1 1 abc", "{inputs}");
    }
}

#[test]
fn a_plugin_that_lacks_a_symbol_fails_alone() {
    let main = r#"#include <dlfcn.h>
        #include <stdio.h>
        #include <string.h>
        static void *try(const char *name, int flags) {
            void *handle = dlopen(name, flags);
            printf("%s ", handle ? "opened" : strstr(dlerror(), "undefined"));
            return handle;
        }
        int main(void) {
            try("libbroken.so", RTLD_NOW), try("libbroken.so", RTLD_LAZY), try("libbase.so", RTLD_NOW | RTLD_GLOBAL);
            printf("%d", ((int (*)(void))dlsym(try("libtop.so", RTLD_NOW), "top"))());
        }"#;
    let project = Project::new("", &[("main.c", main)]);
    library(&project, "broken", "int nowhere(void); int f(void) { return nowhere(); }", "");
    library(&project, "base", "int base = 7;", "");
    library(&project, "top", "extern int base; int top(void) { return base; }", "");
    project.tool("cc main.o -o program");
    let (_, output) = project.assert_same_as_native("main.o --plugin native");
    assert_eq!(output, "undefined symbol: nowhere broken opened base opened top opened 7");
}

/// A project whose program opens each plugin in turn, globally after a `+` or lazily after a `?`. It calls the last `run` that it finds.
fn opening(plugins: &[&str]) -> Project {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int main(void) {
            const char *names[] = {NAMES};
            int (*run)(void) = NULL;
            for (int i = 0; i < sizeof names / sizeof *names; i++) {
                int flags = names[i][0] == '+' ? RTLD_NOW | RTLD_GLOBAL : names[i][0] == '?' ? RTLD_LAZY : RTLD_NOW;
                void *plugin = dlopen(names[i] + (flags != RTLD_NOW), flags);
                if (!plugin) printf("failed ");
                run = plugin ? dlsym(plugin, "run") ?: run : NULL;
            }
            if (run) printf("%d", run());
        }"#;
    let names = Vec::from_iter(plugins.iter().map(|name| format!("{name:?}")));
    let project = Project::new("", &[("main.c", &main.replace("NAMES", &names.join(",")))]);
    project.tool("cc main.o -o program");
    project
}

#[test]
fn a_plugin_opens_only_after_one_that_it_borrows_from() {
    let project = opening(&["libuser.so", "libone.so", "libuser.so", "+libone.so", "libuser.so"]);
    library(&project, "one", "int value(void) { return 1; }", "");
    library(&project, "user", "int value(void); int run(void) { return value(); }", "");
    assert_eq!(project.assert_same_as_native("main.o --plugin native").1, "failed one failed user 1");
}

#[test]
fn a_plugin_is_refused_if_the_link_chose_another_definition_than_the_dynamic_linker_would() {
    let plugins = "main.o --plugin native/libone.so --plugin native/libtwo.so --plugin native/libuser.so";
    let strong = "int value(void); int run(void) { return value(); }";
    let weak = "__attribute__((weak)) int value(void); int run(void) { return value ? value() : -1; }";
    let own = "int value(void) { return 3; } int run(void) { return value(); }";
    let protected = r#"__attribute__((visibility("protected"))) int value(void) { return 3; }
        int (*pointer)(void) = value; int run(void) { return pointer(); }"#;
    let thread = "__thread int thread = 3; int run(void) { return thread; }";
    for (user, order, expected) in [
        (strong, &["?libuser.so", "+libone.so"][..], "user one 1"),
        (strong, &["?libuser.so", "+libtwo.so"], "user failed "),
        (protected, &["+libtwo.so", "libuser.so"], "two user 3"),
        ("int weak = 3; int run(void) { return weak; }", &["+libtwo.so", "libuser.so"], "two failed "),
        (thread, &["libtwo.so", "libuser.so"], "two user 3"),
        (thread, &["+libtwo.so", "libuser.so"], "two failed "),
        (strong, &["+libone.so", "+libtwo.so", "libuser.so"], "one two user 1"),
        (strong, &["+libtwo.so", "+libone.so", "libuser.so"], "two one failed "),
        (weak, &["libtwo.so", "libuser.so"], "two user -1"),
        (weak, &["+libtwo.so", "libuser.so"], "two failed "),
        (own, &["libtwo.so", "libuser.so"], "two user 3"),
        (own, &["+libtwo.so", "libuser.so"], "two failed "),
    ] {
        let project = opening(order);
        library(&project, "one", "int value(void) { return 1; }", "");
        library(
            &project,
            "two",
            "__attribute__((weak)) int weak; __thread int thread; int value(void) { return 2; }",
            "",
        );
        library(&project, "user", user, "");
        let is_refused = expected.ends_with("failed ");
        let (_, output) = if is_refused { project.run(plugins) } else { project.assert_same_as_native(plugins) };
        assert_eq!(output, expected, "{user} {order:?}");
    }
}

#[test]
fn a_plugin_is_refused_if_it_would_replace_a_part_of_a_library_that_it_shares() {
    let project = opening(&["libone.so"]);
    library(&project, "core", "int hook(void) { return 0; } int run(void) { return hook(); }", "");
    library(&project, "one", "int hook(void) { return 1; }", "-lcore");
    library(&project, "two", "int hook(void) { return 2; }", "-lcore");
    assert_eq!(project.assert_same_as_native("main.o -Lnative --plugin native/libone.so").1, "core one 1");
    assert_eq!(project.run("main.o -Lnative --plugin native/libone.so --plugin native/libtwo.so").1, "failed ");
}

#[test]
fn the_maths_library_of_one_plugin_replaces_nothing_in_another() {
    let project = opening(&["libown.so"]);
    library(&project, "own", "int gamma(void) { return 1; } int run(void) { return gamma(); }", "-fno-builtin");
    library(&project, "user", "double cos(double); double f(double x) { return cos(x); }", "-lm");
    for program in ["main.o", "program"] {
        assert_eq!(project.assert_same_as_native(&format!("{program} --plugin native")).1, "own 1");
    }
}

#[test]
fn a_soname_means_the_plugin_that_is_open() {
    let project = opening(&["./second.so", "libsame.so"]);
    for (file, value) in [("first", 1), ("second", 2)] {
        library(&project, "same", &format!("int run(void) {{ return {value}; }}"), "");
        project.tool(&format!("mv native/libsame.so {file}.so"));
    }
    assert_eq!(project.assert_same_as_native("main.o --plugin first.so --plugin second.so").1, "same 2");
}

#[test]
fn deep_binding_is_refused_where_it_would_make_a_difference() {
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int linked(void);
        int main(void) {
            printf("%d ", linked() + !!dlopen("libapart.so", RTLD_NOW | RTLD_DEEPBIND));
            puts(dlopen("librival.so", RTLD_NOW | RTLD_DEEPBIND) ? "opened" : dlerror());
        }"#;
    let project = Project::new("", &[("main.c", main)]);
    library(&project, "linked", "int linked(void) { return 5; }", "");
    library(&project, "apart", "int own(void) { return 0; }", "");
    library(&project, "rival", "int linked(void) { return 0; } int use(void) { return linked(); }", "");
    let (_, output) = project.run("main.o -Lnative -llinked --plugin native");
    assert!(
        output.starts_with("linked apart 6 ") && output.ends_with("the link's choice of the program's linked\n"),
        "{output}"
    );
}

#[test]
fn a_library_that_may_open_an_installed_one_is_warned_of() {
    let project = Project::new("", &[("main.c", "int main(void) {}")]);
    library(&project, "optional", "", "");
    library(
        &project,
        "x",
        r#"void *dlopen(); void f(void) { dlopen("liboptional.so", 1), dlopen("libnone.so.1", 1); }"#,
        "",
    );
    let warnings = project.warnings("main.o -Lnative -lx");
    assert!(matches!(&warnings[..], [only] if only.contains("may open liboptional.so with")), "{warnings:?}");
    assert!(project.warnings("main.o -Lnative -lx --plugin native/liboptional.so").is_empty());
}
