//! Sandboxes a run of compiled functions as an object of its own, so that runs can go to different cores.

use crate::decode::{Arrival, Listing};
use crate::function::{Facts, Function};
use crate::lift::{Lifter, POOL_ALIGN};
use crate::part::{Names, Part};
use crate::relocation::Entity;
use crate::{FunctionInfo, ObjectModule, Result, frames};
use cranelift_codegen::FinalizedMachExceptionHandler as Handler;
use cranelift_module::FuncId;
use halite_assembler::elf::{Home, Section, SectionId, SymbolId};
use halite_assembler::{Assembled, Assembler, TRAP_SECTION, Target};
use halite_verifier::layout::BUNDLE_SIZE;
use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use object::elf;

/// The section that lists exception handlers for the guest. `docs/backend.md` gives the records.
pub const HANDLER_SECTION: &str = "halite_handlers";

pub struct Batch<'a, 'm> {
    pub module: &'m ObjectModule,
    pub assembler: Assembler<'m>,
    names: Names<'a, 'm>,
}

/// The data sections that go with a code section, once they are needed.
#[derive(Default)]
pub struct Sections {
    pool: Option<SectionId>,
    handlers: Option<SectionId>,
}

impl Sections {
    /// The section for constants and jump tables.
    pub fn pool(&mut self, assembler: &mut Assembler) -> SectionId {
        let section = || Section::named(".rodata", elf::SHF_ALLOC, POOL_ALIGN as u64);
        *self.pool.get_or_insert_with(|| assembler.object().add_section(section()))
    }

    pub fn handlers(&mut self, assembler: &mut Assembler) -> SectionId {
        let section = || Section::named(HANDLER_SECTION, elf::SHF_ALLOC, 4);
        *self.handlers.get_or_insert_with(|| assembler.object().add_section(section()))
    }
}

/// A function in the assembler.
struct Placed<'m> {
    id: FuncId,
    function: &'m Function,
    facts: &'m Facts,
    /// The index of its section's address map.
    map: usize,
    /// What that map adds to its offsets.
    origin: u32,
}

/// Sandboxes those of `functions` that were compiled here.
pub fn sandbox<'m>(
    module: &'m ObjectModule,
    names: Names<'_, 'm>,
    functions: &'m [(FuncId, Function)],
) -> Result<Part<'m>> {
    let (symbols, object) = (names.symbols, names.empty_object(module.settings.target));
    let mut batch = Batch { module, assembler: Assembler::extending(object), names };
    let placed = batch.add(functions)?;
    let Assembled { mut object, maps, .. } = batch.assembler.assemble()?;
    let mut names = batch.names;

    let (mut traps, mut frames) = (Section::named(TRAP_SECTION, 0, 1), frames::section());
    let mut infos = Vec::with_capacity(placed.len());
    for Placed { id, function, facts, map, origin } in placed {
        let (section, map) = &maps[map];
        let first = map.start(origin.into());
        let start = |old: u32| map.start((origin + old).into()) - first;
        let end = |old: u32| map.end((origin + old).into()).saturating_sub(first);
        let mut info = function.info.clone();
        info.translate(start, end);
        if object.target == Target::Nacl64 {
            let code = &object[*section].data[first as usize..];
            for (trap, old) in info.traps.iter_mut().zip(&function.info.traps) {
                trap.offset += mask_size(&code[trap.offset as usize..end(old.offset + 1) as usize]);
            }
        }

        let mut define = |entity, offset: u32, size: u32| {
            let id = names.symbol(&mut object, entity);
            let symbol = &mut object[id];
            (symbol.home, symbol.value, symbol.size) = (Home::Section(*section), (first + offset).into(), size.into());
        };
        define(Entity::Function(id), 0, info.size);
        symbols.places_in(id).iter().for_each(|&place| define(Entity::Place(id, place), start(place), 0));

        let code = object.section_symbol(*section);
        add_traps(&mut traps, &info, code, first);
        if !facts.unwind.is_empty() {
            let rules = facts.unwind.iter().map(|&(offset, step)| (end(offset), step));
            frames::add(&mut frames, code, first, info.size, rules);
        }
        infos.push((id, info));
    }
    for section in [traps, frames] {
        if !section.data.is_empty() {
            object.add_section(section);
        }
    }
    Ok(Part { object, symbols: names.into_ids(), infos })
}

