//! Sandboxes a run of functions as an object of its own, so that runs can go to different cores.
//!
//! A batch is an ordinary object, as a C compiler might have made it. The rewriter takes it from there, and its address
//! maps carry Cranelift's metadata across.

use crate::frames::{self, Frame};
use crate::function::Function;
use crate::relocation::Entity;
use crate::separate::POOL_ALIGN;
use crate::symbols::Symbols;
use crate::{FunctionInfo, ObjectModule, Result};
use cranelift_codegen::FinalizedMachExceptionHandler as Handler;
use cranelift_module::FuncId;
use halite_assembler::TRAP_SECTION;
use halite_assembler::elf::{Home, Object, Relocation, Section, SectionId, Symbol, SymbolId};
use object::elf;
use rustc_hash::FxHashMap;

/// The section that lists exception handlers for the guest. `docs/backend.md` gives the records.
pub const HANDLER_SECTION: &str = "halite_handlers";
/// `mov $8,%al; jmp`: a variadic function reads from `%al` how many vector registers may hold arguments.
const VARIADIC_STUB: [u8; 7] = [0xb0, 8, 0xe9, 0, 0, 0, 0];

/// What every batch reads.
#[derive(Clone, Copy)]
pub struct Whole<'a, 'm> {
    pub module: &'m ObjectModule,
    pub symbols: &'a Symbols<'m>,
    /// By symbol: whether data or another batch refers to it.
    pub is_shared: &'a [bool],
}

/// A sandboxed batch.
pub struct Part<'m> {
    pub object: Object<'m>,
    /// For each symbol of the module that the batch has, its id in `object`.
    pub symbols: FxHashMap<SymbolId, SymbolId>,
    pub infos: Vec<(FuncId, FunctionInfo)>,
}

/// A code section, and the sections that go with it once they are needed.
#[derive(Clone, Copy)]
struct Sections {
    text: SectionId,
    pool: Option<SectionId>,
    handlers: Option<SectionId>,
}

struct Batch<'a, 'm> {
    whole: Whole<'a, 'm>,
    object: Object<'m>,
    symbols: FxHashMap<SymbolId, SymbolId>,
    /// The sections of the functions that have none of their own.
    common: Option<Sections>,
    traps: Section<'static>,
    frames: Vec<Frame<'m>>,
    /// Pointers to the places that have symbols, which make the rewriter treat them as indirect targets.
    places: Vec<SymbolId>,
    /// The stub for each function that may be variadic.
    stubs: FxHashMap<SymbolId, SymbolId>,
}

pub fn sandbox<'m>(whole: Whole<'_, 'm>, functions: &'m [(FuncId, Function)]) -> Result<Part<'m>> {
    let mut batch = Batch {
        whole,
        object: Object::default(),
        symbols: FxHashMap::default(),
        common: None,
        traps: Section::new(TRAP_SECTION, 0, 1),
        frames: Vec::new(),
        places: Vec::new(),
        stubs: FxHashMap::default(),
    };
    let origins: Vec<_> = functions.iter().map(|(id, function)| batch.add(*id, function)).collect();
    let Batch { mut object, symbols, traps, frames, places, .. } = batch;
    if !traps.data.is_empty() {
        object.add_section(traps);
    }
    if !frames.is_empty() {
        object.add_section(frames::section(&frames));
    }
    let pointers = (!places.is_empty()).then(|| {
        let mut section = Section::new(".rodata", elf::SHF_ALLOC, 4);
        places.iter().for_each(|&place| push_address(&mut section, place, 0));
        object.add_section(section)
    });

    let halite_rewriter::Sandboxed { mut object, maps, .. } = halite_rewriter::rewrite(object, &Default::default())?;
    if let Some(pointers) = pointers {
        object[pointers] = Section::default();
    }
    let maps: FxHashMap<_, _> = maps.iter().map(|(section, map)| (*section, map)).collect();
    let infos = functions.iter().zip(origins).map(|((id, function), (section, origin))| {
        let mut info = function.info.clone();
        if let Some(map) = maps.get(&section) {
            let first = map.start(origin);
            let (start, end) = (|old| map.start(origin + u64::from(old)), |old| map.end(origin + u64::from(old)));
            info.translate(|old| start(old) - first, |old| end(old).saturating_sub(first));
        }
        (*id, info)
    });
    Ok(Part { infos: infos.collect(), object, symbols })
}

