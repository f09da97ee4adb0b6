//! Random assembly programs. `PROGRAMS=20000 cargo test --test rewriting random` runs the long campaign, and
//! `FIRST_SEED` says where it starts.

use crate::generate;
use crate::harness::Project;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// Returns what is wrong with the program of this seed, if anything.
///
/// Each program has a link to itself, since one doubtful address makes a whole link more careful and hides mistakes.
fn check(seed: u64, omitted: u64) -> Result<(), String> {
    let sources = generate::program(seed, omitted).into_iter().enumerate();
    let mut project = Project::new("", sources.map(|(number, text)| (format!("{number}.s"), text)));
    let native = project.run_natively("ld");
    assert!(native.0 == 0 && !native.1.is_empty(), "seed {seed} does not run natively: {native:?}");

    (project.options.start_files, project.options.default_libraries) = (false, false);
    project.options.original_addresses = seed.is_multiple_of(7);
    // Only an archive's members lose their unused functions.
    if seed.is_multiple_of(2) {
        project.tool(&format!("ar rcS all.a {}", project.inputs.join(" ")));
        project.inputs = vec!["all.a".to_owned()];
    }
    project.matches(&native)
}

/// The text of a program that fails, with every statement left out that it still fails without.
fn shrink(seed: u64) -> String {
    let try_without = |omitted: u64, number| Some(omitted | 1u64 << number).filter(|&more| check(seed, more).is_err());
    let omitted = (0..generate::STATEMENTS).fold(0, |omitted, number| try_without(omitted, number).unwrap_or(omitted));
    let text = generate::program(seed, omitted).join("# ---- the next object\n");
    format!("seed {seed}: {}\n{text}", check(seed, omitted).unwrap_err())
}

#[test]
fn random_assembly_programs_match_native() {
    let (first, count) = (setting("FIRST_SEED", 0), setting("PROGRAMS", 300));
    let failures: Vec<_> = (first..first + count).filter(|&seed| check(seed, 0).is_err()).collect();
    failures.iter().take(8).for_each(|&seed| eprintln!("{}", shrink(seed)));
    assert!(failures.is_empty(), "{} programs differ: {failures:?}", failures.len());
}
