//! What the commands add to the linker: their refusals, their warnings, and care for their inputs.

mod common;

use common::{HALITE, Outcome, Scratch};

fn with_main() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("main.c", "int f(void); int main(void) { return f(); }");
    scratch.write("f.c", "int f(void) { return 0; }").tool("cc -c main.c f.c");
    scratch
}

#[test]
fn options_that_a_module_cannot_honour_are_errors() {
    let scratch = with_main();
    scratch.write("out", "old");
    for (arguments, parts) in [
        ("-Wl,-Ttext=0x1000", &["-Ttext", "layout is fixed"][..]),
        ("-specs=other", &["cannot link as `cc` would", "other"]),
        ("-nolibc", &["`-nolibc`"]),
        ("-fsanitize=address", &["-fsanitize=address", "native"]),
        ("-m32", &["-m32"]),
        ("f.c", &["`f` is defined in both f.c and f.o"]),
    ] {
        scratch.halite(&format!("cc {arguments} main.o f.o -o out")).failed(1, parts);
    }
    assert_eq!(scratch.read("out"), b"old");
    let mut without_compiler = scratch.command(HALITE, "c++ main.c");
    Outcome::of(without_compiler.env("PATH", "").env_remove("HALITE_CXX")).failed(1, &["`c++`", "g++", "HALITE_CXX"]);
}

#[test]
fn no_command_writes_over_an_input() {
    let scratch = with_main();
    scratch.write("user.c", "#include \"header.h\"\nint main(void) {}").write("header.h", "// mine\n");
    scratch.write("a.s", ".include \"macros.inc\"\n.incbin \"data\"\n").write("macros.inc", "nop\n").write("data", "1");
    scratch.write("a.clif", "function %f() {\nblock0:\nreturn\n}").write("flags", "main.c f.c");
    for (command, input) in [
        ("cc main.c f.c -o ./f.c", "f.c"),
        ("cc main.c f.o --output=f.o", "f.o"),
        ("cc main.c f.c -Wl,-Map=f.c", "f.c"),
        ("cc main.c f.c -Wl,-o,f.c", "f.c"),
        ("cc -c f.c -MD -MFf.c", "f.c"),
        ("cc @flags -o flags", "flags"),
        ("cc user.c -o header.h", "header.h"),
        ("cc -E user.c -o header.h", "header.h"),
        ("cc user.c -Wl,--dependency-file=header.h", "header.h"),
        ("cc -r main.o f.o -o f.o", "f.o"),
        ("cc -c a.clif -o a.clif", "a.clif"),
        ("as a.s -o a.s", "a.s"),
        ("as a.s -o macros.inc", "macros.inc"),
        ("as a.s -o data", "data"),
        ("compile a.clif -o a.clif", "a.clif"),
        ("rewrite f.o -o f.o", "f.o"),
        ("link main.o f.o -Map f.o -o out", "f.o"),
    ] {
        let before = scratch.read(input);
        scratch.halite(command).failed(1, &[&format!("{input} is an input")]);
        assert!(scratch.read(input) == before, "{command}");
    }
}

#[test]
fn warnings_maps_and_traces_are_printed() {
    let scratch = with_main();
    scratch.halite("cc main.o f.o -z execstack").failed(0, &["halite: warning: `-z execstack`"]);
    assert_eq!(scratch.halite("cc main.o f.o -z execstack -Wl,-w").stderr, "");
    assert!(scratch.halite("link main.o f.o -M -o out").succeeded().stdout.contains(" f.o .text"));
    assert!(scratch.halite("link main.o f.o -t -o out").succeeded().stdout.contains("\nmain.o\nf.o\n"));
    scratch
        .halite("cc -shared f.o -Wl,--wrap=g -o libf.so")
        .failed(0, &["libf.so can be loaded but not linked against"]);
}

#[test]
fn a_write_that_is_cut_short_leaves_nothing_behind() {
    let scratch = Scratch::new();
    scratch.write("a.s", ".globl _start\n_start: hlt\n").write("out/module", "old").tool("cc -c a.s");
    // Past this limit on a file's size, the process is killed, or else the write fails.
    for (signal, status) in [("-", 128 + 25), ("''", 1)] {
        let line =
            format!("trap {signal} XFSZ; ulimit -c 0; ulimit -f 2; exec '{HALITE}' link -nostdlib a.o -o out/module");
        Outcome::of(scratch.command("sh", "-c").arg(line)).failed(status, &[]);
        assert_eq!((scratch.tool("ls -A out").stdout, scratch.read("out/module")), ("module\n".into(), b"old".into()));
    }
}
