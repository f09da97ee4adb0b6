//! A bundle-aware x86-64 assembler: ordinary instructions, labels and symbols in, a sandboxed ELF object out.
//!
//! Write the code as you would without a sandbox. The assembler masks memory operands, checks `%rsp`, turns returns and
//! indirect branches into and-then-jump sequences, and pads to bundles.
//!
//! ```
//! use halite_assembler::iced_x86::{Code, Instruction, MemoryOperand, Register::*};
//! use halite_assembler::{Assembler, Op};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // long sum(const long *numbers, long count), for a count above zero
//! let mut asm = Assembler::new();
//! let again = asm.label();
//! asm.function("sum");
//! asm.emit(Instruction::with2(Code::Xor_r32_rm32, EAX, EAX)?)?;
//! asm.bind(again);
//! asm.emit(Instruction::with2(Code::Add_r64_rm64, RAX, MemoryOperand::with_base(RDI))?)?;
//! asm.emit(Instruction::with2(Code::Add_rm64_imm8, RDI, 8)?)?;
//! asm.emit(Instruction::with1(Code::Dec_rm64, RSI)?)?;
//! asm.emit(Op::with_address(Instruction::with_branch(Code::Jne_rel32_64, 0)?, again))?;
//! asm.emit(Instruction::with(Code::Retnq))?;
//! let object: Vec<u8> = asm.finish()?;
//! # assert!(object.starts_with(b"\x7fELF"));
//! # Ok(()) }
//! ```
//!
//! The code must keep to three rules:
//!
//! - A label whose address is taken is bound with [`Assembler::bind_entry`].
//! - Returns and indirect branches overwrite `%r11` and the flags, unless [`Op::live`] offers another register or
//!   [`Assembler::park`] saves them. Every other guard keeps all registers and flags.
//! - Nothing is kept below the 128-byte red zone.
//!
//! [`Assembler::for_target`] guards for one of Native Client's targets instead. Code for `nacl64` must not name `%r15`, and
//! may keep only a pointer in `%rbp`. Code for `nacl32` is 32-bit code, in which `%ecx` takes the place of `%r11`: give its
//! returns and indirect branches [`Conventions::across_calls`] as their [`Op::live`].

mod assembler;
mod atom;
mod class;
mod conventions;
mod effects;
pub mod elf;
mod error;
mod guard;
mod layout;
pub mod listing;
mod live;
mod map;
mod op;
mod output;
mod report;
mod tables;
mod write;

pub use assembler::{Access, Assembler};
pub use class::Class;
pub use conventions::Conventions;
pub use effects::Effects;
pub use elf::{ORIGINAL_SECTION, POINTER_SECTION, R_HALITE_ORIGIN, TARGET_SECTION, TRANSLATION_SECTION, USE_SECTION};
pub use error::{Error, att_syntax};
pub use guard::{ORIGINAL_END, ORIGINAL_START, Shortcut, TRANSLATION, Traits, memory_operand};
pub use halite_verifier::{Target, UnknownTarget};
pub use iced_x86;
pub use live::Live;
pub use map::{AddressMap, CopiedInstruction, ReturnSequence};
pub use op::{Label, Op, Reference, Referent};
pub use output::{Assembled, GAP, TRAP_SECTION};
pub use report::{Cause, Growth};
pub use tables::fill_tables;
