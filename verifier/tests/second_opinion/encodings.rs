//! Enumerates single instructions: prefixes, REX, VEX or EVEX, opcode, ModRM, SIB, and numbers by class.

use super::oracle::{Need, Oracle, covers, is_promised};
use crate::decode::{Code, Instruction, RSP};
use crate::layout::{MAX_STACK_DISPLACEMENT, MAX_STACK_STEP, TEXT_START};
use crate::prefix;
use crate::x86_64::Scanner;
use crate::{MachineState, Mode, Rule, table};
use std::{collections::BTreeMap, format, println, string::String, vec, vec::Vec};

const PREFIXES: [u8; 11] = [0x2e, 0x65, 0x67, 0xf0, 0x66, 0xf3, 0xf2, 0x64, 0x3e, 0x26, 0x36];

/// Displacements and immediates: each limit that a rule has, and the number just past it.
const NUMBERS: [i32; 15] = {
    let (reach, step, text) = (MAX_STACK_DISPLACEMENT as i32, MAX_STACK_STEP as i32, TEXT_START as i32);
    [
        0,
        -1,
        0x7f,
        0x80,
        i32::MAX,
        i32::MIN,
        -text - 16,
        reach,
        reach + 1,
        -reach,
        -reach - 1,
        step,
        step + 1,
        -step,
        -step - 1,
    ]
};

/// Everything from REX or VEX up to the opcode, for each opcode that some prefix makes valid.
fn heads(rexes: &[u8], keep_vex: impl Fn(u8, u8) -> bool) -> Vec<Vec<u8>> {
    let mut leads = Vec::new();
    for rex in rexes.iter().map(|&rex| vec![rex]).chain([vec![]]) {
        leads.extend([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]].map(|escape| [&rex, escape].concat()));
    }
    for tail in 0..=255 {
        leads.extend(keep_vex(tail | 0x7f, tail).then(|| vec![0xc5, tail]));
        leads.extend((0..=255).filter(|&head| keep_vex(head, tail)).map(|head| vec![0xc4, head, tail]));
    }
    with_opcodes(&leads)
}

/// The same for EVEX, with each of these values in the high half of its first byte, in `vvvv` and in its last byte.
fn evex_heads(extensions: &[u8], vvvvs: &[u8], lasts: &[u8]) -> Vec<Vec<u8>> {
    let mut leads = Vec::new();
    for head in (0..=u8::MAX).filter(|head| extensions.contains(&(!head >> 4))) {
        for tail in (0..=u8::MAX).filter(|tail| vvvvs.contains(&(!tail >> 3 & 15))) {
            leads.extend(lasts.iter().map(|&last| vec![0x62, head, tail, last]));
        }
    }
    leads.retain(|lead| usize::from(Code::new(lead).decode(0).map) != table::EMPTY_MAP.into());
    with_opcodes(&leads)
}

fn with_opcodes(leads: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let is_opcode = |head: &Vec<u8>| {
        let code = Code::new(head);
        let i = code.decode(0);
        let columns = &table::TABLE.groups[usize::from(i.map)];
        let listed = |column: &[u16; 256]| column[usize::from(i.opcode)] != 0;
        let is_listed = match i.map {
            0..4 => columns.iter().any(listed),
            _ => listed(&columns[(i.prefixes & prefix::COLUMN) as usize]),
        };
        // A prefix or an escape in the opcode's place belongs to another head.
        is_listed && i.modrm_at == head.len()
    };
    let heads = leads.iter().flat_map(|lead| (0..=255).map(|opcode| [&lead[..], &[opcode]].concat()));
    heads.filter(is_opcode).collect()
}

/// Each subset of the first `count` prefixes, in one order.
fn subsets(count: usize) -> Vec<Vec<u8>> {
    let subset = |bits: usize| (0..count).filter(|n| bits >> n & 1 == 1).map(|n| PREFIXES[n]).collect();
    (0..1 << count).map(subset).collect()
}

