//! `halite cc` and `halite c++`.

use halite_build::{Error, Language};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

const C_HELP: &str = "\
The compiler is $HALITE_CC, or else cc, and the module gets its start files and libraries.
Fortran files go to $HALITE_FC, or else gfortran. With -shared the result is a library
module, and --export, --export-list, --import and --import-list work as in `halite link`.
So do --plugin, --charsets, --original-addresses, --instrument and --profile.
--target nacl64 or --target nacl32 builds for Native Client, with no full C library.

Examples:
  halite cc -O2 main.c -lz -o main.sbx
  halite cc -O2 -shared codec.c --export decode -o codec.sbx
  halite cc --target nacl32 -O2 main.c -o main.nexe
  make CC='halite cc'";

const CXX_HELP: &str = "\
The compiler is $HALITE_CXX, or else c++. Its static C++ library is linked.

Examples:
  halite c++ -O2 -std=c++20 main.cpp -o main.sbx
  make CXX='halite c++'";

#[derive(clap::Args)]
#[command(after_help = C_HELP)]
pub struct Args {
    /// Source files, objects, archives and options, as for gcc
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = CXX_HELP)]
pub struct CxxArgs {
    /// Source files, objects, archives and options, as for g++
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        drive(Language::C, self.arguments)
    }
}

impl CxxArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        drive(Language::Cxx, self.arguments)
    }
}

fn drive(language: Language, arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    match halite_build::run_driver(language, arguments) {
        // The compiler has said what is wrong.
        Err(Error::Compiler { status, .. }) if status.code().is_some() => Ok(ExitCode::FAILURE),
        result => Ok(result?),
    }
}

/// The process's arguments, with `cc` or `c++` put in where the caller could name only a program.
///
/// That is a link named `halite-cc` or `halite-c++`, and rustc, whose first argument to its linker
/// is `-m64`, a `-Wl,` option or a response file.
pub fn command_line() -> impl Iterator<Item = OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let program = arguments.first().and_then(|program| Path::new(program).file_name());
    let command = match (program.map(OsStrExt::as_bytes), arguments.get(1).map(|first| first.as_bytes())) {
        (Some(b"halite-c++"), _) => Some("c++"),
        (Some(b"halite-cc"), _) | (_, Some(b"-m64" | [b'-', b'W', b'l', b',', ..] | [b'@', ..])) => Some("cc"),
        _ => None,
    };
    if let Some(command) = command {
        arguments.splice(..1, ["halite".into(), command.into()]);
    }
    arguments.into_iter()
}
