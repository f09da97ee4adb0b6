//! Finds the jump tables: lists in read-only data of distances from their own start to places in the code.
//!
//! A table in the image leads to original addresses, which cost a translation. So a compiler's table is copied, with a
//! relocation for each entry, and only its own function is pointed at the copy. Nothing records where a table ends, so it
//! is taken to run for as long as its entries could be its cases: taking too many does no harm. Where there is any other
//! doubt, the function is *exposed*: it keeps its tables in the image, and each of its instructions can be branched to.

use super::code::{Code, Kind, Piece};
use super::decode::Use;
use super::file::LinkedFile;
use object::elf;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

pub struct Table {
    /// The places that its entries lead to.
    pub cases: Vec<u64>,
    /// The family that uses it.
    family: usize,
}

pub struct Tables {
    /// By their starts.
    pub tables: BTreeMap<u64, Table>,
    /// For each piece, its family: the first among a function and the parts that were split off it.
    families: Vec<usize>,
    /// The families that are exposed.
    exposed: FxHashSet<usize>,
    /// Distances may lead to the start of any function.
    pub lead_to_functions: bool,
}

impl Tables {
    pub fn find(file: &LinkedFile, code: &Code) -> Self {
        let (families, crossings) = families(code);
        let (tables, exposed) = Default::default();
        let mut this = Self { tables, families, exposed, lead_to_functions: code.counts_from_slots };
        let operands = code.pieces.iter().flat_map(|piece| &piece.operands);
        let pointers = file.relocations.values().map(|relocation| relocation.addend as u64);
        let mentioned = operands.map(|operand| operand.destination).chain(pointers);
        let finder = Finder { file, code, mentioned: mentioned.filter(|&it| is_constant(file, it)).collect() };
        let doubtful = this.add_evident(&finder, &crossings);
        this.add_hoisted(&finder, &doubtful);
        this.expose_the_rest(code);
        this.tables.retain(|_, table| !this.exposed.contains(&table.family));
        // Each table ends where the next begins, at the latest.
        let mut next = u64::MAX;
        for (&start, table) in this.tables.iter_mut().rev() {
            table.cases.truncate(((next - start) / 4) as usize);
            next = start;
        }
        this
    }

    /// Adds the tables whose address is taken just before their dispatch. Returns the families that have other dispatches.
    fn add_evident(&mut self, finder: &Finder, crossings: &[u64]) -> FxHashSet<usize> {
        let mut doubtful = FxHashSet::default();
        for (index, piece) in functions(finder.code) {
            let family = self.families[index];
            for dispatch in &piece.dispatches {
                let Some(base) = dispatch.base.filter(|_| !dispatch.is_call) else {
                    self.lead_to_functions |= dispatch.is_call;
                    doubtful.extend((!dispatch.is_call).then_some(family));
                    continue;
                };
                let crossing = crossings.get(crossings.partition_point(|&it| it <= base.start));
                doubtful.extend(crossing.is_some_and(|&it| it <= dispatch.at).then_some(family));
                match finder.cases(index, base.destination) {
                    Some(cases) if !cases.is_empty() => self.add(base.destination, Table { cases, family }),
                    _ => self.expose(family),
                }
            }
        }
        doubtful
    }

    /// Tries every address that is taken, for a table whose address is kept in a register or on the stack.
    fn add_hoisted(&mut self, finder: &Finder, doubtful: &FxHashSet<usize>) {
        let Finder { file, code, .. } = finder;
        for (index, piece) in code.pieces.iter().enumerate() {
            let family = self.families[index];
            for start in piece.operands.iter().filter(|it| it.kind == Use::Address).map(|it| it.destination) {
                if !is_constant(file, start) || self.tables.get(&start).is_some_and(|table| table.family == family) {
                    continue;
                }
                let destinations = [0, 4].map(|offset| file.follow(start, start + offset).unwrap_or_default());
                let is_case = |&case: &u64| {
                    code.starts_instruction(case) && code.piece_at(case).is_some_and(|it| self.families[it] == family)
                };
                if doubtful.contains(&family) && destinations.iter().all(|&it| file.is_code(it)) {
                    match finder.cases(index, start) {
                        Some(cases) if cases.len() >= 2 && cases.iter().any(is_case) => {
                            self.add(start, Table { cases, family });
                            continue;
                        }
                        None if destinations.iter().any(is_case) => self.expose(family),
                        _ => {}
                    }
                }
                // The branch that such a table serves may be anywhere.
                self.lead_to_functions |=
                    destinations[0] != destinations[1] && destinations.iter().all(|it| code.functions.contains_key(it));
            }
        }
    }

