//! Turns GNU assembly into a sandboxed object. The system's `as` parses it, and the rewriter does the rest.

use crate::dependencies::prerequisites;
use crate::error::{Error, Result};
use crate::scratch::Scratch;
use halite_assembler::Conventions;
use halite_linker::{Target, printable};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The most warnings that are given for one file.
const MAX_WARNINGS: usize = 20;

/// How to assemble.
#[derive(Debug, Clone, Default)]
pub struct AssemblyOptions {
    /// The target. For `nacl32`, the source is 32-bit code.
    pub target: Target,
    /// Where `.include` and `.incbin` look.
    pub include_directories: Vec<PathBuf>,
    /// Symbols to define, each as `NAME=VALUE`.
    pub definitions: Vec<OsString>,
    /// Starts in Intel syntax, with no `%` before registers.
    pub intel: bool,
    /// Adds line numbers for debuggers and backtraces.
    pub debug: bool,
}

/// A sandboxed object.
#[derive(Debug)]
pub struct Assembled {
    /// The ELF file.
    pub object: Vec<u8>,
    /// What may not run as it would natively, such as each instruction that became a trap, with its file and line.
    pub warnings: Vec<String>,
    /// The source file and those that it includes.
    pub files: Vec<PathBuf>,
}

/// Assembles and sandboxes the file at `source`. The system's `as` prints syntax errors on standard error.
pub fn assemble(source: &Path, options: &AssemblyOptions) -> Result<Assembled> {
    let macros = Macros::new()?;
    let job = Job { source, input: macros.input_for(source)?, macros, options };
    let ordinary = std::fs::read(job.run_assembler(options.debug, Stdio::inherit())?).map_err(Error::Temporary)?;
    let rewriting = halite_rewriter::Options { target: options.target, list_traps: true, ..Default::default() };
    let rewritten = match halite_rewriter::rewrite_object(&ordinary, &rewriting) {
        Ok(rewritten) => rewritten,
        Err(halite_rewriter::Error::Refused { place, reason }) => {
            return Err(Error::Source(format!("{}: {reason}", job.locate(&job.with_lines()?, &place))));
        }
        Err(error) => return Err(Error::Source(format!("{}: {error}", name(source)))),
    };
    let relies_on_callee = |callee| {
        let (source, callee) = (name(source), printable(callee));
        let register = format!("%{:?}", options.target.word(options.target.scratch_register())).to_lowercase();
        format!(
            "{source}: {register} or the flags seem to be used after a call to `{callee}`, whose sandboxed return \
             overwrites them; save them, or give both source files to `halite cc`"
        )
    };
    let mut warnings: Vec<_> = rewritten.report.keeps_across.iter().take(MAX_WARNINGS).map(relies_on_callee).collect();
    let traps = &rewritten.report.traps;
    if !traps.is_empty() {
        let with_lines = job.with_lines()?;
        warnings.extend(traps.iter().take(MAX_WARNINGS).map(|trap| {
            let place = job.locate(&with_lines, &trap.place);
            format!("{place}: `{}` is not allowed in a sandbox, and traps if it runs", trap.instruction)
        }));
    }
    if traps.len() > MAX_WARNINGS {
        warnings.push(format!("{}: {} more instructions trap", name(source), traps.len() - MAX_WARNINGS));
    }
    let mut files = prerequisites(&std::fs::read(job.rule()).map_err(Error::Temporary)?);
    files.retain(|file| !file.starts_with(job.macros.0.path()));
    files.push(source.to_owned());
    Ok(Assembled { object: rewritten.bytes, warnings, files })
}

