//! The diagnostics of one module, or of one addition to an instance.

use super::debugger::DebugEntry;
use super::profiler;
use super::source::{Source, cached};
use super::symbols::Symbols;
use super::unwind::Sections;
use crate::core::memory::Memory;
use crate::error::Position;
use crate::error::{Explain, Frame, TrapSite};
use halite_verifier::Target;
use object::{Object, ObjectSection};
use std::sync::{Arc, OnceLock};

/// Answers questions about a module's addresses.
pub(crate) struct Explainer {
    target: Target,
    symbols: Arc<Symbols>,
    unwind_data: OnceLock<Option<Sections>>,
    pub(super) is_profiled: bool,
}

impl Explainer {
    pub fn new(source: Source, target: Target) -> Self {
        let symbols = Arc::new(Symbols::new(source));
        Self { target, symbols, unwind_data: OnceLock::new(), is_profiled: profiler::prepare() }
    }

    /// That of code which is added to an instance of this module.
    pub(super) fn for_addition(&self, source: Source) -> Self {
        Self { symbols: Arc::new(Symbols::new(source)), unwind_data: OnceLock::new(), ..*self }
    }

    /// The address and size of the counters of an instrumented module.
    pub fn counters(&self) -> Option<(u64, u64)> {
        let elf = self.symbols.elf()?;
        let section = elf.section_by_name(".halite.counters")?;
        // What the file holds bounds what the host will copy.
        Some((section.address(), section.data().ok()?.len() as u64))
    }

    /// The position of the call that led to `at`.
    pub(super) fn caller(&self, at: &Position, memory: &Memory) -> Option<Position> {
        let sections = cached(&self.unwind_data, || self.symbols.find_unwind_data());
        self.symbols.caller(sections.as_ref(), at, memory, self.target.word_size())
    }

    /// Tells debuggers and profilers that the code is mapped at `base`, until the result is dropped.
    pub(super) fn announce(&self, base: u64) -> Option<DebugEntry> {
        if self.is_profiled {
            profiler::announce(&self.symbols, base);
        }
        // The module's symbols and debug data describe this base alone.
        (base == 0 && self.target == Target::X86_64).then(|| DebugEntry::new(self.symbols.clone()))
    }
}

impl Explain for Explainer {
    fn function(&self, address: u32) -> Option<String> {
        self.symbols.function(address)
    }

    fn trap_site(&self, address: u32) -> Option<TrapSite> {
        self.symbols.trap_site(address)
    }

    fn frames(&self, addresses: &[u32]) -> Vec<Frame> {
        self.symbols.frames(addresses)
    }
}
