//! Whole programs, each run natively and in all four modes.

mod cases;
mod generate;
mod harness;
mod random;
#[path = "../../../cli/tests/common/scratch.rs"]
mod scratch;
