//! What the verifier tells the runtime, beyond yes or no.

use halite_verifier::layout::{NACL_READY_SLOT, READY_SLOT};
use halite_verifier::{Mode, Target, verify};

#[test]
fn a_text_upholds_another_if_it_keeps_its_length_state_and_landing_places() {
    let verified = |start: &[u8], size: usize| {
        let mut text = start.to_vec();
        text.resize(size, 0x90);
        verify(&text, Mode::Module).unwrap()
    };
    let (short_nops, long_nop) = (verified(&[], 32), verified(&[0x66, 0x90], 32));
    assert!(short_nops.upholds(&long_nop) && !long_nop.upholds(&short_nops));
    assert!(!verified(&[], 64).upholds(&short_nops));
    let with_x87 = verified(&[0xd9, 0xe8], 32);
    assert!(!with_x87.upholds(&long_nop));
}

#[test]
fn each_target_has_its_name_and_its_ready_slot() {
    let targets = [Target::X86_64, Target::Nacl32, Target::Nacl64];
    assert_eq!(targets.map(|target| target.name().parse()), targets.map(Ok));
    assert_eq!(targets.map(Target::ready_slot), [READY_SLOT, NACL_READY_SLOT, NACL_READY_SLOT]);
}
