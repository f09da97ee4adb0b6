//! Library modules that are named like shared libraries, against the dynamic linker.

use crate::harness::Project;

const PRINTF: &str = "int printf(const char *, ...);";

/// A library that says whose `f`, `g` and `v` it sees, 1 for its own and 2 for the program's, and a program that defines all three.
fn rivals(library_attributes: &str, program_attributes: &str) -> Project {
    let define = |attributes, n| {
        format!("{attributes} int f(void) {{ return {n}; }} int g(void) {{ return {n}; }} {attributes} int v = {n};")
    };
    let report =
        format!("{PRINTF} extern int f(void), g(void), v; void report(void) {{ printf(\"%d%d%d\", f(), g(), v); }}");
    let main = define(program_attributes, 2) + "void report(void); int main(void) { report(); }";
    Project::new("-fPIC", &[("own.c", &define(library_attributes, 1)), ("report.c", &report), ("main.c", &main)])
}

#[test]
fn options_decide_which_definitions_a_program_replaces() {
    let project = rivals("", "");
    project
        .write("only-g", "{ g; };")
        .write("version", "{ global: report; g; local: *; };")
        .tool("ar rc libown.a own.o");
    for (arguments, expected) in [
        ("own.o", "222"),
        ("own.o -Bsymbolic", "111"),
        ("own.o -Bsymbolic -Bno-symbolic", "222"),
        ("own.o -Bsymbolic-functions", "112"),
        ("own.o --dynamic-list-data", "112"),
        ("own.o --dynamic-list=only-g", "121"),
        ("own.o -Bsymbolic-functions --dynamic-list=only-g", "121"),
        ("own.o --dynamic-list-data --dynamic-list=only-g", "122"),
        ("own.o -Bsymbolic --export-dynamic-symbol=[f]", "211"),
        ("own.o --export-dynamic-symbol-list=only-g", "222"),
        ("own.o --version-script=version", "121"),
        ("libown.a", "222"),
        ("libown.a -Bsymbolic", "111"),
        ("libown.a --version-script=version", "121"),
        ("libown.a --exclude-libs=ALL", "111"),
    ] {
        project.shared("rival", &format!("report.o {arguments}"));
        assert_eq!(project.compare_dynamic("main.o -lrival"), expected, "{arguments}");
    }
}

#[test]
fn attributes_decide_that_too() {
    let [protected, hidden] = ["protected", "hidden"].map(|kind| format!("__attribute__((visibility(\"{kind}\")))"));
    let weak = "__attribute__((weak))";
    for (library, program, expected) in
        [(&*protected, "", "121"), (&hidden, "", "121"), ("", &*hidden, "121"), ("", weak, "222")]
    {
        let project = rivals(library, program);
        let output = project.shared("rival", "report.o own.o").compare_dynamic("main.o -lrival");
        assert_eq!(output, expected, "{library} against {program}");
    }
}

#[test]
fn a_protected_definition_still_serves_others_and_the_first_library_wins() {
    let project = Project::new(
        "-fPIC",
        &[
            ("main.c", &format!("{PRINTF} int f(void), g(void); int main(void) {{ printf(\"%d%d\", f(), g()); }}")),
            ("one.c", "__attribute__((weak)) int f(void) { return 1; }"),
            ("two.c", "int f(void) { return 2; } int g(void) { return f(); }"),
        ],
    );
    project.shared("one", "one.o").shared("two", "two.o").shared("kept", "two.o -Bsymbolic");
    for (libraries, expected) in
        [("-lone -ltwo", "11"), ("-ltwo -lone", "22"), ("-lone -lkept", "12"), ("-lkept -lone", "22")]
    {
        assert_eq!(project.compare_dynamic(&format!("main.o {libraries}")), expected, "{libraries}");
    }
}

#[test]
fn each_library_has_its_own_hidden_inline_functions() {
    let counter = |name| {
        format!(
            "inline int next() {{ static int n; return ++n; }} extern \"C\" [[gnu::visibility(\"default\")]] int {name}() {{ return next(); }}"
        )
    };
    let main = format!("{PRINTF} int a(void), b(void); int main(void) {{ a(); printf(\"%d\", b()); }}");
    for (visibility, expected) in [("default", "2"), ("hidden", "1")] {
        let sources = [("a.cpp", &*counter("a")), ("b.cpp", &*counter("b")), ("main.c", &*main)];
        let project = Project::new(&format!("-fPIC -fno-inline -fvisibility={visibility}"), &sources);
        assert_eq!(project.shared("a", "a.o").shared("b", "b.o").compare_dynamic("main.o -la -lb"), expected);
    }
}

