//! Forces each condition of the trusted code to true, then to false, and expects a test to fail.
//!
//! One of the two removes the check that the condition is part of. A mutant that survives must be
//! listed in `survivors.txt`, under its reason, and is then not run. Arguments keep only the
//! mutants whose names contain one.

mod instrument;
mod workspace;

use anyhow::ensure;
use halite_switch::{VARIABLE, forced, seen};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use workspace::{Built, Test};

/// A test program, as it ran without a mutant.
struct Baseline<'a> {
    test: &'a Test,
    time: Duration,
    /// The values that each condition had.
    switches: Vec<u8>,
}

struct Campaign<'a> {
    built: &'a Built,
    /// The file that holds the switches.
    switches: PathBuf,
}

impl<'a> Campaign<'a> {
    /// Whether `command` succeeds, with at most one condition forced.
    fn passes(&self, command: &mut Command, mutant: Option<(usize, bool)>) -> anyhow::Result<bool> {
        let mut switches = vec![0; self.built.conditions.len()];
        mutant.into_iter().for_each(|(index, value)| switches[index] = forced(value));
        std::fs::write(&self.switches, switches)?;
        command.env(VARIABLE, &self.switches).env("RUST_BACKTRACE", "0").env("INSTA_UPDATE", "no");
        Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?.success())
    }

    fn test_passes(&self, test: &Test, limit: Duration, mutant: Option<(usize, bool)>) -> anyhow::Result<bool> {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", &limit.as_secs().to_string()]).arg(&test.program);
        // That test starts a process which may not open the switches.
        command.args(["--skip", "a_kernel_without_segments"]);
        self.passes(command.current_dir(&test.folder), mutant)
    }

    fn automaton_builds(&self, mutant: Option<(usize, bool)>) -> anyhow::Result<bool> {
        let (script, directory) = &self.built.script;
        self.passes(Command::new("timeout").arg("30").arg(script).env("OUT_DIR", directory), mutant)
    }

    /// The tests, quickest first.
    fn baselines(&self) -> anyhow::Result<Vec<Baseline<'a>>> {
        ensure!(self.automaton_builds(None)?, "the automaton does not build");
        let mut baselines = Vec::new();
        for test in &self.built.tests {
            let start = Instant::now();
            let passes = self.test_passes(test, Duration::from_secs(600), None)?;
            ensure!(passes, "{} fails without a mutant", test.program.display());
            baselines.push(Baseline { test, time: start.elapsed(), switches: std::fs::read(&self.switches)? });
        }
        baselines.sort_by_key(|baseline| baseline.time);
        baselines.iter().for_each(|it| eprintln!("{:6.2?} {}", it.time, it.test.program.display()));
        Ok(baselines)
    }

    /// Whether the tests of its own crate pass. Those in which the mutant changes nothing are not run.
    fn survives(&self, index: usize, value: bool, baselines: &[Baseline]) -> anyhow::Result<bool> {
        let (name, mutant) = (&self.built.conditions[index], Some((index, value)));
        let folder = name.split('/').next().unwrap_or_default();
        let is_in_script = name.starts_with("verifier/build.rs");
        let mut survives = !is_in_script || self.automaton_builds(mutant)?;
        for Baseline { test, time, switches } in baselines {
            let is_affected = is_in_script || switches[index] & seen(!value) != 0;
            // This slow test is about the NaCl targets' own files.
            let is_apt = name.contains("/nacl/") || !test.program.to_string_lossy().contains("nacl_sample");
            if survives && test.folder.ends_with(folder) && is_affected && is_apt {
                survives = self.test_passes(test, *time * 5 + Duration::from_secs(5), mutant)?;
            }
        }
        ensure!(!is_in_script || self.automaton_builds(None)?, "the automaton does not build");
        Ok(survives)
    }
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let copy = root.join("target/mutation");
    let built = workspace::build(&root, &copy)?;
    let campaign = Campaign { built: &built, switches: copy.join("switches") };
    let baselines = campaign.baselines()?;

    let filters = Vec::from_iter(std::env::args().skip(1));
    let explained = std::fs::read_to_string(root.join("fuzz/mutation/survivors.txt"))?;
    let (mut caught, mut listed, mut unlisted) = (0, 0, 0);
    for (index, name) in built.conditions.iter().enumerate() {
        // A statement can only be left out.
        for value in [false, true].into_iter().take(if name.ends_with(';') { 1 } else { 2 }) {
            let mutant = format!("{name} => {value}");
            if !filters.is_empty() && !filters.iter().any(|filter| mutant.contains(filter)) {
                continue;
            }
            if explained.lines().any(|line| line == mutant) {
                listed += 1;
            } else if !campaign.survives(index, value, &baselines)? {
                caught += 1;
            } else {
                unlisted += 1;
                println!("{mutant}");
            }
        }
    }
    println!("{} mutants: {caught} caught, {listed} explained, {unlisted} not", caught + listed + unlisted);
    ensure!(caught > 0 && unlisted == 0, "add a test for each mutant above, or explain it in survivors.txt");
    Ok(())
}
