//! Run-time overhead: the same objects, linked natively and sandboxed.

use crate::process::{BASES, Halite, command, succeed};
use crate::statistics::{geometric_mean, median, percent, quartiles};
use anyhow::{Context, ensure};
use object::{Object, ObjectSection, SectionKind};
use std::path::Path;
use std::process::Command;

struct Workload {
    /// Its source file in `workloads/`.
    file: &'static str,
    libraries: &'static str,
    /// Layout is never tuned on it.
    held_out: bool,
}

const fn tuned(file: &'static str, libraries: &'static str) -> Workload {
    Workload { file, libraries, held_out: false }
}

const fn held_out(file: &'static str, libraries: &'static str) -> Workload {
    Workload { file, libraries, held_out: true }
}

const WORKLOADS: [Workload; 12] = [
    tuned("zlib.c", "-lz"),
    tuned("zstd.c", "-lzstd"),
    tuned("sqlite.c", "-lsqlite3 -lm"),
    tuned("lua.c", "-llua5.4 -lm"),
    tuned("jpeg.c", "-ljpeg"),
    tuned("expat.c", "-lexpat"),
    tuned("crypto.c", "-lsodium"),
    tuned("containers.cpp", ""),
    held_out("bzip2.c", "-lbz2"),
    held_out("regex.cpp", ""),
    held_out("words.rs", ""),
    held_out("threads.c", "-llzma -pthread"),
];

/// Print the run-time overhead and code growth over native code
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    halite: Halite,
    /// Rounds of interleaved runs
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these workloads
    names: Vec<String>,
}

/// A workload's ratios to native code.
struct Row {
    held_out: bool,
    /// At another base and at base zero.
    time: [f64; 2],
    size: f64,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let halite = self.halite.path()?;
        println!("| Workload | Native, ms | Any base, % | Base zero, % | Code growth, % |\n|---|--:|--:|--:|--:|");
        let mut rows = Vec::new();
        for workload in WORKLOADS
            .iter()
            .filter(|workload| self.names.is_empty() || self.names.iter().any(|name| name == workload.name()))
        {
            let scratch = tempfile::tempdir()?;
            workload.build(scratch.path(), &halite)?;
            rows.push(workload.measure(scratch.path(), &halite, self.rounds)?);
        }
        for (label, wanted) in [("tuned on", Some(false)), ("held out", Some(true)), ("all", None)] {
            let rows: Vec<&Row> =
                rows.iter().filter(|row| wanted.is_none_or(|wanted| wanted == row.held_out)).collect();
            if !rows.is_empty() {
                let mean = |ratio: fn(&Row) -> f64| percent(geometric_mean(rows.iter().map(|row| ratio(row))));
                let [any, zero, size] = [mean(|row| row.time[0]), mean(|row| row.time[1]), mean(|row| row.size)];
                println!("| **Geometric mean, {label}** | | **{any:.1}** | **{zero:.1}** | **{size:.0}** |");
            }
        }
        Ok(())
    }
}

impl Workload {
    fn name(&self) -> &'static str {
        self.file.split('.').next().unwrap_or_default()
    }

    /// Links `native` and `module.sbx` in `directory`.
    fn build(&self, directory: &Path, halite: &Path) -> anyhow::Result<()> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(self.file);
        if self.file.ends_with(".rs") {
            let rustc =
                |arguments| command(directory, "rustc", &format!("--edition 2024 -O -C strip=debuginfo {arguments}"));
            succeed(rustc("-C target-feature=+crt-static -o native").arg(&source))?;
            succeed(rustc("-o module.sbx -C").arg(format!("linker={}", halite.display())).arg(&source))?;
        } else {
            let driver = if self.file.ends_with(".cpp") { "c++" } else { "cc" };
            succeed(command(directory, driver, "-O2 -c -o main.o").arg(&source))?;
            succeed(&mut command(
                directory,
                driver,
                &format!("-static -Wl,--gc-sections main.o {} -o native", self.libraries),
            ))?;
            succeed(&mut command(directory, halite, &format!("{driver} main.o {} -o module.sbx", self.libraries)))?;
        }
        Ok(())
    }

    /// Prints the workload's row of the table.
    fn measure(&self, directory: &Path, halite: &Path, rounds: u32) -> anyhow::Result<Row> {
        let sandboxed = BASES.map(|base| command(directory, halite, &format!("run {base} module.sbx")));
        let mut commands: Vec<Command> =
            [command(directory, directory.join("native"), "")].into_iter().chain(sandboxed).collect();
        let expected = succeed(&mut commands[0])?.stdout;
        let mut times = vec![Vec::new(); commands.len()];
        for round in 0..rounds as usize {
            for index in (0..commands.len()).map(|turn| (turn + round) % times.len()).collect::<Vec<_>>() {
                let output = succeed(&mut commands[index])?;
                ensure!(
                    output.stdout == expected,
                    "{:?} printed something else than the native program",
                    commands[index]
                );
                times[index]
                    .push(String::from_utf8(output.stderr)?.trim().parse::<f64>().context("a workload's time")?);
            }
        }

        let ratios = [1, 2]
            .map(|index| quartiles(times[index].iter().zip(&times[0]).map(|(sandboxed, native)| sandboxed / native)));
        let [any, zero] = ratios
            .map(|ratios| ratios.map(percent))
            .map(|[low, middle, high]| format!("{middle:.1} ({low:.1} to {high:.1})"));
        let size = code_size(&directory.join("module.sbx"))? / code_size(&directory.join("native"))?;
        let (name, native) = (self.name(), 1000.0 * median(times[0].clone()));
        println!(
            "| {name}{} | {native:.0} | {any} | {zero} | {:.0} |",
            if self.held_out { " (held out)" } else { "" },
            percent(size)
        );
        Ok(Row { held_out: self.held_out, time: ratios.map(|[_, middle, _]| middle), size })
    }
}

fn code_size(path: &Path) -> anyhow::Result<f64> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    Ok(file.sections().filter(|section| section.kind() == SectionKind::Text).map(|section| section.size() as f64).sum())
}
