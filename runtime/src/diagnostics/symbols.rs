//! What a module's symbols, trap records and debug data say about its addresses.

use super::hostile::survive;
use super::source::{Source, cached};
use crate::error::{Frame, TrapSite};
use halite_names::{demangled, printable};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ops::Range;
use std::sync::OnceLock;

/// The most inlined calls that are shown for one frame.
const MAX_INLINED: usize = 64;

pub(super) type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// A function in the symbol table.
struct Symbol {
    addresses: Range<u64>,
    /// Where its name is in the file.
    name: Range<usize>,
    is_sized: bool,
}

/// Answers questions about a module's addresses.
pub(super) struct Symbols {
    pub source: Source,
    /// In order of address.
    symbols: OnceLock<Vec<Symbol>>,
}

impl Symbols {
    pub fn new(source: Source) -> Self {
        Self { source, symbols: OnceLock::new() }
    }

    /// The function that holds `address`, by the symbol table.
    pub fn function(&self, address: u32) -> Option<String> {
        let symbols = self.symbols();
        let address = u64::from(address);
        let after = symbols.partition_point(|symbol| symbol.addresses.start <= address);
        let symbol = symbols[..after].last()?;
        (symbol.addresses.contains(&address)).then(|| demangled(&self.file()[symbol.name.clone()]))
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
                let text = printable(&rest[..end]);
                return Some(TrapSite { code, text, location });
            }
            records = &rest[end + 1..];
        }
    }

    /// The shared library or executable that the code at `address` came from.
    fn library(&self, address: u32) -> Option<String> {
        let mut records = section(&self.elf()?, ".halite.libraries")?;
        // Code that a profile has moved belongs where the rest of its function is.
        let (words, _) = section(&self.elf()?, "__halite_runs").unwrap_or_default().as_chunks();
        let mut runs = words.as_chunks::<4>().0.iter().map(|run| run.map(u32::from_le_bytes));
        let address = runs.find(|run| (run[0]..run[1]).contains(&address)).map_or(address, |run| run[2]);
        loop {
            let (start, rest) = records.split_first_chunk()?;
            let (end, rest) = rest.split_first_chunk()?;
            let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?;
            if (u32::from_le_bytes(*start)..u32::from_le_bytes(*end)).contains(&address) {
                return Some(printable(name.to_bytes()));
            }
            records = &rest[name.count_bytes() + 1..];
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
            let (first, library) = (frames.len(), self.library(address));
            frames.extend(calls.take(MAX_INLINED).map(|call| Frame {
                address,
                function: call.function.map(|function| demangled(function.name.slice())),
                library: library.clone(),
                file: (call.location.as_ref()).and_then(|at| at.file.map(printable)),
                line: call.location.and_then(|at| at.line),
            }));
            if frames.len() == first {
                frames.push(Frame { address, function: None, library, file: None, line: None });
            }
            // The symbol has the full name even where the debug data has only a short one.
            if let (Some(outermost), Some(name)) = (frames.last_mut(), self.function(address)) {
                outermost.function = Some(name);
            }
        }
        frames
    }

    /// Each function's addresses and name.
    pub fn functions(&self) -> impl Iterator<Item = (Range<u64>, String)> {
        self.symbols().iter().map(|symbol| (symbol.addresses.clone(), demangled(&self.file()[symbol.name.clone()])))
    }

    fn symbols(&self) -> &[Symbol] {
        cached(&self.symbols, || self.read_symbols().unwrap_or_default()).as_slice()
    }

    pub fn file(&self) -> &[u8] {
        self.source.unverified()
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(self.file()).ok()
    }

    /// Where a non-empty `part` of the file lies.
    pub fn range_of(&self, part: &[u8]) -> Option<Range<usize>> {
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
        // A label with no size ends where the next symbol starts.
        for index in 1..symbols.len() {
            symbols[index - 1].addresses.end = symbols[index - 1].addresses.end.min(symbols[index].addresses.start);
        }
        Some(symbols)
    }
}

fn section<'a>(elf: &object::File<'a>, name: &str) -> Option<&'a [u8]> {
    elf.section_by_name(name)?.data().ok()
}
