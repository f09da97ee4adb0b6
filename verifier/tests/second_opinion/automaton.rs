//! Follows every path through the skimming automaton, and asks the rules about each instruction.

use crate::decode::Code;
use crate::policy::Policy;
use crate::skim::step;
use crate::x86_64::Scanner;
use crate::{MachineState, Mode, Rule, marks, prefix, table};
use std::{println, vec::Vec};

struct Walk {
    /// For each state, the first and last byte of each run of bytes that it treats alike.
    edges: Vec<Vec<u8>>,
    most_prefixes: usize,
    tries_every_operand: bool,
    bytes: [u8; 32],
    marks: [u8; 32],
    count: u64,
}

fn walk(most_prefixes: usize, tries_every_operand: bool) {
    let edges = |state: usize| {
        let entry = |byte| step((state as u16) << marks::BITS, byte);
        let is_edge = |&byte: &u8| byte % 255 == 0 || entry(byte) != entry(byte - 1) || entry(byte) != entry(byte + 1);
        (0..=255).filter(is_edge).collect()
    };
    let edges = (0..marks::STATES).map(edges).collect();
    let mut walk = Walk { edges, most_prefixes, tries_every_operand, bytes: [0; 32], marks: [0; 32], count: 0 };
    walk.visit(0, 0);
    println!("{} skimmed encodings compared", walk.count);
    assert!(walk.count > 100_000);
}

impl Walk {
    /// Tries the bytes that can stand `at` this place, in the state that `entry` names.
    fn visit(&mut self, entry: u16, at: usize) {
        let state = usize::from(entry >> marks::BITS);
        let is_stuck = self.edges[state].len() == 2 && step(entry, 0) == entry >> marks::BITS << marks::BITS;
        let prefixes = self.bytes[..at].iter().take_while(|&&byte| prefix::legacy(byte) != 0).count();
        if is_stuck || prefixes > self.most_prefixes {
            return;
        }
        self.bytes[at..].fill(0);
        let code = Code::new(&self.bytes);
        let i = code.decode(0);
        let operand_size = usize::from(i.form.has_modrm) + usize::from(i.has_memory_operand() && i.modrm & 7 == 4);
        let tries_all = at < i.modrm_at + if self.tries_every_operand { operand_size } else { 0 };
        let is_sampled_operand = !tries_all && at < i.modrm_at + operand_size;
        let edges = self.edges[state].len();
        for index in 0..if tries_all { 256 } else { edges } {
            // Where no byte is singled out one will do, and a sample takes every seventh edge.
            let is_skipped =
                edges == 2 && index == 0 || is_sampled_operand && !(index + self.count as usize).is_multiple_of(7);
            if is_skipped && !tries_all {
                continue;
            }
            self.bytes[at] = if tries_all { index as u8 } else { self.edges[state][index] };
            let next = step(entry, self.bytes[at]);
            self.marks[at] = next as u8;
            match next as u8 & marks::END {
                0 => self.visit(next, at + 1),
                _ => self.compare(next, at + 1),
            }
        }
    }

    fn compare(&mut self, entry: u16, length: usize) {
        self.count += 1;
        let (code, bytes) = (Code::new(&self.bytes), &self.bytes[..length]);
        let i = code.decode(0);
        assert!(entry >> marks::BITS == 0 && i.length == length, "{bytes:02x?}");
        assert!(i.check_encoding().is_ok() || length > 15, "{bytes:02x?}");

        let branch_marks = [(table::DIRECT, marks::BRANCH), (table::CALL, marks::CALL)];
        let expected =
            branch_marks.iter().filter(|(trait_, _)| i.has(table::DIRECT) && i.has(*trait_)).map(|(_, mark)| mark);
        let expected =
            expected.sum::<u8>() + if i.has(table::DIRECT) && i.immediate_size == 1 { marks::SHORT } else { 0 };
        for (at, mark) in self.marks[..length].iter().enumerate() {
            let found = mark & (marks::BRANCH | marks::SHORT | marks::CALL);
            assert_eq!(found, if at + 1 == i.modrm_at { expected } else { 0 }, "{bytes:02x?}");
        }

        let has = |mark| self.marks[..length].iter().any(|marks| marks & mark != 0);
        assert!(!(has(marks::DOUBT) && has(marks::BRANCH)), "{bytes:02x?} would be recorded twice");
        if !has(marks::DOUBT) && length <= 15 {
            let mut scanner = Scanner::new(&code, Mode::Module);
            let verdict = if has(marks::CALL) { Err(Rule::CallAlignment) } else { Ok((length, 0)) };
            assert_eq!(scanner.check(0, 1), verdict, "{bytes:02x?}");
            let findings = scanner.findings;
            assert!(findings.windows.is_empty() && findings.thread_pointer_loads.is_empty(), "{bytes:02x?}");
            let state = MachineState { xmm: has(marks::XMM), ..MachineState::default() };
            assert_eq!(MachineState::new(findings.traits, findings.prefixes), state, "{bytes:02x?}");
        }
    }
}

#[test]
fn a_sample_of_paths() {
    walk(2, false);
}

#[test]
#[ignore = "takes minutes; run it with --release"]
fn every_path() {
    walk(3, true);
}
