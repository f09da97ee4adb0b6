//! What real object files contain, run natively and at both bases.

mod common;

use common::{Program, Scratch};

fn assembly(text: &str) -> String {
    let program = Program::new().source("cases.s", text);
    program.scratch.write("prelude.inc", include_str!("hard-inputs/prelude.inc"));
    program.compare().succeeded().stdout
}

/// Compares a program under each compiler and set of flags.
fn under(name: &str, text: &str, builds: &[&str]) {
    for build in builds {
        let (compiler, flags) = build.split_once(' ').unwrap();
        eprintln!("{name}: {build}");
        Program::new().source(name, text).compiler(compiler).flags(flags).compare().succeeded();
    }
}

#[test]
fn code_addresses() {
    assert!(assembly(include_str!("hard-inputs/code-addresses.s")).lines().count() > 40);
}

#[test]
fn hidden_live_state() {
    assert!(assembly(include_str!("hard-inputs/live-state.s")).lines().count() > 90);
}

#[test]
fn labels_jumps_and_thread_locals_from_any_producer() {
    under(
        "labels.c",
        include_str!("hard-inputs/labels.c"),
        &[
            "gcc -O0 -fPIC",
            "gcc -O2 -fno-pie",
            "gcc -O3 -fPIC -fno-plt -march=x86-64-v3 -g",
            "gcc -Os -fPIC -mtls-dialect=gnu2",
            "gcc -O2 -fPIC -mcmodel=large",
            "gcc -O2 -fstack-protector-all -fstack-clash-protection -fcf-protection",
            "gcc -O2 -mindirect-branch=thunk -mfunction-return=thunk -fno-asynchronous-unwind-tables -g",
            "clang-19 -O0 -fno-pie",
            "clang-19 -O2 -fPIC -g",
            "clang-19 -O2 -fno-pie -mcmodel=large",
            "clang-19 -Os -fPIC -mtls-dialect=gnu2 -mretpoline",
        ],
    );
}

#[test]
fn code_addresses_as_numbers() {
    let builds =
        ["gcc -O0", "gcc -O2", "gcc -O2 -fno-pie -mindirect-branch=thunk-inline -mfunction-return=thunk-inline"];
    under("pointers.c", include_str!("hard-inputs/function-pointers.c"), &builds);
}

#[test]
fn untyped_code_that_ends_in_a_call() {
    let source = "
        .globl main
        main: push %rax
              lea text(%rip), %rdi
              lea compare(%rip), %rcx
              call forward
              mov %eax, %edi
              call exit
        text: .asciz \"in the text\"
        forward: jmp *%rcx
        compare: movzbl 1(%rdi), %eax
              ret
        .section .note.GNU-stack\n";
    assert_eq!(Program::new().source("main.s", source).compare().status, i32::from(b'n'));
}

#[test]
fn unwinding_from_any_producer() {
    let builds =
        ["gcc -O0", "gcc -O2 -g -ffunction-sections", "clang-19 -O2 -g", "clang-19 -O2 -fbasic-block-sections=all"];
    under("unwinding.cpp", include_str!("hard-inputs/unwinding.cpp"), &builds);
}

