//! What rewriting did to the code.

use crate::discover::Code;
use crate::text::{Names, Text};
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
        self.traps.extend(member.traps.into_iter().map(qualify));
    }
}

pub(crate) fn list_traps(object: &Object, text: &Text, code: &Code) -> Vec<ReplacedInstruction> {
    let names = Names::new(object, text);
    let forbidden = code.instructions.iter().filter(|lifted| lifted.class == Class::Forbidden);
    forbidden
        .map(|lifted| ReplacedInstruction {
            place: names.describe(lifted.start()),
            instruction: att_syntax(&lifted.instruction),
        })
        .collect()
}