impl<'m> Batch<'_, 'm> {
    /// Adds a function, and returns its section and offset.
    fn add(&mut self, id: FuncId, function: &'m Function) -> (SectionId, u64) {
        let is_alone = self.whole.module.settings.per_function_section || function.needs_own_section();
        let mut sections = self.common.filter(|_| !is_alone).unwrap_or_else(|| self.new_sections());
        let text = sections.text;
        let origin = self.object[text].data.len() as u64;
        let first_relocation = self.object[text].relocations.len();
        self.object[text].data.to_mut().extend(&function.code);
        if is_alone {
            self.object[text].align = function.align;
        }

        self.define(Entity::Function(id), text, origin, function.code.len());
        for &offset in self.whole.symbols.places.get(&id).into_iter().flatten() {
            let place = self.define(Entity::Place(id, offset), text, origin + u64::from(offset), 0);
            self.places.push(place);
        }
        self.add_relocations(function, text, origin);
        self.add_pool(function, &mut sections, origin);
        self.object[text].relocations[first_relocation..].sort_by_key(|relocation| relocation.offset);
        self.add_handlers(function, &mut sections, origin);
        self.add_traps(function, text, origin);
        if let Some(info) = &function.unwind {
            let section = self.object.section_symbol(text);
            self.frames.push(Frame { info, section, offset: origin, size: function.code.len() as u32 });
        }
        if !is_alone {
            self.common = Some(sections);
        }
        (text, origin)
    }

    fn new_sections(&mut self) -> Sections {
        let text = self.object.add_section(Section::new(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, 1));
        Sections { text, pool: None, handlers: None }
    }

    /// The batch's copy of a symbol of the module, which is undefined until [`Batch::define`] says otherwise.
    fn symbol(&mut self, entity: Entity) -> SymbolId {
        let id = self.whole.symbols.id(entity);
        *self.symbols.entry(id).or_insert_with(|| {
            let symbol = self.whole.symbols.list[id.0 as usize].clone();
            let binding = if symbol.is_local() { elf::STB_GLOBAL } else { symbol.binding };
            self.object.add_symbol(Symbol { binding, ..symbol })
        })
    }

    fn define(&mut self, entity: Entity, section: SectionId, value: u64, size: usize) -> SymbolId {
        let id = self.symbol(entity);
        let symbol = &mut self.object[id];
        (symbol.home, symbol.value, symbol.size) = (Home::Section(section), value, size as u64);
        // The rewriter takes a local function to have no callers but those that it sees.
        let index = self.whole.symbols.id(entity).0 as usize;
        if !self.whole.is_shared[index] || matches!(entity, Entity::Place(..)) {
            symbol.binding = self.whole.symbols.list[index].binding;
        }
        id
    }

    fn add_relocations(&mut self, function: &Function, text: SectionId, origin: u64) {
        for relocation in &function.relocations {
            let is_branch = function.is_branch(relocation);
            let mut symbol = self.symbol(relocation.target);
            if is_branch && function.passes_vectors_to(relocation.target) && self.object[symbol].kind != elf::STT_FUNC {
                symbol = self.variadic_stub(symbol);
            }
            let kind = if is_branch { elf::R_X86_64_PLT32 } else { relocation.kind };
            let offset = origin + u64::from(relocation.offset);
            self.object[text].relocations.push(Relocation { offset, kind, symbol, addend: relocation.addend });
        }
    }

    /// Cranelift knows nothing of variadic functions, and leaves in `%al` whatever was there.
    fn variadic_stub(&mut self, callee: SymbolId) -> SymbolId {
        if let Some(&stub) = self.stubs.get(&callee) {
            return stub;
        }
        let text = self.new_sections().text;
        self.object[text].data = VARIADIC_STUB[..].into();
        self.object[text].relocations.push(Relocation {
            offset: 3,
            kind: elf::R_X86_64_PLT32,
            symbol: callee,
            addend: -4,
        });
        let stub = self.object.add_symbol(Symbol {
            binding: elf::STB_LOCAL,
            kind: elf::STT_FUNC,
            home: Home::Section(text),
            size: VARIADIC_STUB.len() as u64,
            ..Symbol::undefined([&*self.object[callee].name, b".variadic"].concat())
        });
        self.stubs.insert(callee, stub);
        stub
    }

    fn add_pool(&mut self, function: &Function, sections: &mut Sections, origin: u64) {
        if function.pool.bytes.is_empty() {
            return;
        }
        let new_section = || self.object.add_section(Section::new(".rodata", elf::SHF_ALLOC, POOL_ALIGN as u64));
        let pool = *sections.pool.get_or_insert_with(new_section);
        let (code_symbol, pool_symbol) = (self.object.section_symbol(sections.text), self.object.section_symbol(pool));

        let bytes = self.object[pool].data.to_mut();
        let start = bytes.len().next_multiple_of(POOL_ALIGN);
        bytes.resize(start, 0);
        bytes.extend(&function.pool.bytes);
        self.object[pool].relocations.extend(function.pool.entries.iter().map(|&(entry, target)| Relocation {
            offset: start as u64 + u64::from(entry),
            kind: elf::R_X86_64_32,
            symbol: code_symbol,
            addend: origin as i64 + i64::from(target),
        }));
        self.object[sections.text].relocations.extend(function.pool.uses.iter().map(|field| Relocation {
            offset: origin + u64::from(field.offset),
            kind: field.kind,
            symbol: pool_symbol,
            addend: start as i64 + field.addend,
        }));
    }

    fn add_handlers(&mut self, function: &Function, sections: &mut Sections, origin: u64) {
        for site in &function.info.call_sites {
            let new_section = || self.object.add_section(Section::new(HANDLER_SECTION, elf::SHF_ALLOC, 4));
            let table = *sections.handlers.get_or_insert_with(new_section);
            let code = self.object.section_symbol(sections.text);
            let table = &mut self.object[table];
            for handler in &site.handlers {
                let (tag, offset) = match *handler {
                    Handler::Tag(tag, offset) => (tag.as_u32(), offset),
                    Handler::Default(offset) => (u32::MAX, offset),
                    Handler::Context(_) => continue,
                };
                push_address(table, code, origin + u64::from(site.return_address));
                push_address(table, code, origin + u64::from(offset));
                table.data.to_mut().extend([site.frame_offset, tag].map(u32::to_le_bytes).as_flattened());
            }
        }
    }

    fn add_traps(&mut self, function: &Function, text: SectionId, origin: u64) {
        for run in function.info.traps.chunk_by(|first, second| first.code == second.code) {
            let (code, name) = (run[0].code.as_raw().get(), run[0].code.to_string());
            let section = self.object.section_symbol(text);
            for trap in run {
                let location = (!trap.location.is_default()).then(|| trap.location.bits());
                self.traps.add_trap(section, origin as u32 + trap.offset, location, code, &name);
            }
        }
    }
}

/// Appends a field that holds a 32-bit address.
fn push_address(section: &mut Section, symbol: SymbolId, addend: u64) {
    let offset = section.data.len() as u64;
    section.relocations.push(Relocation { offset, kind: elf::R_X86_64_32, symbol, addend: addend as i64 });
    section.data.to_mut().extend([0; 4]);
}
