//! The sections of the object that a linked file becomes, and the way from an address to a place in them.

use super::code::{Code, Piece};
use super::file::{LinkedFile, Section};
use super::problem::{Problem, Result};
use halite_assembler::elf::{self as model, Home, Object, SectionId, Symbol};
use object::elf;
use std::ops::Range;

/// The name of a code section is this, and then its offset in the image in hexadecimal.
pub const CODE_PREFIX: &str = ".text.linked.";
/// A local symbol in the image. Nothing refers to what lies before it, unless by way of the code's original addresses.
pub const IMAGE_SYMBOL: &str = ".Lhalite_image";
/// An absolute local symbol, whose value is the address at which the image must lie, if there is one.
pub const ADDRESS_SYMBOL: &str = ".Lhalite_address";
/// The thread-local variables of an executable. Its code knows their offsets, so they must end at the thread pointer.
pub const OWN_THREAD_SECTION: &str = ".tdata.executable";

const PAGE: u64 = halite_verifier::layout::PAGE_SIZE as u64;

/// A part of the file's addresses that has become one section.
#[derive(Clone)]
pub struct Region {
    pub id: SectionId,
    pub range: Range<u64>,
}

impl Region {
    fn offset(&self, address: u64) -> (SectionId, i64) {
        (self.id, address.wrapping_sub(self.range.start) as i64)
    }
}

pub struct Places {
    /// In order of address.
    pub code: Vec<Region>,
    pub image: Region,
    /// The writable end of the image, if that is kept apart.
    variables: Option<Region>,
    thread_local: Option<Region>,
    /// The unwind data and the exception tables, which are made anew for the moved code.
    unwinding: Vec<Region>,
    /// The lowest address in the image that is data or is referred to.
    lowest_used: u64,
}

impl Places {
    /// Adds the sections to `object`. If it `shares_constants`, nothing may count from a constant to a variable.
    pub fn new(object: &mut Object, file: &LinkedFile, code: &Code, shares_constants: bool) -> Self {
        let alignment = file.sections.iter().map(|section| section.alignment).max().unwrap_or(1);
        // The image keeps its native pages, so that the same ones can be protected.
        let alignment = if shares_constants { alignment } else { alignment.max(PAGE) };
        let align = |address: u64| address / alignment * alignment;
        let start = align(file.segments.iter().map(|&(address, _)| address).min().unwrap_or(0));
        let start = start.min(align(file.sections.first().map_or(0, |first| first.range.start)));
        let data = || file.sections.iter().filter(|section| section.is_data());
        let mut add = |name, flags, range: Range<u64>| {
            let section =
                model::Section { data: load(file, &range).into(), ..model::Section::new(name, flags, alignment) };
            Region { id: object.add_section(section), range }
        };
        let writable = file.sections.iter().find(|section| section.has(elf::SHF_WRITE) && shares_constants);
        let (image, variables) = match writable.map(|first| align(first.range.start)) {
            None => (add(".data.image", elf::SHF_ALLOC | elf::SHF_WRITE, start..file.end().max(start)), None),
            Some(first) => {
                let end = data().map(|section| section.range.end).filter(|&end| end <= first).max().unwrap_or(first);
                let constants = add(".rodata.image", elf::SHF_ALLOC, start..end);
                (constants, Some(add(".data", elf::SHF_ALLOC | elf::SHF_WRITE, first..file.end())))
            }
        };
        let unwinding =
            file.sections.iter().filter(|section| matches!(section.name, b".eh_frame" | b".gcc_except_table"));
        let unwinding = unwinding.map(|section| {
            let copy = model::Section {
                data: section.data.to_vec().into(),
                ..model::Section::new(section.name, elf::SHF_ALLOC, 8)
            };
            Region {
                id: object.add_section(copy),
                range: section.range.start..section.range.start + section.data.len() as u64,
            }
        });
        let unwinding = unwinding.collect();
        let is_executable = file.links.entry.is_some();
        Self {
            code: add_code(object, file, code, &image),
            thread_local: file.thread_local.as_ref().map(|block| add_thread_local(object, block, is_executable)),
            lowest_used: data().next().filter(|_| !file.is_fixed).map_or(start, |first| first.range.start),
            image,
            variables,
            unwinding,
        }
    }

    /// The place of `address` in the code that is to move, if it is there or at the end of a section.
    pub fn in_code(&self, address: u64) -> Option<(SectionId, i64)> {
        let region = self.code[..self.code.partition_point(|region| region.range.start <= address)].last()?;
        (address <= region.range.end).then(|| region.offset(address))
    }

    /// The place of `address` in the image, which it may lie outside.
    pub fn in_image(&mut self, address: u64) -> (SectionId, i64) {
        if self.image.range.contains(&address) {
            self.lowest_used = self.lowest_used.min(address);
        }
        self.variables
            .as_ref()
            .filter(|it| it.range.contains(&address) || it.range.end == address)
            .unwrap_or(&self.image)
            .offset(address)
    }

