//! Finds the jump tables: lists in read-only data of distances from their own start to places in the code.
//!
//! Nothing records where a table ends, so it is taken to run for as long as its entries lead to instructions that
//! could be its cases. The data is never changed. Each table is copied, with a relocation for each entry, and only its
//! own function is pointed at the copy. So taking too many entries does no harm.

use super::code::{Base, Code, Function, Use};
use super::image::Image;
use super::problem::{Problem, Result};
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Table {
    /// The places that its entries lead to.
    pub cases: Vec<u64>,
    /// The family of functions that uses it.
    family: u64,
}

pub struct Tables {
    /// By their starts.
    pub tables: BTreeMap<u64, Table>,
    /// The branches that go to a sum which no table explains. They must not run.
    pub unexplained: Vec<Range<u64>>,
    /// Read-only data may hold distances to writable data, so the two must stay as they lie.
    pub ties_data: bool,
    families: Families,
}

/// Joins each function with the parts that were split off it.
#[derive(Default)]
struct Families {
    /// Leads, step by step, from a function to the one that stands for its family.
    parents: FxHashMap<u64, u64>,
}

impl Families {
    fn of(&self, mut function: u64) -> u64 {
        while let Some(&parent) = self.parents.get(&function) {
            function = parent;
        }
        function
    }

    fn join(&mut self, one: u64, other: u64) {
        let (first, second) = (self.of(one), self.of(other));
        let root = first.min(second);
        self.parents.extend([first, second, one, other].into_iter().filter(|&it| it != root).map(|it| (it, root)));
    }
}

impl Tables {
    pub fn find(image: &Image, code: &Code) -> Result<Self> {
        let (mut families, mut crossings) = (Families::default(), Vec::new());
        for function in code.functions.values() {
            for jump in function.operands.iter().filter(|operand| operand.kind == Use::Jump) {
                if let Some(other) =
                    code.function_at(jump.destination).filter(|it| !it.is_entry || it.range.start != jump.destination)
                {
                    families.join(function.range.start, other.range.start);
                    crossings.push(jump.destination);
                }
            }
        }
        crossings.sort_unstable();
        let mut this = Self { tables: BTreeMap::new(), unexplained: Vec::new(), ties_data: false, families };
        let doubtful = this.add_evident(image, code, &crossings)?;
        this.add_hoisted(image, code, &doubtful)?;
        this.trim();
        this.list_unexplained(image, code);
        Ok(this)
    }

    /// Adds the tables whose address is taken just before their dispatch. Returns the families that have other dispatches.
    fn add_evident(&mut self, image: &Image, code: &Code, crossings: &[u64]) -> Result<FxHashSet<u64>> {
        let mut doubtful = FxHashSet::default();
        for function in code.functions.values() {
            let family = self.families.of(function.range.start);
            for dispatch in &function.dispatches {
                let is_crossed = |from: u64| {
                    crossings
                        .get(crossings.partition_point(|&it| it <= from))
                        .is_some_and(|&it| it <= dispatch.branch.start)
                };
                let Base::Evident { at, address: start } = dispatch.base else {
                    doubtful.extend((dispatch.base == Base::Hoisted).then_some(family));
                    continue;
                };
                doubtful.extend(is_crossed(at).then_some(family));
                // Distances from a place in the code to another are the rewriter's business, as in any object.
                if !image.is_code(start) {
                    let cases = cases(image, code, function, start);
                    if cases.is_empty() {
                        return Err(Problem::in_code(
                            dispatch.branch.start,
                            "branches through a table of an unknown form",
                        ));
                    }
                    self.add(start, Table { cases, family }, function)?;
                }
            }
        }
        Ok(doubtful)
    }

