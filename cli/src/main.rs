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

use clap::{CommandFactory, Parser};
use std::process::ExitCode;

/// The status of `halite run` when it fails itself.
const RUN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  halite run hello.c                       Build a source file and run it
  halite cc -O2 main.c -lz -o main.sbx     Link with the system's libz.a
  halite run --dir data main.sbx data/in   Run with access to one directory";

/// Runs untrusted native code inside a sandbox, at native speed.
#[derive(Parser)]
#[command(name = "halite", version, after_help = EXAMPLES)]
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
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  halite completions bash > ~/.local/share/bash-completion/completions/halite")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let arguments: Vec<_> = cc::command_line().collect();
    let command = match Command::try_parse_from(&arguments) {
        Ok(command) => command,
        // A guest can exit with clap's usual status too.
        Err(error) if error.use_stderr() && arguments.get(1).is_some_and(|name| name == "run") => {
            eprint!("{}", error.render());
            return ExitCode::from(RUN_FAILURE);
        }
        Err(error) => error.exit(),
    };
    let (result, failure) = match command {
        Command::Cc(args) => (args.run(), 1),
        Command::Cxx(args) => (args.run(), 1),
        Command::As(args) => (args.run(), 1),
        Command::Compile(args) => (args.run(), 1),
        Command::Rewrite(args) => (args.run(), 1),
        Command::Link(args) => (args.run(), 1),
        Command::Verify(args) => (args.run(), 2),
        Command::Run(args) => (args.run(), RUN_FAILURE),
        Command::Dump(args) => (args.run(), 1),
        Command::Test(args) => (args.run(), 1),
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Command::command(), "halite", &mut std::io::stdout());
            return ExitCode::SUCCESS;
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("halite: {error:#}");
        ExitCode::from(failure)
    })
}
