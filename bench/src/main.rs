//! Benchmarks, and the test campaigns that are too long for CI. `docs/benchmarks.md` has the results.

mod builder;
mod chart;
mod csmith;
mod make;
mod overhead;
mod ports;
mod process;
mod program;
mod random_profile;
mod relocated;
mod rounds;
mod schemes;
mod shared_sweep;
mod start_up;
mod statistics;
mod sweep;
mod table;
mod toolchain;
mod workloads;

use clap::Parser;

/// Measures Halite.
#[derive(Parser)]
enum Command {
    Overhead(overhead::Args),
    StartUp(start_up::Args),
    Toolchain(toolchain::Args),
    Sweep(sweep::Args),
    SharedSweep(shared_sweep::Args),
    Csmith(csmith::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Overhead(args) => args.run(),
        Command::StartUp(args) => args.run(),
        Command::Toolchain(args) => args.run(),
        Command::Sweep(args) => args.run(),
        Command::SharedSweep(args) => args.run(),
        Command::Csmith(args) => args.run(),
    }
}