/// Each sequence of up to `longest` prefixes, and some of them padded out to any length.
fn orders(longest: u32) -> Vec<Vec<u8>> {
    let sequence = |length, number: usize| (0..length).map(|n| PREFIXES[number / 11usize.pow(n) % 11]).collect();
    let mut all: Vec<Vec<u8>> = Vec::new();
    for length in 0..=longest {
        all.extend((0..11usize.pow(length)).map(|number| sequence(length, number)));
    }
    for count in 1..=15 {
        for rest in [&[][..], &[0x66], &[0xf3], &[0xf2], &[0xf0]] {
            all.push([&vec![0x2e; count], rest].concat());
            all.push([&vec![0x65; count], &[0x67][..], rest].concat());
        }
    }
    all
}

/// How an instruction was seen to be accepted.
#[derive(Default)]
struct Seen {
    register: bool,
    memory: bool,
    lock: bool,
    probes: bool,
    needs: u8,
}

struct Sweep {
    oracle: Oracle,
    seen: Vec<Seen>,
    accepted: u64,
    complaints: BTreeMap<(iced_x86::Code, &'static str), Vec<u8>>,
}

impl Sweep {
    fn new() -> Self {
        let seen = iced_x86::Code::values().map(|_| Seen::default()).collect();
        Sweep { oracle: Oracle::new(Mode::Module), seen, accepted: 0, complaints: BTreeMap::new() }
    }

    fn run(&mut self, prefixes: &[Vec<u8>], heads: &[Vec<u8>], modrms: &[u8], sibs: &[u8]) {
        let mut bytes = [0; 32];
        for (prefixes, head) in prefixes.iter().flat_map(|prefixes| heads.iter().map(move |head| (prefixes, head))) {
            let at = prefixes.len() + head.len();
            bytes[..prefixes.len()].copy_from_slice(prefixes);
            bytes[prefixes.len()..at].copy_from_slice(head);
            if !is_worth_trying(bytes, at) {
                continue;
            }
            for &modrm in modrms {
                bytes[at..].fill(0);
                bytes[at] = modrm;
                let code = Code::new(&bytes);
                let i = code.decode(0);
                if i.check_encoding().is_err() {
                    continue;
                } else if !i.form.has_modrm {
                    self.try_numbers(bytes, at);
                    break;
                } else if !i.has_memory_operand() || modrm & 7 != 4 {
                    self.try_numbers(bytes, at + 1);
                    continue;
                }
                for &sib in sibs {
                    bytes[at + 1] = sib;
                    self.try_numbers(bytes, at + 2);
                }
            }
        }
    }

    /// Tries every class of number where one can matter, and elsewhere the next in turn.
    fn try_numbers(&mut self, mut bytes: [u8; 32], at: usize) {
        let first = self.accepted as usize;
        for number in NUMBERS.iter().cycle().skip(first % NUMBERS.len()).take(NUMBERS.len()) {
            bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
            bytes[at + 4..at + 8].copy_from_slice(&number.to_be_bytes());
            let code = Code::new(&bytes);
            let i = code.decode(0);
            self.try_one(&code, &i);
            let is_unmasked = i.has_memory_operand() && i.prefixes & prefix::ADDR32 == 0;
            let is_plain = is_unmasked && (i.modrm & 0xc7 == 5 || i.modrm & 7 == 4 && i.sib & 0x3e == 0x24);
            if !(is_plain || i.has(table::DIRECT) || i.sets(RSP) && i.map == 0) {
                break;
            }
        }
    }

    fn try_one(&mut self, code: &Code, i: &Instruction) {
        // The rules about an instruction's surroundings are for the sweep of sequences.
        let need = match Scanner::new(code, Mode::Module).instruction(i, 1) {
            Ok(_) if i.has(table::DIRECT) => Need::Landing,
            Ok(_) if i.sets(RSP) => Need::Probe,
            Ok(_) => Need::Nothing,
            Err(Rule::CallAlignment) => Need::Landing,
            Err(Rule::IndirectBranch) => Need::Destination,
            Err(Rule::StringPointer) => Need::Pointers,
            Err(Rule::StackProbe) => Need::Probe,
            Err(_) => return,
        };
        self.accepted += 1;
        if let Err(complaint) = self.compare(i, need) {
            let name = iced_x86::Decoder::new(64, i.bytes, 0).decode().code();
            self.complaints.entry((name, complaint)).or_insert_with(|| i.bytes[..i.length].into());
        }
    }