#[test]
fn libraries_start_before_their_users_and_only_if_they_are_linked() {
    let part = |name: &str, rest| {
        format!(
            "{PRINTF} __attribute__((constructor)) static void start(void) {{ printf(\"+{name}\"); }}
             __attribute__((destructor)) static void end(void) {{ printf(\"-{name}\"); }} {rest}"
        )
    };
    let project = Project::new(
        "-fPIC",
        &[
            ("main.c", &part("main", "int outer(void); int main(void) { return outer(); }")),
            ("outer.c", &part("outer", "int inner(void); int outer(void) { return inner(); }")),
            ("inner.c", &part("inner", "int inner(void) { return 0; }")),
            ("idle.c", &part("idle", "")),
        ],
    );
    project.shared("inner", "inner.o").shared("outer", "-linner outer.o").shared("idle", "idle.o");
    for libraries in ["-louter", "-linner -louter", "-louter -linner", "--as-needed -lidle -louter"] {
        assert_eq!(project.compare_dynamic(&format!("main.o {libraries}")), "+inner+outer+main-main-outer-inner");
    }
    assert!(project.compare_dynamic("main.o -lidle -louter").contains("+idle"));
}

#[test]
fn wrap_leaves_a_library_alone() {
    let main = format!(
        "{PRINTF} int f(void), g(void); int __wrap_f(void) {{ return 2; }} int main(void) {{ printf(\"%d%d\", f(), g()); }}"
    );
    let sources =
        [("main.c", &*main), ("f.c", "int f(void) { return 1; }"), ("g.c", "int f(void); int g(void) { return f(); }")];
    let project = Project::new("-fPIC", &sources);
    assert_eq!(project.shared("x", "f.o g.o").compare_dynamic("main.o -lx --wrap f"), "21");
}

#[test]
fn a_local_symbol_of_a_library_serves_no_one_else() {
    let project = Project::new(
        "-fPIC",
        &[("main.c", "int f(void); int main(void) { return f(); }"), ("f.c", "int f(void) { return 1; }")],
    );
    project.write("version", "{ local: *; };");
    project.shared("x", "f.o --version-script=version");
    project.refuses("main.o sandboxed/libx.so", &["undefined symbol `f`"]);
}

#[test]
fn dlsym_finds_what_a_library_shows() {
    let library = r#"
        int variable = 1;
        __thread int per_thread = 2;
        static int three(void) { return 3; }
        static int (*choose(void))(void) { return three; }
        int chosen(void) __attribute__((ifunc("choose")));
        int replaced(void) { return 0; }
        __attribute__((visibility("hidden"))) int hidden(void) { return 0; }
        int local(void) { return 0; }"#;
    let main = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int replaced(void) { return 4; }
        static void *find(const char *name) { return dlsym(RTLD_DEFAULT, name); }
        static int call(const char *name) { return ((int (*)(void))find(name))(); }
        int main(void) {
            printf("%d %d %d %d ", *(int *)find("variable"), *(int *)find("per_thread"), call("chosen"), call("replaced"));
            printf("%d %d", !find("hidden"), !find("local"));
        }"#;
    let project = Project::new("-fPIC", &[("library.c", library), ("main.c", main)]);
    project.write("version", "{ local: local; };");
    project.shared("x", "library.o --version-script=version");
    assert_eq!(project.compare_dynamic("main.o --no-as-needed -lx"), "1 2 3 4 1 1");
}

#[test]
fn destructors_run_just_before_the_exit_handlers_of_their_library() {
    let source = |name: &str, rest: &str| {
        format!(
            r#"{PRINTF} int atexit(void (*)(void)); static void leave(void) {{ printf("{name}-exit "); }}
            __attribute__((constructor(101))) static void arm(void) {{ atexit(leave); }}
            __attribute__((destructor)) static void end(void) {{ printf("{name}-end "); }} {rest}"#
        )
    };
    let quitter = "void exit(int); __attribute__((constructor)) static void quit(void) { exit(0); }";
    let sources = [source("low", ""), source("high", ""), source("main", "int main(void) {}"), source("quit", quitter)];
    let [low, high, main, quit] = sources.each_ref().map(String::as_str);
    let project = Project::new("-fPIC", &[("low.c", low), ("high.c", high), ("main.c", main), ("quit.c", quit)]);
    project
        .shared("low", "low.o")
        .shared("high", "high.o --no-as-needed -llow")
        .shared("quit", "quit.o --no-as-needed -llow");
    for (library, expected) in
        [("high", "main-exit main-end high-end high-exit low-end low-exit "), ("quit", "quit-exit low-exit ")]
    {
        assert_eq!(project.compare_dynamic(&format!("main.o --no-as-needed -l{library}")), expected);
        for native in [&format!("main.o --no-as-needed -l{library}"), "program"] {
            assert_eq!(project.assert_same_as_native(&format!("-Lnative {native}")).1, expected, "{native}");
        }
    }
}

#[test]
fn destructors_need_no_atexit_and_stop_at_one_that_exits() {
    let main = format!(
        r#"{PRINTF} void exit(int); int atexit(void (*handler)(void)) {{ return printf("own "); }} int main(void) {{}}
        __attribute__((destructor)) static void never(void) {{ printf("never "); }}
        __attribute__((destructor)) static void quit(void) {{ printf("quit "), exit(0); }}"#
    );
    let project = Project::new("-fPIC", &[("low.c", "int low;"), ("main.c", &main)]);
    assert_eq!(project.shared("low", "low.o").compare_dynamic("main.o --no-as-needed -llow"), "quit ");
}
