//! Which addresses of code are original, and which branches translate. `addresses.rs` decides.

use crate::program::{Marks, Requests, Unit};
use crate::read::{Address, Place};
use halite_assembler::Class;
use halite_assembler::elf::SymbolId;
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// The verdicts on the addresses of a whole program.
pub struct Addresses {
    /// For each object.
    pub units: Vec<Verdicts>,
    /// Whether an original address may reach a branch outside its own functions, so that any branch must translate.
    pub escape: bool,
}

/// The verdicts on the addresses of one object.
#[derive(Default)]
pub struct Verdicts {
    /// The functions whose addresses are original, by their starts.
    pub(super) entries: FxHashSet<Address>,
    /// The code sections, by index, in which so are those of all functions that may be hand-written.
    /// Such code compares them with each other, whereas a compiler's compares them with return addresses, which move.
    pub(super) function_sections: FxHashSet<usize>,
    /// The groups whose labels are original.
    pub(super) groups: FxHashSet<usize>,
    /// The sections and groups that have been opened already, in this round.
    doubted_sections: FxHashSet<usize>,
    opened_groups: FxHashSet<usize>,
    /// The code sections, by index, that need a table of translations.
    pub translated: BTreeSet<usize>,
    /// The functions whose addresses are taken, by their starts.
    pub taken: BTreeSet<Address>,
    /// The other places whose addresses may be branched to.
    pub taken_labels: FxHashSet<Address>,
    /// Whether the object has a table of distances that stays original, so that its dispatches prove nothing.
    pub has_original_tables: bool,
    /// The instructions that fetch a return address, which lies at this offset from this register.
    pub fetches: FxHashMap<usize, (Register, i32)>,
    /// The groups that may be called with an original return address.
    pub original_returns: FxHashSet<usize>,
    /// The undefined symbols that an object alone reads through or adds to.
    pub foreign_uses: BTreeSet<SymbolId>,
    /// What the object must be lifted with.
    pub requests: Requests,
}

impl Verdicts {
    pub(super) fn new(requests: Requests) -> Self {
        Self { requests, ..Self::default() }
    }

    /// Whether a pointer to `place` holds its original address.
    pub fn is_original(&self, unit: &Unit, place: Place) -> bool {
        let address = place.address;
        let is_label = || {
            let group = unit.group_at(address);
            !unit.code.outline.has(address, Marks::ENTRY)
                && (self.groups.contains(&group) || unit.graph.groups[group].is_open)
        };
        let sections = &self.requests.original_sections;
        unit.code.at_place(place).is_none()
            || (!sections.is_empty() && sections.contains(&unit.text.index_at(address)))
            || self.entries.contains(&address)
            || (!self.function_sections.is_empty()
                && unit.code.outline.has(address, Marks::FUNCTION)
                && !(unit.code.outline.is_signed && unit.code.outline.is_compiled(address))
                && self.function_sections.contains(&unit.text.index_at(address)))
            || is_label()
    }

    /// Makes every address in a section original.
    pub(super) fn keep_layout(&mut self, section: usize) {
        self.requests.original_sections.insert(section);
    }

    /// Lets a branch arrive at any function of a section, and anywhere in those that `is_opened` picks.
    pub(super) fn open_in_section(&mut self, unit: &Unit, section: usize, is_opened: impl Fn(usize) -> bool) {
        self.keep_layout(section);
        self.translated.insert(section);
        self.requests.open.extend(unit.code.outline.functions_in(&unit.text, section).filter(|&it| is_opened(it)));
    }

    /// Lets a branch arrive wherever a sum may lead from `address`. That is not into another function of a compiler's.
    pub(super) fn open_around(&mut self, unit: &Unit, address: Address) {
        let (outline, section) = (&unit.code.outline, unit.text.index_at(address));
        let is_doubtful = |function| {
            let span = outline.span(&unit.text, function);
            !outline.is_compiled(span.start) || unit.code.has_gap(span)
        };
        if self.doubted_sections.insert(section) {
            self.open_in_section(unit, section, is_doubtful);
        }
        self.open_group(unit, unit.group_at(address));
    }

    pub(super) fn open_group(&mut self, unit: &Unit, group: usize) {
        if self.opened_groups.insert(group) {
            self.requests.open.extend(unit.graph.functions_of(group));
        }
    }
}

impl Addresses {
    /// Whether the indirect branch or return at `index` translates its target.
    pub fn translates(&self, unit: &Unit, index: usize) -> bool {
        if !self.escape && unit.code.open.is_empty() {
            return false;
        }
        let (lifted, verdicts) = (&unit.code.instructions[index], &self.units[unit.number as usize]);
        let group = unit.group_at(lifted.start());
        let is_exposed = self.escape || unit.graph.groups[group].is_open;
        match lifted.class {
            Class::IndirectCall => is_exposed,
            Class::IndirectJump => {
                let stays = unit.code.outline.is_compiled(lifted.start())
                    && !verdicts.has_original_tables
                    && !lifted.jumps_to_sum()
                    && !unit.graph.may_leave(&unit.code, &unit.unwind, index);
                is_exposed && !stays
            }
            Class::Return => {
                let is_irregular = unit.stack.irregular_return(index).is_some();
                verdicts.original_returns.contains(&group) || (is_exposed && is_irregular)
            }
            _ => false,
        }
    }
}
