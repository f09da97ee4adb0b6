//! The time from starting a process to its end, for programs that do almost nothing.

use crate::make::Step;
use crate::process::{Halite, succeed};
use crate::schemes::{Builder, native};
use crate::statistics::quartiles;
use crate::workloads::own_file;
use anyhow::ensure;
use std::time::Instant;

/// Print how much longer `halite run` takes than a native process
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    halite: Halite,
    /// Rounds of interleaved runs
    #[arg(long, default_value_t = 301, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let builder = Builder::new(&self.halite)?;
        println!("| Program | Native, ms | More under `halite run`, ms |\n|---|--:|--:|");
        for (name, libraries) in [("hello", ""), ("SQLite", "-DSQLITE -lsqlite3 -lm")] {
            let link = |step: Step, extension| {
                let step = step.files([own_file("workloads/start-up.c")]).words(libraries);
                step.make(builder.directory.join("start-up").join(name).with_extension(extension))
            };
            let baseline = native(link(Step::new("cc", "-O2 -static"), "")?);
            let sandboxed = builder.sandboxed(link(Step::new(&builder.halite, "cc -O2"), "sbx")?, "");
            let mut times = Vec::new();
            for _ in 0..self.rounds {
                let [native, sandboxed] = [&baseline, &sandboxed].map(|program| {
                    let start = Instant::now();
                    succeed(&mut program.command())
                        .map(|output| (1000.0 * start.elapsed().as_secs_f64(), output.stdout))
                });
                let (native, sandboxed) = (native?, sandboxed?);
                ensure!(native.1 == sandboxed.1, "{name} printed something else than the native program");
                times.push([native.0, sandboxed.0 - native.0]);
            }
            let [[_, native, _], [low, middle, high]] = [0, 1].map(|index| quartiles(times.iter().map(|it| it[index])));
            println!("| {name} | {native:.1} | {middle:.1} ({low:.1} to {high:.1}) |");
        }
        Ok(())
    }
}
