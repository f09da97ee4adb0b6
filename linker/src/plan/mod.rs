//! Decides everything that goes into the module, and how large each part is.

pub mod formula;
pub mod merge;
pub mod needs;
pub mod notes;
pub mod sections;
pub mod shortcuts;
pub mod stub;
pub mod unwind;

use crate::error::{Error, Result};
use crate::plan::merge::Merged;
use crate::plan::needs::Needs;
use crate::plan::sections::{Gathering, OutputSection, Table};
use crate::plan::shortcuts::Shortcuts;
use crate::plan::stub::IfuncStub;
use crate::plan::unwind::Unwind;
use crate::resolve::Program;
use crate::resolve::names::output_name;
use crate::resolve::objects::{all_sections, size_of_all};
use crate::resolve::symbols::Place;
use crate::rewrite::{Demands, Live};
use halite_assembler::TRANSLATION_SECTION;
use halite_rewriter::parallel;
use halite_verifier::layout::BUNDLE_SIZE;
use object::elf;

/// The size of an entry of the GOT.
pub const WORD: u64 = 8;
const RELA_SIZE: u64 = size_of::<crate::input::elf::Rela>() as u64;

pub struct Plan<'a> {
    pub program: &'a Program<'a>,
    pub demands: Demands,
    pub unwind: Unwind<'a>,
    pub needs: Needs<'a>,
    pub merged: Merged,
    /// The code of every IFUNC stub, if there is any.
    pub stub: Option<IfuncStub>,
    /// Whether the program has original code that branches translate addresses in.
    pub translates: bool,
    pub shortcuts: Shortcuts<'a>,
    pub sections: Vec<OutputSection<'a>>,
}

impl<'a> Plan<'a> {
    pub fn new(program: &'a Program<'a>, live: &Live, demands: Demands) -> Result<Self> {
        let scan = || {
            let unwind = Unwind::plan(program, live);
            Needs::scan(program, live, &unwind).map(|needs| (unwind, needs))
        };
        let gather = || {
            let merged = Merged::new(program, live);
            (Gathering::of_inputs(program, live, &merged), merged)
        };
        let (scanned, (mut sections, merged)) = parallel::join(size_of_all(program.objects), scan, gather);
        let (unwind, needs) = scanned?;
        if !program.descriptor.has_system_libraries() {
            refuse_what_needs_a_c_library(program, live, &needs)?;
        }
        if program.interface.entry.is_none() {
            refuse_initialisers(program, live, &needs)?;
        }
        let translates = all_sections(program.objects)
            .any(|(id, it)| live[id] && it.name.starts_with(TRANSLATION_SECTION.as_bytes()));
        let stub = (!needs.ifuncs.is_empty()).then(|| IfuncStub::assemble(translates));
        let shortcuts = Shortcuts::find(program, &needs);

        sections.add_table(Table::Notes, notes::size(program, &needs), 4);
        for table in [Table::BuildId, Table::PackageMetadata] {
            if let Some(note) = notes::foreign(program.options, table) {
                sections.add_table(table, note.len() as u64, 4);
            }
        }
        sections.add_table(Table::Got, WORD * needs.got.len() as u64, WORD);
        sections.add_table(Table::FrameIndex, unwind.index_size(), 4);
        sections.add_table(Table::Frames, unwind.frames_size(), WORD);
        if let Some(stub) = &stub {
            let count = needs.ifuncs.len() as u64;
            sections.add_table(Table::IfuncStubs, stub.size() * count, BUNDLE_SIZE.into());
            sections.add_table(Table::IfuncSlots, WORD * count, WORD);
            sections.add_table(Table::IfuncRelocations, RELA_SIZE * count, WORD);
        }
        sections.add_table(Table::Trap, u64::from(BUNDLE_SIZE) * (1 + u64::from(translates)), BUNDLE_SIZE.into());
        for &id in &needs.commons {
            let common = program.symbols.global(id).meaning;
            if let Place::Common { alignment, .. } = common.place {
                sections.add_common(id, common.size, alignment);
            }
        }
        Ok(Self {
            program,
            demands,
            unwind,
            needs,
            merged,
            stub,
            translates,
            shortcuts,
            // Data that lies below the text cannot be protected.
            sections: sections.finish(program.options.has_relro() && demands.fixed_address.is_none()),
        })
    }
}

/// The support library of the NaCl targets sets up no thread-local variables and runs no resolvers.
fn refuse_what_needs_a_c_library(program: &Program, live: &Live, needs: &Needs) -> Result<()> {
    let variables = all_sections(program.objects).filter(|&(id, section)| live[id] && section.has(elf::SHF_TLS));
    let variables = variables.map(|(id, _)| (id, "a thread-local variable", "use pthread_getspecific"));
    let resolvers = needs.resolvers().map(|id| (id, "an IFUNC", "choose one of its versions"));
    match variables.chain(resolvers).next() {
        None => Ok(()),
        Some((id, what, remedy)) => Err(Error::input(
            program.object(id).origin,
            format!("it has {what}, which {} lacks; {remedy}, or the default target", program.options.target),
        )),
    }
}

/// Nothing runs at the start of a module with no entry point, so nothing may depend on that.
fn refuse_initialisers(program: &Program, live: &Live, needs: &Needs) -> Result<()> {
    let constructors = all_sections(program.objects).filter(|&(id, section)| {
        live[id] && section.size() > 0 && matches!(output_name(section), b".init_array" | b".preinit_array")
    });
    match constructors.map(|(id, _)| id).chain(needs.resolvers()).next() {
        None => Ok(()),
        Some(id) => Err(Error::input(
            program.object(id).origin,
            "it has a constructor or an IFUNC, which only the C library's start-up code runs; link without -nostdlib",
        )),
    }
}
