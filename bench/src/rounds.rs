//! Times pairs of programs in interleaved rounds, and checks that both of a pair print the same.

use crate::process::succeed;
use crate::program::Program;
use crate::statistics::{median, quartiles};
use anyhow::{Context, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// For each column that a workload can be built for, the baseline and the program that is compared with it.
pub type Pairs = Vec<Option<[Program; 2]>>;

pub struct Times {
    /// The time of the first column's baseline, in seconds.
    pub native: f64,
    /// For each column, the quartiles of the ratio to its baseline.
    pub ratios: Vec<Option<[f64; 3]>>,
}

/// Takes the layouts in turn.
pub fn measure(layouts: &[Pairs], rounds: u32) -> anyhow::Result<Times> {
    let times = (0..rounds as usize).map(|number| round(&layouts[number % layouts.len()], number));
    let times: Vec<_> = times.collect::<Result<_, _>>()?;
    let ratios = |scheme: usize| {
        let ratios = times.iter().map(|times| times[scheme].map(|[native, sandboxed]| sandboxed / native));
        ratios.collect::<Option<Vec<_>>>().map(quartiles)
    };
    let native = median(times.iter().filter_map(|times| Some(times.iter().flatten().next()?[0])));
    Ok(Times { native, ratios: (0..layouts[0].len()).map(ratios).collect() })
}

/// Runs every program once, starting with another in each round, and checks each output. Returns the times of each pair.
fn round(pairs: &Pairs, number: usize) -> anyhow::Result<Vec<Option<[f64; 2]>>> {
    let mut programs = Vec::from_iter(BTreeSet::from_iter(pairs.iter().flatten().flatten()));
    let first = number % programs.len();
    programs.rotate_left(first);
    let mut runs = BTreeMap::new();
    for program in programs {
        let output = succeed(&mut program.command())?;
        let time: f64 = String::from_utf8(output.stderr)?.trim().parse().context("a workload's time")?;
        runs.insert(program, (time, output.stdout));
    }
    for [native, sandboxed] in pairs.iter().flatten() {
        let command = sandboxed.command();
        ensure!(runs[sandboxed].1 == runs[native].1, "{command:?} printed something else than its baseline");
    }
    Ok(pairs.iter().map(|pair| pair.as_ref().map(|pair| pair.each_ref().map(|program| runs[program].0))).collect())
}
