//! The processor as judge: single-steps seeded programs that the verifier accepts, in real sandboxes.

mod stepping;

use halite_verifier::layout::TEXT_START;
use stepping::{ROOM, Random, Tally};

fn campaign(programs: u64, start: u32) -> Tally {
    let mut tally = Tally::default();
    for seed in 0..programs {
        let mut random = Random(seed);
        stepping::judge(&stepping::program(&mut random, start), start, &mut random, &mut tally);
    }
    println!("{tally}; {} additions under a running thread", tally.additions_under_way);
    tally
}

#[test]
fn a_few_programs() {
    let tally = campaign(40, TEXT_START);
    // A judge that never sees the edges proves nothing.
    assert!(tally.steps > 50_000 && tally.kinds.len() > 500 && tally.rewrites > 1000, "{tally}");
    let evex = tally.kinds.iter().filter(|code| code.encoding() == iced_x86::EncodingKind::EVEX).count();
    match is_x86_feature_detected!("avx512bw") {
        true => assert!(evex > 300, "{evex}"),
        false => eprintln!("Skipped AVX-512: this processor cannot run it."),
    }
    assert!(tally.faults_beyond_edge > 20 && tally.stack_outside > 20 && tally.fast_returns > 20, "{tally}");
}

#[test]
fn a_few_added_programs() {
    let tally = campaign(20, ROOM);
    assert!(tally.steps > 20_000 && tally.rewrites > 400 && tally.additions_under_way > 400, "{tally}");
    assert!(tally.faults_beyond_edge > 5 && tally.stack_outside > 5 && tally.fast_returns > 5, "{tally}");
}

#[test]
#[ignore = "takes minutes; run it with --release"]
fn many_programs() {
    campaign(5_000, TEXT_START);
}

#[test]
#[ignore = "takes a while; run it with --release"]
fn many_added_programs() {
    campaign(1_000, ROOM);
}