    fn add(&mut self, start: u64, table: Table) {
        let family = table.family;
        let first_user = self.tables.entry(start).or_insert(table).family;
        if first_user != family {
            self.exposed.extend([first_user, family]);
        }
    }

    fn expose(&mut self, family: usize) {
        self.exposed.insert(family);
        self.lead_to_functions = true;
    }

    fn expose_the_rest(&mut self, code: &Code) {
        let explained: FxHashSet<usize> = self.tables.values().map(|table| table.family).collect();
        for (index, piece) in code.pieces.iter().enumerate() {
            let family = self.families[index];
            if piece.computes {
                self.exposed.insert(family);
            } else if piece.dispatches.iter().any(|dispatch| !dispatch.is_call) && !explained.contains(&family) {
                self.expose(family);
            }
        }
    }

    pub fn is_exposed(&self, piece: usize) -> bool {
        self.exposed.contains(&self.families[piece])
    }

    pub fn are_related(&self, piece: usize, other: usize) -> bool {
        self.families[piece] == self.families[other]
    }

    /// The start of the table that an operand of `piece` means by `address`, if it means one.
    pub fn meant_by(&self, piece: usize, address: u64, kind: Use) -> Option<u64> {
        let (&start, table) = self.tables.range(..=address).next_back()?;
        let is_inside = address == start || (kind == Use::Access && address < start + 4 * table.cases.len() as u64);
        (is_inside && table.family == self.families[piece]).then_some(start)
    }
}

fn functions(code: &Code) -> impl Iterator<Item = (usize, &Piece)> {
    code.pieces.iter().enumerate().filter(|(_, piece)| piece.kind == Kind::Function)
}

/// The family of each piece, and the places, in order, where one function jumps into another.
fn families(code: &Code) -> (Vec<usize>, Vec<u64>) {
    fn root(parents: &mut [usize], mut piece: usize) -> usize {
        while parents[piece] != piece {
            parents[piece] = parents[parents[piece]];
            piece = parents[piece];
        }
        piece
    }
    let (mut parents, mut crossings) = (Vec::from_iter(0..code.pieces.len()), Vec::new());
    for (index, piece) in functions(code) {
        for jump in piece.operands.iter().filter(|operand| operand.kind == Use::Jump) {
            let is_tail_call =
                code.entries.contains(&jump.destination) && code.functions.contains_key(&jump.destination);
            if let Some(other) =
                code.piece_at(jump.destination).filter(|&it| !is_tail_call && code.pieces[it].kind == Kind::Function)
            {
                let [one, other] = [index, other].map(|piece| root(&mut parents, piece));
                parents[one.max(other)] = one.min(other);
                crossings.push(jump.destination);
            }
        }
    }
    crossings.sort_unstable();
    ((0..parents.len()).map(|piece| root(&mut parents, piece)).collect(), crossings)
}

fn is_constant(file: &LinkedFile, address: u64) -> bool {
    file.section_at(address).is_some_and(|section| !section.has(elf::SHF_WRITE | elf::SHF_EXECINSTR))
}

struct Finder<'a> {
    file: &'a LinkedFile<'a>,
    code: &'a Code,
    /// The addresses of constants that anything refers to.
    mentioned: BTreeSet<u64>,
}

impl Finder<'_> {
    /// Where the entries at `start` lead, as long as that could be a case of a `switch` in the piece `user`.
    /// Returns `None` if the table seems to go on after those.
    fn cases(&self, user: usize, start: u64) -> Option<Vec<u64>> {
        let Self { file, code, .. } = self;
        if !is_constant(file, start) {
            return None;
        }
        let is_function = |piece: &usize| code.pieces[*piece].kind == Kind::Function;
        let may_belong = |piece: usize| piece == user || code.is_part(piece) || code.is_part(user);
        let is_case = |&case: &u64| {
            // A case that cannot happen may point just past the end of a part.
            let ends = |piece: usize| code.pieces[piece].range.end == case && may_belong(piece);
            (code.starts_instruction(case) && code.piece_at(case).filter(is_function).is_some_and(may_belong))
                || code.piece_at(case.wrapping_sub(1)).filter(is_function).is_some_and(ends)
        };
        let entries = |from: u64| (from..).step_by(4).map_while(|entry| Some((entry, file.follow(start, entry)?)));
        let cases = Vec::from_iter(entries(start).map(|(_, case)| case).take_while(is_case));
        let next = entries(start + 4 * cases.len() as u64).take(16).find(|&(_, destination)| destination != start);
        let goes_on = next.is_some_and(|(entry, destination)| {
            code.starts_instruction(destination)
                && self.mentioned.range(start + 1..entry.max(start) + 1).next().is_none()
        });
        (!goes_on).then_some(cases)
    }
}
