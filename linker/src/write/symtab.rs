//! Builds the module's symbol table, for debuggers, profilers and backtraces.

use crate::layout::Layout;
use crate::plan::sections::Table;
use crate::plan::shortcuts::CHECK_SIZE;
use crate::resolve::symbols::{Meaning, Place, Strength, own_meaning};
use crate::write::fields::Fields;
use halite_verifier::layout::BUNDLE_SIZE;
use object::elf;

pub struct SymbolTable {
    pub symbols: Vec<Symbol>,
    pub strings: Vec<u8>,
    pub first_global: usize,
}

/// A symbol's section index, value, size and type.
#[derive(Default)]
struct Entry(u16, u64, u64, u8);

#[derive(Default)]
pub struct Symbol {
    name: u32,
    binding: u8,
    entry: Entry,
}

impl SymbolTable {
    pub fn new(layout: &Layout) -> Self {
        let program = layout.plan.program;
        let expected = program.symbols.globals.len() + 8;
        let (symbols, strings) = (Vec::with_capacity(expected), Vec::with_capacity(16 * expected));
        let mut table = Self { symbols, strings, first_global: 0 };
        table.push(&[], elf::STB_LOCAL, Entry::default());
        table.add_generated(layout);
        for (number, object) in program.objects.iter().enumerate().filter(|_| !program.options.discard_locals) {
            for (index, symbol) in object.each_symbol() {
                if !symbol.is_local() || symbol.kind == elf::STT_SECTION {
                    continue;
                }
                let (name, meaning) = (object.symbol_name(index), own_meaning(object, number, index));
                let is_placed = matches!(meaning.place, Place::Section { .. }) || meaning.kind == elf::STT_FILE;
                if is_placed && !name.is_empty() && !name.starts_with(b".L") {
                    table.add(layout, name, elf::STB_LOCAL, meaning);
                }
            }
        }
        table.first_global = table.symbols.len();
        for global in &program.symbols.globals {
            let binding = if global.strength == Strength::Weak { elf::STB_WEAK } else { elf::STB_GLOBAL };
            table.add(layout, global.name, binding, global.meaning);
        }
        table
    }

    /// Names the code that no object has a symbol for.
    fn add_generated(&mut self, layout: &Layout) {
        let plan = layout.plan;
        let trap = layout.table(Table::Trap);
        let entry = Entry(trap.section as u16 + 1, trap.address, BUNDLE_SIZE.into(), elf::STT_FUNC);
        self.push(&[b"__halite_undefined_weak_function"], elf::STB_LOCAL, entry);
        if plan.translates {
            let entry = Entry(trap.section as u16 + 1, layout.miss(), BUNDLE_SIZE.into(), elf::STT_FUNC);
            self.push(&[b"__halite_no_code_at_original_address"], elf::STB_LOCAL, entry);
        }
        let Some(stub) = &plan.stub else { return };
        let stubs = layout.table(Table::IfuncStubs);
        // Of several aliases, the shortest is the one that people know.
        let mut names: Vec<Option<&[u8]>> = vec![None; plan.needs.ifuncs.len()];
        for global in plan.program.symbols.globals.iter().filter(|global| global.meaning.kind == elf::STT_GNU_IFUNC) {
            if let Some(number) = plan.needs.ifuncs.get_index_of(&global.meaning.place)
                && names[number].is_none_or(|name| global.name.len() < name.len())
            {
                names[number] = Some(global.name);
            }
        }
        for (number, name) in names.into_iter().enumerate() {
            let name = name.unwrap_or(b"ifunc");
            let entry = Entry(stubs.section as u16 + 1, layout.stub(number), stub.size(), elf::STT_FUNC);
            self.push(&[name, b"@plt"], elf::STB_LOCAL, entry);
            if let Some(version) = plan.shortcuts.versions[number].and_then(|version| layout.position(version)) {
                let size = CHECK_SIZE as u64;
                let entry = Entry(version.section as u16 + 1, version.address - size, size, elf::STT_FUNC);
                self.push(&[name, b"@check"], elf::STB_LOCAL, entry);
            }
        }
    }

    fn add(&mut self, layout: &Layout, name: &[u8], binding: u8, meaning: Meaning) {
        let Some(mut value) = layout.place_address(meaning.place) else {
            return;
        };
        if meaning.kind == elf::STT_TLS {
            value = value.wrapping_sub(layout.writable.address);
        }
        let section = layout.position(meaning.place).map_or(elf::SHN_ABS, |position| position.section as u16 + 1);
        self.push(&[name], binding, Entry(section, value, meaning.size, meaning.kind));
    }

    pub fn write(&self, fields: &mut Fields) {
        for &Symbol { name, binding, entry: Entry(section, value, size, kind) } in &self.symbols {
            let info_and_visibility = [binding << 4 | kind, elf::STV_DEFAULT];
            if fields.is_64_bit() {
                fields.u32(name).bytes(&info_and_visibility).u16(section).word(value).word(size);
            } else {
                fields.u32(name).word(value).word(size).bytes(&info_and_visibility).u16(section);
            }
        }
    }

    fn push(&mut self, name: &[&[u8]], binding: u8, entry: Entry) {
        self.symbols.push(Symbol { name: self.strings.len() as u32, binding, entry });
        name.iter().for_each(|part| self.strings.extend_from_slice(part));
        self.strings.push(0);
    }
}
