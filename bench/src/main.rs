//! Benchmarks, and the test campaigns that are too long for CI. `docs/benchmarks.md` has the results.

mod csmith;
mod overhead;
mod process;
mod statistics;
mod sweep;
mod toolchain;

use clap::Parser;

/// Measures Halite.
#[derive(Parser)]
enum Command {
    Overhead(overhead::Args),
    Toolchain(toolchain::Args),
    Sweep(sweep::Args),
    Csmith(csmith::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Overhead(args) => args.run(),
        Command::Toolchain(args) => args.run(),
        Command::Sweep(args) => args.run(),
        Command::Csmith(args) => args.run(),
    }
}
