//! The phases of rewriting, in order.

use crate::analyse::{self, Analysis, Found};
use crate::emit::{self, Treatment};
use crate::error::{Error, InObject};
use crate::optimise::{self, Movable, Subject, Tuning};
use crate::options::Options;
use crate::program::{Linkage, Program, Requests, Unit};
use crate::report::{self, Report};
use crate::unwind::Records;
use crate::{lift, metadata, parallel, read};
use halite_assembler::elf::{Object, Section};

/// A sandboxed file.
#[derive(Clone, Debug, Default)]
pub struct Rewritten {
    /// The ELF object or archive.
    pub bytes: Vec<u8>,
    /// What was done to the code.
    pub report: Report,
}

/// A sandboxed object in memory.
pub struct Sandboxed<'a> {
    /// The object. The ids of the input's sections and symbols still hold.
    pub object: Object<'a>,
    /// For each section, whether it is a loaded one that the program needs. The code of the others is gone.
    pub is_needed: Vec<bool>,
    /// What was done to the code.
    pub report: Report,
}

/// Rewrites an ELF object, with the rest of its program unknown. One that is sandboxed already comes back unchanged.
pub fn rewrite_object(bytes: &[u8], options: &Options) -> Result<Rewritten, Error> {
    let object = read::read(bytes, options)?;
    if object.is_sandboxed() {
        return Ok(Rewritten { bytes: bytes.to_vec(), ..Rewritten::default() });
    }
    let Sandboxed { object, report, .. } = rewrite(object, options)?;
    Ok(Rewritten { bytes: object.write()?, report })
}

/// Like [`rewrite_object`], in memory. Each section's relocations must be in order of offset.
pub fn rewrite<'a>(object: Object<'a>, options: &Options) -> Result<Sandboxed<'a>, Error> {
    let linkage = Linkage::alone(&object);
    Ok(rewrite_program(vec![object], &linkage, &Tuning::None, options).map_err(|failure| failure.error)?.remove(0))
}

/// Rewrites what a program reaches of its ordinary objects. Those that are sandboxed already come back as they are.
/// If a profile has led to optimised code, one more object follows them, whose symbols only a link can resolve.
pub fn rewrite_program<'a>(
    objects: Vec<Object<'a>>,
    linkage: &Linkage,
    tuning: &Tuning,
    options: &Options,
) -> Result<Vec<Sandboxed<'a>>, InObject> {
    let (units, mut analysis) = lift_and_analyse(&objects, linkage, options)?;
    let program = Program { objects: &objects, linkage, units: &units };
    let conventions = analysis.conventions(program, options)?;
    let Analysis { reach, addresses, .. } = &analysis;
    let (expected, notes) = (&conventions.expected, &conventions.notes);
    let found = |number: usize, unit, state| Found {
        unit,
        part: &linkage.parts[number],
        reach,
        addresses,
        state,
        expected,
        notes,
    };

    let all = units.iter().zip(&conventions.units).enumerate();
    let all = Vec::from_iter(all.map(|(number, (unit, state))| Some(found(number, unit.as_deref()?, state.as_ref()?))));
    let (mut treatments, routines) = tune(program, &all, tuning, options)?;
    treatments.resize_with(objects.len(), Treatment::default);

    let jobs = objects.into_iter().zip(units).zip(conventions.units).zip(0..);
    let describe = |(((object, _), _), number): &(((Object, _), _), u32)| (*number, code_size(object));
    let sandboxed = parallel::map_objects(jobs, describe, |(((object, unit), state), number)| {
        let (part, is_needed) = (&linkage.parts[number as usize], reach.sections[number as usize].clone());
        let (Some(unit), Some(state)) = (&unit, &state) else {
            return Ok(Sandboxed { object: object.into_sandboxed(), is_needed, report: Report::default() });
        };
        let found = Found { unit, part, reach, addresses, state, expected, notes };
        sandbox(object, found, &treatments[number as usize], is_needed, options)
            .map_err(|error| error.in_object(number))
    });
    sandboxed.into_iter().chain(routines.map(Ok)).collect()
}

