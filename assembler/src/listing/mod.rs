//! A stable, readable listing of sandboxed code: what `halite dump` prints.
//!
//! Places are named relative to symbols and no absolute address appears, so a function's listing
//! stays the same when unrelated code moves. That makes it fit for snapshot tests.
//!
//! ```text
//! load:
//!   0000    mov %gs:(%edi),%eax
//!   0004  | pop %r11                                # return
//!   0006  | and $-0x20,%r11d
//!   000a  | add base(%rip),%r11
//!   0011  | jmp *%r11
//!   0014    hlt                                     # padding, 12 bytes
//!   ----
//! ```
//!
//! `|` marks a guard sequence and `----` the end of a bundle. The listing judges nothing: it shows
//! code that the verifier would refuse just as readily.

mod bundle;
mod program;

pub use bundle::Line;
pub use program::Program;

use bundle::Disassembler;
use halite_verifier::layout::BUNDLE_SIZE;
use object::read::archive::ArchiveFile;
use program::{Code, printable};
use std::fmt::Write;
use std::ops::Range;

const BUNDLE: u64 = BUNDLE_SIZE as u64;

/// What to list, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The functions to list, in this order; all code if empty. A final `*` matches any ending.
    pub functions: Vec<String>,
    /// Shows addresses and bytes too, which change when code moves.
    pub addresses: bool,
}

/// Why a file cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is damaged or of another kind.
    #[error("not a module, object or archive")]
    Unreadable(#[from] object::Error),
    /// The file holds ordinary code, which has no bundles.
    #[error("not sandboxed code; make some with `halite rewrite` or `halite cc`")]
    NotSandboxed,
    /// No symbol matches one of [`Options::functions`].
    #[error("no function matches `{}`; a final `*` matches any ending", printable(.0))]
    NoSuchFunction(String),
}

/// Lists the named functions of a module, a sandboxed object or an archive of them.
pub fn functions(file: &[u8], names: &[&str]) -> Result<String, Error> {
    let functions = names.iter().map(|&name| name.into()).collect();
    list(file, &Options { functions, ..Options::default() })
}

/// Lists a module, a sandboxed object or an archive of them.
pub fn list(file: &[u8], options: &Options) -> Result<String, Error> {
    let Ok(archive) = ArchiveFile::parse(file) else {
        return Program::parse(file)?.list(options);
    };
    let mut members = Vec::new();
    for member in archive.members() {
        let member = member?;
        let name = printable(&String::from_utf8_lossy(member.name()));
        members.push((format!("# member {name}\n"), Program::parse(member.data(file)?)?));
    }
    list_all(members.iter().map(|(heading, program)| (&**heading, program)), options)
}

fn list_all<'a>(
    programs: impl Iterator<Item = (&'a str, &'a Program<'a>)> + Clone,
    options: &Options,
) -> Result<String, Error> {
    let mut out = String::new();
    for pattern in &options.functions {
        let before = out.len();
        programs.clone().for_each(|(_, program)| program.write_matches(&mut out, pattern, options));
        if out.len() == before {
            return Err(Error::NoSuchFunction(pattern.clone()));
        }
    }
    for (heading, program) in programs.filter(|_| options.functions.is_empty()) {
        out += heading;
        program.write_everything(&mut out, options);
    }
    out.truncate(out.strip_suffix("\n\n").map_or(out.len(), |rest| rest.len() + 1));
    Ok(out)
}

impl Program<'_> {
    /// The listing that `options` ask for.
    pub fn list(&self, options: &Options) -> Result<String, Error> {
        list_all([("", self)].into_iter(), options)
    }

    /// The instructions of the bundle at `address` of a module or of bare code, if it has one there.
    pub fn bundle(&self, address: u64) -> Vec<Line> {
        let code = self.code.iter().find(|code| code.range().contains(&address));
        let lines = |code| Disassembler::new(self, code, true).bundle(address - address % BUNDLE);
        code.map(lines).unwrap_or_default()
    }

    fn write_matches(&self, out: &mut String, pattern: &str, options: &Options) {
        let matches = |name: &str| pattern.strip_suffix('*').map_or(name == pattern, |stem| name.starts_with(stem));
        let mut found = Vec::new();
        for code in &self.code {
            let symbols = self.symbols_in(code);
            for symbol in symbols.iter().filter(|symbol| matches(&symbol.name)) {
                let next = symbols.get(symbols.partition_point(|other| other.address <= symbol.address));
                let end = match symbol.size {
                    0 => next.map_or(u64::MAX, |next| next.address),
                    size => symbol.address.saturating_add(size),
                };
                found.push((&symbol.name, code, symbol.address..end.min(code.range().end)));
            }
        }
        found.sort_by_key(|&(name, ..)| name);
        for (name, code, range) in found {
            write_function(out, &mut Disassembler::new(self, code, options.addresses), name, range);
        }
    }

    fn write_everything(&self, out: &mut String, options: &Options) {
        for code in &self.code {
            let mut disassembler = Disassembler::new(self, code, options.addresses);
            let mut starts = vec![(code.address, &code.name)];
            for aliases in self.symbols_in(code).chunk_by(|a, b| a.address == b.address) {
                let best = &aliases[aliases.len() - 1];
                starts.push((best.address, &best.name));
            }
            starts.push((code.range().end, &code.name));
            for pair in starts.windows(2).filter(|pair| pair[0].0 < pair[1].0) {
                write_function(out, &mut disassembler, pair[0].1, pair[0].0..pair[1].0);
            }
        }
    }
}

fn write_function(out: &mut String, disassembler: &mut Disassembler, name: &str, range: Range<u64>) {
    let _ = writeln!(out, "{name}:");
    for bundle in (range.start - range.start % BUNDLE..range.end).step_by(BUNDLE as usize) {
        let mut lines = disassembler.bundle(bundle);
        lines.retain(|line| range.contains(&line.address));
        if !disassembler.is_literal {
            bundle::merge_padding(&mut lines);
        }
        for line in lines {
            let _ = match disassembler.is_literal {
                true => writeln!(out, "  {line}"),
                false => writeln!(out, "  {:04x}  {}", line.address - range.start, line.annotated()),
            };
        }
        if bundle + BUNDLE <= range.end {
            out.push_str("  ----\n");
        }
        // The padding to a page would fill a screen.
        if disassembler.only_padding_remains(bundle + BUNDLE..range.end) {
            break;
        }
    }
    out.push('\n');
}

impl Code<'_> {
    fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}
