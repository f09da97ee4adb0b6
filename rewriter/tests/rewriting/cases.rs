//! Runs the small programs in `cases/` natively and in all four modes, with and without a profile.
//!
//! A case starts with `=== what it shows`, and each of its files with `--- NAME`. These lines may stand anywhere in it:
//!
//! | Line | Meaning |
//! |---|---|
//! | `builds: A; B` | The compilers and flags that it needs. |
//! | `refused: TEXT` | It does not link, and the error has this text. |
//! | `apart: FILE...` | These files are rewritten alone, before the link. |
//! | `preserve: NAME` | They are rewritten with `--preserve NAME`. |
//! | `options: original addresses` | It is linked with `--original-addresses`. |
//!
//! Assembly puts each function between `function NAME` and `end NAME`, which declare it in one of several styles. The
//! quick test takes one style and one build for each case, and `EVERY_WAY=1` takes them all. `CASE=TEXT` picks cases.

use crate::harness::Project;

const BUILDS: [&str; 6] =
    ["gcc -O2", "clang-19 -O2 -fno-pie", "gcc -O0 -fPIC", "gcc -Os -fno-pie", "clang-19 -O0", "gcc -O3 -fPIC -fno-plt"];

/// What follows a function's label, and what ends it. The last looks just like a compiler's work.
const STYLES: [(&str, &str); 4] = [
    ("", ""),
    (r".type \name, @function", ""),
    (r".type \name, @function", r".size \name, . - \name"),
    (r".type \name, @function; .cfi_startproc", r".cfi_endproc; .size \name, . - \name"),
];

const HEADERS: &str =
    "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n";

#[derive(Default)]
struct Case<'a> {
    name: &'a str,
    files: Vec<(&'a str, String)>,
    builds: Option<&'a str>,
    refusal: Option<&'a str>,
    original_addresses: bool,
    apart: &'a str,
    preserve: Option<&'a str>,
}

impl<'a> Case<'a> {
    fn parse(text: &'a str) -> Self {
        let mut lines = text.lines();
        let mut case = Self { name: lines.next().unwrap(), ..Self::default() };
        for line in lines {
            match line.split_once(' ') {
                Some(("---", name)) => case.files.push((name, String::new())),
                Some(("builds:", builds)) => case.builds = Some(builds),
                Some(("refused:", text)) => case.refusal = Some(text),
                Some(("apart:", files)) => case.apart = files,
                Some(("preserve:", name)) => case.preserve = Some(name),
                Some(("options:", "original addresses")) => case.original_addresses = true,
                _ => case.files.last_mut().unwrap().1 += &format!("{line}\n"),
            }
        }
        case
    }

    /// Returns what is wrong, if anything.
    fn check(&self, build: &str, (start, end): (&str, &str)) -> Result<(), String> {
        let macros =
            format!(".macro function name\n.globl \\name\n\\name: {start}\n.endm\n.macro end name\n{end}\n.endm\n");
        let whole = |(name, text): &(&'a str, String)| match name.rsplit('.').next() {
            Some("s") => (*name, format!("{macros}{text}")),
            Some("asm") => (*name, text.clone()),
            _ => (*name, format!("{HEADERS}{text}")),
        };
        let mut project = Project::new(build, self.files.iter().map(whole));
        let is_cpp = self.files.iter().any(|(name, _)| name.ends_with(".cpp"));
        let native = project.run_natively(if is_cpp { "c++ -no-pie" } else { "cc -no-pie" });
        assert!(native.0 == 0 && !native.1.is_empty(), "{} does not run natively: {native:?}", self.name);

        project.options.original_addresses = self.original_addresses;
        project.libraries.extend(is_cpp.then_some("stdc++"));
        let is_apart = |name: &str| self.apart.split(' ').any(|file| name.strip_suffix(".o") == Some(file));
        let seed = (self.name.len() + build.len()) as u64;
        let outcome =
            project.rewrite_apart(self.preserve, is_apart).and_then(|()| project.matches_with_profile(&native, seed));
        match (self.refusal, outcome) {
            (Some(text), Err(error)) if error.contains(text) => Ok(()),
            (Some(_), Ok(())) => Err("it is not refused".to_owned()),
            (_, result) => result,
        }
    }
}

fn check_file(name: &str) {
    let text = std::fs::read_to_string(format!("{}/tests/rewriting/cases/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (wanted, every_way) = (std::env::var("CASE").unwrap_or_default(), std::env::var_os("EVERY_WAY").is_some());
    let mut failures = 0;
    for case in text.split("=== ").skip(1).map(Case::parse).filter(|case| case.name.contains(&wanted)) {
        let builds: Vec<_> = case.builds.map_or(BUILDS.to_vec(), |builds| builds.split("; ").collect());
        let styles = if case.files.iter().any(|(name, _)| name.ends_with(".s")) { STYLES.len() } else { 1 };
        // Each build and each style comes up at least once. The first way is the hardest.
        for way in 0..if every_way { builds.len().max(styles) } else { 1 } {
            let (build, style) = (builds[way % builds.len()], STYLES.len() - 1 - way % styles);
            if let Err(problem) = case.check(build, STYLES[style]) {
                eprintln!("{} ({build}, style {style}): {problem}", case.name);
                failures += 1;
            }
        }
    }
    assert_eq!(failures, 0);
}

#[test]
fn tables_and_computed_branches() {
    check_file("tables.txt");
}

#[test]
fn data_among_code_and_code_as_data() {
    check_file("data.txt");
}

#[test]
fn return_addresses() {
    check_file("returns.txt");
}

#[test]
fn private_conventions() {
    check_file("conventions.txt");
}

#[test]
fn objects_that_are_rewritten_apart() {
    check_file("apart.txt");
}

#[test]
fn announced_instructions() {
    check_file("instructions.txt");
}
