//! Compares the NaCl targets with Google's validator, given as a shared library that exports
//! `ValidateChunkIA32`, `ValidateChunkAMD64` and `kFullCPUIDFeatures`.
//!
//! It tries single instructions in each telling context, then random mutations of accepted code.
//! It fails if Halite accepts anything that Google's validator rejects.

#[path = "../tests/nacl_texts/mod.rs"]
mod nacl_texts;

use halite_verifier::Target;
use iced_x86::{Decoder, Mnemonic};
use nacl_texts::{Random, contexts, leads, operands};
use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_void};
use std::process::ExitCode;

type Callback = extern "C" fn(*const u8, *const u8, u32, *mut c_void) -> c_int;
type Validate = unsafe extern "C" fn(*const u8, usize, u32, *const c_void, Callback, *mut c_void) -> c_int;

/// As in `ncval_new`: everything is an error but the mark on non-temporal stores.
extern "C" fn on_error(_: *const u8, _: *const u8, info: u32, _: *mut c_void) -> c_int {
    c_int::from(info & 0x41ff_c000 == 0)
}

struct Judges {
    target: Target,
    validate: Validate,
    features: *const c_void,
    tried: u64,
    accepted: u64,
    /// By whether Halite is the one that accepts, and by instruction: a count and an example.
    differences: BTreeMap<(bool, Mnemonic), (u64, Vec<u8>)>,
}

impl Judges {
    fn load(path: &str, target: Target) -> Self {
        let path = CString::new(path).unwrap();
        let name = if target == Target::Nacl32 { c"ValidateChunkIA32" } else { c"ValidateChunkAMD64" };
        // SAFETY: the user names Google's validator, whose header gives the function this type.
        let (validate, features) = unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
            assert!(!library.is_null(), "cannot load {path:?}");
            let validate = std::mem::transmute::<*mut c_void, Option<Validate>>(libc::dlsym(library, name.as_ptr()));
            (validate.expect("not Google's validator"), libc::dlsym(library, c"kFullCPUIDFeatures".as_ptr()))
        };
        Judges { target, validate, features, tried: 0, accepted: 0, differences: BTreeMap::new() }
    }

    /// Whether both accept `code`. A difference is blamed on `mnemonic`.
    fn compare(&mut self, code: &[u8], mnemonic: Mnemonic) -> bool {
        let mut text = code.to_vec();
        text.resize(code.len().next_multiple_of(32), 0xf4);
        let ours = self.target.verify(&text).is_ok();
        // SAFETY: the text is whole bundles, and the callback ignores its data pointer.
        let theirs =
            unsafe { (self.validate)(text.as_ptr(), text.len(), 0, self.features, on_error, std::ptr::null_mut()) };
        if ours != (theirs != 0) {
            self.differences.entry((ours, mnemonic)).or_insert_with(|| (0, code.into())).0 += 1;
        }
        self.tried += 1;
        self.accepted += u64::from(ours);
        ours && theirs != 0
    }

    /// Returns some of the sequences that both accept.
    fn enumerate(&mut self) -> Vec<Vec<u8>> {
        let (bitness, contexts) = contexts(self.target);
        let (mut samples, mut previous) = (Vec::new(), Vec::new());
        for (lead, opcode) in leads(bitness).iter().flat_map(|lead| (0..=255).map(move |opcode| (lead, opcode))) {
            for operand in operands() {
                let bytes = [lead, &[opcode][..], &operand, &[0; 12]].concat();
                let instruction = Decoder::new(bitness, &bytes, 0).decode();
                let bytes = &bytes[..instruction.len()];
                // An invalid instruction has no length, so it is tried once, on its own.
                let contexts = if instruction.is_invalid() { &contexts[..1] } else { contexts };
                for (index, (before, after)) in contexts.iter().enumerate().filter(|_| bytes != previous) {
                    let code = [before, bytes, after].concat();
                    let is_rare = index != 0 && !before.ends_with(&[0xc0]);
                    if self.compare(&code, instruction.mnemonic())
                        && self.accepted.is_multiple_of(if is_rare { 31 } else { 211 })
                    {
                        samples.push(code);
                    }
                }
                previous = bytes.into();
            }
        }
        samples
    }

    /// Packs samples and short jumps into two bundles, then changes up to three bytes.
    fn mutate(&mut self, samples: &[Vec<u8>], rounds: u64) {
        let mut random = Random::default();
        let mut below = |limit| random.below(limit);
        for _ in 0..rounds {
            let mut code = Vec::new();
            while code.len() < 40 {
                let jump = vec![0xeb, (below(32) as u8).wrapping_sub(12)];
                let piece = if below(8) == 0 { &jump } else { &samples[below(samples.len())] };
                if code.len() % 32 + piece.len() > 32 {
                    code.resize(code.len().next_multiple_of(32), 0x90);
                }
                code.extend(piece);
            }
            for _ in 0..4 {
                self.compare(&code, Mnemonic::INVALID);
                let at = below(code.len());
                match below(4) {
                    0 => code[at] = below(256) as u8,
                    1 => code[at] ^= 1 << below(8),
                    2 => code.insert(at, [0x66, 0xf3, 0xf2, 0xf0, 0x2e, 0x40, 0x41, 0x42, 0x44, 0x48][below(10)]),
                    _ => drop(code.remove(at)),
                }
            }
        }
    }
}

fn main() -> ExitCode {
    let path = std::env::args().nth(1).expect("usage: nacl_differential LIBRARY");
    let mut is_looser = false;
    for target in [Target::Nacl32, Target::Nacl64] {
        let mut judges = Judges::load(&path, target);
        let samples = judges.enumerate();
        println!("{target:?}: {} enumerated, {} accepted", judges.tried, judges.accepted);
        (judges.tried, judges.accepted) = (0, 0);
        judges.mutate(&samples, 2_500_000);
        println!("{target:?}: {} mutated, {} accepted", judges.tried, judges.accepted);
        for ((ours, mnemonic), (count, example)) in judges.differences {
            println!("  {} {mnemonic:?}: {count} such as {example:02x?}", if ours { "LOOSER" } else { "stricter" });
            is_looser |= ours;
        }
    }
    ExitCode::from(u8::from(is_looser))
}
