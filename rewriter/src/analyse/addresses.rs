//! Decides which addresses of code are moved, and which stay original.
//!
//! A moved address is a bundle of the text, and only means something to a branch. An original one lies in a read-only
//! copy of the input, where every byte and distance is as a native link would leave it. So an address is moved only on
//! evidence that the program just stores, compares and branches to it. Whatever else happens to an original address is
//! right without being understood, and a branch that may receive one translates it.
//!
//! A mistake in the other direction is never silent: a branch to an original address that is not translated traps.

use super::apart;
use super::call_sites::CallSites;
use super::cancellation::marks_cancellation_point;
use super::reach::Reach;
use super::survey::{Finding, Survey};
use super::usage::Usage;
use super::verdicts::{Addresses, Verdicts};
use crate::error::InObject;
use crate::options::Options;
use crate::program::{Binding, Certainty, Company, Location, Marks, Operand, Program, Role, Unit};
use crate::read::{Address, Place};
use halite_assembler::Class;
use rustc_hash::{FxHashMap, FxHashSet};

pub fn decide(program: Program, reach: &Reach, surveys: &[Survey], options: &Options) -> Result<Addresses, InObject> {
    let verdicts =
        |unit: &Option<Box<Unit>>| Verdicts::new(unit.as_ref().map(|it| it.requests.clone()).unwrap_or_default());
    let addresses =
        Addresses { units: program.units.iter().map(verdicts).collect(), escape: options.original_addresses };
    let (tidy, accounted, has_unknown_base) = (FxHashMap::default(), FxHashMap::default(), has_unknown_base(surveys));
    let mut judge = Judge { program, options, addresses, has_unknown_base, tidy, accounted };
    let sites = CallSites::find(program, surveys)?;
    let mut findings = [findings(program, surveys, options), apart::recorded_uses(program)?].concat();
    findings.extend(sites.findings());
    for call in sites.calls() {
        judge.addresses.units[call.unit as usize].requests.listed_calls.insert(program.instruction(call).start());
    }
    judge.addresses.escape |= has_unknown_base && program.linkage.company == Company::Unknown;
    for (number, survey) in surveys.iter().enumerate() {
        judge.addresses.units[number].foreign_uses.clone_from(&survey.foreign_uses);
        judge.addresses.escape |= survey.branches_past_foreign;
        judge.distances(number, survey);
    }
    for finding in &findings {
        judge.choose_address(finding)?;
    }
    for finding in &findings {
        judge.provide_for_branches(finding);
    }
    judge.provide_for_company(reach);
    Ok(judge.addresses)
}

/// What the surveys found, with what follows from two of them together, and what unknown objects might do.
fn findings(program: Program, surveys: &[Survey], options: &Options) -> Vec<Finding> {
    let mut findings: Vec<Finding> = surveys.iter().flat_map(|survey| &survey.findings).copied().collect();
    let minuends: FxHashSet<_> = surveys.iter().flat_map(|survey| &survey.minuends).collect();
    for &(point, target) in surveys.iter().flat_map(|survey| &survey.subtrahends).filter(|it| minuends.contains(&it.0))
    {
        findings.push(Finding { target, usage: Usage { computes: true, ..Usage::default() }, point: Some(point) });
    }
    for (number, unit) in program.each_unit().filter(|_| program.linkage.company == Company::Unknown) {
        let object = &program.objects[number as usize];
        let globals = object.each_symbol().filter(|(_, symbol)| !symbol.is_local());
        let places = globals.filter_map(|(id, _)| unit.text.target(object, id, 0));
        let code = places.filter(|&place| unit.code.at_place(place).is_some());
        let doubtful = code.filter(|place| options.original_addresses || !unit.code.outline.in_extent(place.address));
        findings.extend(doubtful.map(|place| Finding { target: unit.locate(place), usage: Usage::LOST, point: None }));
    }
    findings
}

