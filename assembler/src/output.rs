//! Turns placed atoms into section contents, relocations and address maps.

use crate::assembler::{Assembler, CodeSection};
use crate::atom::{Atom, Fixup, GS_PREFIX, JMP_SHORT, Shape, append_first};
use crate::elf::{Home, Object, Relocation, Section, SectionId};
use crate::layout::{LONGEST_NOP, Placement, place_section};
use crate::map::{AddressMap, CopiedInstruction, Entry, ReturnSequence};
use crate::{Cause, Error, Growth, Label, Reference, Referent};
use halite_verifier::layout::{BUNDLE_SIZE, HLT};
use object::elf;
use std::ops::Range;

const CS_PREFIX: u8 = 0x2e;
/// No atom is larger.
const WHOLE: usize = BUNDLE_SIZE as usize;

/// What [`Assembler::align_after_gap`] leaves: a bundle of `ud2`, which padding never is.
pub const GAP: &[u8] = [[0x0f, 0x0b]; BUNDLE_SIZE as usize / 2].as_flattened();

/// The section that explains traps. `docs/abi.md` gives its format.
pub const TRAP_SECTION: &str = ".halite.traps";

/// A sandboxed object before it is written, and where its code went.
pub struct Assembled<'a> {
    /// The object.
    pub object: Object<'a>,
    /// The address map of each code section, in the order in which they were filled.
    pub maps: Vec<(SectionId, AddressMap)>,
    /// What sandboxing added.
    pub growth: Growth,
}

/// Where every atom went.
struct Layout<'a> {
    atoms: &'a [Atom],
    placements: Vec<Placement>,
    sections: &'a [CodeSection],
    labels: &'a [Option<u32>],
}

impl<'a> Assembler<'a> {
    /// Lays the code out, leaving the object open to further change.
    pub fn assemble(mut self) -> Result<Assembled<'a>, Error> {
        if let Some(error) = self.misuse {
            return Err(error);
        }
        self.end_section();
        // Padding before an atom is less than its size, but for alignment, a gap and the end of a call's bundle.
        let most = |atom: &Atom| match atom.shape {
            _ if atom.align > 1 => u64::from(atom.align) + 3 * u64::from(BUNDLE_SIZE),
            Shape::Call => 2 * u64::from(BUNDLE_SIZE),
            _ => 2 * u64::from(atom.size.max(9)),
        };
        if self.stream.atoms.len() > u16::MAX.into()
            && self.stream.atoms.iter().map(most).sum::<u64>() > u32::MAX.into()
        {
            return Err(Error::TooLarge);
        }
        let placements = self.place()?;
        self.stream.bytes.extend([0; WHOLE]);
        let Self { mut object, stream, sections, labels, mut growth, .. } = self;
        let layout = Layout { atoms: &stream.atoms, placements, sections: &sections, labels: &labels };

        let mut fixups = stream.fixups.as_slice();
        let mut maps = Vec::with_capacity(sections.len());
        for (index, section) in sections.iter().enumerate() {
            let range = atoms_of(&sections, index, stream.atoms.len());
            let own = fixups.split_off(..fixups.partition_point(|fixup| (fixup.atom as usize) < range.end));
            let output = &mut object[section.id];
            output.data = layout.encode(range.clone(), &stream.bytes, &mut growth).into();
            output.align = layout.atoms[range].iter().map(|atom| atom.align.into()).fold(output.align, u64::max);
            output.relocations.clear();
            for fixup in own.unwrap_or_default() {
                layout.apply(fixup, section.id, &mut object)?;
            }
            maps.push((section.id, layout.address_map(section)));
        }

