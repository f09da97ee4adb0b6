//! Writes the object that a linked file stands for, with a relocation wherever the file names an address.

use super::code::{Code, Function, Operand, Use, slot_of_stub};
use super::description::{Description, Entry, Functions, Referent};
use super::image::{Image, Relocation, Symbol};
use super::names::{Names, is_from_system, is_offered};
use super::places::{Places, add_table};
use super::problem::{Problem, Result};
use super::tables::Tables;
use super::unwind::Unwind;
use object::write::{self, Object, SectionId, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf,
};
use rustc_hash::{FxHashMap, FxHashSet};

const UD2: [u8; 2] = [0x0f, 0x0b];

/// Returns the object, and the addresses of the branches that have become traps. The file is `known_as` its soname, the
/// path under which it was found, and its real path.
pub fn convert(image: &Image, names: &Names, known_as: &[Vec<u8>; 3]) -> Result<(Vec<u8>, Vec<u64>)> {
    let unwind = &Unwind::read(image)?;
    let code = &Code::decode(image, unwind)?;
    let tables = &Tables::find(image, code)?;
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    // These run before the lists, and after them, since the second list runs backwards.
    let ends = [(&b".init_array"[..], image.init), (b".fini_array", image.fini)].map(|(name, function)| {
        function.filter(|_| !names.is_plugin()).map(|function| (add_table(&mut object, name, vec![0; 8]), function))
    });
    let places = Places::new(&mut object, image, tables.ties_data, names.is_plugin())?;
    let copies = image.relocations.iter().filter(|(_, it)| it.kind == elf::R_X86_64_COPY && it.symbol != 0);
    let mut converter = Converter {
        image,
        names,
        code,
        tables,
        object,
        places,
        copies: copies.map(|(&address, it)| (address, it.symbol)).collect(),
        globals: FxHashMap::default(),
        locals: FxHashMap::default(),
        table_copies: FxHashMap::default(),
        taken_slots: FxHashSet::default(),
    };
    converter.define_symbols(&String::from_utf8_lossy(
        known_as[0].rsplit(|&byte| byte == b'/').next().unwrap_or_default(),
    ))?;
    converter.describe(known_as)?.write(&mut converter.object)?;
    converter.copy_tables()?;
    for function in code.functions.values() {
        function.operands.iter().try_for_each(|operand| converter.operand(function, operand))?;
    }
    image.relocations.iter().try_for_each(|(&address, relocation)| converter.pointer(address, relocation))?;
    unwind.distances.iter().try_for_each(|&field| converter.distance(field))?;
    for (section, function) in ends.into_iter().flatten() {
        let referent = converter.referent(function)?;
        converter.relocate((section, 0), elf::R_X86_64_64, referent)?;
    }
    for branch in &tables.unexplained {
        let (section, offset) = converter.field(branch.start, 2)?;
        let bytes = &mut converter.object.section_mut(section).data_mut()[offset as usize..]
            [..(branch.end - branch.start) as usize];
        bytes.fill(0x90);
        bytes[..2].copy_from_slice(&UD2);
    }
    Ok((converter.object.write()?, tables.unexplained.iter().map(|branch| branch.start).collect()))
}

struct Converter<'a> {
    image: &'a Image<'a>,
    names: &'a Names<'a>,
    code: &'a Code,
    tables: &'a Tables,
    object: Object<'static>,
    places: Places,
    /// Where a program has room for a library's variable, with that variable's symbol, in order.
    copies: Vec<(u64, usize)>,
    globals: FxHashMap<Vec<u8>, SymbolId>,
    /// The symbols made for IFUNCs and thread-local variables that have none, by type and value.
    locals: FxHashMap<(u8, u64), SymbolId>,
    /// The section that holds the copy of each jump table, by the table's address.
    table_copies: FxHashMap<u64, SectionId>,
    /// The slots of the global offset table whose addresses the code takes, and which must therefore be filled.
    taken_slots: FxHashSet<u64>,
}

