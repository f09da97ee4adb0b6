//! Damages guard sequences in every small way, and audits whatever is still accepted.

use super::oracle::Oracle;
use super::room::Room;
use crate::layout::{BASE_WORD, TEXT_START};
use crate::{Mode, verify};
use std::{println, vec, vec::Vec};

const THREADED: Mode = Mode::Threaded { fs_offset: -64 };

/// Builds sequences at the start of a text.
struct Sequence(Vec<u8>);

impl Sequence {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn rex(self, is_wide: bool, reg: u8, index: u8, base: u8) -> Self {
        let bits = 8 * u8::from(is_wide) + 4 * (reg / 8) + 2 * (index / 8) + base / 8;
        if bits == 0 { self } else { self.bytes(&[0x40 | bits]) }
    }

    fn registers(self, is_wide: bool, opcode: u8, reg: u8, rm: u8) -> Self {
        self.rex(is_wide, reg, 0, rm).bytes(&[opcode, 0xc0 + reg % 8 * 8 + rm % 8])
    }

    fn short(self, opcode: u8, x: u8) -> Self {
        self.rex(false, 0, 0, x).bytes(&[opcode + x % 8])
    }

    fn with_base(self, opcode: u8, x: u8) -> Self {
        let displacement = BASE_WORD.wrapping_sub(TEXT_START + self.0.len() as u32 + 7);
        self.rex(true, x, 0, 0).bytes(&[opcode, x % 8 * 8 + 5]).bytes(&displacement.to_le_bytes())
    }

    fn target(self, x: u8) -> Self {
        self.registers(false, 0x83, 4, x).bytes(&[0xe0]).with_base(0x03, x)
    }

    fn mask(self, x: u8) -> Self {
        self.registers(false, 0x89, x, x)
    }

    fn rebase(self, x: u8) -> Self {
        self.mask(x).with_base(0x03, x)
    }

    fn sum(self, x: u8, y: u8) -> Self {
        self.rex(true, x, y, x).bytes(&[0x8d, 0x44 + x % 8 * 8, y % 8 * 8 + x % 8, 0])
    }
}

/// Each sequence with the register `x`, after `lead` bytes of `nop`.
fn sequences(x: u8, lead: usize) -> Vec<(Mode, Sequence)> {
    let new = || Sequence(vec![0x90; lead]);
    let y = if x == 1 { 11 } else { 1 };
    let scratch = if x & 14 == 6 { y } else { x };
    let nops = vec![0x90; if x < 8 { 20 } else { 18 }];
    let module = [
        new().short(0x58, x).target(x).registers(false, 0xff, 4, x),
        new().bytes(&nops).target(x).registers(false, 0xff, 2, x),
        new().rebase(x).registers(true, 0x89, x, 4),
        new().mask(x).with_base(0x8b, y).sum(x, y).registers(true, 0x89, x, 4),
        new().rebase(6).rebase(7).bytes(&[0xf3, 0xa4]),
        new().mask(6).mask(7).with_base(0x8b, scratch).sum(6, scratch).sum(7, scratch).bytes(&[0xa6]),
        new().bytes(&[0x74, 0x08, 0x48, 0x81, 0xec, 0, 0x40, 0, 0, 0x90]).rex(true, x, 0, 0).bytes(&[
            0x8b,
            0x04 + x % 8 * 8,
            0x24,
            0xeb,
            0,
        ]),
    ];
    let mut all = Vec::from_iter(module.map(|sequence| (Mode::Module, sequence)));
    all.push((Mode::FastAtZero, new().bytes(&[0x48, 0x81, 0x24, 0x24, 0xe0, 0xff, 0xff, 0x7f, 0xc3])));
    all.push((Mode::Fast, new().short(0x58, x).target(x).short(0x50, x).bytes(&[0xc3])));
    all.push((
        THREADED,
        new().bytes(&[0x64]).rex(true, x, 0, 0).bytes(&[0x8b, 4 + x % 8 * 8, 0x25, 0xc0, 0xff, 0xff, 0xff]),
    ));
    all
}

