//! Choices about rewriting.

use halite_assembler::Target;

/// Choices about rewriting.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What to sandbox the code for.
    pub target: Target,
    /// Drop the debug sections instead of rewriting them.
    pub strip_debug: bool,
    /// List the instructions that become traps in the [`Report`](crate::Report).
    pub list_traps: bool,
    /// Keep every address of code original, for a program that reads or adds to one in a way that cannot be followed.
    pub original_addresses: bool,
    /// Functions whose callers keep `%r11` or the flags across the call, from objects that are rewritten apart.
    pub preserve: Vec<Vec<u8>>,
    /// Whether the function of this name gets a [`GAP`](halite_assembler::GAP) before it.
    pub wants_gap: Option<fn(&[u8]) -> bool>,
}