        for (index, &(symbol, atom)) in self.functions.iter().enumerate() {
            let section_end = atoms_of(&sections, layout.section_index(atom), stream.atoms.len()).end as u32 - 1;
            let end = self.functions.get(index + 1).map_or(section_end, |&(_, next)| next.min(section_end));
            let start = layout.placements[atom as usize].offset;
            object[symbol].value = start.into();
            object[symbol].size = layout.end_before(end, atom).saturating_sub(start).into();
        }
        for &(symbol, label) in &self.named_labels {
            let (section, offset) = layout.locate(bound_atom(&labels, label)?);
            (object[symbol].home, object[symbol].value) = (Home::Section(section), offset.into());
        }
        for pointer in &self.pointers {
            let kind = pointer.reference.relocation.unwrap_or(elf::R_X86_64_64);
            let relocation = layout.relocation(pointer.offset, kind, pointer.reference, &mut object)?;
            object[pointer.section].relocations.push(relocation);
        }
        if !self.traps.is_empty() {
            let traps = object.add_section(Section::new(TRAP_SECTION, 0, 1));
            for trap in &self.traps {
                let (section, offset) = layout.locate(trap.atom);
                let symbol = object.section_symbol(section);
                object[traps].add_trap(symbol, offset, None, 0, &trap.text);
            }
        }
        object.add_section(Section::format_note(object.target));
        Ok(Assembled { object, maps, growth })
    }

    fn place(&mut self) -> Result<Vec<Placement>, Error> {
        let atoms = &mut self.stream.atoms;
        let mut placements = vec![Placement::default(); atoms.len()];
        for index in 0..self.sections.len() {
            let range = atoms_of(&self.sections, index, atoms.len());
            for atom in range.clone() {
                if let Shape::Jump { .. } = atoms[atom].shape {
                    let label = Label(atoms[atom].data);
                    atoms[atom].data = bound_atom(&self.labels, label)?;
                    if !range.contains(&(atoms[atom].data as usize)) {
                        let reference = Reference::from(label).plus(-4);
                        self.stream.fixups.push(Fixup {
                            atom: atom as u32,
                            field: 0,
                            kind: elf::R_X86_64_PC32,
                            reference,
                        });
                    }
                }
            }
            place_section(atoms, &mut placements, range);
        }
        self.stream.fixups.sort_by_key(|fixup| fixup.atom);
        Ok(placements)
    }
}

impl Section<'_> {
    /// Appends a record to [`TRAP_SECTION`] for the instruction `offset` bytes past `symbol`.
    pub fn add_trap(&mut self, symbol: crate::elf::SymbolId, offset: u32, location: Option<u32>, code: u8, text: &str) {
        let data = self.data.to_mut();
        self.relocations.push(Relocation {
            offset: data.len() as u64,
            kind: elf::R_X86_64_32,
            symbol,
            addend: offset.into(),
        });
        data.extend([0; 4]);
        data.extend(location.unwrap_or(u32::MAX).to_le_bytes());
        data.push(code);
        data.extend(text.as_bytes());
        data.push(0);
    }
}

fn atoms_of(sections: &[CodeSection], index: usize, atom_count: usize) -> Range<usize> {
    sections[index].first_atom as usize..sections.get(index + 1).map_or(atom_count, |next| next.first_atom as usize)
}

fn bound_atom(labels: &[Option<u32>], label: Label) -> Result<u32, Error> {
    labels.get(label.0 as usize).copied().flatten().ok_or(Error::Label(label.0))
}