impl<'a> Converter<'a> {
    fn add_symbol(
        &mut self,
        name: Vec<u8>,
        place: (SymbolSection, u64),
        size: u64,
        [binding, kind, visibility]: [u8; 3],
    ) -> SymbolId {
        let scope = if binding == elf::STB_LOCAL { SymbolScope::Compilation } else { SymbolScope::Dynamic };
        let flags = SymbolFlags::Elf { st_info: binding << 4 | kind, st_other: visibility };
        let (section, value) = place;
        self.object.add_symbol(write::Symbol {
            name,
            value,
            size,
            kind: SymbolKind::Data,
            scope,
            weak: false,
            section,
            flags,
        })
    }

    /// `label` names the functions that have no name of their own.
    fn define_symbols(&mut self, label: &str) -> Result<()> {
        let (image, mut named) = (self.image, FxHashSet::default());
        for symbol in image
            .symbols
            .iter()
            .filter(|symbol| is_offered(symbol) && !(image.entry.is_some() && is_start_file(symbol)))
        {
            let (place, value) = (self.place_of(symbol)?, symbol.value.unwrap_or_default());
            let traits = [symbol.binding, symbol.kind, symbol.visibility];
            for name in self.names.of_definition(symbol) {
                if !self.globals.contains_key(&name) {
                    let id = self.add_symbol(name.clone(), place, symbol.size, traits);
                    self.globals.insert(name, id);
                }
            }
            named.extend((symbol.kind == elf::STT_FUNC).then_some(value));
        }
        if let Some(entry) = image.entry.filter(|_| !self.globals.contains_key(&b"main"[..])) {
            let place = self.place_in_text(self.find_main(entry)?)?;
            self.add_symbol(b"main".into(), place, 0, [elf::STB_GLOBAL, elf::STT_FUNC, elf::STV_DEFAULT]);
        }
        for (&start, function) in self.code.functions.iter().filter(|(start, _)| !named.contains(start)) {
            let invented =
                || format!("{label}+{start:#x}{}", if function.is_entry { "" } else { ".cold" }).into_bytes();
            let name = image.local_names.get(&start).map_or_else(invented, |name| name.to_vec());
            let traits = [elf::STB_LOCAL, elf::STT_FUNC, elf::STV_DEFAULT];
            self.add_symbol(name, self.place_in_text(start)?, function.range.end - start, traits);
        }
        Ok(())
    }

