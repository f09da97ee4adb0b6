//! What rewriting did to the code.

use crate::program::{Certainty, Code, Lifted};
use crate::read::{Names, Text};
use halite_assembler::elf::Object;
use halite_assembler::{Class, Growth, att_syntax};

/// What rewriting did to the code of an object or archive.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Bytes of code before.
    pub original_size: u64,
    /// Bytes of code after.
    pub size: u64,
    /// What was added, by cause. The rest of the difference is unreachable code and data, which left the text.
    pub growth: Growth,
    /// The instructions that became traps, if [`Options::list_traps`](crate::Options::list_traps) is set.
    pub traps: Vec<ReplacedInstruction>,
    /// Functions in other objects across which the code keeps `%r11` or the flags, against the calling convention.
    /// If they are rewritten apart, they must be named in [`Options::preserve`](crate::Options::preserve).
    pub keeps_across: Vec<Vec<u8>>,
    /// What was left out.
    pub warnings: Vec<String>,
}

/// An instruction outside the allow-list.
#[derive(Clone, Debug)]
pub struct ReplacedInstruction {
    /// The archive member, function and offset.
    pub place: String,
    /// The instruction, in AT&T syntax.
    pub instruction: String,
}

impl Report {
    pub(crate) fn add_member(&mut self, name: &str, member: Self) {
        self.original_size += member.original_size;
        self.size += member.size;
        self.growth += member.growth;
        let qualify =
            |trap: ReplacedInstruction| ReplacedInstruction { place: format!("{name}: {}", trap.place), ..trap };
        self.warnings.extend(member.warnings.iter().map(|warning| format!("member {name}: {warning}")));
        self.traps.extend(member.traps.into_iter().map(qualify));
    }
}

/// The names of the functions that these direct branches lead to, in order and once each.
pub(crate) fn callees(object: &Object, code: &Code, branches: impl Iterator<Item = usize>) -> Vec<Vec<u8>> {
    let symbols = branches.filter_map(|branch| code.links.get(code.instructions[branch].address?).symbol);
    let names: std::collections::BTreeSet<_> = symbols.map(|(symbol, _)| object[symbol].name.to_vec()).collect();
    names.into_iter().collect()
}

pub(crate) fn list_traps(object: &Object, text: &Text, code: &Code) -> Vec<ReplacedInstruction> {
    let names = Names::new(object, text);
    let is_forbidden = |lifted: &Lifted| lifted.class == Class::Forbidden && lifted.certainty != Certainty::Overlapping;
    (0..code.instructions.len())
        .filter(|&index| is_forbidden(&code.instructions[index]))
        .map(|index| code.decode(text, index))
        .map(|trap| ReplacedInstruction {
            place: names.describe(trap.start()),
            instruction: att_syntax(&trap.instruction),
        })
        .collect()
}
