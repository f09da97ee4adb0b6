//! Each target's trampolines, which its sandboxes share, and the ways in through them.

use super::slots::{CALL_SPRINGBOARD, JUMP_SPRINGBOARD, Slots};
#[cfg(feature = "nacl")]
use super::{nacl, segments};
use crate::core::os::Lock;
use crate::core::os::sealed::Sealed;
use halite_verifier::Target;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What to map at `TRAMPOLINE_START` of a sandbox at `base`.
pub(crate) fn trampolines(target: Target, base: u64) -> Arc<Sealed> {
    static MADE: Lock<BTreeMap<(u32, u64), Arc<Sealed>>> = Lock::new(BTreeMap::new());
    let make = || {
        let mut slots = Slots::new();
        match target {
            #[cfg(feature = "nacl")]
            Target::Nacl64 => slots.put_nacl64(),
            #[cfg(feature = "nacl")]
            Target::Nacl32 => slots.put_nacl32(base),
            _ => slots.put_x86_64(),
        }
        Arc::new(Sealed::new(c"halite-trampolines", &[&slots.0]))
    };
    // Only those of `nacl32` depend on the base.
    let key = (target.number(), if target == Target::Nacl32 { base } else { 0 });
    MADE.lock().entry(key).or_insert_with(make).clone()
}

/// The trampoline that calls the function at `%r11`, with the stack pointer in `%r10` too.
pub(crate) fn call_springboard(target: Target, by_jump: bool) -> u32 {
    match target {
        #[cfg(feature = "nacl")]
        Target::Nacl64 => nacl::CALL_SPRINGBOARD_64,
        #[cfg(feature = "nacl")]
        Target::Nacl32 => nacl::CALL_SPRINGBOARD_32,
        _ if by_jump => JUMP_SPRINGBOARD,
        _ => CALL_SPRINGBOARD,
    }
}

/// The origin of a sandbox at `base`. [`super::Context::origin`] says what that is.
pub(crate) fn origin(target: Target, base: u64) -> u64 {
    match target {
        #[cfg(feature = "nacl")]
        Target::Nacl32 => u64::from(segments::Selectors::of(base).code) << 32,
        _ => base,
    }
}