impl<'m> Batch<'_, 'm> {
    pub fn symbol(&mut self, entity: Entity) -> SymbolId {
        self.names.symbol(self.assembler.object(), entity)
    }

    fn add(&mut self, functions: &'m [(FuncId, Function)]) -> Result<Vec<Placed<'m>>> {
        let (mut listing, mut labels) = (Listing::default(), Vec::new());
        let (mut sections, mut placed) = (Sections::default(), Vec::<Placed>::with_capacity(functions.len()));
        for &(id, ref function) in functions {
            let Some(facts) = &function.facts else { continue };
            // Within a section, the assembler aligns code only to a bundle.
            let is_alone = self.module.settings.per_function_section || function.align > BUNDLE_SIZE.into();
            let (map, origin) = match placed.last() {
                Some(last) if !is_alone => (last.map, last.origin + last.function.info.size),
                last => {
                    let text = Section::named(".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, function.align);
                    let section = self.assembler.object().add_section(text);
                    self.assembler.fill(section);
                    sections = Sections::default();
                    (last.map_or(0, |last| last.map + 1), 0)
                }
            };
            let compiler = self.module.compiler();
            self.read(&mut listing, id, function, facts).map_err(|problem| compiler.error(id, problem))?;
            labels.clear();
            labels.resize(listing.arrivals.len(), None);
            let (sections, listing, labels) = (&mut sections, &listing, &mut labels);
            let lifted = Lifter { batch: self, sections, function, facts, listing, origin, labels }.lift();
            lifted.map_err(|error| compiler.error(id, format!("cannot be assembled: {error}")))?;
            placed.push(Placed { id, function, facts, map, origin });
        }
        Ok(placed)
    }

    /// Decodes a function, and adds the places that only its metadata or the module's data lead to.
    fn read(&self, listing: &mut Listing, id: FuncId, function: &Function, facts: &Facts) -> Result<(), String> {
        listing
            .read(function, facts)
            .ok_or("was compiled to code that Halite does not understand; please report it")?;
        let handled = function.info.call_sites.iter().flat_map(|site| {
            let handlers = site.handlers.iter().filter_map(|handler| match *handler {
                Handler::Tag(_, offset) | Handler::Default(offset) => Some(offset),
                Handler::Context(_) => None,
            });
            handlers.chain([site.return_address])
        });
        for offset in handled.chain(self.names.symbols.places_in(id).iter().copied()).map(u64::from) {
            let instruction = listing.instructions.binary_search_by_key(&offset, |instruction| instruction.ip());
            let noted = instruction.ok().and_then(|_| listing.arrive(offset, Arrival::Indirect));
            noted.ok_or_else(|| format!("has no instruction at offset {offset}, which is referred to"))?;
        }
        Ok(())
    }
}

/// How much of one instruction's code on `nacl64` comes before the masked access, which is what can trap.
fn mask_size(code: &[u8]) -> u32 {
    let is_access = |instruction: &Instruction| instruction.memory_base() == Register::R15;
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().find(is_access).map_or(0, |access| access.ip() as u32)
}

/// Explains the traps of a function that starts `first` bytes past `code`.
fn add_traps(traps: &mut Section, info: &FunctionInfo, code: SymbolId, first: u32) {
    for run in info.traps.chunk_by(|one, next| one.code == next.code) {
        let (number, name) = (run[0].code.as_raw().get(), run[0].code.to_string());
        traps.data.to_mut().reserve(run.len() * (name.len() + 10));
        for trap in run {
            let location = (!trap.location.is_default()).then(|| trap.location.bits());
            traps.add_trap(code, first + trap.offset, location, number, &name);
        }
    }
}
