//! Scans live relocations for what the linker must supply: GOT entries, IFUNC stubs, space for
//! common symbols and import slots. Whatever is still undefined is reported here.

use crate::error::{Error, Result, UndefinedSymbol, demangled, printable};
use crate::plan::formula::{GotEntry, got_entry};
use crate::plan::unwind::Unwind;
use crate::resolve::interface::check_name;
use crate::resolve::objects::{HasRole, Role, SectionId, all_sections};
use crate::resolve::symbols::{GlobalId, Meaning, Place};
use crate::resolve::{Program, is_branch};
use crate::rewrite::Live;
use indexmap::{IndexMap, IndexSet};
use object::elf;
use rustc_hash::{FxBuildHasher, FxHashSet};

/// Each set is in order of first use, which is the order of its table.
#[derive(Default)]
pub struct Needs<'data> {
    pub got: IndexSet<GotEntry<'data>, FxBuildHasher>,
    /// The resolvers of the indirect functions.
    pub ifuncs: IndexMap<Place<'data>, Resolver, FxBuildHasher>,
    pub commons: IndexSet<GlobalId, FxBuildHasher>,
    pub imports: IndexSet<GlobalId, FxBuildHasher>,
}

pub struct Resolver {
    pub size: u64,
    /// How many references its indirect function has.
    pub uses: usize,
}

/// How live code uses an undefined symbol.
#[derive(Default)]
struct Uses {
    first_strong: Option<(SectionId, u64)>,
    is_called: bool,
}

impl<'data> Needs<'data> {
    pub fn scan(program: &Program<'data>, live: &Live, unwind: &Unwind) -> Result<Self> {
        let mut needs = Self::default();
        let mut undefined: IndexMap<GlobalId, Uses, FxBuildHasher> = IndexMap::default();
        program.interface.meanings().for_each(|meaning| needs.note(meaning));
        let loaded = all_sections(program.objects).filter(|&(id, section)| live[id] && section.role() == Role::Loaded);
        let loaded = loaded.map(|(id, section)| (id, &section.relocations[..]));
        let records = unwind.records().map(|(id, record)| (id, record.relocations));
        for (id, relocations) in loaded.chain(records) {
            for relocation in relocations {
                let meaning = program.meaning(id, relocation);
                needs.note(meaning);
                needs.got.extend(got_entry(relocation, meaning));
                if let Place::Undefined(global) = meaning.place {
                    let uses = undefined.entry(global).or_default();
                    uses.is_called |= is_branch(program.section(id), relocation);
                    let (object, symbol) = program.symbol_of(id, relocation);
                    if program.objects[object as usize].contents[symbol].binding != elf::STB_WEAK {
                        uses.first_strong.get_or_insert((id, relocation.offset));
                    }
                }
            }
        }
        needs.import(program, undefined)?;
        Ok(needs)
    }

    fn note(&mut self, meaning: Meaning<'data>) {
        if let Place::Common { id, .. } = meaning.place {
            self.commons.insert(id);
        } else if meaning.kind == elf::STT_GNU_IFUNC {
            self.ifuncs.entry(meaning.place).or_insert(Resolver { size: meaning.size, uses: 0 }).uses += 1;
        }
    }

    fn import(&mut self, program: &Program, undefined: IndexMap<GlobalId, Uses, FxBuildHasher>) -> Result<()> {
        let named = named_imports(program)?;
        let mut missing = Vec::new();
        for (id, uses) in undefined {
            // Only calls show that a symbol is a function: importing a variable would link, and
            // then read a trampoline.
            let is_inferred = program.options.import_undefined && uses.is_called;
            match uses.first_strong {
                _ if named.contains(&id) => drop(self.imports.insert(id)),
                Some((section, _)) if is_inferred => {
                    check_name(program.object(section).origin, program.symbols.global(id).name)?;
                    self.imports.insert(id);
                }
                Some((section, offset)) => missing.push((id, section, offset)),
                None => {}
            }
        }
        if !missing.is_empty() {
            let symbols = missing.into_iter().enumerate().map(|(rank, (id, section, offset))| UndefinedSymbol {
                name: demangled(program.symbols.global(id).name),
                // Finding the function takes a search, so only those that are shown get one.
                used_by: if rank < UndefinedSymbol::SHOWN {
                    program.describe(section, offset)
                } else {
                    program.object(section).origin.to_owned()
                },
            });
            return Err(Error::Undefined(symbols.collect()));
        }
        let slots = program.options.target.slot_count() as usize;
        if self.imports.len() > slots {
            return Err(Error::TooLarge(format!(
                "the module has {} imports and there are slots for {slots}; import fewer functions",
                self.imports.len()
            )));
        }
        Ok(())
    }

    /// Names the functions that became imports only because nothing defines them.
    pub fn describe_inferred_imports(&self, program: &Program) -> Option<String> {
        let names = self.imports.iter().map(|&id| program.symbols.global(id).name);
        let inferred = names.filter(|&name| !program.options.imports.iter().any(|named| named.as_bytes() == name));
        let list = Vec::from_iter(inferred.map(|name| format!("`{}`", printable(name)))).join(", ");
        let remedy = "link the library that has them, or name them with --import";
        (!list.is_empty())
            .then(|| format!("these functions are left as imports for the host to define: {list}; {remedy}"))
    }

    /// The sections of the indirect functions' resolvers.
    pub fn resolvers(&self) -> impl Iterator<Item = SectionId> {
        self.ifuncs.keys().filter_map(|place| match place {
            Place::Section { id, .. } => Some(*id),
            _ => None,
        })
    }
}

fn named_imports(program: &Program) -> Result<FxHashSet<GlobalId>> {
    let mut named = FxHashSet::default();
    for name in &program.options.imports {
        let Some(id) = program.symbols.find(name) else {
            continue;
        };
        if let Some(object) = program.symbols.global(id).object {
            let problem = format!("it defines `{}`, which is also an import; remove one of the two", printable(name));
            return Err(Error::input(program.objects[object as usize].origin, problem));
        }
        named.insert(id);
    }
    Ok(named)
}