#[test]
fn a_local_personality_routine_in_an_archive() {
    let member = r#".globl unused, through; .type unused, @function; .type personality, @function
        unused: ud2; .size unused, 2
        personality: mov $8, %eax; ret; .size personality, 6 # _URC_CONTINUE_UNWIND
        through: .cfi_startproc; .cfi_personality 3, personality
        push %rax; .cfi_def_cfa_offset 16; call *%rdi; pop %rcx; .cfi_def_cfa_offset 8; ret; .cfi_endproc
        .section .note.GNU-stack, """#;
    let program = Program::cpp(
        r#"extern "C" void through(void (*)());
        int main() { try { through([] { throw 5; }); } catch (int status) { return status; } }"#,
    );
    program.scratch.write("member.s", member).tool("as member.s -o member.o");
    program.scratch.tool("ar rc libmember.a member.o");
    assert_eq!(program.link("libmember.a").compare().status, 5);
}

#[test]
fn private_conventions_across_objects() {
    let caller = "
        .include \"prelude.inc\"
        case across_objects
        mov $5, %r11d
        cmp $6, %r11
        call elsewhere
        show_flags
        show %r11
        ret\n";
    let callee = ".globl elsewhere\nelsewhere: lea 1(%r11), %r11\nret\n.section .note.GNU-stack\n";
    let program = Program::new().source("caller.s", caller).source("callee.s", callee);
    program.scratch.write("prelude.inc", include_str!("hard-inputs/prelude.inc"));
    assert_eq!(program.compare().stdout, "85\n6\n");
}

#[test]
fn nasm_with_untyped_symbols_and_data_in_text() {
    let scratch = Scratch::new();
    let kernel = "
        default rel
        global pick, weights
        section .text
        pick: lea rcx, [.table]
              movsx rax, word [rcx + rdi * 2]
              add rax, rcx
              jmp rax
        .table: dw .one - .table, .two - .table
        .one: mov eax, [weights]
              ret
        .two: mov eax, [weights + 4]
              ret
        weights: dd 11, 22, 33
        section .note.GNU-stack noalloc noexec";
    let main = "int pick(long); extern int weights[]; int main(void) { return pick(0) + pick(1) + weights[2]; }";
    scratch.write("kernel.asm", kernel).write("main.c", main).tool("nasm -f elf64 kernel.asm -o kernel.o");
    scratch.halite("cc main.c kernel.o -o program.sbx").succeeded();
    assert_eq!(scratch.run("program.sbx").status, 66);
}

#[test]
fn an_instruction_outside_the_allow_list_traps_by_name() {
    let program = Program::c(r#"int main(void) { __asm__("vaddph %zmm0, %zmm1, %zmm2"); }"#).build();
    program.run().failed(132, &["vaddph %zmm0,%zmm1,%zmm2", "main"]);
    let report = program.scratch.halite("rewrite main.c.o --report").succeeded().stdout;
    assert!(report.contains("main+0x0") && report.contains("vaddph") && report.contains("returns"), "{report}");
}

#[test]
fn code_that_cannot_be_kept_right_is_refused_with_its_place() {
    let cases = [
        ("jmp elsewhere + 5", "give the target a symbol"),
        ("1: movabs $elsewhere - 1b, %rax", "%rip-relative"),
        (".byte 0x48, 0xb8; .long 0, elsewhere", "not on an operand"),
    ];
    for (code, remedy) in cases {
        let scratch = Scratch::new();
        scratch.write("bad.s", format!(".type f, @function\nf: cld\n{code}\nret\n")).write("out.o", "old");
        scratch.tool("as bad.s -o bad.o");
        scratch.tool("ar rc bad.a bad.o");
        scratch.halite("rewrite bad.a -o out.o").failed(1, &["bad.a", "member bad.o", "f+0x1", remedy]);
        assert_eq!(scratch.read("out.o"), b"old");
    }
}

#[test]
fn an_endless_input_is_refused_by_its_first_bytes() {
    Scratch::new().halite("rewrite /dev/zero -o out.o").failed(1, &["/dev/zero", "not an ELF object"]);
}

#[test]
fn a_trap_in_a_copy_of_a_dispatch_names_the_line_of_the_original() {
    let source = include_str!("hard-inputs/interpreter.c");
    let place = |word| format!("main.c:{}\n", source.lines().position(|line| line.contains(word)).unwrap() + 1);
    for build in ["gcc -g", "gcc -gdwarf-4 -fno-pie", "gcc -g -gno-as-loc-support", "clang-19 -g"] {
        let (compiler, flags) = build.split_once(' ').unwrap();
        let program = || Program::c(source).compiler(compiler).flags(&format!("-O2 {flags}"));
        assert_eq!(program().arguments("abfcdfef").compare().stdout, "20\n10\n-11\n");
        let scratch = &program().build().scratch;
        let listing = scratch.halite("dump --addresses program.sbx -f interpret").stdout;
        assert!(listing.matches("# indirect jump").count() > 3, "{listing}");
        scratch.run("program.sbx abj").failed(139, &[&place("FETCH")]);
        // The rows after a copy are as they were.
        let call = listing.lines().find(|line| line.contains("call")).unwrap().split_whitespace().next().unwrap();
        assert!(scratch.tool(&format!("addr2line -ie program.sbx {call}")).stdout.contains(place("PRINT").trim_end()));
    }
}

/// Every call must have the same file, line and inlined functions as in the native program.
#[test]
fn debug_data_follows_the_code() {
    for build in ["gcc -g", "gcc -gdwarf-4 -gz", "clang-19 -g", "clang-19 -gdwarf-4 -ffunction-sections"] {
        let (compiler, flags) = build.split_once(' ').unwrap();
        let program = Program::cpp(include_str!("hard-inputs/unwinding.cpp")).compiler(compiler).flags(flags).build();
        let scratch = &program.scratch;
        scratch.tool("c++ -static main.cpp.o -o native");
        let [native, sandboxed] = ["native", "program.sbx"].map(|file| {
            let listing = scratch.tool(&format!("objdump --disassemble=main --no-show-raw-insn {file}")).stdout;
            let calls =
                listing.lines().filter(|line| line.contains("\tcall")).map(|line| line.split(':').next().unwrap());
            scratch.tool(&format!("addr2line -fie {file} {}", calls.collect::<String>())).stdout
        });
        assert!(native.contains("main.cpp:3"), "{native}");
        assert_eq!(native, sandboxed, "{build}");
    }
}