    fn compare(&mut self, i: &Instruction, need: Need) -> Result<(), &'static str> {
        let opinion = self.oracle.judge(i.bytes, TEXT_START.into())?;
        let theirs = opinion.instruction;
        let is_on_stack = theirs.memory_base() == iced_x86::Register::RSP;
        let probes = i.has(table::PUSH_POP) || i.has(table::PROBES) && is_on_stack;
        let mut named = (0..16).filter(|register| opinion.named_writes >> register & 1 == 1);
        for (holds, complaint) in [
            (theirs.len() == i.length, "the length differs"),
            (opinion.need == need, "it needs another guard"),
            (
                need != Need::Landing || theirs.near_branch64() as i64 == Code::new(&[]).relative(i, i.immediate()),
                "the target differs",
            ),
            (covers(MachineState::new(i.traits(), i.prefixes), opinion.state), "it touches unreported state"),
            (opinion.probes || !probes, "it may not fault on a guard"),
            // No rule guards the first four registers, which opcodes and `%ah` to `%bh` also name.
            (named.all(|register| register < 4 || i.sets(register)), "it has another destination"),
        ] {
            holds.then_some(()).ok_or(complaint)?;
        }
        let seen = &mut self.seen[theirs.code() as usize];
        seen.memory |= i.has_memory_operand();
        seen.register |= i.form.has_modrm && !i.has_memory_operand();
        seen.lock |= theirs.has_lock_prefix();
        seen.probes |= probes;
        seen.needs |= 1 << need as u8;
        Ok(())
    }

    /// Fails on any complaint, or if the accepted set is not the one in the snapshot.
    fn finish(self) {
        println!("{} accepted encodings compared", self.accepted);
        let complaint = |((name, complaint), bytes)| format!("{name:?} {bytes:02x?}: {complaint}\n");
        let complaints: String = self.complaints.into_iter().map(complaint).collect();
        assert!(complaints.is_empty(), "{complaints}");

        let mut lines = Vec::new();
        for (code, seen) in iced_x86::Code::values().zip(&self.seen).filter(|(_, seen)| seen.needs != 0) {
            let needs = |need: Need| seen.needs >> need as u8 & 1 == 1;
            let notes = [
                (seen.register, " reg"),
                (seen.memory, " mem"),
                (seen.lock, " lock"),
                (seen.probes, " probe"),
                (needs(Need::Probe), " step"),
                (needs(Need::Destination) || needs(Need::Pointers), " guarded"),
            ];
            let notes: String = notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| *note).collect();
            let (name, encoding) = (code.op_code().instruction_string(), code.op_code().op_code_string());
            lines.push(String::from(format!("{name:<46} {encoding:<30}{notes}").trim_end()));
        }
        lines.sort();

        // The other side of the coin, so that an instruction missing from the allow-list shows too.
        let is_refused = |code: &iced_x86::Code| {
            let exists = code.op_code().is_instruction() && code.op_code().mode64() && !code.is_privileged();
            exists && code.cpuid_features().iter().all(is_promised) && self.seen[*code as usize].needs == 0
        };
        let refused = Vec::from_iter(iced_x86::Code::values().filter(is_refused).map(|code| format!("{code:?}")));
        insta::with_settings!({ snapshot_path => ".", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("accepted", lines.join("\n"));
            insta::assert_snapshot!("refused", refused.join("\n"));
        });
    }
}

