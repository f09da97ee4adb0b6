//! Accepted and rejected cases for each rule about a module's layout.

use halite_verifier::layout::*;
use halite_verifier::{Export, Module, ModuleError, Rule, Segment, Tls, Violation};

// Fields, as offset and size.
type Field = (usize, usize);
const TYPE: Field = (16, 2);
const MACHINE: Field = (18, 2);
const ENTRY: Field = (24, 8);
const HEADER_TABLE: Field = (32, 8);
const HEADER_SIZE: Field = (54, 2);
const HEADER_COUNT: Field = (56, 2);
const KIND: Field = (0, 4);
const FLAGS: Field = (4, 4);
const OFFSET: Field = (8, 8);
const ADDRESS: Field = (16, 8);
const FILE_SIZE: Field = (32, 8);
const SIZE: Field = (40, 8);
const ALIGN: Field = (48, 8);

// Program headers.
const TEXT: usize = 0;
const RODATA: usize = 1;
const DATA: usize = 2;
const NOTES: usize = 3;
const TLS: usize = 4;

fn of(header: usize, (offset, size): Field) -> Field {
    (64 + 56 * header + offset, size)
}

fn note(owner: &[u8], kind: u32, content: &[u8]) -> Vec<u8> {
    let mut note = [owner.len() as u32, content.len() as u32, kind].map(u32::to_le_bytes).concat();
    for part in [owner, content] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    note
}

fn ours(kind: u32, content: &[u8]) -> Vec<u8> {
    note(b"Halite\0", kind, content)
}

fn format(version: u32, target: u32) -> Vec<u8> {
    ours(NOTE_FORMAT, &[version, target].map(u32::to_le_bytes).concat())
}

