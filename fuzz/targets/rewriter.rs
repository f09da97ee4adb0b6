//! Any bytes as an ordinary object. What the rewriter emits, the verifier must accept.

#![no_main]

use halite_linker::Error;
use halite_rewriter::{Options, rewrite_object, target_of};

/// An object can ask for a target, address or name that is refused, and only linking shows it.
const UP_TO_THE_INPUT: [&str; 4] = ["`branch-target`", "`memory-operand`", "`entry-point`", "malformed name"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for &target in halite_fuzz::targets(data) {
        let options = Options { target, list_traps: true, ..Options::default() };
        if let Ok(rewritten) = rewrite_object(data, &options)
            && let Err(Error::Rejected(why)) = halite_fuzz::link(&rewritten.bytes, target)
        {
            let was_sandboxed = matches!(target_of(data), Ok(Some(_)));
            assert!(was_sandboxed || UP_TO_THE_INPUT.iter().any(|rule| why.contains(rule)), "{target}: {why}");
        }
    }
});
