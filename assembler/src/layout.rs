//! Places atoms in bundles.
//!
//! No atom may cross a bundle, a call must end one, and an indirect target must start one. The padding that this takes goes
//! where it costs least: after a barrier, where it never runs; else into prefixes; else into a `nop` outside any loop.
//!
//! Jumps start short and only ever grow. Each function is settled alone in a bounded number of passes, so the time is linear.

use crate::atom::{Atom, JMP_SHORT, Shape};
use halite_verifier::layout::BUNDLE_SIZE;
use std::hint::select_unpredictable;
use std::ops::Range;

/// Where an atom ended up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// The offset of its first byte, padding prefixes included.
    pub offset: u32,
    /// The size of its padding prefixes.
    pub prefixes: u8,
    /// A later jump comes back to it.
    heads_loop: bool,
    /// It is a jump that has grown since it was placed.
    has_grown: bool,
}

impl Placement {
    pub fn end(self, atom: &Atom) -> u32 {
        self.offset + u32::from(self.prefixes) + u32::from(atom.size)
    }
}

/// Passes in which only the jumps that are out of range grow. Later passes grow the nearly out of range too.
const EXACT_PASSES: i64 = 6;

/// Places the atoms `section`, whose jumps name their target atoms.
pub fn place_section(atoms: &mut [Atom], placements: &mut [Placement], section: Range<usize>) {
    let mut offset = 0;
    let (mut start, mut short_jumps) = (section.start, Vec::new());
    while start < section.end {
        let end = (start + 1..section.end).find(|&i| atoms[i].starts_function).unwrap_or(section.end);
        let after_barrier = start == section.start || atoms[start - 1].is_barrier();
        offset = place_function(
            &mut atoms[start..end],
            &mut placements[start..end],
            &mut short_jumps,
            start,
            offset,
            after_barrier,
        );
        start = end;
    }
}

/// Places one function from `offset` on, and returns its end. `first` is the index of its first atom in the object.
fn place_function(
    atoms: &mut [Atom],
    placements: &mut [Placement],
    short_jumps: &mut Vec<(usize, usize)>,
    first: usize,
    offset: u32,
    after_barrier: bool,
) -> u32 {
    short_jumps.clear();
    let mut unpadded = 0;
    for index in 0..atoms.len() {
        placements[index].offset = unpadded;
        unpadded += u32::from(atoms[index].size);
        if let Shape::Jump { .. } = atoms[index].shape {
            let target = (atoms[index].data as usize).wrapping_sub(first);
            if target < atoms.len() {
                short_jumps.push((index, target));
                placements[target].heads_loop |= target <= index;
            } else {
                grow(&mut atoms[index]);
            }
        }
    }
    // Those that are out of range even before padding need no pass to show it.
    grow_beyond(i8::MAX.into(), short_jumps, atoms, placements);
    let mut end = Packer { atoms, placements, offset, bundle: 0, after_barrier }.pack(0..atoms.len());
    for pass in 0.. {
        if short_jumps.iter().all(|&jump| reach(jump, atoms, placements) <= i8::MAX.into()) {
            return end;
        }
        grow_beyond(i64::from(i8::MAX) - 32 * (pass - EXACT_PASSES).max(0), short_jumps, atoms, placements);
        end = Packer { atoms, placements, offset, bundle: 0, after_barrier }.pack_again();
    }
    unreachable!("once the limit is negative, every jump is long")
}

/// How far a jump goes, counting backwards as a signed byte does.
fn reach((jump, target): (usize, usize), atoms: &[Atom], placements: &[Placement]) -> i64 {
    let distance = i64::from(placements[target].offset) - i64::from(placements[jump].end(&atoms[jump]));
    distance.max(-distance - 1)
}

fn grow_beyond(limit: i64, short_jumps: &mut Vec<(usize, usize)>, atoms: &mut [Atom], placements: &mut [Placement]) {
    short_jumps.retain(|&jump| {
        let stays = reach(jump, atoms, placements) <= limit;
        if !stays {
            grow(&mut atoms[jump.0]);
            placements[jump.0].has_grown = true;
        }
        stays
    });
}

fn grow(atom: &mut Atom) {
    if let Shape::Jump { opcode, long } = &mut atom.shape {
        *long = true;
        atom.size = match *opcode {
            JMP_SHORT => 5,
            0x70..=0x7f => 6,
            // `jrcxz` and `loop` have no long form, and hop to a long `jmp`.
            _ => 9,
        };
    }
}

/// One pass over a function, filling a bundle at a time.
struct Packer<'a> {
    atoms: &'a [Atom],
    placements: &'a mut [Placement],
    /// The first free byte.
    offset: u32,
    /// The first atom of the bundle being filled.
    bundle: usize,
    /// Whether nothing falls into the function.
    after_barrier: bool,
}

