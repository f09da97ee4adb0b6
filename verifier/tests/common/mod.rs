//! Reads the cases in `tests/cases/`, which are GNU assembly with a header line each:
//!
//! ```text
//! === memory-operand: a plain pointer
//!     nop
//!   ! mov %eax,(%rdi)
//! ```
//!
//! The header gives `accept` or the broken rule, then any mode or NaCl target. A `!` marks
//! the instruction to blame, by default the first. A case starts at `start`, is padded with `hlt`,
//! and can name `base` and `trampoline`. `at N` pads with `nop` up to its byte `N`.

use halite_verifier::layout::{BASE_WORD, TEXT_START, TRAMPOLINE_START};
use object::{Object, ObjectSection, ObjectSymbol};
use std::fmt::Write;
use std::process::Command;

pub struct Case {
    /// The header up to the colon.
    pub verdict: String,
    pub name: String,
    pub text: Vec<u8>,
    pub blamed: u64,
}

pub fn cases(source: &str) -> Vec<Case> {
    let cases: Vec<_> = source.split("=== ").skip(1).map(|case| case.split_once('\n').unwrap()).collect();
    let mut assembly = String::from(".macro at n\n.org start+\\n,0x90\n.endm\n");
    assembly += source.split("=== ").next().unwrap();
    for (index, (_, body)) in cases.iter().enumerate() {
        let (base, trampoline) = (TEXT_START - BASE_WORD, TEXT_START - TRAMPOLINE_START);
        let body = body.replace('!', &format!("blamed{index}:"));
        writeln!(assembly, ".section .case{index},\"ax\"\n.set start,.").unwrap();
        writeln!(assembly, ".set base,start-{base}\n.set trampoline,start-{trampoline}").unwrap();
        writeln!(assembly, "{body}\n.balign 32,0xf4").unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("cases.s"), assembly).unwrap();
    let status = Command::new("as").current_dir(&directory).args(["cases.s", "-o", "cases.o", "--no-warn"]).status();
    assert!(status.expect("these tests need `as`, from binutils").success());

    let file = std::fs::read(directory.path().join("cases.o")).unwrap();
    let file = object::File::parse(&*file).unwrap();
    let case = |(index, (header, _)): (usize, &(&str, &str))| {
        let section = file.section_by_name(&format!(".case{index}")).unwrap();
        assert_eq!(section.relocations().count(), 0, "{header}");
        let blamed = file.symbol_by_name(&format!("blamed{index}")).map_or(0, |symbol| symbol.address());
        let (verdict, name) = header.split_once(": ").unwrap();
        Case {
            verdict: verdict.into(),
            name: name.into(),
            text: section.data().unwrap().into(),
            blamed: u64::from(TEXT_START) + blamed,
        }
    };
    cases.iter().enumerate().map(case).collect()
}
