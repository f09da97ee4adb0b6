//! Decodes a function that Cranelift compiled, and finds the places that need labels.
//!
//! Cranelift puts each jump table straight after its jump, at the end of a block, and a function's constants after its
//! code. Everything else is instructions, so one sweep finds them all.

use crate::function::{Facts, Function};
use halite_assembler::Class;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction};
use std::ops::Range;

/// How control reaches an offset, other than from the instruction before.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrival {
    #[default]
    None,
    Direct,
    /// Its address is taken.
    Indirect,
}

/// A decoded function. One serves many in turn, to save allocations.
#[derive(Default)]
pub struct Listing {
    pub instructions: Vec<Instruction>,
    /// By offset.
    pub arrivals: Vec<Arrival>,
    pub tables: Vec<Table>,
    /// The offsets that the tables lead to.
    pub table_targets: Vec<u32>,
}

/// A jump table and its dispatch: `lea table(%rip),%rA; movslq (%rA,%rI,4),%rB; add %rB,%rA; jmp *%rA`.
pub struct Table {
    /// The index of the `lea`.
    pub dispatch: usize,
    /// Its part of [`Listing::table_targets`].
    pub targets: Range<usize>,
}

pub const DISPATCH: [Code; 4] = [Code::Lea_r64_m, Code::Movsxd_r64_rm32, Code::Add_r64_rm64, Code::Jmp_rm64];

impl Listing {
    /// Decodes `function`. `None` means that it is not laid out as described above.
    pub fn read(&mut self, function: &Function, facts: &Facts) -> Option<()> {
        let code = function.bytes.get(..function.info.size as usize)?;
        self.instructions.clear();
        self.instructions.reserve(code.len() / 3);
        self.tables.clear();
        self.table_targets.clear();
        self.arrivals.clear();
        self.arrivals.resize(code.len(), Arrival::None);

        let mut relocations = function.relocations.iter().peekable();
        let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
        while decoder.can_decode() {
            // Copying an instruction would wait for each of the decoder's small stores.
            let instruction = self.instructions.push_mut(Instruction::new());
            decoder.decode_out(instruction);
            if instruction.is_invalid() {
                return None;
            }
            let next = instruction.next_ip();
            if relocations.next_if(|relocation| u64::from(relocation.offset) < next).is_some() {
                continue;
            }
            match Class::of(instruction.code()) {
                Class::Jump => {
                    let target = instruction.near_branch_target();
                    self.arrive(target, Arrival::Direct)?;
                }
                Class::Lea if instruction.is_ip_rel_memory_operand() => {
                    let target = instruction.ip_rel_memory_address();
                    if target < code.len() as u64 {
                        self.arrive(target, Arrival::Indirect)?;
                    }
                }
                Class::IndirectJump if self.ends_with_dispatch() => {
                    let start = next as usize;
                    let block = facts.block_ends.partition_point(|&end| end as usize <= start);
                    let end = *facts.block_ends.get(block)? as usize;
                    self.read_table(start, code.get(start..end)?)?;
                    decoder.set_position(end).ok()?;
                    decoder.set_ip(end as u64);
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Notes that control arrives at `offset`. `None` means that it is outside the code.
    pub fn arrive(&mut self, offset: u64, arrival: Arrival) -> Option<()> {
        let known = self.arrivals.get_mut(offset as usize)?;
        *known = arrival.max(*known);
        Some(())
    }

    fn ends_with_dispatch(&self) -> bool {
        self.instructions.last_chunk().is_some_and(|last @ [lea, _, _, jump]| {
            last.each_ref().map(Instruction::code) == DISPATCH
                && lea.is_ip_rel_memory_operand()
                && lea.ip_rel_memory_address() == jump.next_ip()
        })
    }

    /// Each entry is the distance of its target from the table's `start`.
    fn read_table(&mut self, start: usize, table: &[u8]) -> Option<()> {
        let (entries, []) = table.as_chunks() else { return None };
        // The `lea` took the address of data.
        self.arrivals[start] = Arrival::None;
        let first = self.table_targets.len();
        for &entry in entries {
            let target = (start as u32).checked_add_signed(i32::from_le_bytes(entry))?;
            self.arrive(target.into(), Arrival::Indirect)?;
            self.table_targets.push(target);
        }
        let dispatch = self.instructions.len() - DISPATCH.len();
        self.tables.push(Table { dispatch, targets: first..self.table_targets.len() });
        Some(())
    }
}
