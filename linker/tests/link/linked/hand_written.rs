//! Code that hides addresses in distances and constants, which a linked file has no relocations for.

use super::PRINTF;
use crate::harness::Project;

/// Each defines `f`, which gives 11, 22 and 33 for 0, 1 and 2.
const CASES: [(&str, &str); 9] = [
    (
        "a table of short offsets that is found from the code, as in dav1d",
        "lea f(%rip), %rdx; movzwl table - f(%rdx,%rdi,2), %eax; add %rdx, %rax; jmp *%rax; CASES
         .section .rodata; table: .word one - f, two - f, three - f",
    ),
    (
        "a table that is addressed from before its start",
        "lea table - 8(%rip), %rdx; movslq 8(%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax; CASES
         .section .rodata; .quad 0; table: .long one - table + 8, two - table + 8, three - table + 8",
    ),
    (
        "a table among the variables, as in GMP",
        "lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax; CASES
         .data; table: .long one - table, two - table, three - table",
    ),
    (
        "variables that are counted to from the code, as in x264",
        "1: lea 1b(%rip), %rdx; mov values - 1b(%rdx,%rdi,4), %eax; ret; END; .data; values: .long 11, 22, 33",
    ),
    ("a stride", "lea one(%rip), %rax; imul $6, %edi; add %rdi, %rax; jmp *%rax; CASES"),
    (
        "data among the instructions",
        "jmp 1f; values: .byte 11, 22, 33, 0x48, 0xb8; 1: lea values(%rip), %rax; movzbl (%rax,%rdi), %eax; add zero(%rip), %eax
         ret; END; .data; zero: .long 0",
    ),
    (
        "variables that are addressed from among the constants",
        "lea values - 0x2000(%rip), %rax; mov 0x2000(%rax,%rdi,4), %eax; ret; END
         .section .rodata; .zero 0x4000; .data; values: .long 11, 22, 33",
    ),
    (
        "distances to functions",
        "lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; push %rax; call *%rax; pop %rdx; ret; END
         .irp n, 1, 2, 3; .p2align 4; g\\n: .cfi_startproc; mov $11 * \\n, %eax; ret; .cfi_endproc; .endr
         .section .rodata; table: .long g1 - table, g2 - table, g3 - table",
    ),
    (
        "a fall into the next function, and a short jump to another",
        "inc %edi; END; .p2align 4; .cfi_startproc; imul $11, %edi, %eax; jmp 1f; .cfi_endproc; .cfi_startproc; 1: ret; .cfi_endproc",
    ),
];

#[test]
fn hidden_addresses_are_right_with_unwind_data_and_without() {
    let main = format!("{PRINTF} int f(long); int main(void) {{ printf(\"%d %d %d\", f(0), f(1), f(2)); }}");
    let project = Project::new("", &[("main.c", &main)]);
    for (name, code) in CASES {
        for [start, end] in [["", ""], [".cfi_startproc", ".cfi_endproc"]] {
            let code = code
                .replace("CASES", "one: mov $11, %eax; ret; two: mov $22, %eax; ret; three: mov $33, %eax; ret; END");
            let source = format!(
                ".globl f; .type f, @function; f: {start}; {}\n.section .note.GNU-stack\n",
                code.replace("END", end)
            );
            project.write("x.s", source).tool("cc -shared -s -Wl,-Bsymbolic x.s -o native/libx.so");
            println!("{name} {start}");
            assert_eq!(project.compare_dynamic("main.o native/libx.so"), "11 22 33");
        }
    }
}

#[test]
fn a_distance_that_is_missed_traps() {
    let main = "void (*find(void))(void); int main(void) { find()(); return 0; }";
    let project = Project::new("", &[("main.c", main)]);
    let source = ".globl find; .type find, @function
        find: .cfi_startproc; lea table(%rip), %rax; add (%rax), %rax; ret; .p2align 5; hidden: ret; .cfi_endproc
        .section .rodata; table: .quad hidden - table; .section .note.GNU-stack\n";
    project.write("x.s", source).tool("cc -shared -s x.s -o libx.so");
    assert_eq!(project.run("main.o libx.so").0, 128 + 11);
}
