//! Writes the module's bytes, each chunk independently of the others.

pub mod check;
mod fields;
mod headers;
pub mod map;
mod notes;
mod relocate;
mod symtab;
mod unwind;

use crate::error::{Error, Result};
use crate::input::elf::{LE, Rela};
use crate::layout::Layout;
use crate::options::Strip;
use crate::plan::sections::{Content, Table};
use crate::plan::shortcuts::{self, CHECK_SIZE};
use crate::resolve::names::is_reversed;
use crate::resolve::symbols::Place;
use crate::write::headers::Framing;
use crate::write::relocate::Relocator;
use crate::write::symtab::SymbolTable;
use halite_assembler::TRANSLATION_SECTION;
use halite_rewriter::parallel;
use halite_verifier::layout::HLT;
use object::{I64, U64, elf, pod};

/// The bytes of the symbol table for each global symbol, the local ones included. Too low a guess only costs a copy.
const USUAL_SYMBOL_SIZE: usize = 80;

/// `carried` is the contents of [`crate::input::carried::SECTION`], if the module has it.
pub fn write(layout: &Layout, carried: Option<&[u8]>) -> Result<Vec<u8>> {
    let program = layout.plan.program;
    let list_symbols = || (program.options.strip != Strip::All).then(|| SymbolTable::new(layout));
    let room = carried.map_or(0, <[u8]>::len) + USUAL_SYMBOL_SIZE * program.symbols.globals.len();
    let (image, symbols) = parallel::join(layout.file_size as usize, || write_sections(layout, room), list_symbols);
    let (mut image, framing) = (image?, Framing::new(layout, symbols.as_ref(), carried));
    let size = framing.file_size();
    image.try_reserve_exact(size.saturating_sub(image.len())).map_err(|_| no_memory(size))?;
    image.resize(size, 0);
    framing.write(&mut image);
    notes::write_build_id(layout, &mut image);
    Ok(image)
}

fn no_memory(size: usize) -> Error {
    Error::TooLarge(format!("there is no memory for a module of {} MiB; lower large alignments or sizes", size >> 20))
}

/// The file as far as its last output section, and then `room` more zeros. It lacks its headers.
fn write_sections(layout: &Layout, room: usize) -> Result<Vec<u8>> {
    let size = layout.file_size as usize + room;
    let mut image = bytemuck::try_zeroed_vec(size).map_err(|()| no_memory(size))?;
    image[layout.text.file_range()].fill(HLT);

    let writer = Writer { layout, relocator: Relocator::new(layout) };
    let jobs = split(layout, &mut image);
    parallel::try_map(jobs, layout.file_size as usize, |(content, address, output)| {
        writer.write(content, address, output)
    })?;
    for copy in &layout.plan.program.copies {
        // Zeroed data has no place in the file, and needs no copy.
        if let Some((from, to)) = layout.in_file(copy.from, copy.size).zip(layout.in_file(copy.to, copy.size)) {
            image.copy_within(from, to.start);
        }
    }
    Ok(image)
}

/// Each chunk that has bytes in the file, with its address and those bytes.
fn split<'image>(layout: &Layout, image: &'image mut [u8]) -> Vec<(Content, u64, &'image mut [u8])> {
    let sections = &layout.plan.sections;
    let mut jobs = Vec::with_capacity(sections.iter().map(|section| section.chunks.len()).sum());
    let (mut rest, mut consumed) = (image, 0);
    for index in layout.in_file_order() {
        let (section, extent) = (&sections[index], layout.sections[index]);
        if extent.file_size == 0 {
            continue;
        }
        for chunk in &section.chunks {
            let address = layout.chunk(chunk.content).address;
            let offset = extent.offset + (address - extent.address);
            let output;
            (output, rest) = rest[(offset - consumed) as usize..].split_at_mut(chunk.size as usize);
            consumed = offset + chunk.size;
            jobs.push((chunk.content, address, output));
        }
    }
    jobs
}

struct Writer<'a> {
    layout: &'a Layout<'a>,
    relocator: Relocator<'a>,
}

impl Writer<'_> {
    fn write(&self, content: Content, address: u64, output: &mut [u8]) -> Result<()> {
        let plan = self.layout.plan;
        match content {
            Content::Input(id) => {
                let section = plan.program.section(id);
                output[..section.data.len()].copy_from_slice(&section.data);
                if section.name.starts_with(TRANSLATION_SECTION.as_bytes()) {
                    output.as_chunks_mut().0.fill((self.layout.miss() as u32).to_le_bytes());
                }
                self.relocator.apply(id, &section.relocations, 0, address, output)?;
                for &(offset, number) in plan.shortcuts.checks.get(&id).into_iter().flatten() {
                    let check = shortcuts::check(address + offset, self.layout.slot(number), self.layout.stub(number));
                    output[offset as usize - CHECK_SIZE..][..CHECK_SIZE].copy_from_slice(&check);
                }
                if is_reversed(section) {
                    output.reverse();
                    output.chunks_mut(plan.program.descriptor.word).for_each(<[u8]>::reverse);
                }
            }
            Content::Pool(number) => output.copy_from_slice(&plan.merged.pools[number].bytes),
            Content::Table(table) => self.write_table(table, address, output)?,
            Content::Common(_) => {}
        }
        Ok(())
    }

    fn write_table(&self, table: Table, address: u64, output: &mut [u8]) -> Result<()> {
        let (layout, plan) = (self.layout, self.layout.plan);
        match table {
            Table::Notes => notes::write(layout, output),
            Table::BuildId | Table::PackageMetadata => notes::write_foreign(layout, table, output),
            Table::Got => {
                for (word, &entry) in output.as_chunks_mut().0.iter_mut().zip(&plan.needs.got) {
                    *word = self.relocator.got_value(entry).to_le_bytes();
                }
            }
            Table::IfuncStubs => {
                let stub = plan.stub.as_ref().expect("the table exists only with its stub");
                for (number, code) in output.chunks_mut(stub.size() as usize).enumerate() {
                    stub.write(layout.stub(number), layout.slot(number), |place| layout.place_address(place), code);
                }
            }
            Table::IfuncRelocations => {
                // A library's resolver may call the indirect functions of those that start before it.
                let mut resolvers = Vec::from_iter(plan.needs.ifuncs.keys().enumerate());
                resolvers.sort_by_key(|(_, place)| match place {
                    Place::Section { id, .. } => Some(plan.program.object(*id).tier),
                    _ => None,
                });
                let relocations = resolvers.into_iter().map(|(number, &resolver)| Rela {
                    r_offset: U64::new(LE, layout.slot(number)),
                    r_info: Rela::r_info(LE, false, 0, elf::R_X86_64_IRELATIVE),
                    r_addend: I64::new(LE, layout.place_address(resolver).unwrap_or(0) as i64),
                });
                output.copy_from_slice(pod::bytes_of_slice(&relocations.collect::<Vec<_>>()));
            }
            Table::Frames => unwind::write_frames(&plan.unwind, &self.relocator, address, output)?,
            Table::FrameIndex => {
                unwind::write_index(
                    &plan.unwind,
                    &self.relocator,
                    layout.table(Table::Frames).address,
                    address,
                    output,
                );
            }
            // These are what the image starts as: `hlt` in the text, and zeros elsewhere.
            Table::Trap | Table::IfuncSlots => {}
        }
        Ok(())
    }
}
