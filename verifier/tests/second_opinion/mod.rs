//! Has two other decoders judge what the verifier accepts.
//!
//! These are unit tests so that they can ask about one instruction at a time, billions of times.

mod automaton;
mod encodings;
mod oracle;
mod room;
mod sequences;

use crate::{Addition, MachineState, Mode, Verified, layout, verify_addition};
