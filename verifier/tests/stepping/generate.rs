//! Makes programs for the processor to judge. It knows the shapes of x86, and not the allow-list.

use halite_verifier::layout::*;
use halite_verifier::{Mode, verify};
use iced_x86::Decoder;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len() as u64) as usize]
    }

    fn byte(&mut self) -> u8 {
        self.next() as u8
    }

    /// A displacement, step or immediate, often at a limit.
    fn number(&mut self) -> [u8; 4] {
        let (any, small) = (self.next() as u32, self.below(64) as u32);
        let size = *self.pick(&[0, small, small, MAX_STACK_STEP, MAX_STACK_DISPLACEMENT, i32::MAX as u32, any]);
        self.pick(&[size, size.wrapping_neg()]).to_le_bytes()
    }
}

/// A page of instructions and guard sequences, for the address `start`. Some are damaged, for the verifier to weed out.
pub fn program(random: &mut Random, start: u32) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < PAGE_SIZE as usize {
        let mut piece =
            if random.below(4) == 0 { sequence(random, start as usize + text.len()) } else { instruction(random) };
        if random.below(50) == 0 {
            let at = random.below(piece.len() as u64) as usize;
            piece[at] ^= 1 << random.below(8);
        }
        match text.len() % 32 + piece.len() {
            ..=32 => text.extend(piece),
            _ => text.resize(text.len().next_multiple_of(32), 0x90),
        }
    }
    text
}

/// Random bytes in the shape of an instruction, tried until the verifier accepts them.
fn instruction(random: &mut Random) -> Vec<u8> {
    loop {
        let (rex, tail) = (0x40 | random.byte() & 15, random.byte() | random.pick(&[0, 0x78]));
        let vex = [0xc4, random.byte() & 0xe3, tail];
        let evex = [
            0x62,
            random.byte() & 0xf3,
            tail | 4,
            (random.byte() | random.pick(&[0, 8])) & random.pick(&[0xff_u8, 0x68]),
        ];
        let addressing = *random.pick(&[&[][..], &[0x2e, 0x2e], &[0x65, 0x67], &[0x67, 0x65, 0x65], &[0x65], &[0x67]]);
        let prefixes = *random.pick(&[&[][..], &[], &[0x66], &[0x66], &[0xf3], &[0xf2], &[0xf0], &[0xf3, 0x66]]);
        let (legacy, escape) =
            ([prefixes, &[rex][..random.below(2) as usize]].concat(), [0x0f, *random.pick(&[0x38, 0x3a])]);
        let lead = match random.below(7) as usize {
            escapes @ 0..3 => [&legacy, &escape[..escapes]].concat(),
            3 | 4 => vex.to_vec(),
            _ => evex.to_vec(),
        };
        let (opcode, modrm, sib) = (random.byte(), random.byte(), random.byte());
        let operand = *random.pick(&[[modrm, sib], [modrm, sib], [modrm & 0xf8 | 4, 0x24], [modrm & 0x38 | 4, 0x25]]);
        let mut bundle = [addressing, &lead, &[opcode], &operand, &random.number(), &random.number()].concat();
        let length = Decoder::new(64, &bundle, 0).decode().len();
        bundle.truncate(length);
        bundle.resize(32, 0xf4);
        if verify(&bundle, Mode::Module).is_ok() {
            return bundle[..length].into();
        }
    }
}

/// A guard sequence or a stack step, for this offset in the sandbox.
fn sequence(random: &mut Random, offset: usize) -> Vec<u8> {
    let x = *random.pick(&[0, 1, 2, 3, 5, 6, 7]);
    let with_base = |mut code: Vec<u8>, opcode: u8, register: u8| {
        let displacement = BASE_WORD.wrapping_sub((offset + code.len() + 7) as u32);
        code.extend([0x48, opcode, 8 * register + 5].into_iter().chain(displacement.to_le_bytes()));
        code
    };
    let rebase =
        |code: Vec<u8>, register: u8| with_base([code, vec![0x89, 0xc0 + 9 * register]].concat(), 0x03, register);
    let target = |code: Vec<u8>| with_base([code, vec![0x83, 0xe0 + x, 0xe0]].concat(), 0x03, x);
    let string = [*random.pick(&[0xf3, 0x66, 0x48]), *random.pick(&[0xa5, 0xa7, 0xab, 0xad, 0xaf])];
    let step = [&[0x48, 0x81, *random.pick(&[0xc4, 0xec, 0xe4])][..], &random.number()].concat();
    let (start, end) = match random.below(8) {
        0 => (target(vec![]), vec![0xff, 0xe0 + x]),
        1 => (target(vec![0x50 + x, 0x58 + x]), vec![0xff, 0xe0 + x]),
        2 => (target(vec![0x90; 20usize.saturating_sub(offset % 32)]), vec![0xff, 0xd0 + x]),
        3 => (rebase(vec![], x), vec![0x48, 0x89, 0xc4 + 8 * x]),
        4 => (rebase(rebase(vec![*random.pick(&[0xfc, 0xfd])], 6), 7), string.into()),
        5 => (vec![0x65, 0x48, 0x8b, 8 * x + 4, 0x25], THREAD_POINTER_WORD.to_le_bytes().into()),
        6 => (step, vec![*random.pick(&[0x50, 0x58]) + x]),
        _ => (step, [&[0x48, 0x89, 0x84, 0x24][..], &random.number()].concat()),
    };
    [start, end].concat()
}