/// Whether some branch adds an offset to an address that no trace led to. That may be any address which was lost.
fn has_unknown_base(surveys: &[Survey]) -> bool {
    // An object's own tables of distances account for its branches.
    let without_tables = surveys.iter().filter(|it| it.distances.is_empty() && it.unexplained_tables.is_empty());
    let mut branches = without_tables.flat_map(|survey| &survey.branches_to_offsets).peekable();
    branches.peek().is_some() && {
        let explained: FxHashSet<_> = surveys.iter().flat_map(|survey| &survey.explained_branches).collect();
        branches.any(|branch| !explained.contains(branch))
    }
}

struct Judge<'p> {
    program: Program<'p>,
    options: &'p Options,
    addresses: Addresses,
    has_unknown_base: bool,
    /// Whether a group of a unit is one whose labels may move.
    tidy: FxHashMap<(u32, usize), bool>,
    /// Whether each function of a section of a unit is referred to.
    accounted: FxHashMap<(u32, usize), bool>,
}

/// Whether control goes from some label of a group to its indirect jumps, or to code that is surely its own.
/// Data that happens to decode leads to neither.
fn labels_lead_back(unit: &Unit, group: usize) -> bool {
    let Unit { code, graph, .. } = unit;
    let mut work = graph.groups[group].targets.clone();
    let mut seen: FxHashSet<_> = work.iter().copied().collect();
    while let Some(block) = work.pop() {
        let last = &code.instructions[graph.last(block)];
        if last.certainty == Certainty::Sure || last.class == Class::IndirectJump || last.is_call() {
            return true;
        }
        let onward = graph.edges_from(block).iter().map(|edge| edge.to);
        work.extend(onward.filter(|&to| to < graph.block_count() && seen.insert(to)));
    }
    // A `switch` whose cases all return has no other use for its labels.
    graph.groups[group].targets.len() > 2
}

impl<'p> Judge<'p> {
    fn locate(&self, target: Location) -> Option<(&'p Unit, Place, usize)> {
        let (unit, place) = (self.program.unit_of(target)?, self.program.place(target)?);
        Some((unit, place, unit.text.index_at(place.address)))
    }

    /// Whether all code that may receive a pointer can translate it. Otherwise it takes more to doubt a function's entry.
    fn sees_all(&self) -> bool {
        self.program.linkage.company <= Company::Host
    }

    fn verdicts(&mut self, unit: &Unit) -> &mut Verdicts {
        &mut self.addresses.units[unit.number as usize]
    }

    /// A distance with an unknown base may lead anywhere in its section, and any code may add it up.
    fn distances(&mut self, number: usize, survey: &Survey) {
        let mut opened = FxHashSet::default();
        for &target in &survey.distances {
            if let Some((unit, _, section)) =
                self.locate(target).filter(|_| opened.insert((target.object, target.section)))
            {
                self.verdicts(unit).open_in_section(unit, section, |_| true);
                self.verdicts(unit).requests.sections_without_tables.insert(section);
                self.addresses.units[number].has_original_tables = true;
                self.addresses.escape = true;
            }
        }
        for &user in &survey.unexplained_tables {
            let unit = self.program.unit(number as u32);
            self.verdicts(unit).open_around(unit, user);
            self.addresses.units[number].has_original_tables = true;
            self.addresses.escape = true;
        }
        survey.measured_sections.iter().for_each(|&section| self.addresses.units[number].keep_layout(section));
    }

