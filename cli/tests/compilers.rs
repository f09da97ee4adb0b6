//! A module gets the start files and libraries of the compiler that its code came from.

mod common;

use common::{HALITE, Outcome, Scratch};
use halite_runtime::{Config, Instance, Module};

/// `regmatch_t` has one layout in glibc and another in musl.
const REGEX: &str = r#"#include <regex.h>
    #include <stdio.h>
    int main(void) {
        regex_t pattern;
        regmatch_t groups[2];
        regcomp(&pattern, "a(l+)", REG_EXTENDED);
        regexec(&pattern, "shallow", 2, groups, 0);
        printf("%d to %d", (int)groups[1].rm_so, (int)groups[1].rm_eo);
    }"#;

fn with_musl(scratch: &Scratch, arguments: &str) -> Outcome {
    Outcome::of(scratch.command(HALITE, arguments).env("HALITE_CC", "musl-gcc").env_remove("HALITE_CXX"))
}

#[test]
fn musl_gcc_links_musl() {
    let scratch = Scratch::new();
    scratch.write("main.c", REGEX).tool("musl-gcc -c main.c");
    for arguments in ["cc main.c -lm -pthread -o program", "link main.o -o program"] {
        with_musl(&scratch, arguments).succeeded();
        assert_eq!(scratch.run("program").stdout, "3 to 5");
    }
    let module = halite_build::Build::new().compiler("musl-gcc").file(scratch.path("main.c")).link().unwrap();
    assert_eq!(scratch.write("built", module).run("built").stdout, "3 to 5");
}

#[test]
fn a_library_writes_each_line_that_it_prints_unless_it_chooses_a_buffer() {
    const SOURCE: &str = r#"#include <stdio.h>
        void greet(void) { puts("one"), puts("two"); }
        #ifdef BUFFERS
        __attribute__((constructor)) static void start(void) { setvbuf(stdout, NULL, _IOFBF, 0); }
        #endif"#;
    let scratch = Scratch::new();
    scratch.write("library.c", SOURCE);
    for compiler in ["cc", "musl-gcc"] {
        for (option, expected) in [("", "one\ntwo\n"), ("-DBUFFERS", "")] {
            let mut link = scratch.command(HALITE, &format!("cc -shared {option} library.c -o library"));
            Outcome::of(link.env("HALITE_CC", compiler).env_remove("HALITE_CXX")).succeeded();
            let (module, (reader, writer)) = (Module::open(scratch.path("library")).unwrap(), std::io::pipe().unwrap());
            let mut guest = Instance::new(&module, &Config::new().descriptor(1, writer)).unwrap();
            guest.call::<(), ()>("greet", ()).unwrap();
            drop(guest);
            assert_eq!(std::io::read_to_string(reader).unwrap(), expected, "{compiler} {option}");
        }
    }
}

#[test]
fn two_c_libraries_are_never_mixed() {
    let scratch = Scratch::new();
    scratch.write("main.c", REGEX).write("f.f90", "subroutine f\nend\n").tool("musl-gcc -c main.c");
    with_musl(&scratch, "cc main.o -lz").failed(1, &["libz.a", "its own C library"]);
    with_musl(&scratch, "c++ main.o").failed(1, &["`c++` and `musl-gcc` use different C libraries"]);
    with_musl(&scratch, "cc main.o f.f90").failed(1, &["`musl-gcc` and `gfortran` use different C libraries"]);
}

#[test]
fn the_compiler_chooses_the_start_files_and_directories() {
    let scratch = Scratch::new();
    scratch.write("main.c", "extern int marked; int f(void); int main(void) { return marked + f(); }");
    scratch.write("mark.c", "int marked = 4;").write("f.c", "int f(void) { return 3; }").write("own/.keep", "");
    scratch.tool("cc -c mark.c f.c");
    scratch.tool("ar rc own/libf.a f.o");
    let crt1 = scratch.tool("cc -print-file-name=crt1.o").stdout;
    scratch.tool(&format!("ld -r {crt1} mark.o -o own/crt1.o"));
    scratch.write("own.specs", "%rename lib usual\n\n*lib:\n-lf %(usual)\n");
    scratch.halite("cc -Bown -specs=own.specs main.c").succeeded();
    assert_eq!(scratch.run("a.out").status, 7);
}

#[test]
fn long_options_mean_what_they_do_to_gcc() {
    let scratch = Scratch::new();
    scratch.write("main.txt", "int f(void); int main(void) { return N + f() + __OPTIMIZE_SIZE__; }");
    scratch.write("lib/f.c", "int f(void) { return 4; }").halite("cc --compile lib/f.c --output lib/f.o").succeeded();
    scratch.tool("ar rc lib/libf.a lib/f.o");
    let options = "--static --optimize=s --define-macro N=2 --language=c --library-directory=lib --for-linker -s";
    scratch.halite(&format!("cc {options} main.txt -lf --output=program")).succeeded();
    assert_eq!(scratch.run("program").status, 7);
}

#[test]
fn fortran_files_use_each_other_and_their_library() {
    let scratch = Scratch::new();
    scratch.write("sums.f90", "module sums\ncontains\nreal function total(a)\nreal :: a(:, :)\ntotal = sum(matmul(a, a))\nend function\nend module\n");
    scratch.write("main.F90", "use sums\nprint '(F6.1)', total(reshape([1., 2., 3., N], [2, 2]))\ncall from_c\nend\n");
    scratch.write("helper.c", "int puts(const char *); void from_c_(void) { puts(\"C\"); }");
    let files = "-DN=4. sums.f90 main.F90 helper.c";
    scratch.halite(&format!("cc {files} -o program")).succeeded();
    scratch.tool(&format!("gfortran {files} -o native"));
    let sorted = |outcome: Outcome| std::collections::BTreeSet::from_iter(outcome.stdout.lines().map(str::to_owned));
    let native = sorted(Outcome::of(&mut scratch.command(scratch.path("native"), "")));
    assert!(native.contains("  54.0"), "{native:?}");
    assert_eq!(sorted(scratch.run("program").succeeded()), native);

    let files = ["sums.f90", "main.F90", "helper.c"].map(|name| scratch.path(name));
    let module = halite_build::Build::new().files(files).define("N", "4.").link().unwrap();
    assert_eq!(sorted(scratch.write("built", module).run("built")), native);

    scratch.halite("cc -c -DN=4. sums.f90 main.F90 helper.c").succeeded();
    scratch.halite("cc sums.o main.o helper.o").failed(1, &["_gfortran_", "HALITE_CC=gfortran"]);
}
