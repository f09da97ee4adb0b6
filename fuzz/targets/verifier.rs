//! Any bytes as code. What the verifier accepts must pass the second opinion, in each image.

#![no_main]

#[path = "../../verifier/tests/second_opinion/oracle.rs"]
#[allow(dead_code, reason = "the sweep of encodings uses the rest")]
mod oracle;

use halite_verifier::Target;
use halite_verifier::{MachineState, Mode, Verified, layout, verify, verify_in_parallel};

const THREADED: Mode = Mode::Threaded { fs_offset: -64 };

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut text = data.to_vec();
    text.resize(data.len().next_multiple_of(32), 0xf4);
    let _ = [Target::Nacl32, Target::Nacl64].map(|target| target.verify(&text));

    for mode in [Mode::Fast, Mode::FastAtZero, THREADED] {
        if let Ok(verified) = verify(&text, mode) {
            oracle::Oracle::new(mode).audit(&text, &verified).unwrap();
        }
    }
    let verdict = verify(&text, Mode::Module);
    assert_eq!(verify_in_parallel(&text, Mode::Module, 3, |_| {}), verdict);
    let Ok(verified) = verdict else { return };
    oracle::Oracle::new(Mode::Module).audit(&text, &verified).unwrap();
    let calls = halite_verifier::Calls::find(&text, &verified);
    for mode in [Mode::Fast, Mode::FastAtZero, Mode::Module, THREADED] {
        let mut image = text.clone();
        verified.patch(&mut image, mode);
        if matches!(mode, Mode::Module | Mode::Threaded { .. }) {
            calls.make_jumps(&mut image);
        }
        verified.verify_patched(&text, &image, mode).unwrap();
        // The quick check may accept only what the full one does, whatever the change.
        if let [.., at, flip] = *data {
            image[usize::from(at) % text.len()] ^= flip;
        }
        assert!(verified.verify_patched(&text, &image, mode).is_err() || verify(&image, mode).is_ok());
    }
});
