//! Names, lines and backtraces: what explains a guest to people and to their tools.
//!
//! All of it comes from parts of the module that nothing verifies, so none of it takes part in
//! confinement. It is parsed on first use, by safe code, and bad data only gives a poorer answer.

mod tools;
mod unwind;

pub(crate) use tools::{DebugEntry, announce_to_profilers};

use crate::module::Source;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// The most inlined calls that are shown for one frame.
const MAX_INLINED: usize = 64;

/// One call in a guest's backtrace. Control characters in its text are escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// An offset inside the current instruction.
    pub address: u32,
    /// The demangled name of the function.
    pub function: Option<String>,
    /// The source file, if the module has debug data.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = self.function.as_deref().unwrap_or("??");
        write!(f, "{:#010x} {function}", self.address)?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, " at {file}:{line}"),
            (Some(file), None) => write!(f, " at {file}"),
            (None, _) => Ok(()),
        }
    }
}

/// The module's record of an instruction that may trap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrapSite {
    /// Cranelift's trap code, or 0 for an instruction that the rewriter replaced by a trap.
    pub code: u8,
    /// The trap code's name, or the replaced instruction.
    pub text: String,
    /// Cranelift's source location.
    pub location: Option<u32>,
}

impl fmt::Display for TrapSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            0 => write!(f, "`{}` cannot run in a sandbox", self.text)?,
            _ => f.write_str(&self.text)?,
        }
        match self.location {
            Some(location) => write!(f, ", source location {location:#x}"),
            None => Ok(()),
        }
    }
}

/// A function in the symbol table.
struct Symbol {
    addresses: Range<u64>,
    /// Where its name is in the file.
    name: Range<usize>,
    is_sized: bool,
}

/// Answers questions about a module's addresses.
pub(crate) struct Explainer {
    source: Arc<Source>,
    unwind_data: OnceLock<Option<unwind::Sections>>,
    /// In order of address.
    symbols: OnceLock<Vec<Symbol>>,
}

