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
