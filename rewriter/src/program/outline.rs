//! What symbols and unwind data say about the code before any of it is decoded.

use super::instruction::Lifted;
use crate::read::{Address, Text};
use crate::unwind::Unwind;
use halite_assembler::elf::Object;
use object::elf;
use std::ops::Range;

/// Facts about one address.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks(u8);

impl Marks {
    /// Control arrives here other than from the instruction before.
    pub const LEADER: Self = Self(1);
    /// The program takes this code's address.
    pub const TAKEN: Self = Self(2);
    /// A function, or a part of one that was split off, starts here.
    pub const FUNCTION: Self = Self(4);
    /// A function with a name starts here, which is entered by calls.
    pub const ENTRY: Self = Self(8);
    /// A function is declared to end here.
    pub const END: Self = Self(16);
    /// This is used or declared as data.
    pub const DATA: Self = Self(32);
    /// Something other than the program's own pointers leads here: the unwinder, the IFUNC table, or the section before.
    pub const LANDING: Self = Self(64);
    /// Other objects can name this.
    pub const GLOBAL: Self = Self(128);
}

impl std::ops::BitOr for Marks {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Default)]
pub struct Outline {
    marks: Vec<Marks>,
    /// The starts of functions and sections, in order. A function runs to the next.
    pub functions: Vec<Address>,
    /// The declared extents of functions, merged and in order.
    extents: Vec<Range<Address>>,
    /// For each function, whether it looks like a compiler's work.
    compiled: Vec<bool>,
    /// Whether a compiler has left its name in the object. Distributions strip it.
    pub is_signed: bool,
    /// What is surely code, in order.
    pub roots: Vec<Address>,
    /// Global symbols of no type, then section starts: what may be code though nothing here refers to it.
    pub untyped: Vec<Address>,
}

impl Outline {
    pub fn new(object: &Object, text: &Text, unwind: &Unwind) -> Self {
        let mut outline = Self { marks: vec![Marks::default(); text.bytes.len()], ..Self::default() };
        for (id, symbol) in object.each_symbol() {
            let Some(start) = text.place(object, id, 0).map(|place| place.address) else { continue };
            if !symbol.is_local() {
                outline.set(start, Marks::GLOBAL);
            }
            match symbol.kind {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => {
                    let end = text.place(object, id, symbol.size as i64).map_or(start, |place| place.address);
                    outline.add_function(start..end);
                    let split_off = symbol.name.rsplit(|&byte| byte == b'.').take(2).any(|part| part == b"cold");
                    if !(split_off && symbol.is_local()) {
                        outline.set(start, Marks::ENTRY);
                    }
                    if symbol.kind == elf::STT_GNU_IFUNC {
                        outline.set(start, Marks::LANDING);
                    }
                }
                elf::STT_OBJECT => outline.set(start, Marks::DATA),
                _ if !symbol.is_local() => {
                    outline.set(start, Marks::FUNCTION | Marks::ENTRY);
                    outline.functions.push(start);
                    outline.untyped.push(start);
                }
                _ => {}
            }
        }
        unwind.functions().for_each(|extent| outline.add_function(extent));
        for target in unwind.targets() {
            outline.set(target, Marks::LANDING | Marks::LEADER);
            outline.roots.push(target);
        }
        for section in &text.sections {
            outline.functions.push(section.start);
            // Other objects' parts of these sections fall into ours.
            let is_fragment = matches!(&*object[section.id].name, b".init" | b".fini");
            if is_fragment { &mut outline.roots } else { &mut outline.untyped }.push(section.start);
            outline.set(section.start, if is_fragment { Marks::LEADER | Marks::LANDING } else { Marks::LEADER });
        }

        outline.roots.sort_unstable();
        outline.functions.sort_unstable();
        outline.functions.dedup();
        outline.extents.sort_unstable_by_key(|extent| extent.start);
        outline.extents.dedup_by(|next, merged| {
            let overlaps = next.start < merged.end;
            merged.end = if overlaps { merged.end.max(next.end) } else { merged.end };
            overlaps
        });
        outline.is_signed = object.sections.iter().filter(|section| *section.name == *b".comment").any(|section| {
            ["GCC", "clang", "rustc"].iter().any(|name| String::from_utf8_lossy(&section.data).contains(name))
        });
        outline.compiled = outline.find_compiled(object, text, unwind);
        outline
    }

