//! The `halite` command: argument parsing and printing.

mod assemble;
mod cc;
mod compile;
mod dump;
mod link;
mod rewrite;
mod run;
mod test;
mod verify;

use clap::Parser;
use std::process::ExitCode;

/// Runs untrusted native code inside a sandbox, at native speed.
#[derive(Parser)]
#[command(name = "halite", version)]
enum Command {
    Cc(cc::Args),
    #[command(name = "c++")]
    Cxx(cc::CxxArgs),
    As(assemble::Args),
    Compile(compile::Args),
    Rewrite(rewrite::Args),
    Link(link::Args),
    Verify(verify::Args),
    Run(run::Args),
    Dump(dump::Args),
    Test(test::Args),
}

fn main() -> ExitCode {
    let (result, failure) = match Command::parse_from(cc::command_line()) {
        Command::Cc(args) => (args.run(), 1),
        Command::Cxx(args) => (args.run(), 1),
        Command::As(args) => (args.run(), 1),
        Command::Compile(args) => (args.run(), 1),
        Command::Rewrite(args) => (args.run(), 1),
        Command::Link(args) => (args.run(), 1),
        Command::Verify(args) => (args.run(), 2),
        Command::Run(args) => (args.run(), 125),
        Command::Dump(args) => (args.run(), 1),
        Command::Test(args) => (args.run(), 1),
    };
    result.unwrap_or_else(|error| {
        eprintln!("halite: {error:#}");
        ExitCode::from(failure)
    })
}
