//! Whatever the assembler emits, the verifier accepts.

#[path = "../../bench/src/relocated.rs"]
mod relocated;

use halite_assembler::iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register, RflagsBits};
use halite_assembler::{Access, Assembler, Class, Conventions, Error, Live, Op, Target, att_syntax};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Lays out one section at the start of the text, with every other symbol there too, and verifies it.
fn check(mut asm: Assembler) -> Result<(), String> {
    asm.emit(Instruction::with(Code::Hlt)).unwrap();
    let object = asm.assemble().unwrap().object;
    let code = relocated::code_sections(&object.write().unwrap()).unwrap().remove(0).1;
    let verdict = object.target.verify(&code);
    verdict.map(drop).map_err(|rejection| rejection.to_string())
}

/// Decodes the start of `bytes`, and points any branch or `%rip`-relative operand at a symbol.
fn decode<'a>(asm: &mut Assembler, bytes: &'a [u8], live: Live) -> Op<'a> {
    let instruction = Decoder::new(asm.target().bitness(), bytes, DecoderOptions::NONE).decode();
    let symbolic =
        instruction.is_ip_rel_memory_operand() || matches!(Class::of(instruction.code()), Class::Jump | Class::Call);
    let op = Op::from(instruction);
    Op {
        encoding: &bytes[..instruction.len()],
        address: symbolic.then(|| asm.symbol("f").into()),
        live: live & if op.live == Live::ALL { Live::ALL } else { asm.target().across_calls() },
        ..op
    }
}

/// Every opcode of every map, under each prefix that can matter, with operands that hit each kind of guard.
fn each_instruction_alone(target: Target) {
    let mut starts: Vec<Vec<u8>> = Vec::new();
    for prefix in [&[][..], &[0x66], &[0xf2], &[0xf3], &[0xf0], &[0x67], &[0x64], &[0x2e], &[0x66, 0x66]] {
        for rex in [&[][..], &[0x48], &[0x45]] {
            starts.extend([&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]].map(|map| [prefix, rex, map].concat()));
        }
    }
    starts.extend(
        (1..=3).flat_map(|map| (0..16).map(move |bits| vec![0xc4, 0xe0 | map, bits >> 3 << 7 | 0x78 | bits & 7])),
    );
    // EVEX: each map, column and `W`, with a mask, and 128 bits, 512 bits or rounding.
    for (map, bits) in (1..=3).flat_map(|map| (0..8).map(move |bits| (map, bits))) {
        let lasts = if target == Target::X86_64 { &[0x08, 0x49, 0x39][..] } else { &[0x08] };
        starts.extend(lasts.iter().map(|&last| vec![0x62, 0xf0 | map, bits >> 2 << 7 | 0x7c | bits & 3, last]));
    }
    let operands = |reg: u8| {
        [[0xc0, 0], [0xc1, 0], [0xc4, 0], [0xc5, 0], [0x04, 0x24], [0x44, 0x4c], [0x05, 0]]
            .map(|[modrm, sib]| [modrm | reg << 3, sib])
    };

    let (mut checked, mut rejected) = (0, std::collections::BTreeMap::new());
    for (start, opcode) in starts.iter().flat_map(|start| (0..=255).map(move |opcode| (start, opcode))) {
        for operand in (0..8).flat_map(operands) {
            let bytes = [start, &[opcode][..], &operand, &[1; 12]].concat();
            if Class::of(Decoder::new(target.bitness(), &bytes, DecoderOptions::NONE).decode().code())
                == Class::Forbidden
            {
                continue;
            }
            let mut asm = Assembler::for_target(target);
            let op = decode(&mut asm, &bytes, Live::ALL);
            if asm.emit(op).is_ok() {
                checked += 1;
                if let Err(rejection) = check(asm) {
                    let example = format!("{:02x?} `{}`: {rejection}", op.encoding, att_syntax(&op.instruction));
                    rejected.entry(op.instruction.code()).or_insert(example);
                }
            }
        }
    }
    assert!(rejected.is_empty(), "{rejected:#?}");
    assert!(checked > 200_000, "{checked}");
}

#[test]
fn each_instruction_for_x86_64() {
    each_instruction_alone(Target::X86_64);
}

