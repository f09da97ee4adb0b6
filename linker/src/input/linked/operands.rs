//! Gives a relocation to each operand, pointer and field of the unwind data that names an address.

use super::code::Kind;
use super::decode::{Operand, Use, decode, jump_of_stub, stops};
use super::file::{Relocation, Section};
use super::problem::{Problem, Result};
use super::symbols::{Referent, Symbols};
use super::tables::Tables;
use super::unwind::Unwind;
use halite_assembler::TARGET_SECTION;
use halite_assembler::elf::{Home, SectionId, Symbol};
use iced_x86::{Code as Opcode, Register};
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// `originals` are the places in the code that are branched to by their original addresses.
pub fn relocate(symbols: &mut Symbols, tables: &Tables, unwind: &Unwind, originals: BTreeSet<u64>) -> Result<()> {
    let (file, code) = (symbols.file, symbols.code);
    let mut relocator =
        Relocator { symbols, tables, originals, copies: FxHashMap::default(), taken_slots: FxHashSet::default() };
    relocator.copy_tables()?;
    relocator.absolute_tables()?;
    for (index, piece) in code.pieces.iter().enumerate() {
        piece.operands.iter().try_for_each(|operand| relocator.operand(index, operand))?;
    }
    file.relocations.iter().try_for_each(|(&address, relocation)| relocator.word(address, relocation))?;
    relocator.unwind_data(unwind)?;
    relocator.ask_for_translations()
}

struct Relocator<'s, 'a> {
    symbols: &'s mut Symbols<'a>,
    tables: &'s Tables,
    originals: BTreeSet<u64>,
    /// The section that holds the copy of each jump table, by the table's address.
    copies: FxHashMap<u64, SectionId>,
    /// The slots of the global offset table that the code still uses, and which must therefore be filled.
    taken_slots: FxHashSet<u64>,
}

impl Relocator<'_, '_> {
    fn copy_tables(&mut self) -> Result<()> {
        for (&start, table) in &self.tables.tables {
            let mut entries = Vec::new();
            for (offset, &case) in (0..).step_by(4).zip(&table.cases) {
                let (section, place) = self.symbols.in_code(case)?;
                entries.push(self.symbols.at((section, place + offset)));
            }
            self.copies.insert(start, self.symbols.add_list(".rodata.table", elf::R_X86_64_PC32, entries));
        }
        Ok(())
    }

    fn absolute_tables(&mut self) -> Result<()> {
        let (tables, symbols) = (&self.symbols.code.absolute_tables, &mut *self.symbols);
        for &(field, start) in &tables.users {
            let table = symbols.referent(start)?;
            symbols.relocate(symbols.in_code(field)?, elf::R_X86_64_32S, table);
        }
        for (&word, &label) in &tables.words {
            let (place, label) = (symbols.places.of_word(symbols.file, word)?, symbols.referent(label)?);
            symbols.relocate(place, elf::R_X86_64_64, label);
        }
        Ok(())
    }

    fn operand(&mut self, piece: usize, operand: &Operand) -> Result<()> {
        let &Operand { field, end, destination, kind, .. } = operand;
        let place = self.symbols.in_code(field)?;
        let relocation = match kind {
            Use::Call | Use::Jump => self.branch(place.0, operand)?,
            _ if let Some(start) = self.tables.meant_by(piece, destination, kind) => {
                Some((elf::R_X86_64_PC32, self.symbols.at((self.copies[&start], (destination - start) as i64))))
            }
            _ if self.symbols.file.section_at(destination).is_some_and(|it| it.is_slots()) => Some(self.slot(operand)?),
            _ => Some((elf::R_X86_64_PC32, self.address(piece, operand)?)),
        };
        if let Some((kind, (symbol, addend))) = relocation {
            self.symbols.relocate(place, kind, (symbol, addend.wrapping_sub((end - field) as i64)));
        }
        Ok(())
    }

