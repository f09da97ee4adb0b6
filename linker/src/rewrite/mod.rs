//! Has the rewriter sandbox the program as a whole, which also decides what of it is needed.

mod images;
mod linkage;
mod tuning;

pub use images::Demands;

use crate::error::{Error, Result};
use crate::input::disk::Disk;
use crate::libc::{glibc, unwinder};
use crate::options::{Options, Strip};
use crate::resolve::objects::{self, HasRole, Object, PerSection, Role, SectionId};
use crate::resolve::symbols::Symbols;
use crate::select::redirect::Redirects;
use crate::select::roots::{HANDLER_ENTRY, TRANSLATOR};
use crate::select::{Chosen, Reason};
use halite_assembler::{Assembler, Conventions, Op, TRANSLATION_SECTION, Target, elf};
use halite_rewriter::{Sandboxed, parallel, rewrite_program};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

/// For each section, whether it goes into the module.
pub type Live = PerSection<bool>;

/// The sandboxed objects: the chosen ones, and then any that the linker adds.
pub struct Rewritten<'data> {
    sandboxed: Vec<Sandboxed<'data>>,
    pub demands: Demands,
    pub warnings: Vec<String>,
}

pub fn rewrite<'data>(
    chosen: &[Chosen<'data>],
    redirects: &Redirects,
    disk: &Disk,
    options: &Options,
) -> Result<Rewritten<'data>> {
    let tuning = tuning::tuning(disk, options)?;
    let rewriting = halite_rewriter::Options {
        target: options.target,
        strip_debug: options.strip != Strip::Nothing,
        original_addresses: options.original_addresses,
        wants_gap: options.descriptor().has_system_libraries().then_some(glibc::is_likely_version),
        ..Default::default()
    };
    let describe = |&(number, object): &(u32, &Chosen)| (number, object.bytes.len());
    let read = parallel::map_objects((0..).zip(chosen), describe, |(_, object)| objects::read(object, &rewriting));
    let read = read.into_iter().collect::<Result<Vec<_>>>()?;
    let named: Vec<_> = chosen.iter().zip(&read).map(|(chosen, object)| Object::new(chosen, object)).collect();
    let linkage = linkage::linkage(&named, redirects, options)?;
    let mut sandboxed = rewrite_program(read, &linkage, &tuning, &rewriting)
        .map_err(|it| Error::input(&chosen[it.object].origin, it.error))?;

    let mut demands = Demands::default();
    chosen.iter().zip(&mut sandboxed).for_each(|(chosen, object)| images::fold(object, &chosen.origin, &mut demands));
    let warnings = chosen.iter().zip(&sandboxed).flat_map(|(chosen, object)| {
        object.report.warnings.iter().map(|warning| format!("{}: {warning}", chosen.origin))
    });
    let warnings = warnings.chain(tuning::warning(options, sandboxed.len() > chosen.len())).collect();
    let mut sections = sandboxed.iter().flat_map(|object| &object.object.sections);
    if (options.library || options.target == Target::X86_64)
        && sections.any(|section| section.name.starts_with(TRANSLATION_SECTION.as_bytes()))
    {
        let object = translator(options.target).expect("the code is fixed and valid");
        let is_needed = object.sections.iter().map(elf::Section::is_loaded).collect();
        sandboxed.push(Sandboxed { object, is_needed, report: Default::default() });
    }
    Ok(Rewritten { sandboxed, demands, warnings })
}

impl Rewritten<'_> {
    pub fn objects<'a>(&'a self, chosen: &'a [Chosen]) -> Vec<Object<'a>> {
        let object = |(number, sandboxed): (usize, &'a Sandboxed)| match chosen.get(number) {
            Some(chosen) => Object::new(chosen, &sandboxed.object),
            None => Object::of_linker(unwinder::ORIGIN, &sandboxed.object),
        };
        self.sandboxed.iter().enumerate().map(object).collect()
    }

    /// What the program reaches, and the debug sections of the objects that give something to it.
    pub fn live(&self, objects: &[Object], symbols: &Symbols) -> Live {
        let mut live = PerSection::new(objects, false);
        for (number, (object, sandboxed)) in objects.iter().zip(&self.sandboxed).enumerate() {
            let is_explained = object.reason == Reason::Named || sandboxed.is_needed.contains(&true);
            for (index, section) in object.sections.iter().enumerate() {
                let id = SectionId::new(number, index);
                live[id] = match section.role() {
                    Role::Loaded => sandboxed.is_needed[index],
                    Role::Explanatory => is_explained && !symbols.discarded.contains(id),
                    Role::Ignored | Role::Unwind => false,
                };
            }
        }
        live
    }
}

/// The object that defines [`TRANSLATOR`] and [`HANDLER_ENTRY`].
fn translator(target: Target) -> Result<elf::Object<'static>, Box<dyn std::error::Error>> {
    let mut asm = Assembler::for_target(target);
    asm.function(TRANSLATOR);
    let (take, leave) = match target.bitness() {
        32 => (
            Instruction::with2(Code::Mov_r32_rm32, Register::EAX, MemoryOperand::with_base_displ(Register::ESP, 4))?,
            Code::Retnd,
        ),
        _ => (Instruction::with2(Code::Mov_r32_rm32, Register::EAX, Register::EDI)?, Code::Retnq),
    };
    asm.emit(take)?;
    asm.translate(Register::RAX)?;
    asm.emit(Op { live: target.across_calls(), ..Instruction::with(leave).into() })?;
    if target == Target::X86_64 {
        // The handler is in `%rax`, and the function that it returns to is on the stack.
        let return_address = MemoryOperand::with_base(Register::RSP);
        asm.function(HANDLER_ENTRY);
        asm.emit(Instruction::with2(Code::Mov_r32_rm32, Register::R11D, return_address)?)?;
        asm.translate(Register::R11)?;
        // An unwinder looks up the byte before a return address, and a return rounds it down to its bundle.
        asm.emit(Instruction::with1(Code::Inc_rm32, Register::R11D)?)?;
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, return_address, Register::R11)?)?;
        asm.translate(Register::RAX)?;
        asm.emit(Instruction::with2(Code::Mov_r32_rm32, Register::R11D, Register::EAX)?)?;
        asm.emit(Instruction::with2(Code::Xor_r32_rm32, Register::EAX, Register::EAX)?)?;
        asm.emit(Op { live: target.across_calls(), ..Instruction::with1(Code::Jmp_rm64, Register::R11)?.into() })?;
    }
    Ok(asm.assemble()?.object)
}