impl Explainer {
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, unwind_data: OnceLock::new(), symbols: OnceLock::new() }
    }

    /// The function that holds `address`, by the symbol table.
    pub fn function(&self, address: u32) -> Option<String> {
        let symbols = (self.symbols).get_or_init(|| self.read_symbols().unwrap_or_default());
        let address = u64::from(address);
        let after = symbols.partition_point(|symbol| symbol.addresses.start <= address);
        let symbol = symbols[..after].last()?;
        (symbol.addresses.contains(&address)).then(|| demangle(&self.file()[symbol.name.clone()]))
    }

    /// The record for the instruction at `address`.
    pub fn trap_site(&self, address: u32) -> Option<TrapSite> {
        let mut records = section(&self.elf()?, ".halite.traps")?;
        loop {
            let (place, rest) = records.split_first_chunk()?;
            let (location, rest) = rest.split_first_chunk()?;
            let (&code, rest) = rest.split_first()?;
            let end = rest.iter().position(|&byte| byte == 0)?;
            if address != 0 && u32::from_le_bytes(*place) == address {
                let location = Some(u32::from_le_bytes(*location)).filter(|&at| at != u32::MAX);
                let text = printable(&String::from_utf8_lossy(&rest[..end]));
                return Some(TrapSite { code, text, location });
            }
            records = &rest[end + 1..];
        }
    }

    /// The frames at `addresses`, and those inlined there.
    pub fn frames(&self, addresses: &[u32]) -> Vec<Frame> {
        survive(|| self.find_frames(addresses)).unwrap_or_default()
    }

    fn find_frames(&self, addresses: &[u32]) -> Vec<Frame> {
        let debug = self.elf().and_then(|elf| {
            let load = |id: gimli::SectionId| {
                let bytes = section(&elf, id.name()).unwrap_or_default();
                Ok::<_, gimli::Error>(Reader::new(bytes, gimli::LittleEndian))
            };
            addr2line::Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok()
        });
        let mut frames = Vec::new();
        for &address in addresses {
            let mut calls = (debug.as_ref()).and_then(|debug| debug.find_frames(address.into()).skip_all_loads().ok());
            let calls = std::iter::from_fn(|| calls.as_mut()?.next().ok()?);
            let first = frames.len();
            frames.extend(calls.take(MAX_INLINED).map(|call| Frame {
                address,
                function: call.function.map(|function| demangle(function.name.slice())),
                file: (call.location.as_ref()).and_then(|at| at.file.map(printable)),
                line: call.location.and_then(|at| at.line),
            }));
            if frames.len() == first {
                frames.push(Frame { address, function: None, file: None, line: None });
            }
            // The symbol has the full name even where the debug data has only a short one.
            if let (Some(outermost), Some(name)) = (frames.last_mut(), self.function(address)) {
                outermost.function = Some(name);
            }
        }
        frames
    }

    fn file(&self) -> &[u8] {
        self.source.unverified()
    }

    fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.file()).ok()
    }

    /// Where a non-empty `part` of the file lies.
    fn range_of(&self, part: &[u8]) -> Option<Range<usize>> {
        let start = self.file().element_offset(part.first()?)?;
        Some(start..start + part.len())
    }

    fn read_symbols(&self) -> Option<Vec<Symbol>> {
        let elf = self.elf()?;
        let text = elf.section_by_name(".text")?;
        let text = text.address()..text.address().saturating_add(text.size());
        let functions = elf.symbols().filter_map(|symbol| {
            // Hand-written code often has labels with neither a type nor a size.
            let start = symbol.address();
            let end = match (symbol.kind(), symbol.size()) {
                (SymbolKind::Text | SymbolKind::Unknown, 0) if text.contains(&start) => text.end,
                (SymbolKind::Text, size) => start.saturating_add(size),
                _ => return None,
            };
            Some(Symbol {
                addresses: start..end,
                name: self.range_of(symbol.name_bytes().ok()?)?,
                is_sized: symbol.size() != 0,
            })
        });
        let mut symbols: Vec<_> = functions.collect();
        // Of the names for one address, keep the shortest that has a size.
        symbols.sort_by_key(|each| (each.addresses.start, !each.is_sized, each.name.len()));
        symbols.dedup_by(|next, kept| {
            let start = next.addresses.start;
            start == kept.addresses.start || (kept.is_sized && kept.addresses.contains(&start))
        });
        Some(symbols)
    }
}

/// Keeps a parser's panic on hostile data from reaching the host.
fn survive<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}

fn section<'a>(elf: &object::File<'a>, name: &str) -> Option<&'a [u8]> {
    elf.section_by_name(name)?.data().ok()
}

/// Text that refuses to grow large: a short mangled name can stand for an exponentially long one.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 16 << 10 { Err(fmt::Error) } else { Ok(()) }
    }
}

fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    let expand = || {
        let mut text = Bounded(String::new());
        match rustc_demangle::try_demangle(&name) {
            Ok(rust) => fmt::write(&mut text, format_args!("{rust:#}")).ok()?,
            Err(_) => cpp_demangle::Symbol::new(&*name).ok()?.structured_demangle(&mut text, &<_>::default()).ok()?,
        }
        Some(text.0)
    };
    // Without the prefix, a C function named `f` would be read as the type `float`.
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    printable(is_mangled.then(|| survive(expand)).flatten().flatten().as_deref().unwrap_or(&name))
}

/// Escapes control characters, so that a guest's text cannot steer a terminal.
fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_demangled_bounded_and_escaped() {
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_ZN4salt3badEPi"), "salt::bad(int*)");
        assert_eq!(demangle(b"_ZN4salt3bad17h0123456789abcdefE"), "salt::bad");
        assert_eq!(demangle(b"\x1b[2J"), "\\u{1b}[2J");

        // Each argument is a template of the one before it, twice.
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let bomb = digits.fold("_Z1f1AIiiE".to_owned(), |name, last| format!("{name}S_IS{last}_S{last}_E"));
        assert!(demangle(&bomb.as_bytes()[..30]).len() > 50);
        assert_eq!(demangle(bomb.as_bytes()), bomb);
    }
}
