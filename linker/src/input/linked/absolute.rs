//! Finds the jump tables of a fixed executable, which hold plain addresses of labels.
//!
//! The rewriter must know which jumps lead to a label, or it may overwrite a register that is live there. So these tables
//! get their relocations back. A word that is missed keeps its original address, and is translated or traps.

use super::decode::{decode, numbers};
use super::file::LinkedFile;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct AbsoluteTables {
    /// The 32-bit fields of the code that hold the start of a table, each with that start.
    pub users: Vec<(u64, u64)>,
    /// The words of the tables, each with the label that it holds.
    pub words: BTreeMap<u64, u64>,
}

impl AbsoluteTables {
    /// `functions` are those that jump through pointers. `is_label` says whether an address may be a case of a `switch`.
    pub fn find<'a>(
        file: &LinkedFile,
        functions: impl Iterator<Item = &'a Range<u64>>,
        is_label: impl Fn(u64) -> bool,
    ) -> Self {
        let mut candidates = Vec::new();
        for function in functions {
            for instruction in decode(file, function.clone()).map(|decoded| decoded.instruction) {
                let bytes = &file.bytes_from(instruction.ip())[..instruction.len()];
                for start in numbers(&instruction)
                    .filter(|&it| it % 8 == 0 && file.section_at(it).is_some_and(|it| it.is_data()))
                {
                    let field = bytes.array_windows().position(|&field| u64::from(u32::from_le_bytes(field)) == start);
                    let is_narrow = instruction.op1_kind() != iced_x86::OpKind::Immediate64;
                    candidates.extend(
                        field.filter(|_| is_narrow).map(|field| (function, instruction.ip() + field as u64, start)),
                    );
                }
            }
        }
        let (starts, mut tables) = (BTreeSet::from_iter(candidates.iter().map(|&(.., start)| start)), Self::default());
        let mut runs = BTreeMap::new();
        for (function, field, start) in candidates {
            let run = runs.entry(start).or_insert_with(|| {
                let end = starts.range(start + 1..).next().copied().unwrap_or(u64::MAX);
                let words = (start..end).step_by(8).map_while(|word| Some((word, file.pointer_at(word)?)));
                Vec::from_iter(words.take_while(|&(_, label)| is_label(label)))
            });
            if run.iter().any(|&(_, label)| function.start < label && label < function.end) {
                tables.users.push((field, start));
                tables.words.extend(run.iter().copied());
            }
        }
        tables
    }
}
