//! `halite cc` and `halite c++` as stand-ins for the system's compilers.

mod common;

use common::{HALITE, Outcome, Program, Scratch};

#[test]
fn compiles_and_links_sources_of_every_kind_at_once() {
    let scratch = Scratch::new();
    let main = "#include \"value.h\"\nint from_assembly(void), from_text(void);
        int main(void) { return VALUE + OTHER + from_assembly() + from_text(); }";
    scratch.write("my dir/main.c", main).write("include/value.h", "#define VALUE 1");
    scratch.write("a.S", ".globl from_assembly\nfrom_assembly: mov $OTHER * 2, %eax\nret\n");
    scratch.write("b.txt", "int from_text(void) { return 8; }");
    scratch.write("flags", "'my dir/main.c' -I include\n-DOTHER=2 -flto=auto");
    scratch
        .halite("cc -O2 -Wall -pthread -static @flags a.S -x c b.txt -x none -lm -Wl,-z,now,--as-needed")
        .succeeded();
    assert_eq!(scratch.run("a.out").status, 15);
}

#[test]
fn cranelift_ir_compiles_to_an_object() {
    let scratch = Scratch::new();
    scratch.write("src/a.clif", "function %main() -> i32 system_v {\nblock0:\nv0 = iconst.i32 7\nreturn v0\n}");
    scratch.halite("cc -c src/a.clif").succeeded();
    scratch.halite("cc a.o").succeeded();
    assert_eq!(scratch.run("a.out").status, 7);
}

#[test]
fn dependency_files_name_the_real_outputs() {
    let scratch = Scratch::new();
    scratch.write("a.c", "#include \"a.h\"\nint main(void) {}").write("a.h", "");
    scratch.halite("cc -MMD a.c -o prog.sbx -Wl,--dependency-file=link.d,-Map=prog.map").succeeded();
    assert_eq!(scratch.read("prog.d"), b"prog.sbx: a.c a.h\n");
    let text = |name| String::from_utf8(scratch.read(name)).unwrap();
    assert!(text("link.d").starts_with("prog.sbx: ") && text("link.d").contains("/libc.a"));
    assert!(text("prog.map").contains("a.c .text"));
}

#[test]
fn coverage_files_go_beside_the_output() {
    let scratch = Scratch::new();
    scratch.write("a.c", "int main(void) {}").halite("cc --coverage a.c -o prog").succeeded();
    scratch.run(&format!("--dir {} prog", scratch.root().display())).succeeded();
    assert!(scratch.tool("gcov prog-a.gcda").stdout.contains("100.00% of 1"));
}

#[test]
fn a_module_survives_strip() {
    let program =
        Program::cpp("thread_local int n = 3; int main() { try { throw n; } catch (int m) { return m; } }").build();
    program.scratch.tool("strip program.sbx");
    assert_eq!(program.run().status, 3);
}

#[test]
fn jobs_with_no_link_are_the_system_compilers() {
    let scratch = Scratch::new();
    scratch.write("a.c", "int main(void) { return N; }");
    assert!(scratch.halite("cc -E -P -DN=3 a.c").succeeded().stdout.contains("return 3;"));
    assert_eq!(scratch.halite("cc --version").stdout, scratch.tool("cc --version").stdout);
    assert!(scratch.halite("cc -Wl,--version").succeeded().stdout.contains("GNU ld"));
    scratch.halite("cc a.c").failed(1, &["a.c:1"]);
    assert!(!scratch.path("a.out").exists());
    scratch.halite("cc -flto -DN=3 -c a.c").succeeded();
    scratch.halite("cc -flto a.o").succeeded();
    assert_eq!(scratch.run("a.out").status, 3);
}

#[test]
fn links_to_the_command_are_compilers() {
    let scratch = Scratch::new();
    scratch.write("a.c", "int main(void) { return sizeof 'a'; }");
    for (name, size) in [("halite-cc", 4), ("halite-c++", 1)] {
        std::os::unix::fs::symlink(HALITE, scratch.path(name)).unwrap();
        Outcome::of(&mut scratch.command(scratch.path(name), "a.c")).succeeded();
        assert_eq!(scratch.run("a.out").status, size);
    }
}

#[test]
fn the_environment_chooses_the_compiler() {
    let scratch = Scratch::new();
    scratch.write("a.c", "int main(void) { return __clang_major__; }");
    Outcome::of(scratch.command(HALITE, "cc a.c").env("HALITE_CC", "clang-19")).succeeded();
    assert_eq!(scratch.run("a.out").status, 19);
}

#[test]
fn fast_math_flushes_denormals_as_natively() {
    let source = "volatile float tiny = 1e-38f; int main(void) { tiny /= 1000; return tiny == 0; }";
    assert_eq!(Program::c(source).link("-ffast-math").compare().status, 1);
}

#[test]
fn cxx_has_exceptions_rtti_streams_and_threads() {
    let outcome = Program::cpp(
        r#"#include <future>
        #include <iostream>
        #include <map>
        #include <sstream>
        #include <thread>
        #include <typeinfo>
        struct Noisy { const char *name; ~Noisy() { std::cout << '~' << name << ' '; } };
        struct Shape { virtual ~Shape() = default; };
        struct Cube : Shape {};
        static Noisy global{"global"};
        static std::map<int, std::string> table{{1, "one"}};
        int main() {
            try {
                Noisy local{"local"};
                try { table.at(2); } catch (...) { std::throw_with_nested(Cube()); }
            } catch (Shape &shape) {
                std::cout << typeid(dynamic_cast<Cube *>(&shape)).name() << ' ';
            }
            std::thread([] { thread_local Noisy own{"thread"}; }).join();
            auto failing = std::async(std::launch::async, [] { return std::stoi("salt"); });
            try { failing.get(); } catch (std::invalid_argument &error) { std::cout << error.what() << ' '; }
            double number;
            std::istringstream("2.5e1") >> number;
            std::cout << table[1] << number << ' ';
        }"#,
    )
    .compare();
    assert_eq!(outcome.stdout, "~local P4Cube ~thread stoi one25 ~global ");
}

#[test]
fn an_interrupted_build_leaves_no_temporary_directory() {
    use std::os::unix::process::CommandExt;
    let scratch = Scratch::new();
    // As Ctrl-C does, this compiler signals the whole job.
    scratch.write("main.c", "").write("stop", "#!/bin/sh\nls temporary; kill -TERM 0");
    scratch.tool("install stop stop-cc");
    std::fs::create_dir(scratch.path("temporary")).unwrap();
    let mut build = scratch.command(HALITE, "cc main.c");
    build.env("HALITE_CC", "./stop-cc").env("TMPDIR", scratch.path("temporary")).process_group(0);
    let outcome = Outcome::of(&mut build).failed(128 + 15, &[]);
    assert!(outcome.stdout.starts_with("halite"), "{outcome:?}");
    let is_swept = |_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        scratch.path("temporary").read_dir().unwrap().next().is_none()
    };
    assert!((0..1000).any(is_swept));
}