/// A module with these notes, and then these changes.
fn file(notes: &[Vec<u8>], changes: &[(Field, u64)]) -> Vec<u8> {
    let notes = notes.concat();
    let mut file = [b"\x7fELF\x02\x01".as_slice(), &[0; 0xffa], &[0xf4; 0x1000], b"data", &notes].concat();
    let mut fields =
        vec![(TYPE, 2), (MACHINE, 62), (ENTRY, 0x2_0020), (HEADER_TABLE, 64), (HEADER_SIZE, 56), (HEADER_COUNT, 5)];
    let headers = [
        [1, 5, 0x1000, 0x2_0000, 0x1000, 0x1000, 0x1000],
        [1, 4, 0, 0x2_1000, 0x200, 0x200, 0x1000],
        [1, 6, 0x2000, 0x2_2000, 4, 0x1001, 0x1000],
        [4, 4, 0x2004, 0, notes.len() as u64, 0, 4],
        [7, 4, 0x2000, 0x2_2000, 2, 24, 8],
    ];
    for (header, values) in headers.into_iter().enumerate() {
        fields.extend(
            [KIND, FLAGS, OFFSET, ADDRESS, FILE_SIZE, SIZE, ALIGN]
                .map(|field| of(header, field))
                .into_iter()
                .zip(values),
        );
    }
    for &((offset, size), value) in fields.iter().chain(changes) {
        file[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    file
}

fn program(changes: &[(Field, u64)]) -> Vec<u8> {
    file(&[format(1, 0)], changes)
}

fn error(file: &[u8]) -> Option<ModuleError> {
    Module::parse(file).err()
}

fn broken(rule: Rule, address: u64) -> Option<ModuleError> {
    Some(ModuleError::Layout(Violation { rule, address }))
}

#[test]
fn a_program_is_read() {
    let file = program(&[]);
    let module = Module::parse(&file).unwrap();
    assert_eq!(module.text, [0xf4; 0x1000]);
    assert_eq!(module.rodata, Segment { address: 0x2_1000, size: 0x200, bytes: &file[..0x200] });
    assert_eq!(module.data, Some(Segment { address: 0x2_2000, size: 0x1001, bytes: b"data" }));
    assert_eq!(module.tls, Some(Tls { bytes: b"da", size: 24, align: 8 }));
    assert_eq!((module.entry, module.end()), (Some(0x2_0020), 0x2_4000));
    assert_eq!((module.program_headers, module.program_header_count), (0x2_1040, 5));
    assert_eq!((module.exports, module.imports), (None, vec![]));
}

#[test]
fn a_library_is_read() {
    let notes = [
        note(b"GNU\0", NOTE_FORMAT, b"other"),
        ours(99, b"x"),
        ours(NOTE_EXPORTS, b"\x00\x00\x02\x00first\0\xe0\x0f\x02\x00last\0"),
        ours(NOTE_IMPORTS, "log\0größe\0".as_bytes()),
        format(1, 0),
    ];
    let file = file(&notes, &[(ENTRY, 0), (of(DATA, KIND), 0), (of(TLS, KIND), 0)]);
    let module = Module::parse(&file).unwrap();
    assert_eq!((module.entry, module.data, module.tls, module.end()), (None, None, None, 0x2_2000));
    let exports = [Export { name: "first", address: 0x2_0000 }, Export { name: "last", address: 0x2_0fe0 }];
    assert_eq!(module.exports.unwrap(), exports);
    assert_eq!(module.imports, ["log", "größe"]);
    assert_eq!(Module::parse(&self::file(&notes, &[])).unwrap().entry, Some(0x2_0020));
}

#[test]
fn only_a_program_of_the_default_target_has_its_data_below_the_text() {
    let raised = [(of(TEXT, ADDRESS), 0x40_0000), (of(RODATA, ADDRESS), 0x40_1000), (ENTRY, 0x40_0000)];
    let with = |more: &[(Field, u64)]| [&raised, more].concat();
    let bytes = program(&raised);
    let module = Module::parse(&bytes).unwrap();
    assert_eq!((module.text_start, module.end()), (0x40_0000, 0x40_2000));
    for (changes, expected) in [
        (&[(of(DATA, ADDRESS), 0x2_0000)][..], None),
        (&[(of(DATA, ADDRESS), 0x1_f000)], broken(Rule::SegmentBounds, 0x1_f000)),
        (&[(of(DATA, ADDRESS), 0x3f_f000), (of(DATA, SIZE), 0x1000)], None),
        (&[(of(DATA, ADDRESS), 0x3f_f000)], broken(Rule::SegmentBounds, 0x40_0000)),
        (&[(of(DATA, SIZE), u64::MAX)], broken(Rule::SegmentBounds, 0x40_0000)),
        (&[(of(DATA, ADDRESS), 0x3f_f000), (of(DATA, FILE_SIZE), 0), (of(DATA, SIZE), 0)], None),
        (
            &[(of(DATA, ADDRESS), 0x40_0000), (of(DATA, FILE_SIZE), 0), (of(DATA, SIZE), 0)],
            broken(Rule::SegmentBounds, 0x40_0000),
        ),
        (&[(of(DATA, ADDRESS), 0x40_2000)], broken(Rule::SegmentBounds, 0x40_0000)),
        (&[(of(DATA, KIND), 0)], broken(Rule::SegmentBounds, 0x40_0000)),
        (&[(of(RODATA, ADDRESS), 0x3_0000)], broken(Rule::SegmentBounds, 0x3_0000)),
        (&[(ENTRY, 0x2_0000)], broken(Rule::EntryPoint, 0x2_0000)),
    ] {
        assert_eq!(error(&program(&with(changes))), expected, "{changes:x?}");
    }
    assert_eq!(error(&file(&[format(1, 0), ours(NOTE_EXPORTS, b"")], &raised)), broken(Rule::SegmentBounds, 0x40_0000));
    let aligned = with(&[(of(TEXT, OFFSET), 0)]);
    assert_eq!(error(&file(&[format(1, 1)], &aligned)), broken(Rule::SegmentBounds, 0x40_0000));
}

#[test]
fn layout_rules() {
    let limit = u64::from(IMAGE_LIMIT);
    for (changes, expected) in [
        (&[(TYPE, 3)][..], broken(Rule::StaticExecutable, 0)),
        (&[(of(TLS, KIND), 2)], broken(Rule::StaticExecutable, 0)),
        (&[(of(TLS, KIND), 3)], broken(Rule::StaticExecutable, 0)),
        (&[(of(TLS, KIND), 1)], broken(Rule::SegmentOrder, 0)),
        (&[(of(RODATA, KIND), 0), (of(DATA, KIND), 0)], broken(Rule::SegmentOrder, 0)),
        (&[(of(TEXT, FLAGS), 7)], broken(Rule::SegmentOrder, 0x2_0000)),
        (&[(of(RODATA, FLAGS), 5)], broken(Rule::SegmentOrder, 0x2_1000)),
        (&[(of(DATA, FLAGS), 7)], broken(Rule::SegmentOrder, 0x2_2000)),
        (&[(of(TEXT, ADDRESS), 0x1_f000)], broken(Rule::SegmentBounds, 0x1_f000)),
        (&[(of(TEXT, ADDRESS), 0x3_0000)], broken(Rule::SegmentBounds, 0x2_1000)),
        (&[(of(TEXT, ADDRESS), 0x1_0002_0000)], broken(Rule::SegmentBounds, 0x1_0002_0000)),
        (&[(of(TEXT, OFFSET), 0x1004)], broken(Rule::SegmentBounds, 0x2_0000)),
        (&[(of(RODATA, ADDRESS), 0x2_0000)], broken(Rule::SegmentBounds, 0x2_0000)),
        (&[(of(RODATA, OFFSET), 0x1000)], broken(Rule::SegmentBounds, 0x2_1000)),
        (&[(of(RODATA, FILE_SIZE), 64 + 5 * 56)], None),
        (&[(of(RODATA, FILE_SIZE), 64 + 5 * 56 - 1)], broken(Rule::SegmentBounds, 0x2_1000)),
        (&[(of(DATA, ADDRESS), 0x2_1000)], broken(Rule::SegmentBounds, 0x2_1000)),
        (&[(of(DATA, ADDRESS), 0x2_2800)], broken(Rule::SegmentBounds, 0x2_2800)),
        (&[(of(DATA, SIZE), 3)], broken(Rule::SegmentBounds, 0x2_2000)),
        (&[(of(DATA, SIZE), limit - 0x2_2000)], None),
        (&[(of(DATA, SIZE), limit - 0x2_2000 + 1)], broken(Rule::SegmentBounds, 0x2_2000)),
        (&[(of(DATA, SIZE), u64::MAX)], broken(Rule::SegmentBounds, 0x2_2000)),
        (&[(of(DATA, FILE_SIZE), 0), (of(DATA, OFFSET), 0x9000)], None),
        (&[(of(TEXT, FILE_SIZE), 0xfe0)], broken(Rule::TextSize, 0x2_0000)),
        (&[(of(TEXT, FILE_SIZE), 0xfe0), (of(TEXT, SIZE), 0xfe0)], broken(Rule::TextSize, 0x2_0000)),
        (&[(ENTRY, 0)], broken(Rule::EntryPoint, 0)),
        (&[(ENTRY, 0x1_0000)], broken(Rule::EntryPoint, 0x1_0000)),
        (&[(ENTRY, 0x2_0001)], broken(Rule::EntryPoint, 0x2_0001)),
        (&[(ENTRY, 0x2_1000)], broken(Rule::EntryPoint, 0x2_1000)),
        (&[(ENTRY, 0x1_0002_0000)], broken(Rule::EntryPoint, 0x1_0002_0000)),
    ] {
        assert_eq!(error(&program(changes)), expected, "{changes:x?}");
    }
    let export = [format(1, 0), ours(NOTE_EXPORTS, b"\x10\x00\x02\x00f\0")];
    assert_eq!(error(&file(&export, &[])), broken(Rule::EntryPoint, 0x2_0010));
}

#[test]
fn unreadable_files_name_their_fault() {
    let limit = u64::from(IMAGE_LIMIT);
    let slots = ((TRAMPOLINE_END - FIRST_IMPORT_SLOT) / BUNDLE_SIZE) as usize;
    let with = |note| file(&[format(1, 0), note], &[]);
    let big = [ours(99, &[0; 0x3000]), format(1, 0)];
    let twice = [(of(TLS, KIND), 4), (of(TLS, OFFSET), 0x2004), (of(TLS, FILE_SIZE), 0x3014), (of(TLS, ALIGN), 4)];
    for (file, expected) in [
        (b"#!/bin/sh".to_vec(), "not an ELF file for x86-64"),
        (program(&[(MACHINE, 183)]), "not an ELF file for x86-64"),
        (program(&[(HEADER_SIZE, 32)]), "malformed ELF header"),
        (program(&[(HEADER_SIZE, 0), (HEADER_COUNT, 0)]), "not a Halite module"),
        (program(&[(HEADER_TABLE, u64::MAX)]), "cut short"),
        (program(&[(of(NOTES, KIND), 0)]), "not a Halite module"),
        (program(&[(of(NOTES, ALIGN), 8)]), "not a Halite module"),
        (file(&[format(2, 0)], &[]), "module format 2"),
        (file(&[format(1, 9)], &[]), "unknown target 9"),
        (with(format(1, 0)), "malformed notes"),
        (file(&big, &twice), "malformed notes"),
        (with(ours(NOTE_IMPORTS, b"unended")), "malformed name"),
        (with(ours(NOTE_IMPORTS, b"\xff\0")), "malformed name"),
        (with(ours(NOTE_IMPORTS, &b"f\0".repeat(slots))), ""),
        (with(ours(NOTE_IMPORTS, &b"f\0".repeat(slots + 1))), "outnumbers"),
        (program(&[(of(TLS, ALIGN), 0), (of(TLS, SIZE), limit)]), ""),
        (program(&[(of(TLS, ALIGN), 3)]), "thread-local"),
        (program(&[(of(TLS, ALIGN), 2 * limit)]), "thread-local"),
        (program(&[(of(TLS, SIZE), 1)]), "thread-local"),
        (program(&[(of(TLS, SIZE), limit + 1)]), "thread-local"),
        (program(&[(ENTRY, 1)]), "rule `entry-point` at 0x1"),
    ] {
        let message = error(&file).map_or(String::new(), |error| error.to_string());
        assert!(message.contains(expected) && message.is_empty() == expected.is_empty(), "{expected}: {message}");
    }
}

#[test]
fn every_truncation_is_noticed() {
    let file = program(&[]);
    for size in 6..file.len() {
        assert_eq!(error(&file[..size]), Some(ModuleError::Truncated), "{size}");
    }
}
