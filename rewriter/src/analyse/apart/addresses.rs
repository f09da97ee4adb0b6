//! The addresses of code in a program with objects that are rewritten apart.
//!
//! Such an object cannot know which of its undefined symbols are code. So it records those that it reads through or adds
//! to, and the link gives it their original addresses. Where that code is sandboxed already and has none, the link is
//! refused.

use super::{Note, notes};
use crate::analyse::survey::Finding;
use crate::analyse::usage::Usage;
use crate::error::{Error, InObject};
use crate::program::{Binding, Location, Program};
use halite_assembler::POINTER_SECTION;
use halite_assembler::elf::{Home, SymbolId};

const REMEDY: &str = "link that code's original object, or rewrite it with --original-addresses";

/// What the sandboxed objects of a program have recorded.
pub fn recorded_uses(program: Program) -> Result<Vec<Finding>, InObject> {
    let mut findings = Vec::new();
    for (number, object) in (0..).zip(program.objects) {
        for record in notes(program, number, Note::UsesAddress) {
            let Binding::At(target) = program.binding(number, record) else { continue };
            if is_moved(program, target) {
                let place = object[record.symbol].name.escape_ascii().to_string();
                let reason = format!(
                    "this object reads or adds to the address of that code, which is sandboxed already; {REMEDY}"
                );
                return Err(Error::Refused { place, reason }.in_object(number));
            }
            let usage = Usage { computes: true, strays: true, ..Usage::LOST };
            findings.push(Finding { target, usage, point: None });
        }
    }
    Ok(findings)
}

/// Refuses ordinary code that needs the original address of code which has none any more.
pub fn check(program: Program, finding: &Finding, has_unknown_base: bool) -> Result<(), InObject> {
    let Usage { reads, computes, strays, is_lost, .. } = finding.usage;
    // A constant that is added may be a tag, unless the linker is the one to add it.
    let needs_original = match finding.point {
        Some(_) => strays || reads || (is_lost && has_unknown_base),
        None => computes,
    };
    if !needs_original || !is_moved(program, finding.target) {
        return Ok(());
    }
    let reason = format!("this reads or adds to the address of code that is sandboxed already; {REMEDY}");
    Err(match finding.point {
        Some(point) => {
            let (user, text) = (&program.objects[point.unit as usize], &program.unit(point.unit).text);
            text.refuse(user, program.instruction(point).start(), reason).in_object(point.unit)
        }
        None => {
            let place = format!("{}+{:#x}", program.section(finding.target).name.escape_ascii(), finding.target.offset);
            let reason =
                format!("another object points to an offset from this code, which is sandboxed already; {REMEDY}");
            Error::Refused { place, reason }.in_object(finding.target.object)
        }
    })
}

/// Whether `target` is code of a sandboxed object, and pointers to it hold its moved address.
fn is_moved(program: Program, target: Location) -> bool {
    let object = &program.objects[target.object as usize];
    let home = |symbol: SymbolId| if let Home::Section(section) = object[symbol].home { Some(section) } else { None };
    let is_original = || {
        let records = object.sections.iter().filter(|section| *section.name == *POINTER_SECTION.as_bytes());
        records.flat_map(|section| section.relocations.as_chunks().0).any(|[name, pointer]| {
            let start = object[name.symbol].value as i64;
            home(name.symbol) == Some(target.section)
                && (start..=start + object[name.symbol].size as i64).contains(&target.offset)
                && home(pointer.symbol).is_some_and(|section| !object[section].is_code())
        })
    };
    program.unit_of(target).is_none() && program.section(target).is_code() && !is_original()
}
