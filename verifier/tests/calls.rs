//! The loader makes marked calls by `push` and `jmp`, and changes nothing else.

#[allow(dead_code, reason = "the rules' tests use the rest")]
mod common;

use halite_verifier::layout::TEXT_START;
use halite_verifier::{Calls, Mode, verify};

const MARKER: &str = ".byte 0x0f,0x1f,0x44,0,1";

fn assemble(code: &str) -> Vec<u8> {
    common::cases(&format!("=== accept: calls\n{code}")).remove(0).text
}

/// Checks that the patch turns `text` into `expected` and back, and returns the calls.
fn patches(text: &[u8], expected: &[u8]) -> Calls {
    let verified = verify(text, Mode::Module).unwrap();
    let (calls, mut image) = (Calls::find(text, &verified), text.to_vec());
    calls.make_jumps(&mut image);
    assert_eq!(image, expected);
    assert_eq!(verified.verify_patched(text, &image, Mode::Module), Ok(()));
    calls.restore(&mut image);
    assert_eq!(image, text);
    calls
}

fn marked(lead: impl Fn(u32) -> String, branch: &str, rest: &str) -> Vec<u8> {
    let [first, second, third] = [32, 64, 96].map(|end| lead(TEXT_START + end));
    assemble(&format!(
        "at 22; {first}; {{disp32}} {branch} start
         at 47; {second}; and $-32,%eax; add base(%rip),%rax; {branch} *%rax
         at 77; {third}; and $-32,%r11d; add base(%rip),%r11; {branch} *%r11
         {rest}"
    ))
}

#[test]
fn marked_calls_become_jumps() {
    let lookalikes = format!("at 118; {MARKER}; mov $0xd0ff0000,%eax; at 153; addl $0xd0ff0000,(%rsp)");
    let unmarked = ["at 118; nopl 0x2(%rax,%rax,1); call start", "at 113; movabs $0x0100441f0f000000,%rax; call start"];
    for rest in [&*lookalikes, unmarked[0], unmarked[1]] {
        let jumps = marked(|address| format!("push ${address}"), "jmp", rest);
        let calls = patches(&marked(|_| MARKER.into(), "call", rest), &jumps);
        let is_past = [22, 27, 32, 52].map(|offset| calls.is_past_marker(TEXT_START + offset));
        assert_eq!(is_past, [false, true, false, true]);
    }
}
