//! `halite bind`: generates bindings from a header.

use anyhow::{Context, bail};
use halite_bind::Bind;
use halite_linker::{FileMode, check_outputs, printable, write_file};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  halite bind jpeglib.h -ljpeg -o jpeg.hpp -o jpeg.sbx
  halite bind libxml/parser.h -I/usr/include/libxml2 -o src/xml.rs -o xml.guest.c")]
pub struct Args {
    /// C headers, each by its path or by its name on the include path
    #[arg(required = true, value_name = "HEADER")]
    headers: Vec<String>,
    /// A file to write: Rust (.rs), C++ (.hpp), the module (.sbx), or the C file that a module needs (.c). May be
    /// repeated
    #[arg(short, long = "output", value_name = "FILE", required = true)]
    outputs: Vec<PathBuf>,
    /// The name of the bindings and of their C++ namespace [default: the first output's, up to its first dot]
    #[arg(long)]
    name: Option<String>,
    /// Bind only the functions and variables that match, such as 'xmlRead*'. May be repeated
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Look for headers here
    #[arg(short = 'I', value_name = "DIR")]
    includes: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    definitions: Vec<String>,
    /// Link the module with this library
    #[arg(short = 'l', value_name = "NAME")]
    libraries: Vec<OsString>,
    /// Look for libraries here
    #[arg(short = 'L', value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Build the module with this source file, object or library. May be repeated
    #[arg(long = "with", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// More flags for the C compiler
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let stem = self.outputs[0].file_prefix().unwrap_or_default().to_string_lossy();
        let name = self.name.clone().unwrap_or_else(|| stem.replace(|each: char| !each.is_ascii_alphanumeric(), "_"));
        let bindings = self.describe().read(&name)?;
        let paths = Vec::from_iter(self.outputs.iter().map(PathBuf::as_path));
        check_outputs(&paths, bindings.files().iter().chain(&self.files))?;

        let (mut contents, mut warnings) = (Vec::new(), bindings.warnings());
        for path in &paths {
            contents.push(match path.extension().and_then(|extension| extension.to_str()) {
                Some("rs") => bindings.rust().into_bytes(),
                Some("hpp" | "hh" | "hxx" | "h") => bindings.cpp().into_bytes(),
                Some("c") => bindings.guest().into_bytes(),
                Some("sbx") => {
                    let (module, mut more) = bindings.link().context("cannot build the module")?;
                    warnings.append(&mut more);
                    module
                }
                _ => bail!("cannot tell what {path:?} is to hold; end its name with .rs, .hpp, .sbx or .c"),
            });
        }
        warnings.iter().for_each(|warning| eprintln!("halite: warning: {}", printable(warning)));
        paths.iter().zip(contents).try_for_each(|(path, content)| write_file(path, &content, FileMode::Data))?;
        Ok(ExitCode::SUCCESS)
    }

    fn describe(&self) -> Bind {
        let mut bind = Bind::new(&self.headers[0]);
        self.headers[1..].iter().for_each(|header| _ = bind.header(header));
        self.includes.iter().for_each(|directory| _ = bind.include(directory));
        let definitions = self.definitions.iter().map(|definition| format!("-D{definition}"));
        definitions.chain(self.flags.iter().cloned()).for_each(|flag| _ = bind.flag(flag));
        self.only.iter().for_each(|pattern| _ = bind.only(pattern));
        self.directories.iter().for_each(|directory| _ = bind.module().search(directory));
        bind.module().files(&self.files);
        self.libraries.iter().for_each(|library| _ = bind.archive(library));
        bind
    }
}
