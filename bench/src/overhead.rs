//! Run-time overhead: each sandbox against native code from the same compiler.

use crate::chart;
use crate::process::{Halite, succeed};
use crate::schemes::{Builder, LAYOUTS, Program, Scheme};
use crate::statistics::{geometric_mean, median, percent, quartiles};
use crate::workloads::{WORKLOADS, Workload};
use anyhow::{Context, ensure};
use clap::ValueEnum;
use object::{Object, ObjectSection, SectionKind};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Print the run-time overhead and code growth over native code
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    halite: Halite,
    /// Rounds of interleaved runs
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "any-base,base-zero,threaded,ret,ret-at-zero,shared")]
    schemes: Vec<Scheme>,
    /// Measure every scheme. The first run builds Wasmtime and the libraries, which takes minutes
    #[arg(long, conflicts_with = "schemes")]
    all: bool,
    /// Draw Halite beside Wasmtime and wasm2c in this SVG file
    #[arg(long, requires = "all")]
    chart: Option<PathBuf>,
    /// Run only these workloads
    #[arg(value_parser = WORKLOADS.each_ref().map(Workload::name))]
    names: Vec<String>,
}

/// For each scheme that a workload can be built for, the native program and the sandboxed one.
type Pairs = Vec<Option<[Program; 2]>>;

/// A workload's results.
struct Row {
    workload: &'static Workload,
    /// The time of the first scheme's native program, in seconds.
    native: f64,
    /// For each scheme that it can be built for, the quartiles of its ratio to native code.
    ratios: Vec<Option<[f64; 3]>>,
    /// The ratio of the first scheme's code size, if it uses the system's libraries.
    size: Option<f64>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let builder = Builder::new(&self.halite)?;
        let schemes = if self.all { Scheme::value_variants() } else { &self.schemes };
        let (ported, system): (Vec<_>, Vec<_>) = schemes.iter().partition(|scheme| scheme.is_ported());
        self.table(&builder, &system)?;
        let rows = self.table(&builder, &ported)?;
        if let Some(path) = &self.chart {
            let series = |(column, scheme): (usize, &Scheme)| {
                let ratios = Vec::from_iter(rows.iter().filter_map(|row| Some(row.ratios[column]?[1])));
                (
                    scheme.heading(),
                    ratios.iter().copied().chain([geometric_mean(ratios.clone())]).map(percent).collect(),
                )
            };
            let groups = Vec::from_iter(rows.iter().map(|row| row.workload.name()).chain(["mean"]));
            std::fs::write(path, chart::draw(&groups, &Vec::from_iter(ported[..3].iter().enumerate().map(series))))?;
        }
        Ok(())
    }

    /// Measures these schemes, and prints a row for each workload as it goes.
    fn table(&self, builder: &Builder, schemes: &[Scheme]) -> anyhow::Result<Vec<Row>> {
        let Some(first) = schemes.first() else { return Ok(Vec::new()) };
        let mut headings = Vec::from_iter(schemes.iter().map(|scheme| scheme.heading()));
        headings.extend((!first.is_ported()).then_some("Code growth"));
        println!("| Workload | Native, ms | {}, % |", headings.join(", % | "));
        println!("|---|--:|{}", "--:|".repeat(headings.len()));
        let mut rows = Vec::new();
        for workload in WORKLOADS.iter().filter(|it| self.names.is_empty() || self.names.contains(&it.name().into())) {
            let build = |layout| schemes.iter().map(|&scheme| builder.build(workload, scheme, layout)).collect();
            let layouts = if first.is_ported() { 1 } else { LAYOUTS };
            let layouts: Vec<Pairs> = (0..layouts).map(build).collect::<Result<_, _>>()?;
            let Some([native, sandboxed]) = layouts[0].iter().flatten().next() else { continue };
            let mut row = measure(workload, &layouts, self.rounds)?;
            if !first.is_ported() {
                row.size = Some(code_size(&sandboxed.file)? / code_size(&native.file)?);
            }
            print_row(&row);
            rows.push(row);
        }
        print_means(&rows);
        Ok(rows)
    }
}

/// Takes the layouts in turn.
fn measure(workload: &'static Workload, layouts: &[Pairs], rounds: u32) -> anyhow::Result<Row> {
    let times = (0..rounds as usize).map(|number| round(&layouts[number % layouts.len()], number));
    let times: Vec<_> = times.collect::<Result<_, _>>()?;
    let ratios = |scheme: usize| {
        let ratios = times.iter().map(|times| times[scheme].map(|[native, sandboxed]| sandboxed / native));
        ratios.collect::<Option<Vec<_>>>().map(quartiles)
    };
    let native = median(times.iter().filter_map(|times| Some(times.iter().flatten().next()?[0])));
    Ok(Row { workload, native, ratios: (0..layouts[0].len()).map(ratios).collect(), size: None })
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
        ensure!(runs[sandboxed].1 == runs[native].1, "{command:?} printed something else than the native program");
    }
    Ok(pairs.iter().map(|pair| pair.as_ref().map(|pair| pair.each_ref().map(|program| runs[program].0))).collect())
}

fn print_row(row: &Row) {
    let note = if row.workload.held_out { " (held out)" } else { "" };
    print!("| {}{note} | {:.0} |", row.workload.name(), 1000.0 * row.native);
    for ratios in &row.ratios {
        match ratios.map(|ratios| ratios.map(percent)) {
            Some([low, middle, high]) => print!(" {middle:.1} ({low:.1} to {high:.1}) |"),
            None => print!(" |"),
        }
    }
    println!("{}", row.size.map_or(String::new(), |size| format!(" {:.0} |", percent(size))));
}

fn print_means(rows: &[Row]) {
    for (label, wanted) in [("tuned on", Some(false)), ("held out", Some(true)), ("all", None)] {
        let rows = Vec::from_iter(rows.iter().filter(|row| wanted.is_none_or(|it| it == row.workload.held_out)));
        let Some(first) = rows.first() else { continue };
        let print = |ratios: Vec<f64>, digits| match ratios.is_empty() {
            true => print!(" |"),
            false => print!(" **{:.digits$}** |", percent(geometric_mean(ratios))),
        };
        print!("| **Geometric mean, {label}** | |");
        for column in 0..first.ratios.len() {
            print(rows.iter().filter_map(|row| Some(row.ratios[column]?[1])).collect(), 1);
        }
        if first.size.is_some() {
            print(rows.iter().filter_map(|row| row.size).collect(), 0);
        }
        println!();
    }
    println!();
}

fn code_size(path: &Path) -> anyhow::Result<f64> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    Ok(file.sections().filter(|section| section.kind() == SectionKind::Text).map(|section| section.size() as f64).sum())
}
