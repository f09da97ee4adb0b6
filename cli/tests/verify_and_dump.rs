//! `halite verify` and `halite dump`.

mod common;

use common::Scratch;
use halite_verifier::Module;
use halite_verifier::layout::TEXT_START;

const FUNCTIONS: &str = "
    .text
    .globl pick, helper
    .type pick, @function
pick:
    sub $24, %rsp
    mov counter(%rip), %eax
    test %edi, %edi
    je 1f
    lea .Lgreeting(%rip), %rdi
    call helper
    add %eax, 8(%rbx)
1:  add $24, %rsp
    ret
    .size pick, . - pick
    .p2align 4
    .type helper, @function
helper:
    movzbl (%rdi), %eax
    ret
    .size helper, . - helper
    .section .rodata.str1.1, \"aMS\", @progbits, 1
.Lgreeting: .asciz \"hello\\n\"
    .data
    .quad 0
counter: .long 0
    .size counter, 4
";

const UNRELATED: &str =
    ".text\n.globl other\nother: .fill 300, 1, 0x99\nret\n.data\n.fill 5000\n.section .rodata\n.fill 99";

/// Has `functions.o`, and the library `m.sbx` of it.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("functions.s", FUNCTIONS).tool("cc -c functions.s");
    scratch.halite("link --library -nostdlib functions.o -o m.sbx").succeeded();
    scratch
}

/// Turns the `%gs` prefix of `helper`'s load into padding, and returns the load's address.
fn damage(scratch: &Scratch) -> usize {
    let mut file = scratch.read("m.sbx");
    let text = Module::parse(&file).unwrap().text;
    let offset = text.windows(4).position(|bytes| bytes == [0x65, 0x67, 0x0f, 0xb6]).unwrap();
    let in_file = file.element_offset(&text[offset]).unwrap();
    file[in_file] = 0x2e;
    scratch.write("bad.sbx", file);
    TEXT_START as usize + offset
}

#[test]
fn a_violation_has_its_rule_symbol_and_bundle() {
    let scratch = scratch();
    assert_eq!(scratch.halite("verify m.sbx").succeeded().stdout, "m.sbx: accepted\n");
    let address = damage(&scratch);
    let report = scratch.halite("verify bad.sbx").failed(1, &[]).stdout;
    assert!(report.starts_with(&format!("bad.sbx: rule `memory-operand` at {address:#x} in helper: ")), "{report}");
    let blamed = report.lines().find(|line| line.starts_with('>')).unwrap();
    assert!(blamed.contains("2e670fb607") && blamed.contains("movzbl (%edi),%eax"), "{report}");
    assert!(report.contains("| jmp *%r11") && report.ends_with("bad.sbx: rejected, 1 violation\n"), "{report}");

    let json: serde_json::Value = scratch.halite("verify --json bad.sbx").failed(1, &[]).stdout.parse().unwrap();
    let violation = &json["violations"][0];
    assert!(json["accepted"] == false && json["violation_count"] == 1, "{json}");
    assert!(violation["rule"] == "memory-operand" && violation["symbol"] == "helper", "{json}");
    assert!(violation["address"] == address && violation["bundle"][0]["bytes"] == "2e670fb607", "{json}");
}

#[test]
fn the_status_tells_rejected_from_unreadable() {
    let scratch = scratch();
    scratch.write("short.sbx", &scratch.read("m.sbx")[..1000]).write("empty.sbx", "");
    scratch.halite("verify absent.sbx").failed(2, &["cannot read absent.sbx"]);
    scratch.halite("verify /dev/zero").failed(2, &["it is a device"]);
    scratch.halite("verify empty.sbx").failed(2, &["empty.sbx: not an ELF file"]);
    scratch.halite("verify short.sbx").failed(2, &["short.sbx: the file is cut short"]);
    assert!(scratch.halite("verify functions.o").failed(1, &[]).stdout.contains("`halite link`"));
}

#[test]
fn bare_code_is_judged_by_its_target() {
    let scratch = Scratch::new();
    // and $-32,%eax; jmp *%eax
    scratch.write("jump.bin", [0x83, 0xe0, 0xe0, 0xff, 0xe0]).write("returns.bin", [0xc3; 96]);
    scratch.halite("verify --raw --target nacl32 jump.bin").succeeded();
    let report = scratch.halite("verify --raw --target nacl64 jump.bin").failed(1, &[]).stdout;
    assert!(report.contains("rule `indirect-branch` (C3) at 0x20003"), "{report}");
    let report = scratch.halite("verify --raw --max-violations 2 returns.bin").failed(1, &[]).stdout;
    assert!(report.matches("rule `instruction` at").count() == 2 && report.contains("3 violations"), "{report}");
    assert!(scratch.halite("dump --raw --target nacl32 jump.bin").succeeded().stdout.contains("| jmp *%eax"));
}

#[test]
fn a_listing_does_not_change_when_unrelated_code_moves() {
    let scratch = scratch();
    scratch.write("unrelated.s", UNRELATED).tool("cc -c unrelated.s");
    scratch.halite("link --library -nostdlib --no-gc-sections unrelated.o functions.o -o more.sbx").succeeded();
    let dump = |arguments: &str| scratch.halite(&format!("dump -f pick -f help* {arguments}")).succeeded().stdout;
    let listing = dump("m.sbx");
    assert_eq!(listing, dump("more.sbx"));
    assert_ne!(dump("--addresses m.sbx"), dump("--addresses more.sbx"));
    for part in ["pick:\n", "counter(%rip)", "je pick+0x", "call helper\n  ----\n", "# return", "| add base(%rip),%r11"]
    {
        assert!(listing.contains(part), "no `{part}` in:\n{listing}");
    }
}

#[test]
fn objects_and_archives_show_their_relocations() {
    let scratch = scratch();
    scratch.halite("rewrite functions.o -o sandboxed.o").succeeded();
    scratch.tool("ar rcs sandboxed.a sandboxed.o");
    let listing = scratch.halite("dump sandboxed.o").succeeded().stdout;
    for part in ["counter(%rip)", "\"hello\\n\"", "call helper", "base(%rip)"] {
        assert!(listing.contains(part), "no `{part}` in:\n{listing}");
    }
    assert_eq!(scratch.halite("dump sandboxed.a").succeeded().stdout, format!("# member sandboxed.o\n{listing}"));
    scratch.halite("dump functions.o").failed(1, &["functions.o: not sandboxed code", "halite rewrite"]);
    scratch.halite("dump functions.s").failed(1, &["functions.s: not a module, object or archive"]);
    scratch.halite("dump sandboxed.o -f pic").failed(1, &["no function matches `pic`"]);
}

#[test]
fn a_symbol_cannot_steer_the_terminal() {
    let scratch = scratch();
    damage(&scratch);
    let mut file = scratch.read("bad.sbx");
    while let Some(at) = file.windows(7).position(|bytes| bytes == b"helper\0") {
        file[at] = 0x1b;
    }
    scratch.write("bad.sbx", file);
    for command in ["verify bad.sbx", "dump bad.sbx"] {
        let output = scratch.halite(command).stdout;
        assert!(output.contains("\\u{1b}elper") && !output.contains('\x1b'), "{output}");
    }
}
