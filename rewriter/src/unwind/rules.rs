//! The whole state of a call-frame program at one place, so that code from any places can be described in any order.

use super::bytes::{put_uleb, reader};
use super::program::State;
use crate::error::Error;
use gimli::{DwCfa, Reader as _};
use std::collections::BTreeMap;

/// How a place's frame is unwound, as the instructions that lead there from the state of its common entry.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Rules<'a> {
    frame: Vec<u8>,
    /// By the register that they are about.
    registers: BTreeMap<u64, &'a [u8]>,
    arguments: Option<&'a [u8]>,
}

impl<'a> Rules<'a> {
    /// The rules after each of `steps`, which are the parts of a program between its advances.
    pub fn after_each(
        mut state: State,
        data_alignment: i64,
        steps: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Vec<Self>, Error> {
        let (mut rules, mut remembered, mut all) = (Self::default(), Vec::new(), Vec::new());
        for step in steps {
            let mut input = reader(step);
            while !input.is_empty() {
                let (rest, opcode) = (input.slice(), DwCfa(input.read_u8()?));
                if opcode == gimli::DW_CFA_nop {
                    continue;
                }
                state.execute(opcode, &mut input, data_alignment)?;
                let instruction = &rest[..rest.len() - input.len()];
                let low_bits = u64::from(opcode.0 & 0x3f);
                match opcode {
                    DwCfa(byte) if byte & 0xc0 == gimli::DW_CFA_offset.0 => {
                        _ = rules.registers.insert(low_bits, instruction)
                    }
                    DwCfa(byte) if byte & 0xc0 == gimli::DW_CFA_restore.0 => _ = rules.registers.remove(&low_bits),
                    gimli::DW_CFA_def_cfa_expression => rules.frame = instruction.to_vec(),
                    gimli::DW_CFA_def_cfa
                    | gimli::DW_CFA_def_cfa_sf
                    | gimli::DW_CFA_def_cfa_register
                    | gimli::DW_CFA_def_cfa_offset
                    | gimli::DW_CFA_def_cfa_offset_sf => {}
                    gimli::DW_CFA_GNU_args_size => rules.arguments = Some(instruction),
                    gimli::DW_CFA_remember_state => remembered.push(rules.clone()),
                    gimli::DW_CFA_restore_state => {
                        rules = Self { arguments: rules.arguments, ..remembered.pop().unwrap_or_default() }
                    }
                    _ => _ = rules.registers.insert(reader(&instruction[1..]).read_uleb128()?, instruction),
                }
            }
            if let (Some(register), offset) = state.rule {
                rules.frame = vec![gimli::DW_CFA_def_cfa.0];
                [register, offset as u64].into_iter().for_each(|operand| put_uleb(&mut rules.frame, operand));
            }
            all.push(rules.clone());
        }
        Ok(all)
    }

    /// The instructions that lead here from the rules `before`.
    pub fn since(&self, before: &Self) -> Vec<u8> {
        let mut program = if self.frame == before.frame { Vec::new() } else { self.frame.clone() };
        for &register in before.registers.keys().filter(|register| !self.registers.contains_key(register)) {
            program.push(gimli::DW_CFA_restore_extended.0);
            put_uleb(&mut program, register);
        }
        let changed = self.registers.iter().filter(|&(register, rule)| before.registers.get(register) != Some(rule));
        program.extend(changed.flat_map(|(_, rule)| *rule));
        if self.arguments != before.arguments {
            program.extend(self.arguments.unwrap_or(&[gimli::DW_CFA_GNU_args_size.0, 0]));
        }
        program
    }
}
