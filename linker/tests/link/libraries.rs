//! The exports and imports of library modules.

use crate::harness::Project;
use halite_verifier::Module;

#[test]
fn a_library_lists_its_exports_and_imports() {
    let source = r#"int host(int), unused_import(void), variable;
        __attribute__((visibility("hidden"))) int hidden(void) { return 1; }
        int first(int x) { return host(x); }
        int second(void) { return 2; }"#;
    let project = Project::new("", &[("a.c", source)]);
    project.write("exports", "\u{feff}# the interface\r\n second # only\r\n\r\n");
    project.write("version", "V1 { global: f*; local: *; };");
    let interface = |arguments: &str| {
        let bytes = project.link(&format!("--library {arguments} a.o"));
        let module = Module::parse(&bytes).unwrap();
        let exports: Vec<_> = module.exports.unwrap().iter().map(|export| export.name).collect();
        format!("{} < {} ({})", exports.join(" "), module.imports.join(" "), module.entry.is_some())
    };
    assert_eq!(interface("-nostdlib --import unused_import,host"), "first second < host (false)");
    assert_eq!(interface("--import-undefined -nostdlib --version-script=version"), "first < host (false)");
    assert_eq!(interface("--import-undefined --export-list exports"), "fflush free malloc second setenv < host (true)");
    assert_eq!(
        interface("--import-undefined -pthread --export=first"),
        "fflush first free malloc pthread_create setenv < host (true)"
    );

    project.refuses("--library a.o", &["`host`", "--import"]);
    project.refuses("--library --import-undefined -z defs a.o", &["`host`"]);
    project.refuses("--library --import-undefined a.o --export variable", &["`variable`", "not a function"]);
    project.refuses("--library --import-undefined -nostdlib a.o -e variable", &["`variable`", "not a function"]);
    project.refuses("--library --import-undefined a.o --export third", &["`third`", "exports"]);
    project.refuses("--library --import-undefined a.o --import first", &["a.o", "`first`", "also an import"]);
}

#[test]
fn an_excluded_archive_gives_no_exports() {
    let project = Project::new("", &[("a.c", "void a(void) {}"), ("b.c", "void b(void) {}")]);
    project.tool("ar rc libb.a b.o");
    for (option, expected) in [("other.a", "a b"), ("other.a,libb.a", "a"), ("ALL", "a")] {
        let bytes = project.link(&format!("--library -nostdlib a.o --whole-archive libb.a --exclude-libs {option}"));
        let exports: Vec<_> =
            Module::parse(&bytes).unwrap().exports.unwrap().iter().map(|export| export.name).collect();
        assert_eq!(exports.join(" "), expected);
    }
}

#[test]
fn exports_and_imports_need_utf8_names() {
    let project = Project::new("", &[]);
    project.write("export.s", b".globl caf\xe9\ncaf\xe9: ret\n").write("import.s", b".globl f\nf: jmp caf\xe9\n");
    project.tool("cc -c export.s import.s");
    for file in ["export.o", "import.o"] {
        project.refuses(&format!("--library --import-undefined -nostdlib {file}"), &[file, "`caf\\xe9` is not UTF-8"]);
    }
}
