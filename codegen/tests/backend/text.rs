//! CLIF files as people write them, right and wrong.

use halite_codegen::clif::{Options, compile};

const DOUBLE: &str = "set opt_level=none\ntarget x86_64\n\nfunction %double(i32) -> i32 {\nblock0(v0: i32): ; twice\n    v1 = iadd v0, v0\n    return v1\n}\n";

fn object(text: &str, settings: &[&str]) -> Vec<u8> {
    let options =
        Options { settings: settings.iter().map(|&setting| setting.to_owned()).collect(), ..Options::default() };
    compile("f.clif", text, &options).unwrap()
}

#[track_caller]
fn refused(text: &str, start: &str, part: &str) {
    let message = compile("f.clif", text, &Options::default()).unwrap_err().to_string();
    assert!(message.starts_with(start) && message.contains(part), "{message}");
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_eq!(object(&format!("\u{feff}{}", DOUBLE.replace('\n', "\r\n")), &[]), object(DOUBLE, &[]));
}

#[test]
fn options_override_the_file_which_overrides_the_default() {
    let body = "function %f() -> i32 {\nblock0:\nv0 = iconst.i32 2\nv1 = imul v0, v0\nreturn v1\n}";
    let [plain, unoptimised] = ["", "set opt_level=none"].map(|header| format!("{header}\n{body}"));
    assert_ne!(object(&plain, &[]), object(&unoptimised, &[]));
    assert_eq!(object(&plain, &[]), object(&unoptimised, &["opt_level=speed"]));
    let unknown = Options { settings: vec!["has_wings".to_owned()], ..Options::default() };
    assert_eq!(compile("f.clif", body, &unknown).unwrap_err().to_string(), "unknown setting 'has_wings'");
}

#[test]
fn entities_may_skip_numbers() {
    let text = |n| {
        let body = format!("v0 = symbol_value.i64 gv{n}\ncall fn{n}(v0)\nreturn");
        format!("function %f() {{\ngv{n} = symbol %data\nfn{n} = %g(i64)\nblock0:\n{body}\n}}")
    };
    assert_eq!(object(&text(3), &[]), object(&text(0), &[]));
}

#[test]
fn errors_name_the_line() {
    refused(&DOUBLE.replace("iadd", "iaddd"), "f.clif:6: ", "iaddd");
    refused(&DOUBLE.replace("return v1", "return v1, v1"), "f.clif:7: ", "must match");
    refused(&DOUBLE.replace("x86_64", "aarch64"), "f.clif:2: ", "cannot sandbox code for `aarch64`");
    refused(&DOUBLE.replace("x86_64", "x86_64-pc-windows-msvc"), "f.clif", "x86_64-pc-windows-msvc");
    refused(&format!("{DOUBLE}function %double() {{\nblock0:\nreturn\n}}"), "f.clif:9: ", "defined twice");
    refused(&DOUBLE.replace('\n', "\r"), "f.clif: ", "carriage return");
    refused(&DOUBLE.replace("v1", "v4000000000"), "f.clif:6: ", "too many numbers unused");
}

#[test]
fn a_panic_in_cranelift_is_an_error() {
    refused("function %f(i128) -> i128 {\nblock0(v0: i128):\nreturn v0\n}", "f.clif:1: ", "i128");
}
