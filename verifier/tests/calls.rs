//! The threaded image makes marked calls by `push` and `jmp`, and changes nothing else.

#[allow(dead_code, reason = "the rules' tests use the rest")]
mod common;

use halite_verifier::layout::TEXT_START;
use halite_verifier::{Mode, verify};

const MARKER: &str = ".byte 0x0f,0x1f,0x44,0,1";

fn program(lead: impl Fn(u32) -> String, branch: &str) -> Vec<u8> {
    let [first, second, third] = [32, 64, 96].map(|end| lead(TEXT_START + end));
    let source = format!(
        "=== accept: calls
         at 22; {first}; {{disp32}} {branch} start
         at 47; {second}; and $-32,%eax; add base(%rip),%rax; {branch} *%rax
         at 77; {third}; and $-32,%r11d; add base(%rip),%r11; {branch} *%r11
         at 118; nopl 0x2(%rax,%rax,1); call start
         at 145; movabs $0x0100441f0f000000,%rax; call start
         at 182; {MARKER}; mov $0xd0ff0000,%eax"
    );
    common::cases(&source).remove(0).text
}

#[test]
fn marked_calls_become_jumps() {
    let mode = Mode::Threaded { fs_offset: -64 };
    let text = program(|_| MARKER.into(), "call");
    let verified = verify(&text, Mode::Module).unwrap();
    let mut image = text.clone();
    verified.patch(&mut image, Mode::Fast);
    assert_eq!(image, text);
    verified.patch(&mut image, mode);
    assert_eq!(image, program(|address| format!("push ${address}"), "jmp"));
    assert_eq!(verified.verify_patched(&text, &image, mode), Ok(()));
}
