//! Random assembly programs. `PROGRAMS=20000 TOGETHER=20 cargo test --test rewriting random` runs the long campaign, and
//! `FIRST_SEED` says where it starts.
//!
//! `TOGETHER` programs share a link, which is much quicker. But one doubtful address makes a whole link more careful, and
//! so can hide a mistake.

use crate::generate;
use crate::harness::Project;
use std::ops::Range;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// Returns what is wrong with the programs of these seeds, if anything.
fn check(seeds: Range<u64>, omitted: u64) -> Result<(), String> {
    let link_number = seeds.start / (seeds.end - seeds.start);
    let sources = generate::programs(seeds.clone(), omitted).into_iter().enumerate();
    let mut project = Project::new("", sources.map(|(number, text)| (format!("{number}.s"), text)));
    let native = project.run_natively("ld");
    assert!(native.0 == 0 && !native.1.is_empty(), "seeds {seeds:?} do not run natively: {native:?}");

    (project.options.start_files, project.options.default_libraries) = (false, false);
    project.options.original_addresses = link_number.is_multiple_of(7);
    // Only an archive's members lose their unused functions.
    if link_number.is_multiple_of(2) {
        project.directory.tool(&format!("ar rcS all.a {}", project.inputs.join(" ")));
        project.inputs = vec!["all.a".to_owned()];
    }
    project.matches_with_profile(&native, link_number / 2)
}

/// Describes a failure. A program that fails alone is shown without each statement that it still fails without.
fn explain(seeds: Range<u64>, problem: &str) -> String {
    let alone = |seed, omitted| check(seed..seed + 1, omitted);
    let Some(seed) = seeds.clone().find(|&seed| alone(seed, 0).is_err()) else {
        return format!("seeds {seeds:?} only fail together: {problem}");
    };
    let without = |omitted: u64, number| Some(omitted | 1u64 << number).filter(|&more| alone(seed, more).is_err());
    let omitted = (0..generate::STATEMENTS).fold(0, |omitted, number| without(omitted, number).unwrap_or(omitted));
    let text = generate::programs(seed..seed + 1, omitted).join("# ---- the next object\n");
    format!("seed {seed}: {}\n{text}", alone(seed, omitted).unwrap_err())
}

#[test]
fn random_assembly_programs_match_native() {
    let (first, count, together) = (setting("FIRST_SEED", 0), setting("PROGRAMS", 300), setting("TOGETHER", 1));
    let links = (first..first + count).step_by(together as usize).map(|seed| seed..seed + together);
    let failures = links.filter_map(|seeds| Some((seeds.start, check(seeds, 0).err()?)));
    let explained = failures.inspect(|(seed, problem)| eprintln!("{}", explain(*seed..seed + together, problem)));
    let failures: Vec<_> = explained.map(|(seed, _)| seed).collect();
    assert!(failures.is_empty(), "the links that start with these seeds differ: {failures:?}");
}
