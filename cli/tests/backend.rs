//! `halite compile`, `halite test` and `halite as`.

mod common;

use common::{HALITE, Outcome, Scratch};

const HELLO: &str = include_str!("../../examples/clif/hello.clif");

#[test]
fn a_clif_program_runs() {
    let scratch = Scratch::new();
    scratch.write("hello.clif", HELLO);
    scratch.halite("compile hello.clif -o hello.o").succeeded();
    scratch.halite("link hello.o -o hello.sbx").succeeded();
    assert_eq!(scratch.run("hello.sbx").succeeded().stdout, "10 terms = 20.25\n");
    assert_eq!(scratch.halite("run hello.clif").succeeded().stdout, "10 terms = 20.25\n");
}

#[test]
fn clif_and_c_call_each_other_and_share_data() {
    let scratch = Scratch::new();
    let clif = "function %next(i64) -> i64 {
        gv0 = symbol tls %counter
        gv1 = symbol %steps+8
        fn0 = %report(i64)
    block0(v0: i64):
        v1 = tls_value.i64 gv0
        v2 = symbol_value.i64 gv1
        v3 = load.i64 v1
        v4 = load.i64 v2
        v5 = iadd v3, v4
        store v5, v1
        call fn0(v5)
        v6 = udiv v5, v0
        return v6
    }";
    let c = r#"#include <stdio.h>
        __thread long counter = 40;
        const long steps[] = {100, 2};
        long next(long);
        void report(long value) { printf("%ld\n", value); fflush(stdout); }
        int main(void) { return next(next(2) - 21); }"#;
    scratch.write("next.clif", clif).write("main.c", c);
    scratch.halite("cc -O2 main.c next.clif -o program.sbx").succeeded();
    let outcome = scratch.run("program.sbx").failed(128 + 8, &["int_divz", "in next", "next.clif:13"]);
    assert_eq!(outcome.stdout, "42\n44\n");
}

#[test]
fn a_wrong_file_gets_one_message_and_keeps_the_old_output() {
    let scratch = Scratch::new();
    scratch
        .write("out.o", "old")
        .write("bad.clif", "function %f() {\nblock0:\n  retrun\n}\n")
        .write("binary.clif", [0xff, 0xfe]);
    for (input, part) in
        [("bad.clif", "bad.clif:3: "), ("binary.clif", "not UTF-8"), ("none.clif", "cannot read none.clif")]
    {
        let outcome = scratch.halite(&format!("compile {input} -o out.o")).failed(1, &[part]);
        assert_eq!((outcome.stderr.lines().count(), scratch.read("out.o")), (1, b"old".to_vec()));
    }
}

#[test]
fn test_counts_files_and_gives_reasons() {
    let scratch = Scratch::new();
    let file = |target, expected| {
        let function =
            "function %f(i32) -> i32 {\nfn0 = %abs(i32) -> i32\nblock0(v0: i32):\nv1 = call fn0(v0)\nreturn v1\n}";
        format!("test run\ntarget {target}\n{function}\n; run: %f(-3) == {expected}\n")
    };
    scratch.write("tests/good.clif", file("x86_64", 3)).write("tests/more/arm.clif", file("aarch64", 3));
    scratch.write("tests/notes.txt", "").write("bad.clif", file("x86_64", 4));
    let skip = "SKIP tests/more/arm.clif: it has no `target x86_64` line\n";
    for line in ["test tests", "test --jit tests"] {
        assert_eq!(scratch.halite(line).succeeded().stdout, format!("{skip}1 passed, 0 failed, 1 skipped\n"));
    }
    scratch.halite("test --jit bad.clif").failed(1, &[]);
    assert_eq!(
        scratch.halite("test bad.clif").failed(1, &[]).stdout,
        "FAIL bad.clif:9: run: %f(-3) == 4, actual: 3 (target x86_64)\n0 passed, 1 failed, 0 skipped\n"
    );
}

const ATT: &str = r#"
    .include "step.inc"
    .globl main
main:
    push %rbx
    xor %ebx, %ebx
    .rept 3
    step %ebx
    .endr
    lea twice(%rip), %r9
    mov %ebx, %edi
    naclcall %r9d, %r15
    pop %rbx
    lea 1f(%rip), %rcx
    nacljmp %ecx
    ud2
1:  naclret
"#;

const INTEL: &str = "
    .globl twice
twice:
    lea eax, [rdi + rdi]
    lea RDX, done[rip]
    nacljmp EDX
done:
    naclret
";

#[test]
fn assembly_in_both_syntaxes_runs() {
    let scratch = Scratch::new();
    scratch.write("include/step.inc", ".macro step register\n add $STEP, \\register\n.endm\n").write("main.s", ATT);
    scratch.write("twice.s", format!("\u{feff}{}", INTEL.replace('\n', "\r\n")));
    scratch.halite("as -I include --defsym STEP=7 main.s -o main.o").succeeded();
    scratch.halite("as --intel -g twice.s -o twice.o").succeeded();
    scratch.halite("link main.o twice.o -o program.sbx").succeeded();
    assert_eq!(scratch.run("program.sbx").status, 42);
    scratch.halite("cc -Wa,-Iinclude,--defsym,STEP=2 main.s twice.o -o program.sbx").succeeded();
    assert_eq!(scratch.run("program.sbx").status, 12);
}

#[test]
fn assembly_errors_name_the_line() {
    let scratch = Scratch::new();
    let assemble = |text: &str| {
        scratch.write("my file.s", format!(".globl f\nf:\n nop\n{text}\n ret\n"));
        Outcome::of(scratch.command(HALITE, "as -o out.o").arg("my file.s"))
    };
    assemble("frobnicate %eax").failed(1, &["my file.s:4: Error"]);
    assemble("nacljmp %xmm0").failed(1, &["my file.s:4:", "general register"]);
    assemble("jmp elsewhere+1").failed(1, &["halite: my file.s:4: this branches to an offset"]);
    assert!(!scratch.path("out.o").exists());
    assemble("wrpkru").failed(0, &["warning: my file.s:4: `wrpkru` is not allowed in a sandbox"]);
}

#[test]
fn a_cpp_exception_unwinds_through_clif_and_restores_its_registers() {
    let scratch = Scratch::new();
    let products: String = (1..=5).map(|n| format!("v{n} = imul v{}, v0\nstore v{n}, v9\n", n - 1)).collect();
    let stores: String = (1..=5).map(|n| format!("store v{n}, v9+{}\n", 8 * n)).collect();
    let clif = format!(
        "function %middle(i64, i64) {{\nfn0 = %fail(i64)\nblock0(v0: i64, v9: i64):\n{products}call fn0(v5)\n{stores}return\n}}"
    );
    let cpp = r#"#include <cstdio>
        extern "C" void middle(long, long *);
        extern "C" void fail(long value) { throw value; }
        static volatile long seed = 1;
        int main() {
            long a = seed, b = seed + 1, c = seed + 2, d = seed + 3, out[6];
            try { middle(2, out); } catch (long value) { std::printf("%ld %ld %ld %ld %ld\n", value, a, b, c, d); }
        }"#;
    scratch.write("middle.clif", clif).write("main.cpp", cpp);
    scratch.halite("c++ -O2 main.cpp middle.clif -o program.sbx").succeeded();
    assert_eq!(scratch.run("program.sbx").succeeded().stdout, "64 1 2 3 4\n");
}
