//! `cpuid` for a guest: the real answer, less every extension that the verifier refuses.
//!
//! This is an allow-list, so a future processor's extensions stay hidden. It only steers the
//! guest's choice of code; the verifier is what keeps refused instructions from running.

use crate::core::os::Lock;
use std::arch::x86_64::__cpuid_count;
use std::collections::BTreeMap;

const fn bits(numbers: &[u32]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

const ALL: u32 = !0;
/// SSE3, PCLMUL, SSSE3, FMA, CX16, SSE4.1, SSE4.2, MOVBE, POPCNT, AES, XSAVE and OSXSAVE (which
/// every test for AVX needs), AVX, F16C, RDRAND, hypervisor.
const LEAF_1_ECX: u32 = bits(&[0, 1, 9, 12, 13, 19, 20, 22, 23, 25, 26, 27, 28, 29, 30, 31]);
/// x87, TSC, CX8, CMOV, MMX, FXSR (which tests for SSE need), SSE, SSE2, HTT.
const LEAF_1_EDX: u32 = bits(&[0, 4, 8, 15, 23, 24, 25, 26, 28]);
/// BMI1, AVX2, BMI2, ERMS, RDSEED, ADX, SHA.
const LEAF_7_EBX: u32 = bits(&[3, 5, 8, 9, 18, 19, 29]);
/// FSRM.
const LEAF_7_EDX: u32 = bits(&[4]);
/// LAHF, LZCNT, PREFETCHW, topology extensions.
const EXTENDED_ECX: u32 = bits(&[0, 5, 8, 22]);
/// x87, TSC, CX8, SYSCALL, CMOV, NX, MMX extensions, MMX, RDTSCP, long mode.
const EXTENDED_EDX: u32 = bits(&[0, 4, 8, 11, 15, 20, 22, 23, 27, 29]);

/// `%eax`, `%ebx`, `%ecx` and `%edx` for this leaf.
pub(crate) fn query(leaf: u32, subleaf: u32) -> [u32; 4] {
    let keep = match (leaf, subleaf) {
        (1, _) => [ALL, ALL, LEAF_1_ECX, LEAF_1_EDX],
        (7, 0) => [0, LEAF_7_EBX, 0, LEAF_7_EDX],
        // The x87, SSE and AVX state components.
        (0xd, 0) => [0b111, ALL, ALL, 0],
        (0x8000_0001, _) => [ALL, ALL, EXTENDED_ECX, EXTENDED_EDX],
        (0x8000_0008, _) => [ALL, 0, ALL, 0],
        // The vendor, name, caches, topology and clock rates.
        (0 | 2 | 4 | 0xb | 0x15 | 0x16 | 0x1f, _) | (0xd, 2) => [ALL; 4],
        (0x8000_0000 | 0x8000_0002..=0x8000_0007 | 0x8000_001d | 0x8000_001e, _) => [ALL; 4],
        _ => return [0; 4],
    };
    let real = ask_processor(leaf, subleaf);
    std::array::from_fn(|index| real[index] & keep[index])
}

/// A hypervisor takes microseconds to answer, and glibc asks the same again and again. So the
/// answers are kept, except those that name the processor that gave them.
fn ask_processor(leaf: u32, subleaf: u32) -> [u32; 4] {
    static ANSWERS: Lock<BTreeMap<(u32, u32), [u32; 4]>> = Lock::new(BTreeMap::new());
    let ask = || {
        let answer = __cpuid_count(leaf, subleaf);
        [answer.eax, answer.ebx, answer.ecx, answer.edx]
    };
    match (leaf, subleaf) {
        (1 | 0xb | 0x1f | 0x8000_001e, _) => ask(),
        (4 | 7 | 0xd | 0x8000_001d, 0..8) => *ANSWERS.lock().entry((leaf, subleaf)).or_insert_with(ask),
        (4 | 7 | 0xd | 0x8000_001d, _) => ask(),
        // The others ignore the subleaf.
        _ => *ANSWERS.lock().entry((leaf, 0)).or_insert_with(ask),
    }
}