impl Layout<'_> {
    fn section_index(&self, atom: u32) -> usize {
        self.sections.partition_point(|section| section.first_atom <= atom).saturating_sub(1)
    }

    fn locate(&self, atom: u32) -> (SectionId, u32) {
        (self.sections[self.section_index(atom)].id, self.placements[atom as usize].offset)
    }

    /// The end of the code between the atoms `first` and `atom`.
    fn end_before(&self, atom: u32, first: u32) -> u32 {
        if atom == first { 0 } else { self.placements[atom as usize - 1].end(&self.atoms[atom as usize - 1]) }
    }

    fn encode(&self, range: Range<usize>, bytes: &[u8], growth: &mut Growth) -> Vec<u8> {
        let mut code = Vec::with_capacity(self.placements[range.end - 1].offset as usize + 2 * WHOLE);
        let mut dead = true;
        for (atom, placement) in self.atoms[range.clone()].iter().zip(&self.placements[range]) {
            let offset = placement.offset as usize;
            if offset > code.len() {
                growth[if dead { Cause::DeadPadding } else { Cause::NopPadding }] += (offset - code.len()) as i64;
                if dead {
                    code.resize(offset, HLT)
                } else {
                    fill_with_nops(&mut code, offset)
                }
                if atom.follows_gap {
                    code[offset - GAP.len()..].copy_from_slice(GAP);
                }
            }
            if let Shape::Jump { opcode, long } = atom.shape {
                let distance = self.placements[atom.data as usize].offset.wrapping_sub(placement.end(atom));
                encode_jump(&mut code, opcode, long, distance);
                growth[Cause::JumpSizes] += i64::from(atom.size);
            } else {
                let own: &[u8; WHOLE] = bytes[atom.data as usize..].first_chunk().expect("the bytes are padded");
                let prefix = if own[0] == GS_PREFIX { GS_PREFIX } else { CS_PREFIX };
                append_first(&mut code, &[prefix; 8], placement.prefixes.into());
                append_first(&mut code, own, atom.size.into());
                growth[Cause::PrefixPadding] += i64::from(placement.prefixes);
            }
            dead = atom.is_barrier();
        }
        code
    }

    fn apply(&self, fixup: &Fixup, section: SectionId, object: &mut Object) -> Result<(), Error> {
        let (atom, placement) = (&self.atoms[fixup.atom as usize], self.placements[fixup.atom as usize]);
        let field = match atom.shape {
            Shape::Jump { .. } => placement.end(atom) - 4,
            _ => placement.offset + u32::from(placement.prefixes) + u32::from(fixup.field),
        };
        let relocation = self.relocation(field.into(), fixup.kind, fixup.reference, object)?;
        let output = &mut object[section];
        let relative = matches!(fixup.kind, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32);
        let local = relative && output.symbol == Some(relocation.symbol);
        if relative {
            let distance = if local { (relocation.addend as u32).wrapping_sub(field) } else { 0 };
            output.data.to_mut()[field as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        if !local {
            output.relocations.push(relocation);
        }
        Ok(())
    }

    fn relocation(
        &self,
        offset: u64,
        kind: u32,
        reference: Reference,
        object: &mut Object,
    ) -> Result<Relocation, Error> {
        let (symbol, from_symbol) = match reference.referent {
            Referent::Symbol(symbol) => (symbol, 0),
            Referent::Label(label) => {
                let (section, offset) = self.locate(bound_atom(self.labels, label)?);
                (object.section_symbol(section), offset)
            }
        };
        Ok(Relocation { offset, kind, symbol, addend: reference.addend.wrapping_add(from_symbol.into()) })
    }

    fn address_map(&self, section: &CodeSection) -> AddressMap {
        let entry = |&(old, atom): &(u32, u32)| Entry {
            old,
            previous_end: self.end_before(atom, section.first_atom),
            start: self.placements[atom as usize].offset,
        };
        let sequence = |&(atom, register): &(u32, iced_x86::Register)| {
            let placement = self.placements[atom as usize];
            let pop_size = if register >= iced_x86::Register::R8 { 2 } else { 1 };
            ReturnSequence {
                start: placement.offset + pop_size,
                end: placement.end(&self.atoms[atom as usize]),
                register,
            }
        };
        let copy = |&(site, original, atom): &(u32, u32, u32)| CopiedInstruction {
            site,
            original,
            start: self.placements[atom as usize].offset,
        };
        AddressMap {
            copies: section.copies.iter().map(copy).collect(),
            entries: section.marks.iter().map(entry).collect(),
            returns: section.returns.iter().map(sequence).collect(),
        }
    }
}

fn encode_jump(code: &mut Vec<u8>, opcode: u8, long: bool, distance: u32) {
    match opcode {
        _ if !long => return code.extend([opcode, distance as u8]),
        JMP_SHORT => code.push(0xe9),
        0x70..=0x7f => code.extend([0x0f, opcode + 0x10]),
        _ => code.extend([opcode, 2, JMP_SHORT, 5, 0xe9]),
    }
    code.extend(distance.to_le_bytes());
}

/// Pads to `end` with the fewest `nop`s that cross no bundle.
fn fill_with_nops(code: &mut Vec<u8>, end: usize) {
    const NOPS: [&[u8]; LONGEST_NOP as usize] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    while code.len() < end {
        let bundle_end = (code.len() + 1).next_multiple_of(BUNDLE_SIZE as usize);
        code.extend(NOPS[(end.min(bundle_end) - code.len()).min(NOPS.len()) - 1]);
    }
}