    /// Tries every address that is taken, for a table whose address is kept in a register or on the stack.
    fn add_hoisted(&mut self, image: &Image, code: &Code, doubtful: &FxHashSet<u64>) -> Result<()> {
        for function in code.functions.values() {
            let family = self.families.of(function.range.start);
            for operand in function.operands.iter().filter(|operand| operand.kind == Use::Address) {
                let start = operand.destination;
                if self.tables.contains_key(&start) || !is_constant(image, start) {
                    continue;
                }
                if doubtful.contains(&family) {
                    let cases = cases(image, code, function, start);
                    let is_related = |&case: &u64| {
                        code.function_at(case).is_some_and(|it| self.families.of(it.range.start) == family)
                    };
                    if cases.len() >= 2 && cases.iter().any(is_related) {
                        self.add(start, Table { cases, family }, function)?;
                        continue;
                    }
                }
                self.ties_data = self.ties_data || may_lead_to_variables(image, start);
                let is_function = |index: u64| {
                    let destination = image.follow(start, start + 4 * index).and_then(|it| code.functions.get(&it));
                    destination.is_some_and(|function| function.is_entry)
                };
                if (0..3).all(is_function) && image.read::<4>(start) != image.read(start + 4) {
                    return Err(Problem::in_code(operand.field, "uses a table of distances to functions"));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, start: u64, table: Table, user: &Function) -> Result<()> {
        let family = table.family;
        match self.tables.entry(start).or_insert(table) {
            kept if kept.family == family => Ok(()),
            _ => Err(Problem::in_code(user.range.start, "shares a jump table with another function")),
        }
    }

    /// Ends each table where the next begins.
    fn trim(&mut self) {
        let mut next = u64::MAX;
        for (&start, table) in self.tables.iter_mut().rev() {
            table.cases.truncate(((next - start) / 4) as usize);
            next = start;
        }
    }

    fn list_unexplained(&mut self, image: &Image, code: &Code) {
        let mut explained: FxHashSet<u64> = self.tables.values().map(|table| table.family).collect();
        for function in code.functions.values() {
            let is_label = |address| image.is_code(address) && !code.functions.contains_key(&address);
            if function.operands.iter().any(|operand| operand.kind == Use::Address && is_label(operand.destination)) {
                explained.insert(self.families.of(function.range.start));
            }
        }
        for function in code.functions.values() {
            let is_explained = explained.contains(&self.families.of(function.range.start));
            let unexplained = function
                .dispatches
                .iter()
                .filter(|it| it.base == Base::Hidden || (it.base == Base::Hoisted && !is_explained));
            self.unexplained.extend(unexplained.map(|dispatch| dispatch.branch.clone()));
        }
    }

    /// The start of the table that an operand of `function` means by `address`, if it means one.
    pub fn meant_by(&self, function: &Function, address: u64, kind: Use) -> Option<u64> {
        let (&start, table) = self.tables.range(..=address).next_back()?;
        let is_inside = address == start || (kind == Use::Access && address < start + 4 * table.cases.len() as u64);
        (is_inside && table.family == self.families.of(function.range.start)).then_some(start)
    }
}

fn is_constant(image: &Image, address: u64) -> bool {
    image.section_at(address).is_some_and(|section| !section.has(elf::SHF_WRITE | elf::SHF_EXECINSTR))
}

/// Where the entries at `start` lead, as long as that could be a case of a `switch` in `function`.
fn cases(image: &Image, code: &Code, function: &Function, start: u64) -> Vec<u64> {
    let is_case = |&case: &u64| {
        // A case that cannot happen may point just past the end of a part.
        let ends_a_part = || {
            code.function_at(case.wrapping_sub(1))
                .is_some_and(|it| it.range.end == case && (!it.is_entry || it.range == function.range))
        };
        let may_belong = |it: &Function| it.range == function.range || !it.is_entry || !function.is_entry;
        (code.starts_instruction(case) && code.function_at(case).is_some_and(may_belong)) || ends_a_part()
    };
    let entries = (start..).step_by(4).map_while(|entry| image.follow(start, entry));
    entries.take_while(is_case).filter(|_| is_constant(image, start)).collect()
}

/// Whether the data at `start` may be a list of distances, one of which leads to writable data. LLVM makes such lists.
fn may_lead_to_variables(image: &Image, start: u64) -> bool {
    let entries =
        (start..).step_by(4).map_while(|entry| image.follow(start, entry).filter(|&it| it.abs_diff(start) >= 4));
    let mut sections = entries.take(1024).map_while(|destination| image.section_at(destination));
    sections.any(|section| section.has(elf::SHF_WRITE) && section.name.starts_with(b".data"))
}
