//! GCC's long spellings of its options, such as `--output=FILE` for `-o FILE`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Options whose value comes after `=` or as the next argument.
const WITH_VALUE: [(&str, &str); 15] = [
    ("--output", "-o"),
    ("--language", "-x"),
    ("--prefix", "-B"),
    ("--library-directory", "-L"),
    ("--force-link", "-u"),
    ("--for-linker", "-Xlinker"),
    ("--for-assembler", "-Xassembler"),
    ("--define-macro", "-D"),
    ("--undefine-macro", "-U"),
    ("--include-directory", "-I"),
    ("--include-directory-after", "-idirafter"),
    ("--include", "-include"),
    ("--imacros", "-imacros"),
    ("--specs", "-specs"),
    ("--sysroot", "--sysroot"),
];

/// Options that have no value, or one that joins the short form.
const SWITCHES: [(&str, &str); 21] = [
    ("--compile", "-c"),
    ("--assemble", "-S"),
    ("--preprocess", "-E"),
    ("--dependencies", "-M"),
    ("--user-dependencies", "-MM"),
    ("--write-dependencies", "-MD"),
    ("--write-user-dependencies", "-MMD"),
    ("--shared", "-shared"),
    ("--static", "-static"),
    ("--static-pie", "-static-pie"),
    ("--pie", "-pie"),
    ("--no-standard-libraries", "-nostdlib"),
    ("--no-standard-includes", "-nostdinc"),
    ("--optimize", "-O"),
    ("--debug", "-g"),
    ("--all-warnings", "-Wall"),
    ("--extra-warnings", "-Wextra"),
    ("--no-warnings", "-w"),
    ("--verbose", "-v"),
    ("--pipe", "-pipe"),
    ("--ansi", "-ansi"),
];

/// The short form of `argument`, and its value if that was attached and now has to stand apart.
pub fn shorten(argument: OsString) -> (OsString, Option<OsString>) {
    let mut halves = argument.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let (name, value) = (halves.next().unwrap_or_default(), halves.next());
    let find = |table: &[(&str, &'static str)]| table.iter().find(|(long, _)| name == *long).map(|&(_, short)| short);
    if let Some(short) = find(&WITH_VALUE) {
        (short.into(), value.map(OsStr::to_owned))
    } else if let Some(short) = find(&SWITCHES) {
        ([short.as_ref(), value.unwrap_or_default()].join(OsStr::new("")), None)
    } else {
        (argument, None)
    }
}
