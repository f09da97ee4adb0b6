//! Any bytes as a text, and as added code. The bundles that the verifier accepts must pass the processor's test.

#![no_main]

#[path = "../../verifier/tests/stepping/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the fuzzer stands in for the generator")]
mod stepping;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let seed = data.iter().map(|&byte| u64::from(byte)).sum();
    for start in [halite_verifier::layout::TEXT_START, stepping::ROOM] {
        stepping::judge(data, start, &mut stepping::Random(seed), &mut Default::default());
    }
});
