//! Which files and archive members a link takes.

use crate::harness::Project;

#[test]
fn archives_of_every_kind_serve_each_other() {
    let project = Project::new(
        "",
        &[
            ("main.c", "int a(void); int main(void) { return a(); }"),
            ("a.c", "int b(void); int a(void) { return b() + 1; }"),
            ("b.c", "int c(void); int b(void) { return c() + 2; }"),
            ("c.c", "int c(void) { return 4; }"),
            ("loud.c", "int puts(const char *); __attribute__((constructor)) static void f(void) { puts(\"loud\"); }"),
        ],
    );
    project.tool("ar rcS libunindexed.a c.o a.o loud.o");
    project.tool("ar rcT libthin.a b.o");
    project.write("libscript.a", "/* two libraries */ GROUP ( libunindexed.a -lthin )");
    assert_eq!(project.run("main.o -L. -lscript"), (7, String::new()));

    project.write("arguments", "\u{feff}main.o -L .\r\n--whole-archive '-lscript' --no-whole-archive\r\n");
    assert_eq!(project.run("@arguments"), (7, "loud\n".to_owned()));
}

#[test]
fn of_two_archives_the_one_that_gnu_ld_takes_wins() {
    let project = Project::new(
        "",
        &[
            ("main.c", "int user(void); int main(void) { return user(); }"),
            ("user.c", "int f(void); int user(void) { return f(); }"),
            ("one.c", "int f(void) { return 1; }"),
            ("two.c", "int f(void) { return 2; }"),
        ],
    );
    ["user", "one", "two"].iter().for_each(|name| _ = project.tool(&format!("ar rc lib{name}.a {name}.o")));
    project.write("libboth.a", "GROUP(libone.a libuser.a)").write("liblist.a", "INPUT(libone.a libuser.a)");
    for (libraries, expected) in [
        ("-luser -lone -ltwo", 1),
        ("-lone -luser -ltwo", 2),
        ("-lone -luser two.o", 2),
        ("-lone -luser -lone -ltwo", 1),
        ("-( -lone -luser -) -ltwo", 1),
        ("-lboth -ltwo", 1),
        ("-llist -ltwo", 2),
        ("--library=user -l:libtwo.a -lone", 2),
    ] {
        assert_eq!(project.compare(&format!("main.o -L. {libraries}")).0, expected, "{libraries}");
    }
    assert_eq!(project.run("-L. -lone -luser main.o").0, 1, "where GNU ld gives up, earlier archives serve");
}

#[test]
fn only_an_initialised_variable_is_taken_for_a_tentative_definition() {
    let main = r#"#include <stdio.h>
        int strong, weak, tentative, function, earlier;
        int main(void) { printf("%d %d %d %d %d", strong, weak, tentative, function, earlier); }"#;
    let loud = |definition| {
        format!(
            "{definition} int puts(const char *); __attribute__((constructor)) static void f(void) {{ puts(__FILE__); }}"
        )
    };
    let project = Project::new(
        "-fcommon",
        &[
            ("main.c", main),
            ("strong.c", "int strong = 5;"),
            ("weak.c", &loud("__attribute__((weak)) int weak = 6;")),
            ("tentative.c", &loud("int tentative;")),
            ("function.c", &loud("int function(void) { return 7; }")),
        ],
    );
    project.tool("ar rc libinit.a strong.o weak.o tentative.o function.o");
    assert_eq!(project.compare("main.o libinit.a").1, "5 0 0 0 0");
    assert_eq!(project.compare("libinit.a main.o").1, "0 0 0 0 0");
}

#[test]
fn an_archive_that_stands_for_a_shared_library_gets_its_weak_thread_functions() {
    let probe = "int pthread_detach() __attribute__((weak)); int probe(void) { return pthread_detach != 0; }";
    let project =
        Project::new("-fPIC", &[("main.c", "int probe(void); int main(void) { return probe(); }"), ("probe.c", probe)]);
    project.tool("ar rc libprobe.a probe.o");
    assert_eq!(project.compare("main.o -L. -lprobe").0, 0);
    project.tool("cc -shared probe.o -o libprobe.so");
    assert_eq!(project.run("main.o -L. -lprobe").0, 1);
}

#[test]
fn scripts_name_files_as_for_gnu_ld() {
    let project = Project::new(
        "",
        &[("main.c", "int f(void); int _start(void) { return f(); }"), ("f.c", "int f(void) { return 0; }")],
    );
    project
        .write("root/usr/lib/libinside.a", "GROUP ( /opt/libreal.a )")
        .write("root/opt/libnear.a", "INPUT(libreal.a)");
    project.tool("ar rc root/opt/libreal.a f.o");
    project.write("equals.ld", "INPUT(=/opt/libreal.a)").write("dollar.ld", "INPUT($SYSROOT/opt/libreal.a)");
    project.write("search.ld", "SEARCH_DIR(\"=/opt\") INPUT(-lreal)").write("sub/here.ld", "INPUT(f.o)");
    project.write("outside.ld", format!("INPUT({})", project.path("f.o").display()));
    let sysroot = format!("--sysroot={} main.o", project.path("root").display());
    for inputs in [
        "-L=/usr/lib -linside",
        "-L$SYSROOT/opt -lnear",
        "equals.ld",
        "dollar.ld",
        "search.ld",
        "sub/here.ld",
        "outside.ld",
    ] {
        project.tool(&format!("ld {sysroot} {inputs}"));
        project.link(&format!("-nostdlib {sysroot} {inputs}"));
    }
    project.refuses("-nostdlib main.o root/usr/lib/libinside.a", &["libinside.a", "cannot read /opt/libreal.a"]);
}
