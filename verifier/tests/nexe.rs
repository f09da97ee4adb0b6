//! Accepted and rejected cases for the layout of the NaCl targets' modules.

use halite_verifier::Target;
use halite_verifier::layout::*;
use halite_verifier::nacl::constraint;
use halite_verifier::{Module, ModuleError, Segment};
use object::Endianness;
use object::elf::{EM_386, EM_X86_64, ET_DYN, ET_EXEC, PF_R, PF_W, PF_X, PT_DYNAMIC, PT_LOAD, PT_NOTE};
use object::write::elf::{FileHeader, ProgramHeader, Writer};

const TARGETS: [Target; 2] = [Target::Nacl32, Target::Nacl64];
const TEXT: usize = 0;
const RODATA: usize = 1;
const DATA: usize = 2;
const NOTES: usize = 3;

/// The parts of a file, which start out as a well-formed program.
struct Nexe {
    is_64: bool,
    header: FileHeader,
    segments: Vec<ProgramHeader>,
    text: Vec<u8>,
    target: u32,
    imports: usize,
}

impl Nexe {
    fn new(target: Target) -> Self {
        let is_64 = target == Target::Nacl64;
        let e_machine = if is_64 { EM_X86_64 } else { EM_386 };
        let segments = [
            (PT_LOAD, PF_R | PF_X, 0x1_0000, 0x2_0000, 0x1000, 0x1000, 0x1_0000),
            (PT_LOAD, PF_R, 0, 0x3_0000, 0x200, 0x200, 0x1_0000),
            (PT_LOAD, PF_R | PF_W, 0x2_0000, 0x4_0000, 4, 0x1001, 0x1_0000),
            (PT_NOTE, PF_R, 0x2_0004, 0, 0, 0, 4),
        ];
        let segments = segments.map(|(p_type, p_flags, p_offset, p_vaddr, p_filesz, p_memsz, p_align)| ProgramHeader {
            p_type,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr: 1,
            p_filesz,
            p_memsz,
            p_align,
        });
        Nexe {
            is_64,
            header: FileHeader {
                os_abi: 123,
                abi_version: 7,
                e_type: ET_EXEC,
                e_machine,
                e_entry: 0x2_0020,
                e_flags: 0,
            },
            segments: segments.into(),
            text: vec![0xf4; 0x1000],
            target: if is_64 { TARGET_NACL64 } else { TARGET_NACL32 },
            imports: 2,
        }
    }

    fn file(mut self) -> Vec<u8> {
        let note = |kind: u32, content: Vec<u8>| {
            [[7, content.len() as u32, kind].map(u32::to_le_bytes).concat(), b"Halite\0\0".into(), content].concat()
        };
        let format = note(NOTE_FORMAT, [FORMAT_VERSION, self.target].map(u32::to_le_bytes).concat());
        let notes = [format, note(NOTE_IMPORTS, b"log\0".repeat(self.imports))].concat();
        self.segments[NOTES].p_filesz = notes.len() as u64;

        let mut file = Vec::new();
        let mut writer = Writer::new(Endianness::Little, self.is_64, &mut file);
        writer.reserve_file_header();
        writer.reserve_program_headers(self.segments.len() as u32);
        writer.write_file_header(&self.header).unwrap();
        self.segments.iter().for_each(|segment| writer.write_program_header(segment));
        for (offset, bytes) in [(0x1_0000, &self.text[..]), (0x2_0000, b"data"), (0x2_0004, &notes)] {
            writer.pad_until(offset);
            writer.write(bytes);
        }
        file
    }

    fn fill_with_halts(&mut self, size: usize) {
        self.text = vec![0xf4; size];
        (self.segments[TEXT].p_filesz, self.segments[TEXT].p_memsz) = (size as u64, size as u64);
    }

    fn start_with(&mut self, code: &[u8]) {
        self.text[..code.len()].copy_from_slice(code);
    }
}

/// The constraint that a changed module breaks, another error's message, or `accepted`.
fn verdict(target: Target, change: impl FnOnce(&mut Nexe)) -> String {
    let mut nexe = Nexe::new(target);
    change(&mut nexe);
    let file = nexe.file();
    let rule = match Module::parse(&file).map(|module| module.verify(1, |_| {})) {
        Ok(Ok(_)) => return "accepted".into(),
        Ok(Err(rejection)) => rejection.violations()[0].rule,
        Err(ModuleError::Layout(violation)) => violation.rule,
        Err(error) => return error.to_string(),
    };
    assert_eq!(Module::target_of(&file), Ok(target));
    constraint(rule).unwrap().into()
}