    /// A compiler gives each function a size, and an unwind entry unless it was told not to. In that case it still signs
    /// the object or, if the signature was stripped, may have given the function a section of its own.
    fn find_compiled(&self, object: &Object, text: &Text, unwind: &Unwind) -> Vec<bool> {
        let mut compiled = vec![false; self.functions.len()];
        unwind.functions().for_each(|extent| compiled[self.function_at(extent.start)] = true);
        if !compiled.contains(&true) {
            for extent in &self.extents {
                let section = text.section_at(extent.start);
                let is_alone =
                    *extent == (section.start..section.end) && object[section.id].name.starts_with(b".text.");
                compiled[self.function_at(extent.start)] = self.is_signed || is_alone;
            }
        }
        compiled
    }

    /// Whether the function at `address` looks like a compiler's work. That alone never establishes anything, since
    /// hand-written code can look the same.
    pub fn is_compiled(&self, address: Address) -> bool {
        self.compiled[self.function_at(address)]
    }

    pub fn has_hand_written(&self, text: &Text) -> bool {
        (0..self.functions.len()).any(|function| !self.compiled[function] && !self.span(text, function).is_empty())
    }

    pub fn mark_hand_written(&mut self, function: usize) {
        self.compiled[function] = false;
    }

    /// The functions of one of [`Text::sections`].
    pub fn functions_in(&self, text: &Text, section: usize) -> Range<usize> {
        let section = &text.sections[section];
        self.function_at(section.start)..self.function_at(section.end) + 1
    }

    fn add_function(&mut self, extent: Range<Address>) {
        self.set(extent.start, Marks::FUNCTION | Marks::LEADER);
        self.functions.push(extent.start);
        self.roots.push(extent.start);
        if !extent.is_empty() {
            self.set(extent.end, Marks::END);
            self.extents.push(extent);
        }
    }

    /// Whether `address` has any of `marks`.
    pub fn has(&self, address: Address, marks: Marks) -> bool {
        self.marks[address as usize].0 & marks.0 != 0
    }

    pub fn set(&mut self, address: Address, marks: Marks) {
        self.marks[address as usize].0 |= marks.0;
    }

    pub fn clear(&mut self, address: Address, marks: Marks) {
        self.marks[address as usize].0 &= !marks.0;
    }

    /// Whether control can go on to the bytes after an instruction. A call does not return if it ends a compiler's
    /// function, or is followed by data that belongs to none.
    #[inline(always)]
    pub fn continues_after(&self, lifted: &Lifted) -> bool {
        lifted.falls_through() && !(self.has(lifted.end(), Marks::END) && self.ends_for_good(lifted))
    }

    fn ends_for_good(&self, last: &Lifted) -> bool {
        last.may_not_return() && (self.has(last.end(), Marks::DATA) || self.is_compiled(last.start()))
    }

    /// The index of the function that holds `address`.
    pub fn function_at(&self, address: Address) -> usize {
        self.functions.partition_point(|&start| start <= address) - 1
    }

    /// The addresses of a function, up to the next or the end of its section.
    pub fn span(&self, text: &Text, function: usize) -> Range<Address> {
        let start = self.functions[function];
        let section_end = text.section_at(start).end;
        start..self.functions.get(function + 1).map_or(section_end, |&next| next.min(section_end))
    }

    /// Whether nothing declares a function to start at `address`.
    pub fn is_untyped(&self, address: Address) -> bool {
        self.roots.binary_search(&address).is_err()
    }

    pub fn starts_extent(&self, address: Address) -> bool {
        self.extents.binary_search_by_key(&address, |extent| extent.start).is_ok()
    }

    /// Whether `address` is inside what a symbol or unwind entry declares to be a function.
    pub fn in_extent(&self, address: Address) -> bool {
        let after = self.extents.partition_point(|extent| extent.start <= address);
        after > 0 && address < self.extents[after - 1].end
    }
}
