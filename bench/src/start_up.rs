//! The time from starting a process to its end, for programs that do almost nothing.

use crate::builder::Site;
use crate::make::Step;
use crate::process::{Halite, command, succeed};
use crate::program::Program;
use crate::statistics::quartiles;
use crate::workloads::own_file;
use anyhow::ensure;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const JQ: &str = "/usr/bin/jq";
const JQ_ARGUMENTS: &str = "-n [1,2]|add";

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
        let site = Site::new(self.halite.path()?, "workloads")?;
        println!("| Program | Native, ms | More under `halite run`, ms |\n|---|--:|--:|");
        let programs =
            [("hello", ""), ("SQLite", "-DSQLITE -lsqlite3 -lm"), ("ICU", "-DICU -licuuc -licudata -lstdc++ -lm")];
        for (name, libraries) in programs {
            let link = |step: Step, extension| {
                let step = step.files([own_file("workloads/start-up.c")]).words(libraries);
                step.make(site.directory.join("start-up").join(name).with_extension(extension))
            };
            let baseline = Program::native(link(Step::new("cc", "-O2 -static"), "")?);
            let sandboxed = site.sandboxed(link(Step::new(&site.halite, "cc -O2"), "sbx")?, "");
            print_row(name, || [baseline.command(), sandboxed.command()], self.rounds)?;
        }
        let cache = site.directory.join("start-up/cache");
        let jq = || {
            let mut sandboxed = command(Path::new("/"), &site.halite, &format!("run {JQ} {JQ_ARGUMENTS}"));
            sandboxed.env("XDG_CACHE_HOME", &cache);
            [command(Path::new("/"), JQ, JQ_ARGUMENTS), sandboxed]
        };
        let uncached = || {
            _ = std::fs::remove_dir_all(&cache);
            jq()
        };
        print_row("`jq`, the first time", uncached, self.rounds.div_ceil(20))?;
        print_row("`jq`, from the cache", jq, self.rounds)
    }
}

/// `prepare` gives the native command and the sandboxed one.
fn print_row(name: &str, prepare: impl Fn() -> [Command; 2], rounds: u32) -> anyhow::Result<()> {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let [native, sandboxed] = prepare().map(|mut command| {
            let start = Instant::now();
            succeed(&mut command).map(|output| (1000.0 * start.elapsed().as_secs_f64(), output.stdout))
        });
        let (native, sandboxed) = (native?, sandboxed?);
        ensure!(native.1 == sandboxed.1, "{name} printed something else than the native program");
        times.push([native.0, sandboxed.0 - native.0]);
    }
    let [[_, native, _], [low, middle, high]] = [0, 1].map(|index| quartiles(times.iter().map(|it| it[index])));
    println!("| {name} | {native:.1} | {middle:.1} ({low:.1} to {high:.1}) |");
    Ok(())
}