    fn choose_address(&mut self, finding: &Finding) -> Result<(), InObject> {
        let Some((unit, place, section)) = self.locate(finding.target) else {
            return apart::check(self.program, finding, self.has_unknown_base);
        };
        let (usage, address, outline) = (finding.usage, place.address, &unit.code.outline);
        let is_dispatched = finding.point.is_none() && !usage.is_lost && !usage.branches_afar;
        let is_misused = usage.reads || usage.computes || usage.is_target || self.options.original_addresses;
        if unit.code.at_place(place).is_none() || !outline.has(address, Marks::FUNCTION) {
            let decoded = unit.code.at_place(place).map(|index| &unit.code.instructions[index]);
            let follows_call = finding.point.is_some_and(|it| self.program.instruction(it).pushes_and_jumps());
            if usage.reads && !follows_call && decoded.is_some_and(|it| it.certainty != Certainty::Sure) {
                self.verdicts(unit).requests.data.insert(address);
            } else if !usage.reads && (usage.is_lost || usage.branches) {
                self.verdicts(unit).taken_labels.insert(address);
            }
            if is_misused
                || unit.code.at_place(place).is_none()
                || !self.is_tidy(unit, address)
                || !(is_dispatched || outline.is_compiled(address))
            {
                self.verdicts(unit).groups.insert(unit.group_at(address));
            }
            return Ok(());
        }

        self.verdicts(unit).taken.insert(address);
        if !(usage.reads || usage.computes) && marks_cancellation_point(unit, address) {
            return Ok(());
        }
        let company = self.program.linkage.company;
        let sees_all = self.sees_all();
        let is_unsized = !outline.in_extent(address);
        let is_hand_written = usage.is_lost && (is_unsized || !outline.is_compiled(address));
        let hides_code = is_hand_written && sees_all && {
            let section = &unit.text.sections[section];
            unit.code.has_gap(section.start..section.end)
        };
        let has_unnamed_functions = is_hand_written && (is_unsized || sees_all) && !self.is_accounted(unit, section);
        let may_be_base = usage.is_lost && self.has_unknown_base && {
            unit.code.has_gap(outline.span(&unit.text, outline.function_at(address)))
        };
        if (usage.strays && is_misused) || hides_code || may_be_base {
            self.verdicts(unit).open_around(unit, address);
        } else if has_unnamed_functions
            || (is_hand_written && sees_all && is_unsized && outline.is_untyped(address))
            || self.options.original_addresses
            || (usage.is_lost && self.has_unknown_base)
        {
            self.verdicts(unit).keep_layout(section);
        } else if is_misused || (company != Company::Unknown && unit.code.after_data.binary_search(&address).is_ok()) {
            self.verdicts(unit).entries.insert(address);
            self.verdicts(unit).function_sections.insert(section);
            self.verdicts(unit).translated.insert(section);
        }
        Ok(())
    }

    /// Whether the function at `address` jumps through pointers, computes none and hides no code. If a compiler made it,
    /// its labels are then those of a `switch` or a computed `goto`.
    fn is_tidy(&mut self, unit: &Unit, address: Address) -> bool {
        let (code, group) = (&unit.code, unit.group_at(address));
        *self.tidy.entry((unit.number, group)).or_insert_with(|| {
            let branches = unit.graph.groups[group].branches.iter().map(|&index| &code.instructions[index]);
            let mut jumps = branches.filter(|branch| branch.class == Class::IndirectJump);
            let is_whole = |function| !code.has_gap(code.outline.span(&unit.text, function));
            jumps.clone().any(|jump| jump.role == Role::Ordinary || code.target.bitness() == 32)
                && jumps.all(|jump| !jump.jumps_to_sum())
                && unit.graph.functions_of(group).all(is_whole)
                && labels_lead_back(unit, group)
        })
    }

    /// Whether something refers to each local function of a section. One that nothing names is reached by arithmetic.
    fn is_accounted(&mut self, unit: &Unit, section: usize) -> bool {
        *self.accounted.entry((unit.number, section)).or_insert_with(|| {
            let named: FxHashSet<Binding> = unit.uses.iter().map(|used| used.target).collect();
            let outline = &unit.code.outline;
            outline.functions_in(&unit.text, section).map(|function| outline.functions[function]).all(|start| {
                !outline.has(start, Marks::ENTRY)
                    || outline.has(start, Marks::GLOBAL | Marks::TAKEN)
                    || named.contains(&Binding::At(unit.locate(start.into())))
            })
        })
    }

