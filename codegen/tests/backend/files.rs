//! Runs `tests/filetests`, and checks that the runner can fail and skip.

use halite_codegen::filetest::{Options, Report, Verdict, run, run_file, run_files_in_one_instance};
use halite_codegen::{Target, clif};
use std::path::Path;
use std::time::Duration;

#[test]
fn every_filetest_passes() {
    let _turn = crate::take_turn();
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/filetests").read_dir().unwrap();
    let targets = [Target::X86_64, Target::Nacl64].map(|target| Options { target, ..Options::default() });
    let paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    let mut reports = run_files_in_one_instance(&paths, &Options::default()).unwrap();
    reports.extend(targets.iter().flat_map(|options| paths.iter().map(|path| run_file(path, options))));
    assert!(reports.len() >= 24);
    for report in reports {
        assert_eq!(report.verdict, Verdict::Passed);
        assert!(report.notes.iter().all(|note| note.starts_with("this processor lacks")), "{:?}", report.notes);
    }
}

fn report(header: &str, body: &str, lines: &str) -> Report {
    let text = format!("{header}\nfunction %f(i32) -> i32 {{\nblock0(v0: i32):\n{body}\n}}\n{lines}\n");
    run("f.clif", &text, &Options { zero_base: false, ..Options::default() })
}

fn failures(body: &str, lines: &str) -> Vec<String> {
    match report("target x86_64", body, lines).verdict {
        Verdict::Failed(messages) => messages,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_wrong_result_fails_with_its_line() {
    let messages = failures("return v0", "; run: %f(1) == 1\n; run: %f(2) == 3");
    assert_eq!(messages, ["f.clif:7: run: %f(2) == 3, actual: 2 (target x86_64)"]);
}

#[test]
fn a_trap_fails_only_its_own_line() {
    let messages = failures("v1 = udiv v0, v0\nreturn v1", "; run: %f(0) == 1\n; run: %f(2) == 1");
    assert!(
        matches!(&messages[..], [only] if only.starts_with("f.clif:7: trap") && only.contains("int_divz")),
        "{messages:?}"
    );
}

#[test]
fn an_endless_loop_times_out() {
    let text = "target x86_64\nfunction %f() {\nblock0:\njump block1\nblock1:\njump block1\n}\n; print: %f()";
    let options = Options { zero_base: false, timeout: Duration::from_millis(50), ..Options::default() };
    let verdict = run("f.clif", text, &options).verdict;
    assert!(matches!(&verdict, Verdict::Failed(messages) if messages[0].contains("timeout")), "{verdict:?}");
}

#[test]
fn a_malformed_line_fails() {
    assert!(failures("return v0", "; run: %f(1, 2) == 1")[0].starts_with("f.clif:6: "));
}

#[test]
fn each_skip_has_its_reason() {
    for (header, lines, reason) in [
        ("test run\ntarget aarch64", "; run: %f(1) == 1", "it has no `target x86_64` line"),
        ("test compile\ntarget x86_64", "; run: %f(1) == 1", "none of its `test` lines is `test run`"),
        ("test run\ntarget x86_64", "", "it has no `; run:` line"),
    ] {
        assert_eq!(report(header, "return v0", lines).verdict, Verdict::Skipped(reason.to_owned()));
    }
}

#[test]
fn nacl64_keeps_its_base_from_the_ir() {
    let text =
        "set enable_pinned_reg\ntarget x86_64\nfunction %f(i64) {\nblock0(v0: i64):\nset_pinned_reg v0\nreturn\n}";
    let target = Target::Nacl64;
    let error = clif::compile("f.clif", text, &clif::Options { target, ..Default::default() }).unwrap_err();
    assert!(error.to_string().starts_with("f.clif:3: `f` uses the pinned register"), "{error}");
    let report = run("f.clif", &format!("{text}\n; print: %f(1)"), &Options { target, ..Options::default() });
    assert!(matches!(report.verdict, Verdict::Skipped(reason) if reason.contains("pinned register")));
}

#[test]
fn print_lines_become_notes() {
    let report = report("target x86_64\nset opt_level=speed\ntarget s390x", "return v0", "; print: %f(7)");
    assert_eq!((report.verdict, report.notes), (Verdict::Passed, vec!["%f(7) -> 7".to_owned()]));
}
