//! The `halite` command: argument parsing and printing.

mod assemble;
mod bind;
mod cc;
mod compile;
mod dump;
mod io;
mod link;
mod rewrite;
mod run;
mod test;
mod values;
mod verify;
mod wrap;

use clap::{CommandFactory, Parser};
use std::process::ExitCode;

/// A link makes many small allocations on several threads, for which glibc grows its heaps a page at a time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The status of `halite run` when it fails itself.
const RUN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  halite run hello.c                       Build a source file and run it
  halite cc -O2 main.c -lz -o main.sbx     Link with the system's libz.a
  halite run --dir data main.sbx data/in   Run with access to one directory
  halite run --dir-ro . /usr/bin/jq . in   Run an installed program";

// Only the chosen command's options are built, so what `halite --help` says of each must stand here.
/// Runs untrusted native code inside a sandbox, close to native speed.
#[derive(Parser)]
#[command(name = "halite", version, defer = true, after_help = EXAMPLES)]
enum Command {
    /// Compile with the system's C compiler and link a module; takes gcc's arguments
    Cc(cc::Args),
    /// Compile with the system's C++ compiler and link a module; takes g++'s arguments
    #[command(name = "c++")]
    Cxx(cc::CxxArgs),
    /// Assemble GNU assembly to a sandboxed object
    ///
    /// Write ordinary x86-64 code: the guards are added. The system's `as` parses it, so all its directives and macros
    /// work, and so do Native Client's nacljmp, naclcall and naclret. For a .S file, use `halite cc -c`.
    As(assemble::Args),
    /// Compile Cranelift IR to a sandboxed object
    ///
    /// The function %NAME becomes the global symbol NAME. The target is the file's first `target x86_64` line, or else
    /// x86-64-v2. The code is optimised for speed unless a setting says otherwise.
    Compile(compile::Args),
    /// Rewrite an ordinary object or archive into a sandboxed one
    ///
    /// The linker does this by itself. Rewriting ahead of time makes later links faster.
    Rewrite(rewrite::Args),
    /// Link objects and archives into a verified module
    ///
    /// Ordinary objects are rewritten as they are linked. The system's start files, static C library
    /// and libgcc are added.
    Link(link::Args),
    /// Generate Rust or C++ bindings for a library from its C header, and build its module
    ///
    /// Reading the header needs libclang. The files that it writes can be committed, and building from them needs none.
    Bind(bind::Args),
    /// Build a native library that stands in for another, and runs its code in a sandbox
    ///
    /// It has the original's name, symbols, versions and pkg-config file, so programs use it unchanged.
    Wrap(wrap::Args),
    /// Check that a module cannot leave its sandbox
    ///
    /// Exits with 0 if it is accepted, 1 if it is rejected and 2 if it could not be read.
    Verify(verify::Args),
    /// Verify a module and run it in a sandbox
    ///
    /// The guest has standard input, output and error, and only what the options add.
    Run(run::Args),
    /// List sandboxed code with its bundles, guard sequences, padding and symbols
    ///
    /// `|` marks a guard sequence and `----` the end of a bundle. Places are named relative to
    /// symbols, so a function's listing stays the same when unrelated code moves.
    Dump(dump::Args),
    /// Run the `; run:` lines of CLIF files in a sandbox
    ///
    /// Each file runs for each of its `target x86_64` lines that this processor can serve, at base zero and at another
    /// base. The exit status is 1 if a file fails.
    Test(test::Args),
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  halite completions bash > ~/.local/share/bash-completion/completions/halite")]
    Completions { shell: clap_complete::Shell },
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
        Command::Bind(args) => (args.run(), 1),
        Command::Wrap(args) => (args.run(), 1),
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