    /// The place of the thread-local variable at `offset` in the file's block.
    pub fn in_thread(&self, file: &LinkedFile, offset: u64) -> Result<(SectionId, i64)> {
        let block = self.thread_local.as_ref().zip(file.thread_local.as_ref());
        let (region, block) =
            block.ok_or_else(|| Problem::damaged("it has thread-local variables and no room for them"))?;
        Ok(region.offset(block.range.start.wrapping_add(offset)))
    }

    /// The place of `address` in the copies of the unwind data and the exception tables.
    pub fn in_unwinding(&self, address: u64, size: u64) -> Option<(SectionId, i64)> {
        let holds = |it: &&Region| it.range.start <= address && address.saturating_add(size) <= it.range.end;
        self.unwinding.iter().find(holds).map(|region| region.offset(address))
    }

    /// The place of a word that the dynamic linker would write.
    pub fn of_word(&mut self, file: &LinkedFile, address: u64) -> Result<(SectionId, i64)> {
        let is_initial = |block: &Section| {
            block.range.start <= address && address + 8 <= block.range.start + block.data.len() as u64
        };
        match &self.thread_local {
            Some(region) if file.thread_local.as_ref().is_some_and(is_initial) => Ok(region.offset(address)),
            _ if file.section_at(address).is_some() && address + 8 <= file.end() => Ok(self.in_image(address)),
            _ => Err(Problem::damaged("a relocation lies outside its data")),
        }
    }

    /// How many bytes at the end of the image must stay writable. Whole pages of constants come before them.
    pub fn writable_size(&self, file: &LinkedFile) -> u64 {
        let Range { start, end } = self.image.range;
        // Constants that are kept apart are read-only already.
        let first = if self.variables.is_some() { start } else { file.first_variable.unwrap_or(end) };
        end - (first.min(end) / PAGE * PAGE).max(start)
    }

    /// Adds the symbols that describe the image, once all references to it are known.
    pub fn describe_image(&self, object: &mut Object, file: &LinkedFile) {
        let mut add = |name: &'static str, home, value| {
            object.add_symbol(Symbol { binding: elf::STB_LOCAL, home, value, ..Symbol::named(name.as_bytes()) });
        };
        let Region { id, range } = &self.image;
        add(IMAGE_SYMBOL, Home::Section(*id), self.lowest_used.min(range.end).saturating_sub(range.start));
        if file.is_fixed {
            add(ADDRESS_SYMBOL, Home::Absolute, range.start);
        }
    }
}

/// The bytes that the dynamic linker would map in `range`.
fn load(file: &LinkedFile, range: &Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    for &(address, data) in &file.segments {
        let (start, end) = (address.max(range.start), (address + data.len() as u64).min(range.end));
        if start < end {
            let part = &data[(start - address) as usize..(end - address) as usize];
            bytes[(start - range.start) as usize..][..part.len()].copy_from_slice(part);
        }
    }
    bytes
}

/// Gives each piece a section, so that what the rewriter doubts of one does not slow the others. Pieces that fall into
/// each other share one.
fn add_code(object: &mut Object, file: &LinkedFile, code: &Code, image: &Region) -> Vec<Region> {
    let keeps_image =
        model::Relocation { offset: 0, kind: elf::R_X86_64_NONE, symbol: object.section_symbol(image.id), addend: 0 };
    let stored_end = |address: u64| address + file.bytes_from(address).len() as u64;
    let runs = code.pieces.chunk_by(|one, next| one.falls_through && next.range.end <= stored_end(one.range.start));
    let add = |run: &[Piece]| {
        let range = run[0].range.start..run[run.len() - 1].range.end;
        let name = format!("{CODE_PREFIX}{:x}", range.start - image.range.start);
        let bytes = file.bytes_from(range.start).iter().copied().take((range.end - range.start) as usize);
        let section = model::Section::new(name, elf::SHF_ALLOC | elf::SHF_EXECINSTR, 16);
        let section = model::Section { data: bytes.collect(), relocations: vec![keeps_image], ..section };
        Region { id: object.add_section(section), range }
    };
    runs.map(add).collect()
}

fn add_thread_local(object: &mut Object, block: &Section, is_executable: bool) -> Region {
    let range =
        block.range.start / block.alignment * block.alignment..block.range.end.next_multiple_of(block.alignment);
    let (flags, size) = (elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_TLS, range.end - range.start);
    let section = if block.data.is_empty() && !is_executable {
        model::Section { kind: elf::SHT_NOBITS, zeroed: size, ..model::Section::new(".tbss", flags, block.alignment) }
    } else {
        let mut bytes = vec![0; size as usize];
        bytes[(block.range.start - range.start) as usize..][..block.data.len()].copy_from_slice(block.data);
        // No relocation leads to an executable's.
        let (name, flags) =
            if is_executable { (OWN_THREAD_SECTION, flags | elf::SHF_GNU_RETAIN) } else { (".tdata", flags) };
        model::Section { data: bytes.into(), ..model::Section::new(name, flags, block.alignment) }
    };
    Region { id: object.add_section(section), range }
}