#[test]
fn a_program_of_each_target_is_read() {
    for (target, table) in [(Target::Nacl32, 52), (Target::Nacl64, 64)] {
        let file = Nexe::new(target).file();
        let module = Module::parse(&file).unwrap();
        assert_eq!((module.target, module.entry, module.text), (target, Some(0x2_0020), &[0xf4; 0x1000][..]));
        assert_eq!(module.rodata, Segment { address: 0x3_0000, size: 0x200, bytes: &file[..0x200] });
        assert_eq!(module.data, Some(Segment { address: 0x4_0000, size: 0x1001, bytes: b"data" }));
        assert_eq!((module.program_headers, module.program_header_count), (0x3_0000 + table, 4));
        assert_eq!(module.imports, ["log", "log"]);
    }
}

#[test]
fn each_constraint_is_named() {
    const SLOTS: usize = ((TRAMPOLINE_END - NACL_FIRST_IMPORT_SLOT) / BUNDLE_SIZE) as usize;
    type Change = fn(&mut Nexe);
    let cases: [(&str, Change); _] = [
        ("accepted", |_| {}),
        ("C1", |nexe| nexe.segments[TEXT].p_flags |= PF_W),
        ("C1", |nexe| nexe.segments[DATA].p_flags |= PF_X),
        ("C2", |nexe| nexe.header.e_type = ET_DYN),
        ("C2", |nexe| nexe.segments[DATA].p_type = PT_DYNAMIC),
        ("C2", |nexe| nexe.segments[TEXT].p_vaddr = 0x3_0000),
        ("C2", |nexe| nexe.segments[TEXT].p_offset = 0x1000),
        ("C2", |nexe| nexe.segments[RODATA].p_vaddr = 0x2_2000),
        ("C2", |nexe| nexe.segments[DATA].p_vaddr = 0x3_1000),
        ("C2", |nexe| nexe.fill_with_halts(0x1_0000)),
        ("accepted", |nexe| nexe.fill_with_halts(0xf000)),
        ("C3", |nexe| nexe.start_with(&[0xff, 0xe0])),
        ("C4", |nexe| nexe.fill_with_halts(0xfe0)),
        ("C4", |nexe| nexe.fill_with_halts(0)),
        ("C4", |nexe| nexe.text[0xfff] = 0x90),
        ("C4", |nexe| nexe.text[0xfe0] = 0x90),
        ("accepted", |nexe| nexe.text[0xfdf] = 0x90),
        ("C5", |nexe| nexe.text[30] = 0xb8),
        ("C6", |nexe| nexe.start_with(&[0xcd, 0x80])),
        ("C6", |nexe| nexe.start_with(&[0xc3])),
        ("C7", |nexe| nexe.start_with(&[0xeb, 0xff])),
        ("C7", |nexe| nexe.header.e_entry += 1),
        ("accepted", |nexe| nexe.imports = SLOTS),
        ("outnumbers", |nexe| nexe.imports = SLOTS + 1),
    ];
    for target in TARGETS {
        for (index, (expected, change)) in cases.iter().enumerate() {
            let verdict = verdict(target, change);
            assert!(verdict.contains(expected), "{target:?}, case {index}: {verdict}");
        }
    }
}

#[test]
fn a_module_ends_within_its_target_s_limit() {
    for (target, limit) in [(Target::Nacl32, 0xfff_0000), (Target::Nacl64, 2 << 30)] {
        let ending_at = |end: u64| verdict(target, |nexe| nexe.segments[DATA].p_memsz = end - 0x4_0000);
        assert_eq!([ending_at(limit), ending_at(limit + 1)], ["accepted", "C2"]);
    }
}

#[test]
fn the_note_class_and_machine_agree() {
    for (target, note) in
        [(Target::Nacl32, TARGET_X86_64), (Target::Nacl32, TARGET_NACL64), (Target::Nacl64, TARGET_NACL32)]
    {
        assert!(verdict(target, |nexe| nexe.target = note).contains("its class is not the target's"));
    }
    for target in TARGETS {
        assert!(verdict(target, |nexe| nexe.is_64 = !nexe.is_64).starts_with("not an ELF file"));
        assert!(verdict(target, |nexe| nexe.segments[NOTES].p_align = 8).contains("not a Halite module"));
    }
}

#[test]
fn the_text_is_judged_by_its_own_target() {
    let store = |nexe: &mut Nexe| nexe.start_with(&[0x89, 0x07]); // to (%edi) or (%rdi)
    assert_eq!(verdict(Target::Nacl32, store), "accepted");
    let mut nexe = Nexe::new(Target::Nacl64);
    store(&mut nexe);
    assert!(Module::parse(&nexe.file()).unwrap().verify(1, |_| {}).is_err());
    assert_eq!(verdict(Target::Nacl64, |nexe| nexe.start_with(&[0x41, 0x89, 0x07])), "accepted"); // to (%r15)
}