    fn describe(&mut self, names: &'a [Vec<u8>; 3]) -> Result<Description<'a>> {
        let (image, mut entries) = (self.image, Vec::new());
        for symbol in image.symbols.iter().filter(|it| is_offered(it) && !it.is_absolute && it.kind != elf::STT_TLS) {
            // A pointer must equal the one that the library makes itself.
            let own = self.names.of_definition(symbol).last().and_then(|name| self.globals.get(&name));
            let (name, version, is_default) = (symbol.name, symbol.version, symbol.is_default);
            entries.extend(own.map(|&id| Entry { name, version, is_default, address: (id, 0) }));
        }
        let mut functions = |single: Option<u64>, kind| -> Result<Functions> {
            let list = image.sections.iter().find(|section| section.kind == kind).map(|section| -> Result<_> {
                let (id, _) = self.field(section.range.start, 1)?;
                Ok(((self.object.section_symbol(id), 0), section.data.len() as u64 / 8))
            });
            Ok(Functions { list: list.transpose()?, single: single.map(|address| self.referent(address)).transpose()? })
        };
        let lists = [functions(image.init, elf::SHT_INIT_ARRAY)?, functions(image.fini, elf::SHT_FINI_ARRAY)?];
        Ok(Description { names, needed: &image.needed, entries, deferred: self.names.is_plugin().then_some(lists) })
    }

    /// The module has start files of its own. A program's first function hands `main` to the C library as its last act.
    fn find_main(&self, entry: u64) -> Result<u64> {
        let operands = self.code.functions.get(&entry).map_or(&[][..], |start| &start.operands);
        let main = operands.iter().rfind(|operand| operand.kind == Use::Address).map(|operand| operand.destination);
        let starts_library = self.image.symbols.iter().any(|symbol| symbol.name == b"__libc_start_main");
        let unusual = || Problem::Unsupported("it does not start as C programs do".to_owned());
        main.filter(|main| starts_library && self.code.functions.contains_key(main)).ok_or_else(unusual)
    }

    fn place_in_text(&self, address: u64) -> Result<(SymbolSection, u64)> {
        self.field(address, 0).map(|(section, offset)| (SymbolSection::Section(section), offset))
    }

    fn place_of(&mut self, symbol: &Symbol) -> Result<(SymbolSection, u64)> {
        let value = symbol.value.unwrap_or_default();
        if symbol.is_absolute {
            return Ok((SymbolSection::Absolute, value));
        }
        if symbol.kind == elf::STT_TLS {
            return self.place_in_thread(value);
        }
        let (section, offset) = self.place(value)?;
        Ok((SymbolSection::Section(section), offset as u64))
    }

    fn place_in_thread(&self, offset: u64) -> Result<(SymbolSection, u64)> {
        let block = self.places.thread_local.as_ref().zip(self.image.thread_local.as_ref());
        let (region, block) =
            block.ok_or_else(|| Problem::damaged("it has thread-local variables and no room for them"))?;
        Ok((SymbolSection::Section(region.id), offset.wrapping_add(block.range.start - region.range.start)))
    }

    fn field(&self, address: u64, size: u64) -> Result<(SectionId, u64)> {
        self.places.field(address, size).ok_or_else(|| Problem::damaged("an address lies outside its sections"))
    }

    /// The section and offset of an address.
    fn place(&self, address: u64) -> Result<(SectionId, i64)> {
        let is_in_text = self.image.is_code(address)
            || (self.image.is_code(address.wrapping_sub(1)) && self.image.section_at(address).is_none());
        match &self.places.text {
            Some(text) if is_in_text => Ok((text.id, (address - text.range.start) as i64)),
            _ => self.places.datum(address).ok_or_else(|| Problem::damaged("it refers to data and has none")),
        }
    }

    /// What an address that the program takes stands for.
    fn referent(&mut self, address: u64) -> Result<Referent> {
        if let Some(slot) = slot_of_stub(self.image, address) {
            return self.contents(slot);
        }
        let copy = self.copies[..self.copies.partition_point(|&(start, _)| start <= address)].last();
        if let Some(&(start, index)) = copy.filter(|&&(start, index)| address - start < self.image.symbols[index].size)
        {
            return Ok((self.global(index)?, (address - start) as i64));
        }
        if address == 0 && self.image.section_at(0).is_none() {
            return Ok((self.undefined(b"__ehdr_start".into(), elf::STB_GLOBAL, elf::STT_NOTYPE), 0));
        }
        let (section, offset) = self.place(address)?;
        Ok((self.object.section_symbol(section), offset))
    }

    fn undefined(&mut self, name: Vec<u8>, binding: u8, kind: u8) -> SymbolId {
        if let Some(&id) = self.globals.get(&name) {
            return id;
        }
        let id = self.add_symbol(name.clone(), (SymbolSection::Undefined, 0), 0, [binding, kind, elf::STV_DEFAULT]);
        self.globals.insert(name, id);
        id
    }

    /// The symbol for a reference to one of the dynamic symbols.
    fn global(&mut self, index: usize) -> Result<SymbolId> {
        let symbol = self.image.symbols.get(index).ok_or_else(|| Problem::damaged("a relocation has no symbol"))?;
        if symbol.value.is_some() && symbol.binding == elf::STB_LOCAL {
            let place = self.place_of(symbol)?;
            return Ok(self.local(symbol.kind, symbol.value.unwrap_or_default(), place));
        }
        // All of a shared C library is there, so a weak reference to it must take the archive's member.
        let is_weak = symbol.binding == elf::STB_WEAK && !is_from_system(symbol);
        let kind = if symbol.kind == elf::STT_TLS { elf::STT_TLS } else { elf::STT_NOTYPE };
        Ok(self.undefined(self.names.of_reference(symbol), if is_weak { elf::STB_WEAK } else { elf::STB_GLOBAL }, kind))
    }

    fn local(&mut self, kind: u8, value: u64, place: (SymbolSection, u64)) -> SymbolId {
        if let Some(&id) = self.locals.get(&(kind, value)) {
            return id;
        }
        let kind_of_symbol = if kind == elf::STT_SECTION { elf::STT_NOTYPE } else { kind };
        let id = self.add_symbol(
            format!(".L{kind}.{value:x}").into(),
            place,
            0,
            [elf::STB_LOCAL, kind_of_symbol, elf::STV_DEFAULT],
        );
        self.locals.insert((kind, value), id);
        id
    }

    /// The address that the dynamic linker would store at `slot`.
    fn contents(&mut self, slot: u64) -> Result<Referent> {
        use elf::{R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
        let relocation =
            self.image.relocations.get(&slot).ok_or_else(|| Problem::damaged("a stub jumps through nothing"))?;
        match *relocation {
            Relocation { kind: R_X86_64_64, symbol, addend } => Ok((self.global(symbol)?, addend)),
            Relocation { kind: R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT, symbol, .. } => Ok((self.global(symbol)?, 0)),
            Relocation { kind: R_X86_64_IRELATIVE, addend, .. } => {
                Ok((self.local(elf::STT_GNU_IFUNC, addend as u64, self.place_in_text(addend as u64)?), 0))
            }
            // A stub could lead back to its own slot.
            Relocation { kind: R_X86_64_RELATIVE, addend, .. } if !self.leads_to_relative_slot(addend as u64) => {
                self.referent(addend as u64)
            }
            Relocation { kind, .. } => {
                Err(Problem::Unsupported(format!("it has a dynamic relocation of type {kind} at {slot:#x}")))
            }
        }
    }

    fn leads_to_relative_slot(&self, address: u64) -> bool {
        let relocation = slot_of_stub(self.image, address).and_then(|slot| self.image.relocations.get(&slot));
        relocation.is_some_and(|relocation| relocation.kind == elf::R_X86_64_RELATIVE)
    }

    /// The variable that a thread-local relocation means. One with no symbol is at `offset` in the file's own block.
    fn thread_variable(&mut self, symbol: usize, offset: i64) -> Result<SymbolId> {
        if symbol != 0 {
            return self.global(symbol);
        }
        Ok(self.local(elf::STT_TLS, offset as u64, self.place_in_thread(offset as u64)?))
    }

    fn relocate(&mut self, (section, offset): (SectionId, u64), r_type: u32, (symbol, addend): Referent) -> Result<()> {
        let flags = RelocationFlags::Elf { r_type };
        Ok(self.object.add_relocation(section, write::Relocation { offset, symbol, addend, flags })?)
    }

    fn copy_tables(&mut self) -> Result<()> {
        for (&start, table) in &self.tables.tables {
            let section = self.object.add_section(Vec::new(), b".rodata.table".into(), SectionKind::ReadOnlyData);
            self.object.set_section_data(section, vec![0; 4 * table.cases.len()], 4);
            self.table_copies.insert(start, section);
            for (offset, &case) in (0..).step_by(4).zip(&table.cases) {
                let (text, place) = self.field(case, 0)?;
                let referent = (self.object.section_symbol(text), (place + offset) as i64);
                self.relocate((section, offset), elf::R_X86_64_PC32, referent)?;
            }
        }
        Ok(())
    }

    fn operand(&mut self, function: &Function, operand: &Operand) -> Result<()> {
        let &Operand { field, end, destination, kind } = operand;
        let image = self.image;
        let (r_type, (symbol, addend)) = match kind {
            _ if image.is_code(destination) || (kind == Use::Jump && destination == function.range.end) => {
                return Ok(());
            }
            Use::Call | Use::Jump => match slot_of_stub(image, destination).filter(|_| end - field == 4) {
                Some(slot) => (elf::R_X86_64_PLT32, self.contents(slot)?),
                // This is what a link makes of a call to a weak function that is hidden and undefined.
                None if destination == 0 && end - field == 4 => (
                    elf::R_X86_64_PLT32,
                    (self.undefined(b"__halite_absent".into(), elf::STB_WEAK, elf::STT_NOTYPE), 0),
                ),
                None => return Err(Problem::in_code(field, "branches out of the code")),
            },
            _ if let Some(start) = self.tables.meant_by(function, destination, kind) => (
                elf::R_X86_64_PC32,
                (self.object.section_symbol(self.table_copies[&start]), (destination - start) as i64),
            ),
            _ if image.section_at(destination).is_some_and(|it| it.name.starts_with(b".got")) => {
                self.through_slot(function, operand)?
            }
            _ => (elf::R_X86_64_PC32, self.referent(destination)?),
        };
        self.relocate(self.field(field, 4)?, r_type, (symbol, addend.wrapping_sub((end - field) as i64)))
    }

    /// The relocation that a compiler gave an operand which now points into the global offset table.
    fn through_slot(&mut self, function: &Function, operand: &Operand) -> Result<(u32, Referent)> {
        let (image, slot) = (self.image, operand.destination);
        let Some(&Relocation { kind, symbol, addend }) = image.relocations.get(&slot) else {
            if operand.kind == Use::Address
                && image
                    .section_named(b".got.plt")
                    .or(image.section_named(b".got"))
                    .is_some_and(|it| it.range.start == slot)
            {
                return Err(Problem::in_code(
                    operand.field,
                    "counts from the global offset table, as in the larger code models",
                ));
            }
            return Ok((elf::R_X86_64_PC32, self.referent(slot)?));
        };
        Ok(match (kind, operand.kind) {
            (elf::R_X86_64_TPOFF64, Use::Access) if symbol == 0 || addend == 0 => {
                (elf::R_X86_64_GOTTPOFF, (self.thread_variable(symbol, addend)?, 0))
            }
            // The local-dynamic model asks for the variable at offset zero, and adds to that.
            (elf::R_X86_64_DTPMOD64, Use::Address) => {
                let offset = image.read(slot + 8).map_or(0, i64::from_le_bytes);
                (elf::R_X86_64_TLSGD, (self.thread_variable(symbol, offset)?, 0))
            }
            (elf::R_X86_64_TLSDESC, Use::Address) if function.descriptor_calls.binary_search(&operand.end).is_ok() => {
                let variable = (self.thread_variable(symbol, addend)?, 0);
                self.relocate(self.field(operand.end, 2)?, elf::R_X86_64_TLSDESC_CALL, variable)?;
                (elf::R_X86_64_GOTPC32_TLSDESC, variable)
            }
            (elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_IRELATIVE, Use::Access) => {
                (elf::R_X86_64_GOTPCREL, self.contents(slot)?)
            }
            _ if is_thread_local(kind) => {
                return Err(Problem::in_code(operand.field, "reaches a thread-local variable in an unusual way"));
            }
            _ => {
                self.taken_slots.insert(slot);
                (elf::R_X86_64_PC32, self.referent(slot)?)
            }
        })
    }

    /// Turns a dynamic relocation into an ordinary one, unless it only served stubs and operands that no longer need it.
    fn pointer(&mut self, address: u64, relocation: &Relocation) -> Result<()> {
        let is_slot = self.image.section_at(address).is_some_and(|section| section.name.starts_with(b".got"));
        if relocation.kind == elf::R_X86_64_COPY || (is_slot && !self.taken_slots.contains(&address)) {
            return Ok(());
        }
        let thread_local = self.places.thread_local.as_ref().filter(|_| self.image.section_at(address).is_none());
        let field = match thread_local.filter(|it| it.range.start <= address && address + 8 <= it.range.end) {
            Some(region) => (region.id, address - region.range.start),
            None => self.field(address, 8)?,
        };
        let referent = self.contents(address)?;
        self.relocate(field, elf::R_X86_64_64, referent)
    }

    /// Relocates a field of the unwind data.
    fn distance(&mut self, field: u64) -> Result<()> {
        let destination = self.image.follow(field, field).unwrap_or_default();
        let referent = match self.image.section_at(destination) {
            Some(section) if section.name == b".gcc_except_table" => {
                let (section, offset) = self.field(destination, 1)?;
                (self.object.section_symbol(section), offset as i64)
            }
            _ => self.referent(destination)?,
        };
        self.relocate(self.field(field, 4)?, elf::R_X86_64_PC32, referent)
    }
}

fn is_thread_local(kind: u32) -> bool {
    matches!(kind, elf::R_X86_64_TPOFF64 | elf::R_X86_64_DTPMOD64 | elf::R_X86_64_DTPOFF64 | elf::R_X86_64_TLSDESC)
}

/// Whether a program's symbol came from a start file, of which the module has its own.
fn is_start_file(symbol: &Symbol) -> bool {
    matches!(symbol.name, b"_start" | b"_IO_stdin_used")
}