    /// A branch that gets no relocation stays in its `section`, or else the rewriter makes a trap of it.
    fn branch(&mut self, section: SectionId, operand: &Operand) -> Result<Option<(u32, Referent)>> {
        let (symbols, destination) = (&mut *self.symbols, operand.destination);
        let is_short = operand.end - operand.field < 4;
        let stub =
            jump_of_stub(symbols.file, destination).filter(|it| symbols.file.relocations.contains_key(&it.destination));
        Ok(if let Some(jump) = stub.filter(|_| !is_short) {
            Some((elf::R_X86_64_PLT32, symbols.contents(jump.destination)?))
        } else if destination == 0 && !is_short {
            // This is what a link makes of a call to a weak function that is hidden and undefined.
            let absent = symbols.add_global(Symbol { binding: elf::STB_WEAK, ..Symbol::named(b"__halite_absent") });
            Some((elf::R_X86_64_PLT32, (absent, 0)))
        } else {
            let place = symbols
                .places
                .in_code(destination)
                .filter(|it| it.0 != section && symbols.code.starts_instruction(destination));
            place.map(|place| (if is_short { elf::R_X86_64_PC8 } else { elf::R_X86_64_PC32 }, symbols.at(place)))
        })
    }

    fn address(&mut self, piece: usize, operand: &Operand) -> Result<Referent> {
        let (code, destination) = (self.symbols.code, operand.destination);
        let Some(home) = code.piece_at(destination) else { return self.symbols.referent(destination) };
        let is_anchor = code.counts_from_slots && destination == operand.start;
        if operand.kind == Use::Address && !is_anchor {
            if code.functions.contains_key(&destination)
                || code.pieces[home].kind == Kind::Stretch
                || self.tables.are_related(piece, home)
            {
                return self.symbols.referent(destination);
            }
            // It may be another function's label, or an array less a constant. The original address serves for both.
            self.originals.extend(code.starts_instruction(destination).then_some(destination));
        }
        let place = self.symbols.places.in_image(destination);
        Ok(self.symbols.at(place))
    }

    /// The relocation that a compiler gave an operand which now points into the global offset table.
    fn slot(&mut self, operand: &Operand) -> Result<(u32, Referent)> {
        let (symbols, slot) = (&mut *self.symbols, operand.destination);
        let Some(&Relocation { kind, symbol, addend }) = symbols.file.relocations.get(&slot) else {
            return Ok((elf::R_X86_64_PC32, symbols.referent(slot)?));
        };
        Ok(match (kind, operand.kind) {
            (elf::R_X86_64_TPOFF64, Use::Access) if symbol == 0 || addend == 0 => {
                (elf::R_X86_64_GOTTPOFF, (symbols.thread_variable(symbol, addend)?, 0))
            }
            // The local-dynamic model asks for the variable at offset zero, and adds to that.
            (elf::R_X86_64_DTPMOD64, Use::Address) => {
                let offset = symbols.file.read(slot + 8).map_or(0, i64::from_le_bytes);
                (elf::R_X86_64_TLSGD, (symbols.thread_variable(symbol, offset)?, 0))
            }
            (elf::R_X86_64_TLSDESC, Use::Address) if let Some(call) = descriptor_call(symbols, operand) => {
                let variable = (symbols.thread_variable(symbol, addend)?, 0);
                symbols.relocate(symbols.in_code(call)?, elf::R_X86_64_TLSDESC_CALL, variable);
                (elf::R_X86_64_GOTPC32_TLSDESC, variable)
            }
            _ if is_thread_local(kind) => {
                let place = operand.start;
                return Err(Problem::unsupported(&format!(
                    "its code at {place:#x} reaches a thread-local variable in an unusual way"
                )));
            }
            (_, Use::Access) => {
                let (id, addend) = symbols.contents(slot)?;
                // The rewriter turns these into direct uses of the address. Any other reads the slot.
                let instruction =
                    decode(symbols.file, operand.start..operand.end).next().map(|it| it.instruction.code());
                let is_relaxed =
                    matches!(instruction, Some(Opcode::Mov_r64_rm64 | Opcode::Call_rm64 | Opcode::Jmp_rm64));
                match symbols.object[id].home {
                    Home::Section(section) if is_relaxed && symbols.object[id].kind == elf::STT_SECTION => {
                        (elf::R_X86_64_GOTPCREL, (symbols.local(elf::STT_NOTYPE, (section, addend)), 0))
                    }
                    _ if addend == 0 && (is_relaxed || !symbols.object[id].is_local()) => {
                        (elf::R_X86_64_GOTPCREL, (id, 0))
                    }
                    _ => self.take_slot(slot)?,
                }
            }
            _ => self.take_slot(slot)?,
        })
    }

