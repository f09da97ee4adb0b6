//! GCC's flags for the NaCl targets. The build script reads this file too.

/// `%r15` holds the base, `%r11` is left free for the masks, and `%rbp` may only point into the stack.
pub const NACL64: &[&str] = &["-m64", "-ffixed-r15", "-ffixed-r11", "-ffixed-rbp"];
/// A return overwrites `%ecx`, which callers would otherwise keep across calls within their file.
pub const NACL32: &[&str] = &["-m32", "-fno-ipa-ra"];

/// A module's addresses are fixed. The rest undo distributions' defaults that need a thread pointer, `%r11`, an
/// instruction that Google's validator refuses, or glibc.
pub const BOTH: &[&str] = &[
    "-fno-pic",
    "-fno-pie",
    "-fno-stack-protector",
    "-fno-stack-clash-protection",
    "-fcf-protection=none",
    "-U_FORTIFY_SOURCE",
];
