//! Checks that x86 code cannot leave a Halite sandbox.
//!
//! [`Module::parse`] checks a file's layout and [`Module::verify`] its code. Both must pass
//! before anything runs. `docs/verifier.md` states the invariant and why each rule keeps it.
//!
//! ```
//! use halite_verifier::{Mode, Rule, verify};
//!
//! let mut text = [0xf4; 32]; // hlt
//! text[..4].copy_from_slice(&[0x65, 0x67, 0x89, 0x07]); // mov %eax,%gs:(%edi)
//! assert!(verify(&text, Mode::Module).is_ok());
//!
//! text[..4].copy_from_slice(&[0x90, 0x90, 0x89, 0x07]); // mov %eax,(%rdi)
//! let violation = verify(&text, Mode::Module).unwrap_err().violations()[0];
//! assert_eq!((violation.rule, violation.address), (Rule::MemoryOperand, 0x2_0002));
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod addition;
mod allow_list;
mod avx512;
mod calls;
mod decode;
mod elf;
mod guard;
pub mod layout;
mod marks;
mod module;
pub mod nacl;
mod policy;
mod prefix;
mod rule;
mod skim;
mod table;
mod target;
mod text;
mod verified;
mod x86_64;

#[cfg(test)]
#[path = "../tests/second_opinion/mod.rs"]
mod second_opinion;

pub use addition::Addition;
pub use calls::Calls;
pub use module::{Export, Module, ModuleError, Segment, Tls};
pub use rule::{Rejection, Rule, Violation};
pub use target::{Target, UnknownTarget};
pub use text::{Job, verify, verify_addition, verify_at, verify_in_parallel};
pub use verified::{MachineState, Mode, Verified};
