//! `cpuid` for a guest: the real answer, less every extension that the verifier refuses.
//!
//! This is an allow-list, so a future processor's extensions stay hidden. It only steers the
//! guest's choice of code; the verifier is what keeps refused instructions from running.
//!
//! Only a module that has AVX-512 code learns of that, and of the extensions that came with it. Others have no use for
//! them, or come from a toolchain that put traps in their place.

use super::xsave::{COMPONENTS, extent};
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
/// AVX-512's F, DQ, IFMA, CD, BW and VL.
const NEWER_7_EBX: u32 = bits(&[16, 17, 21, 28, 30, 31]);
/// VBMI, VBMI2, GFNI, VAES, VPCLMULQDQ, VNNI, BITALG, VPOPCNTDQ.
const NEWER_7_ECX: u32 = bits(&[1, 6, 8, 9, 10, 11, 12, 14]);
/// AVX-VNNI, BF16.
const NEWER_7_1_EAX: u32 = bits(&[4, 5]);
/// FSRM.
const LEAF_7_EDX: u32 = bits(&[4]);
/// LAHF, LZCNT, PREFETCHW, topology extensions.
const EXTENDED_ECX: u32 = bits(&[0, 5, 8, 22]);
/// x87, TSC, CX8, SYSCALL, CMOV, NX, MMX extensions, MMX, RDTSCP, long mode.
const EXTENDED_EDX: u32 = bits(&[0, 4, 8, 11, 15, 20, 22, 23, 27, 29]);

/// `%eax`, `%ebx`, `%ecx` and `%edx` for this leaf, in a module that `has_avx512` code or not.
pub(crate) fn query(leaf: u32, subleaf: u32, has_avx512: bool) -> [u32; 4] {
    let components = &COMPONENTS[..if has_avx512 && is_x86_feature_detected!("avx512f") { 4 } else { 1 }];
    let keep = match (leaf, subleaf) {
        (7, 0) if has_avx512 => {
            let [last_subleaf, ebx, ecx, edx] = ask_processor(7, 0);
            return [last_subleaf.min(1), ebx & (LEAF_7_EBX | NEWER_7_EBX), ecx & NEWER_7_ECX, edx & LEAF_7_EDX];
        }
        (7, 1) if has_avx512 => [NEWER_7_1_EAX, 0, 0, 0],
        // The area has room for every component, since added code may use those that are not listed.
        (0xd, 0) => return [0b11 | extent(components).0, extent(&COMPONENTS).1, extent(&COMPONENTS).1, 0],
        (0xd, _) => {
            let component = components.iter().find(|component| component.number == subleaf);
            return component.map_or([0; 4], |component| [component.size, component.offset, 0, 0]);
        }
        (1, _) => [ALL, ALL, LEAF_1_ECX, LEAF_1_EDX],
        (7, 0) => [0, LEAF_7_EBX, 0, LEAF_7_EDX],
        (0x8000_0001, _) => [ALL, ALL, EXTENDED_ECX, EXTENDED_EDX],
        (0x8000_0008, _) => [ALL, 0, ALL, 0],
        // The vendor, name, caches, topology and clock rates.
        (0 | 2 | 4 | 0xb | 0x15 | 0x16 | 0x1f, _) => [ALL; 4],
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
        (4 | 7 | 0x8000_001d, 0..8) => *ANSWERS.lock().entry((leaf, subleaf)).or_insert_with(ask),
        (4 | 7 | 0x8000_001d, _) => ask(),
        // The others ignore the subleaf.
        _ => *ANSWERS.lock().entry((leaf, 0)).or_insert_with(ask),
    }
}
