//! `halite dump`: lists sandboxed code, or a module's interface.

use anyhow::Context;
use halite_assembler::Target;
use halite_assembler::listing::{self, Options, Program};
use halite_runtime::Module;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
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

/// `path` for a message, with control characters escaped.
pub fn name(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

/// Reads a file, or a pipe, of up to 4 GiB.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    const LIMIT: u64 = 1 << 32;
    let read = || {
        use std::os::unix::fs::FileTypeExt;
        let file = std::fs::File::open(path)?;
        let metadata = file.metadata()?;
        anyhow::ensure!(!metadata.file_type().is_char_device(), "it is a device");
        anyhow::ensure!(metadata.len() <= LIMIT, "it is larger than 4 GiB");
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize)?;
        io::Read::read_to_end(&mut io::Read::take(file, LIMIT + 1), &mut bytes)?;
        anyhow::ensure!(bytes.len() as u64 <= LIMIT, "it is larger than 4 GiB");
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}

/// Prints to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
