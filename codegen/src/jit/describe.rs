//! What backtraces, debuggers and profilers are told of an addition.

use super::link::{Layout, Output, Role};
use halite_assembler::TRAP_SECTION;
use halite_assembler::elf::{Home, Object, Section, Symbol};
use object::{LittleEndian as LE, elf, pod};
use std::ops::Range;

/// A name, and the addresses of its code.
type Function = (Box<[u8]>, Range<u64>);

/// The parts of an addition that explain it. Most are never asked for, so the file is made on demand.
pub struct Description {
    code: Range<u64>,
    functions: Box<[Function]>,
    sections: Box<[Output]>,
}

impl Description {
    pub fn new(object: &Object, layout: Layout) -> Self {
        let is_function = |symbol: &Symbol| match symbol.home {
            Home::Section(section) => object[section].is_code() && symbol.kind != elf::STT_SECTION && symbol.size != 0,
            _ => false,
        };
        let functions = object.each_symbol().filter(|(_, symbol)| is_function(symbol)).map(|(id, symbol)| {
            let start = layout.address(object, id);
            (symbol.name[..].into(), start..start.saturating_add(symbol.size))
        });
        let (functions, code) = (functions.collect(), &layout.outputs[0]);
        let code = code.address..code.address + code.size;
        let sections = layout.outputs.into_iter().filter(|output| name_of(&output.role).is_some());
        Self { code, functions, sections: sections.collect() }
    }

    /// The name of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<&[u8]> {
        self.functions.iter().find(|(_, code)| code.contains(&address)).map(|(name, _)| &**name)
    }

    /// An ELF executable with the symbols and those sections, and no code.
    pub fn file(&self) -> Vec<u8> {
        let mut object = Object::default();
        let text = Section::named(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, 1);
        let zeroed = self.code.end - self.code.start;
        let home = Home::Section(object.add_section(Section { kind: elf::SHT_NOBITS, zeroed, ..text }));
        for output in &self.sections {
            let empty = Section::new(name_of(&output.role).unwrap_or_default(), 0, 1);
            object.add_section(Section { data: output.bytes[..].into(), ..empty });
        }
        for (name, code) in &self.functions {
            let (value, size) = (code.start, code.end - code.start);
            object.add_symbol(Symbol { kind: elf::STT_FUNC, home, value, size, ..Symbol::named(name) });
        }
        let addresses = [self.code.start].into_iter().chain(self.sections.iter().map(|output| output.address));
        object.write().map(|file| into_executable(file, addresses)).unwrap_or_default()
    }
}

fn name_of(role: &Role) -> Option<&[u8]> {
    match role {
        Role::Frames => Some(b".eh_frame"),
        Role::Traps => Some(TRAP_SECTION.as_bytes()),
        Role::Debug(name) => Some(name),
        _ => None,
    }
}

/// Gives the first sections of a relocatable `file` these addresses.
fn into_executable(mut file: Vec<u8>, addresses: impl Iterator<Item = u64>) -> Vec<u8> {
    let (header, _) = pod::from_bytes_mut::<elf::FileHeader64<LE>>(&mut file).expect("the file has a header");
    header.e_type.set(LE, elf::ET_EXEC);
    let table = header.e_shoff.get(LE) as usize;
    let sections = pod::slice_from_all_bytes_mut::<elf::SectionHeader64<LE>>(&mut file[table..]);
    for (section, address) in sections.expect("the table ends the file")[1..].iter_mut().zip(addresses) {
        section.sh_addr.set(LE, address);
    }
    file
}
