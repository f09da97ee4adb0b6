//! Has the oracle judge a room as a whole, though the verifier saw each addition to it alone.

use super::layout::*;
use super::oracle::{Claims, Oracle};
use super::{Addition, MachineState, Mode, Verified, verify_addition};
use std::{string::String, vec::Vec};

/// The additions that have been accepted, end to end.
pub struct Room {
    start: u32,
    /// Each one's address, text and verdict.
    additions: Vec<(u32, Vec<u8>, Verified)>,
}

impl Room {
    pub fn new(start: u32) -> Self {
        Self { start, additions: Vec::new() }
    }

    /// Where the next addition goes.
    pub fn end(&self) -> u32 {
        self.additions.last().map_or(self.start, |(start, text, _)| start + text.len() as u32)
    }

    /// Adds `text` if the verifier accepts it, and returns whether it did.
    pub fn add(&mut self, text: &[u8]) -> bool {
        let start = self.end();
        verify_addition(start, text, Mode::Module)
            .map(|verified| self.additions.push((start, text.into(), verified)))
            .is_ok()
    }

    /// Audits the room in `mode`, and returns what its pages hold. That must not depend on when it took that form.
    pub fn audit(&self, mode: Mode) -> Result<Vec<u8>, String> {
        let (mut image, mut places, mut whole) = (Vec::new(), Vec::new(), Vec::new());
        for (start, text, _) in &self.additions {
            let addition = Addition::new(*start, text, mode).unwrap();
            image.truncate(whole.len());
            image.extend(addition.image);
            places.extend(addition.places);
            whole.extend(text);
        }
        let at_once = Addition::new(self.start, &whole, mode).unwrap();
        assert!(whole.is_empty() || (&at_once.image, &at_once.places) == (&image, &places));
        assert!(image[whole.len()..].iter().all(|&byte| byte == HLT));
        let is_place = |offset: &u32| places[*offset as usize / 32] >> (offset % 32) & 1 == 1;
        assert!((0..whole.len() as u32).filter(is_place).all(|offset| self.may_land(self.start + offset)));
        Oracle::new(mode).audit_at(self.start, &image[..whole.len()], self).map(|()| image)
    }
}

impl Claims for Room {
    /// Outside the additions there may be any code, now or later, and only its bundles are sure to start an instruction.
    fn may_land(&self, address: u32) -> bool {
        match self.additions.iter().rfind(|(start, ..)| *start <= address).filter(|_| address < self.end()) {
            Some((_, _, verified)) => verified.may_land(address),
            None => address.is_multiple_of(BUNDLE_SIZE),
        }
    }

    fn state(&self) -> MachineState {
        MachineState::all()
    }
}