    /// Sees to it that a branch which receives an original address, or one computed from it, finds code there.
    fn provide_for_branches(&mut self, finding: &Finding) {
        let Some((unit, place, section)) = self.locate(finding.target) else { return };
        let (usage, address, outline) = (finding.usage, place.address, &unit.code.outline);
        let is_decoded = unit.code.at_place(place).is_some();
        let is_data = !is_decoded && !usage.adds_entry && (usage.reads || outline.has(address, Marks::DATA));
        let is_entry = is_decoded && outline.has(address, Marks::FUNCTION);
        // A trace can miss that an address leaves, as in a buffer on the stack. Code that is not read has no other use.
        let is_lost = usage.is_lost || (is_decoded && !usage.branches && (is_entry || !usage.reads));
        if !(usage.branches || (is_lost && !is_data)) || !self.verdicts(unit).is_original(unit, place) {
            return;
        }
        let (group, leaves) = (unit.group_at(address), is_lost || usage.branches_afar);
        self.addresses.escape |= leaves || is_entry;
        let sees_all = self.sees_all();
        let verdicts = self.verdicts(unit);
        verdicts.translated.insert(section);
        // The jump that leads to such a label looks like any other.
        verdicts.has_original_tables |= usage.is_target && !is_entry;
        if is_entry || (usage.is_target && is_decoded) {
            return;
        }
        // Only a compiler keeps the sums that it branches to within their function.
        let may_leave = usage.branches && usage.strays && !(is_decoded && outline.is_compiled(address));
        if place.overshoot != 0 || !outline.in_extent(address) || may_leave {
            return verdicts.open_around(unit, address);
        }
        verdicts.open_group(unit, group);
        // The way from a label to its function's own address is out of sight, as when a tag is taken off.
        verdicts.entries.extend((leaves && sees_all).then_some(outline.functions[outline.function_at(address)]));
    }

    fn provide_for_company(&mut self, reach: &Reach) {
        let program = self.program;
        for (number, object) in (0..).zip(program.objects) {
            let Some(unit) = &program.units[number as usize] else {
                let mut sections = object.each_section().filter(|&(id, _)| reach.has_section(number, id));
                self.addresses.escape |=
                    sections.any(|(_, it)| it.name.starts_with(halite_assembler::TRANSLATION_SECTION.as_bytes()));
                continue;
            };
            let verdicts = &mut self.addresses.units[number as usize];
            let open = verdicts.requests.open.iter().map(|&function| unit.code.outline.functions[function]);
            verdicts.translated.extend(open.map(|start| unit.text.index_at(start)).collect::<Vec<_>>());
            // Where addresses are computed with, code that nothing is seen to reach may be what they lead to.
            let hides_code =
                |&&index: &&usize| unit.code.has_gap(unit.text.sections[index].start..unit.text.sections[index].end);
            let hiding: Vec<_> = verdicts
                .translated
                .intersection(&verdicts.requests.original_sections)
                .filter(hides_code)
                .copied()
                .collect();
            hiding.into_iter().for_each(|section| verdicts.open_around(unit, unit.text.sections[section].start));
            // A sandboxed object may take the address of any global function.
            let is_global =
                |&start: &Address| unit.code.outline.has(start, Marks::GLOBAL) && unit.code.at(start).is_some();
            let globals = unit.code.outline.functions.iter().copied().filter(is_global);
            for start in globals.take_while(|_| program.linkage.company >= Company::SandboxedObjects) {
                if verdicts.is_original(unit, start.into()) {
                    verdicts.translated.insert(unit.text.index_at(start));
                    self.addresses.escape = true;
                }
            }
            for used in unit.uses.iter().filter(|used| matches!(used.operand, Operand::Callee | Operand::Successor)) {
                if let Binding::At(target) = used.target
                    && target.object != number
                    && let Some((callee, place, _)) = self.locate(target)
                    && callee.code.at(place.address).is_none()
                {
                    self.verdicts(callee).requests.entries.insert(place.address);
                }
            }
        }
        if let Some((unit, place, _)) = program.linkage.entry.and_then(|entry| self.locate(entry))
            && unit.code.at(place.address).is_none()
        {
            self.verdicts(unit).requests.entries.insert(place.address);
        }
    }
}
