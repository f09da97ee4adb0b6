//! Times pairs of programs in interleaved rounds, and checks that both of a pair print the same.

use crate::process::succeed;
use crate::program::Program;
use crate::statistics::{median, quartiles};
use anyhow::{Context, ensure};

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

/// Returns the times of each pair.
fn round(pairs: &Pairs, number: usize) -> anyhow::Result<Vec<Option<[f64; 2]>>> {
    pairs.iter().map(|pair| pair.as_ref().map(|pair| time_pair(pair, number % 2)).transpose()).collect()
}

/// Runs one program straight after the other, since a shared machine's speed can change within a second.
fn time_pair(pair: &[Program; 2], first: usize) -> anyhow::Result<[f64; 2]> {
    let (mut times, mut outputs) = ([0.0; 2], [Vec::new(), Vec::new()]);
    for index in [first, 1 - first] {
        let output = succeed(&mut pair[index].command())?;
        times[index] = String::from_utf8(output.stderr)?.trim().parse().context("a workload's time")?;
        outputs[index] = output.stdout;
    }
    ensure!(outputs[0] == outputs[1], "{:?} printed something else than its baseline", pair[1].command());
    Ok(times)
}
