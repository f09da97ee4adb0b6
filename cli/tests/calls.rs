//! Calls that become jumps, and calls that skip the stub of an indirect function.

mod common;

use common::Program;
use halite_verifier::{Calls, Mode, Module, verify};

#[test]
fn every_call_of_a_linked_program_can_jump() {
    let bytes = Program::cpp(include_str!("hard-inputs/unwinding.cpp")).build().scratch.read("program.sbx");
    let text = Module::parse(&bytes).unwrap().text;
    let mut jumping = text.to_vec();
    Calls::find(text, &verify(text, Mode::Module).unwrap()).make_jumps(&mut jumping);
    let calls = |text| {
        iced_x86::Decoder::new(64, text, 0)
            .into_iter()
            .filter(|each| each.mnemonic() == iced_x86::Mnemonic::Call)
            .count()
    };
    assert!(calls(text) > 1000 && calls(&jumping) == 0);
}

#[test]
fn code_that_is_entered_at_the_start_of_its_section_gets_no_gap() {
    let source = r#".globl main, __first_avx2; .type main, @function; .type __first_avx2, @function
        main: jmp __start_own
        .section own, "ax"; __first_avx2: mov $6, %eax; ret
        .section .note.GNU-stack, """#;
    assert_eq!(Program::new().source("own.s", source).compare().status, 6);
}

#[test]
fn a_jump_pushes_an_offset_and_a_call_an_address() {
    let source = "volatile int three = 3; // Hides from the rewriter that this reads a return address.
                  __attribute__((noinline)) int high(void) { return ((int *)__builtin_frame_address(0))[three] != 0; }
                  int main(void) { return 4 + high(); }";
    let program = Program::c(source).build();
    let status = |how: &str| program.scratch.halite(&format!("run --no-zero-base --returns {how} program.sbx")).status;
    assert_eq!(["jump", "ret"].map(status), [4, 5]);
}

#[test]
fn a_call_skips_the_stub_only_for_the_version_that_was_chosen() {
    let library = r#"
        static int baseline(void) { return 1; }
        int __f_avx2(void) { return 2; }
        static void *pick(void) { return *(volatile char *)CHOICE == 'y' ? (void *)__f_avx2 : (void *)baseline; }
        static void *pick_other(void) { return *(volatile char *)CHOICE == 'n' ? (void *)__f_avx2 : (void *)baseline; }
        int f(void) __attribute__((ifunc("pick")));
        int g(void) __attribute__((ifunc("pick_other")));"#;
    let main = "int f(void), g(void); int (*volatile pointer)(void) = f;
                int main(void) { return pointer == f ? f() + 4 * g() + 16 * pointer() : 0; }";
    for (choice, status) in [("y", 2 + 4 + 16 * 2), ("n", 1 + 4 * 2 + 16)] {
        let program = Program::c(main).source("f.c", &library.replace("CHOICE", &format!("\"{choice}\""))).build();
        assert_eq!(program.run().status, status);
        let listing = program.scratch.halite("dump program.sbx -f main").stdout;
        assert_eq!(
            listing.lines().filter(|line| line.contains("call") && line.contains("@plt")).count(),
            1,
            "{listing}"
        );
    }
}

#[test]
fn string_functions_work_without_avx2() {
    let source = r#"#include <stdio.h>
        #include <string.h>
        #include <strings.h>
        int main(int count, char **words) {
            char text[200] = "";
            for (int round = 0; round < 9; round++) strcat(text, words[1]);
            memmove(text + count, text, strlen(text));
            memcpy(text, words[2], strlen(words[2]));
            printf("%s %d %d %d %d\n", text, strcmp(text, words[1]) < 0, strncmp(text, words[2], count) == 0,
                   strcasecmp(words[1], words[2]) == 0, strncasecmp(text, words[1], 9 * count) > 0);
        }"#;
    let tunables = "--env GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,-AVX_Fast_Unaligned_Load";
    let outcome = Program::c(source).run_options(tunables).arguments("halite HALITE").compare();
    assert!(outcome.stdout.ends_with(" 1 1 1 1\n"), "{outcome:#?}");
}
