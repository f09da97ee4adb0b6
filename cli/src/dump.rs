//! `halite dump`: lists sandboxed code, or a module's interface.

use crate::io::{name, print, read};
use anyhow::Context;
use halite_assembler::Target;
use halite_assembler::listing::{self, Options, Program};
use halite_runtime::Module;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  halite dump hello.sbx -f main
  halite dump --interface zlib.sbx
  halite dump libz.sandboxed.a -f 'inflate*' --addresses")]
pub struct Args {
    /// A module, a sandboxed object or an archive of them
    file: PathBuf,
    /// List only this function; a final `*` matches any ending. May be repeated
    #[arg(short, long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Show addresses and bytes too, which change when code moves
    #[arg(short, long)]
    addresses: bool,
    /// List the module's exports, their declarations and its imports, instead of code
    #[arg(short, long, conflicts_with_all = ["functions", "addresses", "raw"])]
    interface: bool,
    /// Take bare code, as if loaded at 0x20000
    #[arg(long)]
    raw: bool,
    /// The target that bare code is for: x86_64, nacl64 or nacl32
    #[arg(long, default_value_t, requires = "raw")]
    target: Target,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let file = read(&self.file)?;
        if self.interface {
            let module = Module::new(file).with_context(|| name(&self.file))?;
            return print(&interface(&module)).map(|()| ExitCode::SUCCESS);
        }
        let options = Options { functions: self.functions, addresses: self.addresses };
        let listing = match self.raw {
            true => Program::raw(&file, self.target.bitness() == 64).list(&options),
            false => listing::list(&file, &options),
        };
        print(&listing.with_context(|| name(&self.file))?)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A line for each set of bindings, export and import.
fn interface(module: &Module) -> String {
    let bindings = module.bindings().map(|(name, digest)| format!("bindings  {name} {digest}"));
    let exports = module.exports().filter_map(|name| {
        let declaration = module.declaration(name).or((!name.starts_with("__halite_")).then_some(name))?;
        let kind = if name.starts_with("__halite_address_") { "variable" } else { "export  " };
        Some(format!("{kind}  {declaration}"))
    });
    let imports = module.imports().map(|name| format!("import    {name}"));
    bindings.chain(exports).chain(imports).map(|line| halite_linker::printable(line) + "\n").collect()
}
