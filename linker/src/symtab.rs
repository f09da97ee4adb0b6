//! Builds the module's symbol table, for debuggers, profilers and backtraces.

use crate::elf::{LE, RawSymbol};
use crate::layout::Layout;
use crate::sections::Table;
use crate::symbols::{Place, Strength, Target, own_target};
use halite_verifier::layout::BUNDLE_SIZE;
use object::read::elf::Sym;
use object::{U16, U32, U64, elf};

pub struct SymbolTable {
    pub symbols: Vec<RawSymbol>,
    pub strings: Vec<u8>,
    pub first_global: usize,
}

/// A symbol's section index, value, size and type.
struct Entry(u16, u64, u64, u8);

impl SymbolTable {
    pub fn new(layout: &Layout) -> Self {
        let program = layout.plan.program;
        let mut table = Self { symbols: vec![RawSymbol::default()], strings: vec![0], first_global: 0 };
        table.add_generated(layout);
        for (number, object) in program.objects.iter().enumerate() {
            for (index, symbol) in object.symbols().iter().enumerate() {
                if !symbol.is_local() || symbol.st_type() == elf::STT_SECTION {
                    continue;
                }
                let (name, target) = (object.symbol_name(index), own_target(object, number, index));
                let is_placed = matches!(target.place, Place::Section { .. }) || target.kind == elf::STT_FILE;
                if is_placed && !name.is_empty() && !name.starts_with(b".L") {
                    table.add(layout, name, elf::STB_LOCAL, target);
                }
            }
        }
        table.first_global = table.symbols.len();
        for global in &program.symbols.globals {
            let binding = if global.strength == Strength::Weak { elf::STB_WEAK } else { elf::STB_GLOBAL };
            table.add(layout, global.name, binding, global.target);
        }
        table
    }

    /// Names the code that no object has a symbol for.
    fn add_generated(&mut self, layout: &Layout) {
        let plan = layout.plan;
        let trap = layout.table(Table::Trap);
        let entry = Entry(trap.section as u16 + 1, trap.address, BUNDLE_SIZE.into(), elf::STT_FUNC);
        self.push(&[b"__halite_undefined_weak_function"], elf::STB_LOCAL, entry);
        let Some(stub) = &plan.stub else { return };
        let stubs = layout.table(Table::IfuncStubs);
        // Of several aliases, the shortest is the one that people know.
        let mut names: Vec<Option<&[u8]>> = vec![None; plan.needs.ifuncs.len()];
        for global in plan.program.symbols.globals.iter().filter(|global| global.target.kind == elf::STT_GNU_IFUNC) {
            if let Some(number) = plan.needs.ifuncs.get_index_of(&global.target.place)
                && names[number].is_none_or(|name| global.name.len() < name.len())
            {
                names[number] = Some(global.name);
            }
        }
        for (number, name) in names.into_iter().enumerate() {
            let address = stubs.address + number as u64 * stub.size();
            let entry = Entry(stubs.section as u16 + 1, address, stub.size(), elf::STT_FUNC);
            self.push(&[name.unwrap_or(b"ifunc"), b"@plt"], elf::STB_LOCAL, entry);
        }
    }

    fn add(&mut self, layout: &Layout, name: &[u8], binding: u8, target: Target) {
        let Some(mut value) = layout.place_address(target.place) else {
            return;
        };
        if target.kind == elf::STT_TLS {
            value = value.wrapping_sub(layout.writable.address);
        }
        let section = layout.position(target.place).map_or(elf::SHN_ABS, |position| position.section as u16 + 1);
        self.push(&[name], binding, Entry(section, value, target.size, target.kind));
    }

    fn push(&mut self, name: &[&[u8]], binding: u8, Entry(section, value, size, kind): Entry) {
        self.symbols.push(RawSymbol {
            st_name: U32::new(LE, self.strings.len() as u32),
            st_info: binding << 4 | kind,
            st_other: elf::STV_DEFAULT,
            st_shndx: U16::new(LE, section),
            st_value: U64::new(LE, value),
            st_size: U64::new(LE, size),
        });
        name.iter().for_each(|part| self.strings.extend_from_slice(part));
        self.strings.push(0);
    }
}
