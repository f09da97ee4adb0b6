//! Why code could not be assembled.

use iced_x86::{Formatter, GasFormatter, Instruction};

/// Why code could not be assembled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An instruction cannot be guarded without changing its meaning.
    #[error("cannot sandbox `{instruction}`: {reason}")]
    Instruction {
        /// The instruction, in AT&T syntax.
        instruction: String,
        /// What is wrong, and what to do about it.
        reason: String,
    },
    /// A label was used but never bound, or bound twice.
    #[error("label {0} must be bound exactly once")]
    Label(u32),
    /// A symbol was defined twice.
    #[error("symbol `{0}` is defined twice; rename one")]
    Redefined(String),
    /// A name cannot be stored in ELF.
    #[error("the name `{0}` holds a zero byte, which ELF cannot store; rename it")]
    Name(String),
    /// A pointer lies outside its data.
    #[error("a pointer at offset {0} lies outside its data")]
    Pointer(usize),
    /// An object's code might not fit in 32 bits of offsets.
    #[error("with its guards and the most padding that they may need, the object has over 4 GiB of code; split it")]
    TooLarge,
}

impl Error {
    pub(crate) fn refuse(instruction: &Instruction, reason: impl ToString) -> Self {
        Self::Instruction { instruction: att_syntax(instruction), reason: reason.to_string() }
    }
}

/// An instruction as the GNU assembler spells it.
pub fn att_syntax(instruction: &Instruction) -> String {
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_rip_relative_addresses(true);
    formatter.options_mut().set_uppercase_hex(false);
    let mut text = String::new();
    formatter.format(instruction, &mut text);
    text
}