/// Overwrites each byte with each value, and with `pairs` each two neighbours with each two values.
/// Also inserts each byte at each place, with the later displacements moved to match.
fn sweep(registers: &[u8], pairs: bool) {
    let (mut tried, mut accepted) = (0u64, 0u64);
    for (mode, Sequence(sequence)) in registers.iter().flat_map(|&x| sequences(x, 0)) {
        let mut oracle = Oracle::new(mode);
        let mut is_accepted = |code: &[u8]| {
            let mut text = [0xf4; 64];
            text[..code.len()].copy_from_slice(code);
            tried += 1;
            let Ok(verified) = verify(&text, mode) else {
                return false;
            };
            accepted += 1;
            assert_eq!(oracle.audit(&text, &verified), Ok(()), "{code:02x?} in {mode:?}");
            true
        };
        assert!(is_accepted(&sequence), "{sequence:02x?}");
        for (at, value) in (0..sequence.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
            let mut code = sequence.clone();
            code[at] = value;
            is_accepted(&code);
            for next in (0..=255).filter(|_| pairs && at + 1 < sequence.len()) {
                code[at + 1] = next;
                is_accepted(&code);
            }
            let mut code = sequence.clone();
            for field in
                (at.max(1)..code.len().saturating_sub(3)).filter(|&n| sequence[n + 1..n + 4] == [0xef, 0xff, 0xff])
            {
                code[field] -= 1;
            }
            code.insert(at, value);
            is_accepted(&code);
        }
    }
    println!("{tried} sequences tried, {accepted} accepted and audited");
}

/// Cuts each sequence in two additions at each byte, with that byte changed in `step`s. Additions before and after those
/// branch to each byte of both.
fn sweep_additions(registers: &[u8], step: usize) {
    let (mut tried, mut accepted) = (0u64, 0u64);
    let mut audit = |additions: &[Vec<u8>]| {
        let mut room = Room::new(TEXT_START);
        tried += 1;
        if additions.iter().all(|text| room.add(text)) {
            accepted += 1;
            for mode in [Mode::Module, Mode::Fast, Mode::FastAtZero, THREADED] {
                assert_eq!(room.audit(mode).err(), None, "{additions:02x?} in {mode:?}");
            }
        }
    };
    let jump = |from: i32, to: i32| [&[0xe9][..], &(to - from - 5).to_le_bytes(), &[0xf4; 27]].concat();
    for (&x, lead) in registers.iter().flat_map(|x| (32..=64).map(move |lead| (x, lead))) {
        for (_, Sequence(mut code)) in sequences(x, lead) {
            code.resize(96, 0xf4);
            let bundles = Vec::from_iter(code.chunks(32).map(<[u8]>::to_vec));
            for target in 32..96 {
                audit(&[&[jump(0, target)], &bundles[1..]].concat());
                audit(&[&bundles[..], &[jump(96, target)]].concat());
            }
            for (value, (bundle, at)) in (0..=255).step_by(step).flat_map(|value| [(value, (1, 31)), (value, (2, 0))]) {
                let mut damaged = bundles.clone();
                damaged[bundle][at] = value;
                audit(&damaged);
            }
        }
    }
    println!("{tried} rooms tried, {accepted} accepted and audited in each form");
    assert!(accepted > tried / 100);
}

#[test]
fn a_sample_of_sequences_between_additions() {
    sweep_additions(&[1], 5);
}

#[test]
#[ignore = "takes a while; run it with --release"]
fn every_sequence_between_additions() {
    sweep_additions(&[0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15], 1);
}

#[test]
fn a_sample_of_damaged_sequences() {
    sweep(&[0, 5, 12], false);
}

#[test]
#[ignore = "takes minutes; run it with --release"]
fn every_damaged_sequence() {
    sweep(&[0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15], true);
}
