//! Builds the automaton that `src/skim.rs` runs, from the allow-list.
//!
//! It reads only the common encodings: one- and two-byte opcodes, without `lock`, VEX or EVEX. At any
//! other, it gets stuck and leaves the bundle to the rules.

#![allow(dead_code, reason = "the library uses more of the shared files")]

#[path = "src/allow_list.rs"]
mod allow_list;
#[path = "src/avx512.rs"]
mod avx512;
#[path = "src/layout.rs"]
mod layout;
#[path = "src/marks.rs"]
mod marks;
#[path = "src/prefix.rs"]
mod prefix;
#[path = "src/table.rs"]
mod table;

use std::collections::HashMap;
use table::*;

const REX_R: u8 = 4;
const REX_X: u8 = 2;
const REX_B: u8 = 1;
const MASK: u32 = prefix::GS | prefix::ADDR32;
/// The traits that no rule cares about, or that this file deals with.
const UNDERSTOOD: u64 =
    SETS_REG | SETS_RM | SETS_OPCODE_REG | BYTE | DIRECT | CALL | NO_ACCESS | PROBES | PUSH_POP | XMM;

/// What the next byte is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    /// A prefix, REX, `0f` or the opcode.
    Lead {
        prefixes: u32,
        rex: u8,
        map: usize,
    },
    /// ModRM, which selects one of these forms.
    ModRm([Option<Operands>; 16]),
    /// SIB, after a ModRM byte with this `mod`.
    Sib(u8, Operands),
    /// Part of a 32-bit displacement that is safe if it has none of the `risky` bits.
    Displacement {
        left: u8,
        risky: u32,
        immediate: u8,
    },
    /// One of so many that do not matter.
    Rest(u8),
    Stuck,
}

const START: State = State::Lead { prefixes: 0, rex: 0, map: 0 };

/// What remains to be known of an instruction, once its form is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Operands {
    marks: u8,
    immediate: u8,
    /// Whether it writes `%rsp` if `rm` is 4.
    may_set_rsp: bool,
    memory: Memory,
}

/// Which memory operands are safe.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Memory {
    All,
    StackAndRip,
    Rip,
    None,
}

/// The next state, and the marks for `byte`.
fn step(state: State, byte: u8) -> (State, u8) {
    let doubt_if = |condition| if condition { marks::DOUBT } else { 0 };
    match state {
        State::Lead { prefixes, rex, map } => lead(prefixes, rex, map, byte),
        State::ModRm(forms) => {
            let (mode, reg, rm) = (byte >> 6, byte >> 3 & 7, byte & 7);
            let Some(it) = forms[usize::from(reg) + if mode == 3 { 8 } else { 0 }] else { return (State::Stuck, 0) };
            let (next, marks) = match (mode, rm, it.memory) {
                (3, ..) => rest(it.immediate, doubt_if(it.may_set_rsp && rm == 4)),
                (_, 4, _) => (State::Sib(mode, it), 0),
                // A target at or after the instruction is in the region.
                (0, 5, Memory::Rip | Memory::StackAndRip) => displacement(1 << 31, it),
                _ => rest(displacement_size(mode, rm) + it.immediate, doubt_if(it.memory != Memory::All)),
            };
            (next, marks | it.marks)
        }
        State::Sib(mode, it) => match (mode, byte, it.memory) {
            (0 | 1, 0x24, Memory::StackAndRip) => rest(mode + it.immediate, 0),
            (2, 0x24, Memory::StackAndRip) => displacement(u32::MAX << layout::MAX_STACK_DISPLACEMENT.ilog2(), it),
            _ => rest(displacement_size(mode, byte & 7) + it.immediate, doubt_if(it.memory != Memory::All)),
        },
        State::Displacement { left, risky, immediate } => match (left, doubt_if(byte & risky as u8 != 0)) {
            (1, marks) => rest(immediate, marks),
            (_, marks) => (State::Displacement { left: left - 1, risky: risky >> 8, immediate }, marks),
        },
        State::Rest(left) => rest(left - 1, 0),
        State::Stuck => (State::Stuck, 0),
    }
}

