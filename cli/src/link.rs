//! `halite link`.

use halite_linker::CommandLine;
use std::ffi::OsString;
use std::process::ExitCode;

const OPTIONS: &str = "\
Linker options:
  -o FILE                  Where the module goes
  --target TARGET          x86_64, nacl64 or nacl32 [default: x86_64]
  -l NAME, -L DIR          Link libNAME.a, or else libNAME.so; look for libraries in DIR
  --plugin PATH            Link a shared library, or a directory of them, for dlopen
  --charsets NAME,...      Give iconv only these character sets, or `all` or `none`
  --library                Link a library module: exports, and no `main`
  --export NAME,...        Export these [default: the visible functions of the named objects]
  --export-list FILE       The same, from a file with one name on each line
  --import NAME,...        Leave these functions to the host
  --import-list FILE       The same, from a file
  --import-undefined       Leave every undefined function to the host
  -pthread                 Let host threads share an instance of the library
  -nostdlib                Leave out the start files, libc, libm and libgcc
  -e, --entry NAME         Start at NAME instead of `_start`
  -u NAME                  Link and keep NAME though nothing uses it
  --whole-archive          Take every member of the archives up to --no-whole-archive
  --wrap NAME              Send uses of NAME to __wrap_NAME, and of __real_NAME to NAME
  --defsym NAME=VALUE      Define NAME as a number, a symbol, or a symbol plus a number
  -b binary                Take the files that follow as data, until -b default
  -Bsymbolic               Let a .so use its own definitions, not the program's
  --build-id[=STYLE]       Add a hash of the module as a note
  -z relro, -z norelro     Make constants that hold addresses read-only [default: in programs]
  --version-script FILE    Export only what the script makes global
  -E, --export-dynamic     Show the program's symbols to `dlsym` and plugins
  --original-addresses     Be right even if the program reads its own code through a pointer
  -w, --fatal-warnings     Silence warnings; make them errors
  --instrument             Count how often the code runs, for `halite run --write-profile`
  --profile FILE           Optimise the code by such a profile
  --no-gc-sections         Keep unreachable sections
  -S, -s                   Leave out DWARF; leave out the symbol table too
  -Map FILE                List where each input section went
  @FILE                    Read more arguments from FILE

The start files and libraries are those of $HALITE_CC, or else of the system's GCC.
docs/linker.md lists the rest of GNU ld's options that are honoured or accepted.

Examples:
  halite link main.o -lz -o main.sbx
  halite link --library --export compress,uncompress -lz -o zlib.sbx
  halite link /usr/bin/jq -o jq.sbx";

#[derive(clap::Args)]
#[command(override_usage = "halite link [OPTIONS] <INPUTS>... -o <FILE>", after_help = OPTIONS)]
pub struct Args {
    /// Objects, archives, shared libraries, a program, and options, in order
    #[arg(value_name = "INPUTS", required = true, allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut link = CommandLine::default();
        link.add_arguments(self.arguments)?;
        halite_build::follow_chosen_compiler(&mut link)?;
        if link.wants_version {
            println!("{}", CommandLine::VERSION);
        }
        match &link.output {
            _ if link.wants_version && !link.has_inputs() => {}
            Some(output) => link.link_to(output)?,
            None => anyhow::bail!("name the module to write with -o"),
        }
        Ok(ExitCode::SUCCESS)
    }
}
