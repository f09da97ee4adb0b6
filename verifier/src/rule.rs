//! The rules by name, and what a rejection reports.

use alloc::vec::Vec;
use core::fmt;

macro_rules! rules {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// A rule that a module can break.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule {
            $(#[doc = $meaning] $variant,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Rule] = &[$(Rule::$variant,)*];

            /// The rule's stable name, such as `memory-operand`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Rule::$variant => $name,)*
                }
            }

            /// What is wrong with code that breaks the rule.
            pub fn meaning(self) -> &'static str {
                match self {
                    $(Rule::$variant => $meaning,)*
                }
            }
        }
    };
}

rules! {
    FormatNote "format-note" "the file is not a Halite module; build one with `halite cc` or `halite link`",
    StaticExecutable "static-executable" "the file is not a static executable",
    SegmentOrder "segment-order" "the segments are not text, read-only data and data, in that order",
    SegmentBounds "segment-bounds" "a segment is off a page boundary, overlaps another or leaves the module's range",
    TextSize "text-size" "the text is not whole bundles, padded to a page with `hlt` in a module",
    EntryPoint "entry-point" "an entry point or export is not a bundle of the text",
    Instruction "instruction" "the instruction is not on the allow-list",
    Prefix "prefix" "the instruction may not carry these prefixes",
    Bundle "bundle" "the instruction crosses a 32-byte boundary",
    CallAlignment "call-alignment" "the call does not end its bundle",
    BranchTarget "branch-target" "the branch lands neither on an instruction outside a guard sequence nor on a trampoline",
    IndirectBranch "indirect-branch" "the target is not masked and re-based in the same bundle",
    MemoryOperand "memory-operand" "the address is not confined to the sandbox",
    StringPointer "string-pointer" "a pointer of the string instruction is not masked and re-based in the same bundle",
    StackPointer "stack-pointer" "the new stack pointer is neither a small step nor masked and re-based in the same bundle",
    StackProbe "stack-probe" "no stack access follows this step before the next branch or step",
    ReservedRegister "reserved-register" "the instruction changes %r15, or changes %rsp or %rbp outside their guard sequences",
    Patch "patch" "the loader's image changes what other code relies on",
}

/// One broken rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    /// The offending instruction, segment or entry point, as an offset in the sandbox.
    pub address: u64,
    /// The rule that it breaks.
    pub rule: Rule,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Violation { address, rule } = self;
        write!(f, "rule `{}` at {address:#x}: {}", rule.name(), rule.meaning())
    }
}

/// Why code was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection(pub(crate) Vec<Violation>);

impl Rejection {
    pub(crate) fn unless_empty(mut violations: Vec<Violation>) -> Result<(), Self> {
        violations.sort_unstable();
        if violations.is_empty() { Ok(()) } else { Err(Rejection(violations)) }
    }

    /// At least one violation, in address order. A bad instruction hides the rest of its bundle.
    pub fn violations(&self) -> &[Violation] {
        &self.0
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() - 1 {
            0 => write!(f, "{}", self.0[0]),
            more => write!(f, "{} (and {more} more)", self.0[0]),
        }
    }
}

impl core::error::Error for Rejection {}
