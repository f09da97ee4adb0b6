//! Run-time overhead: each sandbox against native code from the same compiler.

use crate::builder::{Site, build};
use crate::chart;
use crate::process::Halite;
use crate::rounds::{Pairs, measure};
use crate::schemes::Scheme;
use crate::statistics::{geometric_mean, percent};
use crate::table::{Row, Table};
use crate::workloads::{WORKLOADS, Workload};
use anyhow::Context;
use clap::ValueEnum;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use rayon::prelude::*;
use std::path::{Path, PathBuf};

/// Print the run-time overhead and code growth over native code
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    halite: Halite,
    /// Rounds of interleaved runs
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many times each program is linked, with its code further on each time
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    layouts: u32,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "any-base,base-zero,threaded,ret,ret-at-zero,shared")]
    schemes: Vec<Scheme>,
    /// Measure every scheme. The first run builds Wasmtime and the libraries, which takes minutes
    #[arg(long, conflicts_with = "schemes")]
    all: bool,
    /// Draw Halite beside Wasmtime and wasm2c in this SVG file
    #[arg(long, requires = "all")]
    chart: Option<PathBuf>,
    /// Build each scheme with this `halite` as well, and compare the two
    #[arg(long, value_name = "OTHER_HALITE", conflicts_with = "chart")]
    against: Option<PathBuf>,
    /// Run the held-out workloads as well
    #[arg(long, conflicts_with = "names")]
    held_out: bool,
    /// Only check each program's output, and print no time
    #[arg(long, conflicts_with = "chart")]
    check: bool,
    /// Run only these workloads
    #[arg(value_parser = Vec::from_iter(WORKLOADS.iter().map(Workload::name)))]
    names: Vec<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let site = Site::new(self.halite.path()?, "workloads")?;
        let other = self.against.as_ref().map(|path| {
            Site::new(
                path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
                "workloads-other",
            )
        });
        let other = other.transpose()?;
        let schemes = if self.all { Scheme::value_variants() } else { &self.schemes };
        let (ported, system): (Vec<_>, Vec<_>) = schemes.iter().partition(|scheme| scheme.is_ported());
        self.table(&site, other.as_ref(), &system)?;
        let rows = self.table(&site, other.as_ref(), &ported)?;
        if let Some(path) = &self.chart {
            let series = |(column, scheme): (usize, &Scheme)| {
                let ratios = Vec::from_iter(rows.iter().filter_map(|row| Some(row.times.ratios[column]?[1])));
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

    fn wants(&self, workload: &Workload) -> bool {
        match self.names.is_empty() {
            true => self.held_out || !workload.held_out,
            false => self.names.iter().any(|name| name == workload.name()),
        }
    }

    /// Builds everything first, so that no link disturbs a run. Then it prints a row for each workload as it goes.
    fn table(&self, site: &Site, other: Option<&Site>, schemes: &[Scheme]) -> anyhow::Result<Vec<Row>> {
        let Some(&first) = schemes.first() else { return Ok(Vec::new()) };
        let layouts = if first.is_ported() { 1 } else { self.layouts.min(self.rounds) as usize };
        let build = |workload| {
            let layouts = (0..layouts).into_par_iter().map(|layout| pairs(site, other, workload, schemes, layout));
            Ok((workload, layouts.collect::<anyhow::Result<Vec<_>>>()?))
        };
        let built: Vec<_> =
            WORKLOADS.par_iter().filter(|it| self.wants(it)).map(build).collect::<anyhow::Result<_>>()?;

        if self.check {
            for (workload, layouts) in built.iter().filter(|(_, layouts)| layouts[0].iter().any(Option::is_some)) {
                measure(layouts, layouts.len() as u32)?;
                println!("{}: the outputs match", workload.name());
            }
            return Ok(Vec::new());
        }

        let suffixes: &[_] = if other.is_some() { &["", ", other", ", over other"] } else { &[""] };
        let headings = schemes.iter().flat_map(|it| suffixes.iter().map(|suffix| format!("{}{suffix}", it.heading())));
        let mut table = Table::start(headings.collect(), !first.is_ported());
        for (workload, layouts) in built {
            let Some([native, sandboxed]) = layouts[0].iter().flatten().next() else { continue };
            warn_of_equal_layouts(&layouts)?;
            let has_size = !first.is_ported() && first != Scheme::Shared && !workload.only_shared;
            let size = has_size.then(|| anyhow::Ok(code_size(&sandboxed.file)? / code_size(&native.file)?));
            table.add(Row { workload, times: measure(&layouts, self.rounds)?, size: size.transpose()? });
        }
        Ok(table.finish())
    }
}

/// A scheme has one column, or three if there is another `halite`: each against native code, and one against the other.
fn pairs(
    site: &Site,
    other: Option<&Site>,
    workload: &Workload,
    schemes: &[Scheme],
    layout: usize,
) -> anyhow::Result<Pairs> {
    let mut pairs = Vec::new();
    for &scheme in schemes {
        let pair = build(site, workload, scheme, layout)?;
        pairs.push(pair.clone());
        let Some(other) = other else { continue };
        pairs.extend(match pair.zip(build(other, workload, scheme, layout)?) {
            Some(([native, ours], [_, theirs])) => [Some([native, theirs.clone()]), Some([theirs, ours])],
            None => [None, None],
        });
    }
    Ok(pairs)
}

/// A linker that put the shift after the code that runs would quietly reduce the layouts to one.
fn warn_of_equal_layouts(layouts: &[Pairs]) -> anyhow::Result<()> {
    let [first, .., last] = layouts else { return Ok(()) };
    for ([_, first], [_, last]) in first.iter().flatten().zip(last.iter().flatten()) {
        let address = main_address(&first.file)?;
        if address.is_some() && address == main_address(&last.file)? {
            eprintln!("warning: `main` has the same address in {} and {}", first.file.display(), last.file.display());
        }
    }
    Ok(())
}

fn main_address(path: &Path) -> anyhow::Result<Option<u64>> {
    let bytes = std::fs::read(path)?;
    Ok(object::File::parse(&*bytes)?.symbol_by_name("main").map(|symbol| symbol.address()))
}

fn code_size(path: &Path) -> anyhow::Result<f64> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    Ok(file.sections().filter(|section| section.kind() == SectionKind::Text).map(|section| section.size() as f64).sum())
}