/// Runs the optimiser. Returns what it asks of each object, if anything, and the object of its routines.
fn tune(
    program: Program,
    found: &[Option<Found>],
    tuning: &Tuning,
    options: &Options,
) -> Result<(Vec<Treatment>, Option<Sandboxed<'static>>), InObject> {
    let subject = match tuning {
        Tuning::None => return Ok(Default::default()),
        Tuning::Instrument => {
            let count =
                |found: &Option<Found>| found.map_or(Treatment::None, |it| Treatment::Count(Movable::new(program, it)));
            return Ok((parallel::map(found, program.size(), count), None));
        }
        Tuning::Profile(profile) => Subject::new(program, found, profile),
    };
    let routines = optimise::routines(&subject);
    if routines.is_empty() {
        return Ok(Default::default());
    }
    let mut emitted = emit::emit_routines(&subject, &routines, options)?;
    metadata::describe(&mut emitted, program)?;
    let object = emitted.assembled.object;
    let is_needed = object.sections.iter().map(Section::is_loaded).collect();
    let treatments = emitted.imports.moves.into_iter().map(Treatment::Move).collect();
    Ok((treatments, Some(Sandboxed { object, is_needed, report: Report::default() })))
}

/// For each object, its code, unless it is sandboxed already.
type Units = Vec<Option<Box<Unit>>>;

/// Lifts the ordinary objects, and lifts again those of which the analysis requests more, until it is content.
fn lift_and_analyse(objects: &[Object], linkage: &Linkage, options: &Options) -> Result<(Units, Analysis), InObject> {
    let split = |(number, object)| Records::split(object).map_err(|error| error.in_object(number));
    let records = parallel::map_objects((0..).zip(objects), |&(number, object)| (number, code_size(object)), split);
    let records = records.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut units: Units = objects.iter().map(|_| None).collect();
    let ordinary = (0..).zip(objects).filter(|(_, object)| !object.is_sandboxed());
    let mut stale: Vec<(u32, Requests)> = ordinary.map(|(number, _)| (number, Requests::default())).collect();
    loop {
        let lifted = parallel::map_objects(
            stale,
            |&(number, _)| (number, code_size(&objects[number as usize])),
            |(number, requests)| {
                let (object, part) = (&objects[number as usize], &linkage.parts[number as usize]);
                lift::lift(object, number, part, requests).map(Box::new).map_err(|error| error.in_object(number))
            },
        );
        for unit in lifted {
            let unit = unit?;
            let number = unit.number as usize;
            units[number] = Some(unit);
        }

        let program = Program { objects, linkage, units: &units };
        let mut analysis = Analysis::new(program, &records, options)?;
        let requests = |unit: &Unit| &analysis.addresses.units[unit.number as usize].requests;
        let changed = program.each_unit().filter(|(_, unit)| *requests(unit) != unit.requests);
        stale = changed.map(|(number, unit)| (number, requests(unit).clone())).collect();
        if stale.is_empty() {
            return analysis.refusal.take().map_or(Ok((units, analysis)), Err);
        }
    }
}

fn code_size(object: &Object) -> usize {
    object.sections.iter().filter(|section| section.is_code()).map(|section| section.data.len()).sum()
}

/// Guards and lays out the live code of one object, and makes its metadata follow.
fn sandbox<'a>(
    object: Object<'a>,
    found: Found,
    treatment: &Treatment,
    mut is_needed: Vec<bool>,
    options: &Options,
) -> Result<Sandboxed<'a>, Error> {
    let Unit { text, code, .. } = found.unit;
    analyse::check(&object, found.unit, found.reach)?;
    let traps = if options.list_traps { report::list_traps(&object, text, code) } else { Vec::new() };
    let keeps_across = report::callees(&object, code, found.state.liveness.kept_by_callees.iter().map(|it| it.0));
    let descriptive = metadata::descriptive_sections(&object);
    let mut emitted = emit::emit(object, found, treatment, options)?;
    let warnings = metadata::follow(&mut emitted, found, treatment.moves(), descriptive).into_iter().collect();

    let (object, growth) = (emitted.assembled.object, emitted.assembled.growth);
    is_needed.extend(object.sections[is_needed.len()..].iter().map(|section| section.is_loaded()));
    let original_size = text.sections.iter().map(|section| u64::from(section.end - section.start)).sum();
    let size = text.sections.iter().map(|section| object[section.id].data.len() as u64).sum();
    Ok(Sandboxed { object, is_needed, report: Report { original_size, size, growth, traps, keeps_across, warnings } })
}
