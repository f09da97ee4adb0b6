//! Whole programs, each run natively and in all four modes.

mod cases;
mod generate;
mod harness;
mod random;
#[path = "../../../bench/src/random_profile.rs"]
mod random_profile;
#[path = "../../../cli/tests/common/scratch.rs"]
mod scratch;