#[test]
fn each_instruction_for_nacl64() {
    each_instruction_alone(Target::Nacl64);
}

#[test]
fn each_instruction_for_nacl32() {
    each_instruction_alone(Target::Nacl32);
}

/// Instructions that stress layout and the rules that span instructions.
const PIECES: [&[u8]; 20] = [
    b"\x48\x83\xec\x18",                     // sub $24,%rsp
    b"\x48\x8d\x64\x24\x08",                 // lea 8(%rsp),%rsp
    b"\x48\x29\xc4",                         // sub %rax,%rsp
    b"\xc9",                                 // leave
    b"\x58",                                 // pop %rax
    b"\x41\x5b",                             // pop %r11
    b"\xff\xe0",                             // jmp *%rax
    b"\x41\xff\xe3",                         // jmp *%r11
    b"\xff\x17",                             // call *(%rdi)
    b"\xe8\0\0\0\0",                         // call f
    b"\xc3",                                 // ret
    b"\xc2\x10\0",                           // ret $16
    b"\x48\x39\xc1",                         // cmp %rax,%rcx
    b"\x48\x8b\x44\x24\x08",                 // mov 8(%rsp),%rax
    b"\x48\xc7\x84\xc8\0\x01\0\0\x01\0\0\0", // movq $1,256(%rax,%rcx,8)
    b"\x64\x48\x01\x04\xc8",                 // add %rax,%fs:(%rax,%rcx,8)
    b"\xf3\xa4",                             // rep movsb
    b"\x0f\x05",                             // syscall
    b"\x90",                                 // nop
    b"\x0f\x0b",                             // ud2
];

proptest! {
    #![proptest_config(Config { cases: 900, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each step is a piece or a jump, a label to bind or jump to, and what is dead.
    #[test]
    fn sequences_with_labels(target in prop::sample::select(&Target::ALL[..]), steps in prop::collection::vec((0..PIECES.len() + 6, any::<prop::sample::Index>(), 0..16u32), 1..200)) {
        let mut asm = Assembler::for_target(target);
        asm.function("f");
        let labels: Vec<_> = steps.iter().map(|_| asm.label()).collect();
        for (&(piece, destination, bits), &label) in steps.iter().zip(&labels) {
            if bits == 0 { asm.bind_entry(label) } else { asm.bind(label) }
            let dead = [Live::NONE, Live::flags(RflagsBits::CF), Live::FLAGS, Live::FLAGS | Live::of(Register::RAX)][bits as usize % 4];
            let op = match PIECES.get(piece) {
                Some(bytes) => decode(&mut asm, bytes, Live::ALL - dead),
                None => {
                    let code = [Code::Jmp_rel32_64, Code::Jne_rel32_64, Code::Jrcxz_rel8_64][piece % 3];
                    Op::with_address(Instruction::with_branch(code, 0).unwrap(), *destination.get(&labels))
                }
            };
            prop_assert!(asm.emit(op).is_ok() || target != Target::X86_64 && op.instruction.segment_prefix() == Register::FS);
        }
        prop_assert_eq!(check(asm), Ok(()));
    }
}

#[test]
fn misuse_is_an_error() {
    let mut asm = Assembler::new();
    let label = asm.label();
    asm.emit(Op::with_address(Instruction::with_branch(Code::Jmp_rel32_64, 0).unwrap(), label)).unwrap();
    assert_eq!(asm.finish(), Err(Error::Label(0)));

    let mut asm = Assembler::new();
    let symbol = asm.function("twice");
    asm.data("twice", &[0; 8], 8, Access::ReadOnly, &[(0, symbol.into())]);
    assert_eq!(asm.finish(), Err(Error::Redefined("twice".into())));

    let mut asm = Assembler::new();
    let error = asm.emit(Op { live: Live::ALL, ..Instruction::with(Code::Retnq).into() }).unwrap_err();
    assert!(error.to_string().contains("park"), "{error}");
    let error = asm.emit(Instruction::with_branch(Code::Call_rel32_64, 0x1234).unwrap()).unwrap_err();
    assert!(error.to_string().contains("label or a symbol"), "{error}");
    assert_eq!(check(asm), Ok(()));
}