fn name(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// A temporary directory with the macros for `nacljmp`, `naclcall` and `naclret`.
pub(crate) struct Macros(Scratch);

impl Macros {
    pub fn new() -> Result<Self> {
        let macros = Self(Scratch::new()?);
        std::fs::write(macros.path(), include_str!("nacl.s")).map_err(Error::Temporary)?;
        Ok(macros)
    }

    /// The file to give `as` before the source.
    pub fn path(&self) -> PathBuf {
        self.0.file("nacl.s")
    }

    /// The argument that makes `as` read `source`.
    fn input_for(&self, source: &Path) -> Result<PathBuf> {
        let unreadable = |cause| Error::Source(format!("cannot read {}: {cause}", name(source)));
        let is_file = source.metadata().map_err(unreadable)?.is_file();
        let text = if is_file { std::fs::read(source).map_err(unreadable)? } else { Vec::new() };
        // A comment would run to the end of the file.
        if text.trim_ascii_end().contains(&b'\r') && !text.contains(&b'\n') {
            let problem = "its lines end with a carriage return alone; save it with LF or CRLF";
            return Err(Error::Source(format!("{}: {problem}", name(source))));
        }
        // `as` takes a byte-order mark for part of an instruction.
        if let Some(text) = text.strip_prefix("\u{feff}".as_bytes()) {
            let quoted = name(source).replace('\\', r"\\").replace('"', "\\\"");
            let copy = self.0.file("source.s");
            std::fs::write(&copy, [format!("# 1 \"{quoted}\"\n").as_bytes(), text].concat())
                .map_err(Error::Temporary)?;
            return Ok(copy);
        }
        // A name must not read as an option or a response file.
        let is_ambiguous = matches!(source.as_os_str().as_bytes(), [b'@' | b'-', ..]);
        Ok(Path::new(if is_ambiguous { "." } else { "" }).join(source))
    }
}

struct Job<'a> {
    source: &'a Path,
    input: PathBuf,
    macros: Macros,
    options: &'a AssemblyOptions,
}

impl Job<'_> {
    /// Where `as` lists the files that it read.
    fn rule(&self) -> PathBuf {
        self.macros.0.file("source.d")
    }

    /// Returns the path of the ordinary object.
    fn run_assembler(&self, with_lines: bool, messages: Stdio) -> Result<PathBuf> {
        let object = self.macros.0.file("source.o");
        let mut command = Command::new("as");
        command.arg(format!("--{}", self.options.target.bitness())).arg("--noexecstack").arg("--MD").arg(self.rule());
        command.args(with_lines.then_some("--gdwarf-4"));
        if self.options.intel {
            command.args(["-msyntax=intel", "-mmnemonic=intel", "-mnaked-reg"]);
        }
        for directory in &self.options.include_directories {
            command.arg([OsStr::new("-I"), directory.as_os_str()].join(OsStr::new("")));
        }
        for definition in &self.options.definitions {
            command.arg([OsStr::new("--defsym"), definition].join(OsStr::new("=")));
        }
        let status = command.arg("-o").args([&object, &self.macros.path(), &self.input]).stderr(messages).status();
        let remedy = "install binutils".to_owned();
        match status.map_err(|cause| Error::NoCompiler { program: "as".to_owned(), cause, remedy })? {
            status if status.success() => Ok(object),
            status => Err(Error::Compiler { program: "as".to_owned(), file: name(self.source), status }),
        }
    }

    /// The object again, with a line table, if the source can be read twice.
    fn with_lines(&self) -> Result<Option<PathBuf>> {
        self.input.is_file().then(|| self.run_assembler(true, Stdio::null())).transpose()
    }

    /// The file and line of a place that the rewriter describes, such as `sum+0x1c (.text+0x9c)`.
    fn locate(&self, with_lines: &Option<PathBuf>, place: &str) -> String {
        let line = || {
            let in_section = place.rsplit_once(" (").map_or(place, |(_, rest)| rest.trim_end_matches(')'));
            let (section, offset) = in_section.rsplit_once('+')?;
            let mut command = Command::new("addr2line");
            command.arg("-e").arg(with_lines.as_ref()?).args([&format!("--section={section}"), offset]);
            let printed = command.output().ok()?.stdout;
            let line = Path::new(OsStr::from_bytes(printed.trim_ascii_end()));
            let is_known = printed.trim_ascii_end().last()?.is_ascii_digit() && !printed.starts_with(b"??");
            is_known.then(|| Some(name(line.strip_prefix(std::env::current_dir().ok()?).unwrap_or(line))))?
        };
        line().unwrap_or_else(|| format!("{}: {place}", name(self.source)))
    }
}
