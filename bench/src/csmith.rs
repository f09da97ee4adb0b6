//! Compares random C programs, native against sandboxed, across compilers and flags, and with real and random profiles.

use crate::process::{BASES, Halite, command, succeed};
use crate::random_profile::scramble;
use anyhow::ensure;
use rayon::prelude::*;
use std::path::Path;

const COMPILERS: [&str; 2] = ["gcc", "clang-19"];
const LEVELS: [&str; 5] = ["-O0", "-O1", "-O2", "-O3", "-Os"];
const MODELS: [&str; 3] = ["-fno-pie", "-fPIE", "-fPIC -fno-plt"];
const EXTRAS: [&str; 7] = [
    "",
    "-march=x86-64-v3",
    "-fstack-protector-strong -fstack-clash-protection -fcf-protection",
    "-fno-omit-frame-pointer -g",
    "-fno-inline",
    "-ffunction-sections -fno-asynchronous-unwind-tables",
    "-fno-inline -march=x86-64-v3",
];

/// Compare Csmith programs with their native runs
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    halite: Halite,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    first: usize,
    /// How many programs to compare. Those that do not end natively are not counted
    #[arg(long, default_value_t = 2000)]
    count: usize,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let halite = self.halite.path()?;
        let (mut next, mut passed, mut failed, mut skipped) = (self.first, 0, 0, 0);
        while passed + failed < self.count {
            let seeds = next..next + (self.count - passed - failed).min(100);
            next = seeds.end;
            for (seed, result) in seeds.into_par_iter().map(|seed| (seed, compare(seed, &halite))).collect::<Vec<_>>() {
                match result {
                    Ok(true) => passed += 1,
                    Ok(false) => skipped += 1,
                    Err(error) => {
                        failed += 1;
                        println!("seed {seed}: {error:#}");
                    }
                }
            }
            println!("{passed} passed, {failed} failed, {skipped} skipped");
            ensure!(passed > 0 || failed == 0, "nothing works");
        }
        ensure!(failed == 0, "{failed} programs differ");
        Ok(())
    }
}

/// Whether the program ended natively, and so was compared.
fn compare(seed: usize, halite: &Path) -> anyhow::Result<bool> {
    let scratch = tempfile::tempdir()?;
    let run = |program: &Path, arguments: &str| succeed(&mut command(scratch.path(), program, arguments));
    // The lengths have no common factor, so seeds go through every combination.
    let pick = |choices: &[&'static str]| choices[seed % choices.len()];
    let (compiler, flags) = (Path::new(pick(&COMPILERS)), [pick(&LEVELS), pick(&MODELS), pick(&EXTRAS)].join(" "));

    run(Path::new("csmith"), &format!("--seed {seed} --max-funcs 6 -o main.c"))?;
    run(compiler, &format!("-w -I/usr/include/csmith {flags} -c main.c"))?;
    run(Path::new("cc"), "-no-pie main.o -o native")?;
    let Ok(native) = run(Path::new("timeout"), "0.5 ./native") else { return Ok(false) };
    let check = |link_options: &str, run_options: &str| {
        run(halite, &format!("link {link_options} main.o -o module.sbx"))?;
        for mode in BASES.into_iter().flat_map(|base| ["ret", "jump"].map(|how| format!("{base} --returns {how}"))) {
            let sandboxed = run(halite, &format!("run --timeout 60s {mode} {run_options} module.sbx"))?;
            let build = format!("{} {flags}", compiler.display());
            ensure!(sandboxed.stdout == native.stdout, "the checksum differs under `{build}` {link_options} {mode}");
        }
        Ok(())
    };
    check("", "")?;
    check("--instrument", "--write-profile real")?;
    check("--profile real", "")?;
    let real = std::fs::read(scratch.path().join("real"))?;
    std::fs::write(scratch.path().join("random"), scramble(&real, seed as u64))?;
    check("--profile random", "")?;
    Ok(true)
}