    fn take_slot(&mut self, slot: u64) -> Result<(u32, Referent)> {
        self.taken_slots.insert(slot);
        Ok((elf::R_X86_64_PC32, self.symbols.referent(slot)?))
    }

    /// Turns a dynamic relocation into an ordinary one, unless it only served what no longer needs it.
    fn word(&mut self, address: u64, &Relocation { kind, symbol, .. }: &Relocation) -> Result<()> {
        let (file, symbols) = (self.symbols.file, &mut *self.symbols);
        if kind == elf::R_X86_64_COPY {
            // The linker moves the variable there, as the dynamic linker would.
            let (place, variable) = (symbols.places.in_image(address), symbols.bound(symbol)?);
            let size = file.symbols[symbol].size;
            if file.section_at(address).is_none() || address + size > file.end() {
                return Err(Problem::damaged("a relocation lies outside its data"));
            }
            symbols.relocate(place, kind, (variable, size as i64));
            return Ok(());
        }
        let is_counted_to = symbols.code.counts_from_slots && !is_thread_local(kind) && kind != elf::R_X86_64_JUMP_SLOT;
        let is_used = |section: &Section| {
            !section.is_list() && (!section.is_slots() || is_counted_to || self.taken_slots.contains(&address))
        };
        if file.section_at(address).is_none_or(is_used) {
            let (place, referent) = (symbols.places.of_word(file, address)?, symbols.contents(address)?);
            symbols.relocate(place, elf::R_X86_64_64, referent);
        }
        Ok(())
    }

    fn unwind_data(&mut self, unwind: &Unwind) -> Result<()> {
        let symbols = &mut *self.symbols;
        for (&field, pointer) in &unwind.pointers {
            let is_function = symbols.code.functions.contains_key(&pointer.destination);
            let referent = match symbols.places.in_unwinding(pointer.destination, 1) {
                Some(place) => symbols.at(place),
                None if let Some(jump) = jump_of_stub(symbols.file, pointer.destination) => {
                    symbols.contents(jump.destination)?
                }
                None if is_function => symbols.at(symbols.in_code(pointer.destination)?),
                None => symbols.referent(pointer.destination)?,
            };
            let place = symbols.places.in_unwinding(field, pointer.size);
            symbols.relocate(
                place.ok_or_else(|| Problem::damaged("its unwind data is cut short"))?,
                pointer.kind,
                referent,
            );
        }
        Ok(())
    }

    /// Tells the rewriter which original addresses a branch may receive: some exact places, and any place in the sections
    /// that a distance leads to.
    fn ask_for_translations(self) -> Result<()> {
        let Self { symbols, tables, originals, .. } = self;
        let pieces = symbols.code.pieces.iter().enumerate();
        let exposed =
            pieces.filter(|&(index, _)| tables.is_exposed(index)).map(|(_, piece)| piece.range.start).collect();
        for (name, kind, addresses) in
            [(TARGET_SECTION, elf::R_X86_64_64, originals), (".rodata.distances", elf::R_X86_64_PC32, exposed)]
        {
            let referents = addresses.into_iter().map(|address| Ok(symbols.at(symbols.in_code(address)?)));
            let referents = referents.collect::<Result<Vec<_>>>()?;
            if !referents.is_empty() {
                let list = symbols.add_list(name, kind, referents);
                let list = symbols.at((list, 0));
                symbols.relocate((symbols.places.image.id, 0), elf::R_X86_64_NONE, list);
            }
        }
        Ok(())
    }
}

/// The `call *(%rax)` that follows an instruction which takes the address of a TLS descriptor.
fn descriptor_call(symbols: &Symbols, operand: &Operand) -> Option<u64> {
    let end = symbols.code.pieces[symbols.code.piece_at(operand.start)?].range.end;
    let mut instructions = decode(symbols.file, operand.end..end).map(|decoded| decoded.instruction).take(64);
    let call = instructions.find(|it| stops(it) || it.is_call_near() || it.is_call_near_indirect())?;
    (call.code() == Opcode::Call_rm64 && call.len() == 2 && call.memory_base() == Register::RAX).then(|| call.ip())
}

fn is_thread_local(kind: u32) -> bool {
    matches!(kind, elf::R_X86_64_TPOFF64 | elf::R_X86_64_DTPMOD64 | elf::R_X86_64_DTPOFF64 | elf::R_X86_64_TLSDESC)
}