impl Packer<'_> {
    /// Places the atoms anew after some jumps have grown, and returns their end. A call ends its bundle, so what lies
    /// between two calls only shifts unless it has such a jump or a large alignment.
    fn pack_again(mut self) -> u32 {
        let (mut start, mut old_offset, mut is_stale) = (0, self.offset, false);
        for (index, atom) in self.atoms.iter().enumerate() {
            is_stale |= self.placements[index].has_grown | (u32::from(atom.align) > BUNDLE_SIZE);
            if atom.shape == Shape::Call || index + 1 == self.atoms.len() {
                let (old_end, shift) = (self.placements[index].end(atom), self.offset.wrapping_sub(old_offset));
                if is_stale {
                    self.pack(start..index + 1);
                } else {
                    self.placements[start..=index].iter_mut().for_each(|it| it.offset = it.offset.wrapping_add(shift));
                    self.offset = old_end.wrapping_add(shift);
                }
                (start, old_offset, is_stale) = (index + 1, old_end, false);
            }
        }
        self.offset
    }

    /// Places some of the atoms, and returns their end.
    fn pack(&mut self, range: Range<usize>) -> u32 {
        for (index, atom) in range.clone().zip(&self.atoms[range]) {
            let size = u32::from(atom.size);
            if self.offset.is_multiple_of(BUNDLE_SIZE) {
                self.bundle = index;
            } else if atom.align > 1 {
                self.close_bundle(index);
            } else if size > self.space() {
                self.close_bundle_keeping_pair(index);
            }
            let mask = u32::from(atom.align) - 1;
            self.offset = (self.offset + BUNDLE_SIZE * u32::from(atom.follows_gap) + mask) & !mask;
            if atom.shape == Shape::Call {
                self.pad(index, self.space() - size);
            }
            self.put(index);
        }
        self.offset
    }

    fn put(&mut self, index: usize) {
        self.placements[index].offset = self.offset;
        self.placements[index].prefixes = 0;
        self.placements[index].has_grown = false;
        self.offset += u32::from(self.atoms[index].size);
    }

    fn space(&self) -> u32 {
        BUNDLE_SIZE - self.offset % BUNDLE_SIZE
    }

    /// Fills the bundle, so that `next` starts another.
    fn close_bundle(&mut self, next: usize) {
        self.pad(next, self.space());
        self.bundle = next;
    }

    /// Closes the bundle, but takes a compare along to the jump that it fuses with.
    fn close_bundle_keeping_pair(&mut self, next: usize) {
        let conditional = matches!(self.atoms[next].shape, Shape::Jump { opcode, .. } if opcode != JMP_SHORT);
        if conditional && next > self.bundle + 1 && self.atoms[next - 1].fuses && self.room(next) < self.space() {
            self.offset = self.placements[next - 1].offset;
            self.close_bundle(next - 1);
            self.put(next - 1);
        } else {
            self.close_bundle(next);
        }
    }

    /// How many prefixes the bundle's atoms before `next` can take.
    fn room(&self, next: usize) -> u32 {
        self.atoms[self.bundle..next].iter().map(Atom::room).sum()
    }

    /// Adds `bytes` of padding to the bundle, somewhere before the atom `next`.
    fn pad(&mut self, next: usize, bytes: u32) {
        self.offset += bytes;
        if bytes == 0 {
            return;
        }
        // Padding can go before any atom of the bundle, except an aligned one.
        let movable = self.bundle + usize::from(self.bundle < next && self.atoms[self.bundle].align > 1);
        let starts_dead = self.bundle.checked_sub(1).map_or(self.after_barrier, |last| self.atoms[last].is_barrier());
        let mut dead = (starts_dead && movable == self.bundle).then_some(movable);
        let (mut room, mut gap) = (0, next);
        for index in self.bundle..next {
            room += self.atoms[index].room();
            dead = select_unpredictable(self.atoms[index].is_barrier(), Some(index + 1), dead);
            gap = select_unpredictable(self.placements[index].heads_loop & (index >= movable), index, gap);
        }
        if let Some(gap) = dead {
            self.placements[gap..next].iter_mut().for_each(|placement| placement.offset += bytes);
            return;
        }

        let mut prefixes = bytes.min(room);
        // Once a `nop` is needed, it may as well be as long as one can be.
        if bytes > room {
            prefixes = bytes.saturating_sub((bytes - room).next_multiple_of(LONGEST_NOP));
        }
        let nop = bytes - prefixes;
        let mut shift = 0;
        for index in self.bundle..next {
            shift += if index == gap { nop } else { 0 };
            let own_room = self.atoms[index].room();
            let share = (prefixes * own_room).div_ceil(room.max(1));
            self.placements[index].offset += shift;
            self.placements[index].prefixes = share as u8;
            (shift, prefixes, room) = (shift + share, prefixes - share, room - own_room);
        }
    }
}

/// The size of the longest `nop` that decodes at full speed.
pub const LONGEST_NOP: u32 = 11;
