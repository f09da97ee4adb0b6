//! The parts of the texts on which the NaCl targets are compared with Google's validator.

use halite_verifier::Target;

/// What stands before and after the instruction under test.
type Context = (&'static [u8], &'static [u8]);

const CONTEXTS_64: &[Context] = &[
    (&[], &[]),
    (&[], &[0x4c, 0x01, 0xfc]),                   // add %r15,%rsp
    (&[], &[0x4c, 0x01, 0xfd]),                   // add %r15,%rbp
    (&[], &[0x41, 0x8b, 0x1c, 0x07]),             // mov (%r15,%rax),%ebx
    (&[], &[0x41, 0x8b, 0x1c, 0x0f]),             // mov (%r15,%rcx),%ebx
    (&[], &[0x43, 0x8b, 0x1c, 0x07]),             // mov (%r15,%r8),%ebx
    (&[], &[0x4c, 0x01, 0xf8, 0xff, 0xe0]),       // add %r15,%rax; jmp *%rax
    (&[], &[0x49, 0x8d, 0x3c, 0x3f, 0xaa]),       // lea (%r15,%rdi),%rdi; stosb
    (&[0x89, 0xc0], &[]),                         // mov %eax,%eax
    (&[0x89, 0xc4], &[]),                         // mov %eax,%esp
    (&[0x89, 0xc5], &[]),                         // mov %eax,%ebp
    (&[0x89, 0xff], &[0xaa]),                     // mov %edi,%edi ... stosb
    (&[0x83, 0xe0, 0xe0], &[0xff, 0xe0]),         // and $-32,%eax ... jmp *%rax
    (&[0x83, 0xe0, 0xe0, 0x4c, 0x01, 0xf8], &[]), // and $-32,%eax; add %r15,%rax
    (&[0x89, 0xf6, 0x49, 0x8d, 0x34, 0x37, 0x89, 0xff, 0x49, 0x8d, 0x3c, 0x3f], &[]), // both pointers
];
const CONTEXTS_32: &[Context] = &[(&[], &[]), (&[0x83, 0xe0, 0xe0], &[]), (&[], &[0xff, 0xe0])];

/// The target's bitness and contexts. The first context is empty.
pub fn contexts(target: Target) -> (u32, &'static [Context]) {
    if target == Target::Nacl32 { (32, CONTEXTS_32) } else { (64, CONTEXTS_64) }
}

/// Prefixes, REX and escapes, or VEX.
pub fn leads(bitness: u32) -> Vec<Vec<u8>> {
    let singles = [0x66, 0xf3, 0xf2, 0xf0, 0x2e, 0x3e, 0x65, 0x67];
    let pairs = singles[..4].iter().flat_map(|&first| singles[..4].iter().map(move |&second| vec![first, second]));
    let mut leads = Vec::new();
    for prefixes in [vec![]].into_iter().chain(singles.map(|prefix| vec![prefix])).chain(pairs) {
        let is_usual = prefixes.len() < 2 && bitness == 64;
        let rexes = (0x40..=0x4f).filter(|rex| is_usual || rex & 7 == 0).map(|rex| vec![rex]);
        for rex in [vec![]].into_iter().chain(rexes) {
            leads.extend(
                [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]].map(|escape| [&prefixes, &rex, escape].concat()),
            );
        }
    }
    for tail in (0..=255).filter(|tail| [15, 11, 7].contains(&(tail >> 3 & 15))) {
        leads.push(vec![0xc5, tail]);
        leads
            .extend([0xe0, 0xc0, 0xa0, 0x60].iter().flat_map(|rxb| (1..4).map(move |map| vec![0xc4, rxb | map, tail])));
    }
    leads
}

/// For each `reg`: the registers that rules care about, and each shape of address.
pub fn operands() -> impl Iterator<Item = Vec<u8>> {
    const SHAPES: [&[u8]; 14] = [
        &[0xc0, 0xe0],
        &[0xc1],
        &[0xc4, 0xe0],
        &[0xc5],
        &[0xc7],
        &[0x00],
        &[0x05],
        &[0x07],
        &[0x04, 0x24],
        &[0x04, 0x07],
        &[0x04, 0x3c],
        &[0x04, 0x3f],
        &[0x44, 0x3d],
        &[0x84, 0x00],
    ];
    (0..8).flat_map(|reg| SHAPES.map(|shape| [&[shape[0] | reg << 3], &shape[1..]].concat()))
}

/// The same numbers on every run.
#[derive(Default)]
pub struct Random(u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}
