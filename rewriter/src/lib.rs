//! Rewrites ordinary x86-64 and i386 ELF objects and archives into sandboxed ones.
//!
//! It needs no special compiler flag and reserves no register. `docs/rewriter.md` says what it handles and what it refuses.

mod archive;
mod debug;
mod discover;
mod dispatch;
mod emit;
mod error;
mod graph;
mod lift;
mod liveness;
mod originals;
mod parking;
mod pointers;
mod read;
mod relocate;
mod report;
mod reserved;
mod text;
mod translation;
mod unused;
mod unwind;

pub use archive::{Member, is_archive, members, rewrite_archive};
pub use error::Error;
pub use halite_assembler::Target;
pub use read::target_of;
pub use report::{ReplacedInstruction, Report};

use halite_assembler::elf::{Object, SectionId};
use halite_assembler::{AddressMap, Assembled};

/// Choices about rewriting.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What to sandbox the code for.
    pub target: Target,
    /// Drop the debug sections instead of rewriting them.
    pub strip_debug: bool,
    /// List the instructions that become traps in the [`Report`].
    pub list_traps: bool,
    /// Functions whose callers in other objects keep `%r11` or the flags across the call: see [`Rewritten::keeps_across`].
    pub preserve: Vec<Vec<u8>>,
    /// Global functions that no other object uses. If any is given, each function that nothing reaches becomes a trap.
    pub unused: Vec<Vec<u8>>,
}

/// A sandboxed file.
#[derive(Clone, Debug, Default)]
pub struct Rewritten {
    /// The ELF object or archive.
    pub bytes: Vec<u8>,
    /// What was done to the code.
    pub report: Report,
    /// Functions in other objects across which this one keeps `%r11` or the flags, against the calling convention.
    /// The objects that define them must be rewritten with these names in [`Options::preserve`].
    pub keeps_across: Vec<Vec<u8>>,
}

/// A sandboxed object in memory.
pub struct Sandboxed<'a> {
    /// The object. The ids of the input's sections and symbols still hold.
    pub object: Object<'a>,
    /// Where the instructions of each code section went.
    pub maps: Vec<(SectionId, AddressMap)>,
    /// What was done to the code.
    pub report: Report,
    /// See [`Rewritten::keeps_across`].
    pub keeps_across: Vec<Vec<u8>>,
}

/// Rewrites an ELF object. One that is sandboxed already comes back unchanged.
pub fn rewrite_object(bytes: &[u8], options: &Options) -> Result<Rewritten, Error> {
    let Some(object) = read::read(bytes, options)? else {
        return Ok(Rewritten { bytes: bytes.to_vec(), ..Rewritten::default() });
    };
    let Sandboxed { object, report, keeps_across, .. } = rewrite(object, options)?;
    Ok(Rewritten { bytes: object.write()?, report, keeps_across })
}

/// Rewrites an object in memory, for its own [`Object::target`]. Each section's relocations must be in order of offset.
pub fn rewrite<'a>(object: Object<'a>, options: &Options) -> Result<Sandboxed<'a>, Error> {
    let text = &text::Text::new(&object)?;
    let unwind = &unwind::Unwind::read(&object, text)?;
    let code = &discover::discover(&object, text, unwind)?;
    reserved::check(&object, text, code)?;
    let graph = &graph::Graph::new(code, unwind);
    let liveness = &liveness::Liveness::new(&object, text, code, graph, unwind, options);
    let parking = &parking::Parking::new(code, graph, liveness);
    let unused = &unused::Unused::new(&object, text, code, graph, &options.unused);
    let copies = &dispatch::find(text, code, graph, liveness);

    let traps = if options.list_traps { report::list_traps(&object, text, code) } else { Vec::new() };
    let descriptive: Vec<SectionId> =
        object.each_section().filter(|(_, s)| !s.is_loaded() && !unwind::is_unwind_data(s)).map(|(id, _)| id).collect();
    let analysis = emit::Analysis { text, unwind, code, graph, liveness, parking, copies, unused };
    let (Assembled { mut object, maps, growth }, originals) = emit::emit(object, analysis)?;

    let moved = &relocate::Maps { text, maps: &maps };
    unwind.rebuild(&mut object, moved);
    debug::rewrite(&mut object, moved)?;
    descriptive.into_iter().for_each(|section| moved.follow_all(&mut object, section));
    relocate::move_symbols(&mut object, code, moved, &originals);
    relocate::remove_tls_resolver(&mut object);

    let original_size = text.sections.iter().map(|section| u64::from(section.end - section.start)).sum();
    let size = text.sections.iter().map(|section| object[section.id].data.len() as u64).sum();
    let keeps_across = liveness.keeps_across.iter().map(|&symbol| object[symbol].name.to_vec()).collect();
    Ok(Sandboxed { object, maps, report: Report { original_size, size, growth, traps }, keeps_across })
}