fn lead(prefixes: u32, rex: u8, map: usize, byte: u8) -> (State, u8) {
    let state = |prefixes, rex, map| (State::Lead { prefixes, rex, map }, 0);
    let with_prefix = prefixes | prefix::legacy(byte);
    let is_common = matches!(with_prefix & !prefix::COLUMN, 0 | prefix::CS | prefix::GS | MASK)
        && (with_prefix & prefix::COLUMN).count_ones() < 2;
    match (rex, map, byte) {
        (0, 0, _) if prefix::legacy(byte) != 0 && is_common => return state(with_prefix, 0, 0),
        (0, 0, 0x40..=0x4f) => return state(prefixes | prefix::REX, byte, 0),
        (_, 0, 0x0f) => return state(prefixes, rex, 1),
        _ => {}
    }
    let forms = &TABLE.forms[usize::from(TABLE.groups[map][(prefixes & prefix::COLUMN) as usize][usize::from(byte)])];
    let operands = |index: usize| operands(&forms[index], prefixes, rex, byte, index % 8);
    if forms.iter().any(|form| form.has_modrm) {
        (State::ModRm(std::array::from_fn(operands)), 0)
    } else {
        operands(0).map_or((State::Stuck, 0), |it| rest(it.immediate, it.marks))
    }
}

fn operands(form: &Form, prefixes: u32, rex: u8, opcode: u8, reg: usize) -> Option<Operands> {
    let has = |traits: u64| u64::from(form.traits) & traits != 0;
    let mark = |condition, mark| if condition { mark } else { 0 };
    let immediate = form.immediate[(prefixes & prefix::SIZE16) as usize | usize::from(rex >> 2 & 2)];
    let sets_rsp =
        has(SETS_REG) && reg == 4 && rex & REX_R == 0 || has(SETS_OPCODE_REG) && opcode % 8 == 4 && rex & REX_B == 0;
    let marks = mark(sets_rsp || has(!UNDERSTOOD), marks::DOUBT)
        | mark(has(DIRECT), marks::BRANCH | mark(immediate == 1, marks::SHORT) | mark(has(CALL), marks::CALL))
        | mark(has(XMM), marks::XMM);
    let memory = match prefixes & prefix::ADDRESSING {
        _ if has(NO_ACCESS) => Memory::All,
        MASK => Memory::All,
        0 | prefix::CS if rex & (REX_X | REX_B) == 0 => Memory::StackAndRip,
        0 | prefix::CS => Memory::Rip,
        _ => Memory::None,
    };
    let is_listed = form.rm == 0xff && prefixes & !form.prefixes == 0;
    is_listed.then_some(Operands { marks, immediate, may_set_rsp: has(SETS_RM) && rex & REX_B == 0, memory })
}

fn displacement_size(mode: u8, base: u8) -> u8 {
    [if base == 5 { 4 } else { 0 }, 1, 4][usize::from(mode)]
}

fn displacement(risky: u32, it: Operands) -> (State, u8) {
    (State::Displacement { left: 4, risky, immediate: it.immediate }, 0)
}

fn rest(left: u8, marks: u8) -> (State, u8) {
    if left == 0 { (START, marks | marks::END) } else { (State::Rest(left), marks) }
}

/// For each state, and each byte: the next state's number and the marks.
type Rows = Vec<Vec<(usize, u8)>>;

/// Numbers the states that can be reached, from 0 for the start.
fn explore() -> Rows {
    let (mut states, mut numbers, mut rows) = (vec![START], HashMap::from([(START, 0)]), Vec::new());
    while let Some(&state) = states.get(rows.len()) {
        let entry = |byte| {
            let (next, marks) = step(state, byte);
            let number = numbers.entry(next).or_insert_with(|| {
                states.push(next);
                states.len() - 1
            });
            (*number, marks)
        };
        rows.push((0..=255).map(entry).collect());
    }
    rows
}

/// Merges states whose rows are equal, until none are.
fn shrink(rows: Rows) -> Rows {
    let (mut numbers, mut kept) = (HashMap::new(), Vec::new());
    let renumbered = Vec::from_iter(rows.iter().map(|row| {
        *numbers.entry(row).or_insert_with(|| {
            kept.push(row);
            kept.len() - 1
        })
    }));
    let merged = kept.iter().map(|row| row.iter().map(|&(next, marks)| (renumbered[next], marks)).collect());
    if kept.len() == rows.len() { rows } else { shrink(merged.collect()) }
}

fn main() {
    let rows = shrink(explore());
    assert!(rows.len() <= marks::STATES, "the automaton has {} states", rows.len());
    let entry = |&(next, marks): &(usize, u8)| ((next as u16) << marks::BITS | u16::from(marks)).to_le_bytes();
    let mut bytes = Vec::from_iter(rows.iter().flatten().flat_map(entry));
    bytes.resize(2 * 256 * marks::STATES, 0);
    std::fs::write(std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("automaton"), bytes).unwrap();
    println!("cargo::rerun-if-changed=build.rs");
}
