//! Has z3 check `proof.smt2` with the verifier's own constants, and refute it with looser ones.

use halite_verifier::layout::*;
use std::fmt::Write;
use std::process::Command;

const PROOF: &str = include_str!("proof.smt2");

macro_rules! named {
    ($($constant:ident),*) => { vec![$((stringify!($constant), u64::from($constant))),*] };
}

/// The claims that do not hold once `changed` has the given value.
fn false_claims(changed: &str, value: u64) -> Vec<&'static str> {
    /// `fnsave`. The second opinion holds every accepted instruction to this.
    const LARGEST_OPERAND: u32 = 108;
    const BRANCH_MASK: u32 = BUNDLE_SIZE.wrapping_neg();
    let constants = named!(
        REGION_SIZE,
        GUARD_SIZE,
        PAGE_SIZE,
        BUNDLE_SIZE,
        TRAMPOLINE_START,
        TRAMPOLINE_END,
        THREAD_POINTER_WORD,
        BASE_WORD,
        TEXT_START,
        IMAGE_LIMIT,
        MAX_STACK_DISPLACEMENT,
        MAX_STACK_STEP,
        ZERO_BASE_MASK,
        LARGEST_OPERAND,
        BRANCH_MASK
    );
    let mut script = String::new();
    for (name, actual) in constants {
        let value = if name == changed { value } else { actual };
        writeln!(script, "(define-const {name} (_ BitVec 64) (_ bv{value} 64))").unwrap();
    }
    script += PROOF;
    let claims = Vec::from_iter(
        PROOF.lines().filter_map(|line| Some(line.strip_prefix("(define-const ")?.split_once(".given")?.0)),
    );
    for claim in &claims {
        writeln!(script, "(push) (assert {claim}.given) (check-sat) (assert (not {claim}.then)) (check-sat) (pop)")
            .unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let output = Command::new("z3").arg("-smt2").arg(file.path()).output().expect("this test needs z3");
    let output = String::from_utf8(output.stdout).unwrap();
    let answers = Vec::from_iter(output.lines());
    assert_eq!(answers.len(), 2 * claims.len(), "{output}");
    let verdict = |(claim, answers): (&'static str, &[&str])| match answers {
        ["sat", "unsat"] => None,
        ["sat", "sat"] => Some(claim),
        _ => panic!("`{claim}` is vacuous or undecided: {answers:?}"),
    };
    claims.into_iter().zip(answers.chunks(2)).filter_map(verdict).collect()
}

#[test]
fn the_argument_holds() {
    assert_eq!(false_claims("", 0), [""; 0]);
}

#[test]
fn the_argument_fails_with_any_looser_constant() {
    for (constant, value, claim) in [
        ("GUARD_SIZE", 48 << 10, "stack-operand"),
        ("GUARD_SIZE", 64, "masked-operand"),
        ("MAX_STACK_STEP", 32 << 10, "stack-operand"),
        ("MAX_STACK_DISPLACEMENT", 48 << 10, "stack-operand"),
        ("MAX_STACK_DISPLACEMENT", 65 << 10, "probe"),
        ("MAX_STACK_DISPLACEMENT", 4 << 10, "scaled-displacement"),
        ("IMAGE_LIMIT", 3 << 30, "rip-operand"),
        ("REGION_SIZE", 1 << 31, "rebase"),
        ("BRANCH_MASK", 0xffff_fff0, "indirect-branch"),
        ("ZERO_BASE_MASK", 0xffff_ffe0, "return-at-zero"),
        ("ZERO_BASE_MASK", 0x7fff_fff0, "return-at-zero"),
        ("BASE_WORD", u64::from(THREAD_POINTER_WORD) + 8, "layout"),
    ] {
        assert!(false_claims(constant, value).contains(&claim), "{constant} = {value:#x} should break `{claim}`");
    }
}
