//! The vector registers as `xsave` stores them, for signal frames and for the toolchain's stand-in of that instruction.
//!
//! A guest never runs the real one. So it sees Intel's layout on every processor, and `cpuid` says the same.

use super::call::{Call, Reply};
use crate::core::crossing::{Registers, Touches};

/// Where the bits lie that say which components an area holds.
pub(super) const IN_USE: u64 = 512;

type Visit<'a> = &'a mut dyn FnMut(&mut u64);

/// A part of the registers, and its place in an area.
pub(super) struct Component {
    pub number: u32,
    pub offset: u32,
    pub size: u32,
    /// Visits its words in order.
    each_word: fn(&mut Registers, Visit),
}

/// The upper halves of the `%ymm` registers; then the masks, the upper halves of `%zmm0` to `%zmm15`, and the other sixteen.
pub(super) static COMPONENTS: [Component; 4] = [
    Component {
        number: 2,
        offset: 576,
        size: 256,
        each_word: |all, visit| all.vectors[..16].iter_mut().flat_map(|vector| &mut vector[2..4]).for_each(visit),
    },
    Component { number: 5, offset: 1088, size: 64, each_word: |all, visit| all.masks.iter_mut().for_each(visit) },
    Component {
        number: 6,
        offset: 1152,
        size: 512,
        each_word: |all, visit| all.vectors[..16].iter_mut().flat_map(|vector| &mut vector[4..]).for_each(visit),
    },
    Component {
        number: 7,
        offset: 1664,
        size: 1024,
        each_word: |all, visit| all.vectors[16..].iter_mut().flatten().for_each(visit),
    },
];

/// The bits of these `components`, and the size of an area that holds them.
pub(super) fn extent(components: &[Component]) -> (u32, u32) {
    let bits = components.iter().map(|component| 1 << component.number).sum();
    (bits, components.iter().map(|component| component.offset + component.size).max().unwrap_or(0))
}

impl Call<'_> {
    /// The components that this sandbox's crossings switch, if it touches vector registers at all.
    pub(super) fn components(&self) -> &'static [Component] {
        &COMPONENTS[..if self.thread.sandbox.touches.has(Touches::AVX512) { 4 } else { 1 }]
    }

    /// The guest's own `registers`. The vectors of a module that never touches them may still hold the host's values.
    pub(super) fn own_vectors(&self, registers: &Registers) -> Registers {
        if self.thread.sandbox.touches.has(Touches::VECTORS) { *registers } else { Registers::default() }
    }

    /// Stores the `wanted` components of `registers` in the `area`, and marks them as in use.
    pub(super) fn save_vectors(&self, registers: &Registers, area: u64, wanted: u64) -> Reply {
        let (mut registers, mut in_use) = (self.own_vectors(registers), self.load::<u64>(area + IN_USE)?);
        for component in self.components().iter().filter(|component| wanted >> component.number & 1 == 1) {
            let mut words = Vec::with_capacity(component.size as usize / 8);
            (component.each_word)(&mut registers, &mut |word| words.push(*word));
            self.store(area + u64::from(component.offset), &words[..])?;
            in_use |= 1 << component.number;
        }
        self.store(area + IN_USE, &in_use)
    }

    /// Loads the `wanted` components of `registers` from the `area`. Those that it does not have become zero.
    pub(super) fn restore_vectors(&self, registers: &mut Registers, area: u64, wanted: u64) -> Reply {
        // The crossings of such a module would leave the upper halves dirty for the host.
        if !self.thread.sandbox.touches.has(Touches::VECTORS) {
            return Ok(0);
        }
        let in_use: u64 = self.load(area + IN_USE)?;
        for component in self.components().iter().filter(|component| wanted >> component.number & 1 == 1) {
            let count = if in_use >> component.number & 1 == 1 { component.size as usize / 8 } else { 0 };
            let mut words = self.memory().read_vector(area + u64::from(component.offset), count)?.into_iter();
            (component.each_word)(registers, &mut |word| *word = words.next().unwrap_or(0));
        }
        Ok(0)
    }
}