/// Whether the allow-list has any form of this opcode with these prefixes.
fn is_worth_trying(mut bytes: [u8; 32], at: usize) -> bool {
    (0..8).flat_map(|reg| [reg << 3, 0xc0 | reg << 3]).any(|modrm| {
        bytes[at] = modrm;
        let code = Code::new(&bytes);
        let i = code.decode(0);
        i.form.rm != 0 && i.prefixes & !i.form.prefixes == 0
    })
}

/// For each `reg`: a register, `%rsp`, a pointer, `%rip`, and a SIB byte with each displacement.
fn telling_modrms() -> Vec<u8> {
    (0..8).flat_map(|reg| [0xc0, 0xc4, 0x00, 0x05, 0x04, 0x44, 0x84].map(|rest| reg << 3 | rest)).collect()
}

fn plain_heads() -> Vec<Vec<u8>> {
    heads(&[0x48], |head, tail| head >> 5 == 7 && tail >> 3 & 15 == 15)
}

#[test]
fn a_sample_of_encodings() {
    let mut sweep = Sweep::new();
    let everything = Vec::from_iter(0..=255);
    let masked = [vec![], vec![0x65, 0x67]];
    let columns = [&[][..], &[0x66], &[0xf3], &[0xf2], &[0x66, 0xf3], &[0x66, 0xf2], &[0xf0], &[0x66, 0xf0]];
    let usual = Vec::from_iter(masked.iter().flat_map(|mask| columns.map(|column| [mask, column].concat())));
    sweep.run(&usual, &plain_heads(), &everything, &[0x24, 0x25, 0x48]);
    let extended =
        heads(&[0x40, 0x41, 0x42, 0x44], |head, tail| (head >> 5).count_zeros() == 6 && tail >> 3 & 15 == 11);
    sweep.run(&usual, &extended, &telling_modrms(), &[0x24, 0x25]);
    sweep.run(&orders(2), &plain_heads(), &[0xc0, 0xd1, 0x08, 0x4c], &[0x24]);
    sweep.run(&[vec![0x67]], &plain_heads(), &[0], &[]);
    let (shapes, masks) = ([0x08, 0x09, 0x28, 0x29, 0x48, 0x49], [0x08, 0x09]);
    sweep.run(&masked, &evex_heads(&[0], &[0], &shapes), &telling_modrms(), &[0x24, 0x48]);
    let lasts = Vec::from_iter((0..=255).filter(|last| last & 6 == 0));
    sweep.run(&masked[1..], &evex_heads(&[0], &[0], &lasts), &[0xe4, 0x24], &[0x20]);
    sweep.run(&masked[1..], &evex_heads(&[1, 2, 4, 8], &[0, 12], &shapes), &[0xe4, 0x24], &[0x20]);
    sweep.run(&orders(2), &evex_heads(&[0], &[0], &masks), &[0xd1, 0x4c], &[0x24]);
    sweep.finish();
}

#[test]
#[ignore = "takes minutes; run it with --release"]
fn every_encoding() {
    let mut sweep = Sweep::new();
    let everything = Vec::from_iter(0..=255);
    sweep.run(&orders(4), &plain_heads(), &telling_modrms(), &[0x24, 0x25, 0x48]);
    let all_heads = heads(&Vec::from_iter(0x40..=0x4f), |_, _| true);
    // The decoder gives `26` and `36` the same meaning as `3e`, and the line above has tried them.
    sweep.run(&subsets(9), &all_heads, &everything, &everything);
    // EVEX has 24 bits, so its fields are varied with some operands, and the operands with some fields.
    let (masked, lasts) = ([vec![], vec![0x65, 0x67]], Vec::from_iter((0..=255).filter(|last| last & 6 == 0)));
    sweep.run(&masked, &evex_heads(&everything[..16], &[0, 4, 12], &lasts), &telling_modrms(), &[0x24, 0x25, 0x48]);
    sweep.run(&masked, &evex_heads(&[0], &everything[..16], &everything), &[0xe4, 0x24], &[0x20]);
    sweep.run(&subsets(9), &evex_heads(&[0, 6], &[0], &[0x08, 0x49]), &everything, &everything);
    sweep.finish();
}
