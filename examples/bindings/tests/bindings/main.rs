//! Runs the examples, and calls a library that has one of each kind of declaration.

mod features;

use std::io::Write;
use std::process::{Command, Stdio};

/// The program's output, or its error.
fn run(program: &str, input: &[u8]) -> Result<Vec<u8>, String> {
    let mut command = Command::new(program);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn a_jpeg_decodes_as_it_does_natively() {
    let (decoder, file) = (env!("CARGO_BIN_EXE_jpeg"), include_bytes!("../../data/gradient.jpg"));
    assert_eq!(run(decoder, file).unwrap(), include_bytes!("../../data/gradient.rgb"));
    assert!(run(decoder, b"GIF89a").unwrap_err().contains("Not a JPEG file: starts with 0x47 0x49"));
    assert!(run(decoder, &file[..file.len() - 30]).unwrap_err().contains("the file ends early"));
    assert!(include_str!("../../src/bin/jpeg.rs").lines().count() <= 35);
}

#[test]
fn an_xml_tree_is_walked() {
    let outline = run(env!("CARGO_BIN_EXE_xml"), b"<a> <b>one &amp; two</b> <c><d/></c> </a>").unwrap();
    assert_eq!(String::from_utf8(outline).unwrap(), "\"a\"\n \"b\"\n  = \"one & two\"\n \"c\"\n  \"d\"\n");
    assert!(run(env!("CARGO_BIN_EXE_xml"), b"<a>").unwrap_err().contains("not well-formed"));
}

#[test]
fn a_glyph_is_drawn() {
    let font =
        std::fs::read("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf").expect("fonts-dejavu-core is installed");
    let picture = String::from_utf8(run(env!("CARGO_BIN_EXE_glyph"), &font).unwrap()).unwrap();
    let (stems, bar) = ("#.....#\n".repeat(4), "#######\n");
    assert_eq!(picture, format!("{stems}{bar}{stems}"));
}
