//! Splits arguments into options and their values, as GNU ld does.
//!
//! A long option may have one dash or two, and may be cut short while it stays unambiguous. So every option of GNU ld's
//! is listed, even those that are refused: otherwise `-unique` would read as `-u nique`.

use crate::error::{Error, Result, printable};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    Nothing,
    /// A value after `=`, if there is one.
    Optional,
    Value,
}

/// What an option does to a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Honoured,
    /// It cannot change what a module does: it concerns the dynamic linker, diagnostics, or a way to be smaller or faster.
    None,
    /// It could, and Halite does not do what it asks.
    Refused,
}

/// The spellings of one option are joined by `|`. The first is the one that the rest of the code knows.
const OPTIONS: [(Effect, Takes, &str); 8] = [
    (
        Effect::Honoured,
        Takes::Nothing,
        "shared|Bshareable import-undefined no-undefined pthread nostdlib nostartfiles nodefaultlibs gc-sections \
         no-gc-sections original-addresses instrument \
         allow-multiple-definition strip-all|s strip-debug|S discard-all|x whole-archive no-whole-archive \
         as-needed no-as-needed push-state pop-state start-group|( end-group|) version|v|V Bsymbolic Bsymbolic-functions \
         Bno-symbolic dynamic-list-data dynamic-list-cpp-new dynamic-list-cpp-typeinfo fatal-warnings no-fatal-warnings \
         no-warn-execstack no-warnings|w print-map|M trace|t export-dynamic|E|rdynamic no-export-dynamic",
    ),
    // `--library` alone is Halite's, and `--library=NAME` is GNU ld's.
    (Effect::Honoured, Takes::Optional, "library build-id package-metadata icf"),
    (
        Effect::Honoured,
        Takes::Value,
        "output|o l library-path|L entry|e undefined|u require-defined wrap defsym z m sysroot target export export-list \
         import import-list version-script dependency-file Map format|b oformat dynamic-list export-dynamic-symbol \
         export-dynamic-symbol-list exclude-libs unresolved-symbols just-symbols|R rpath rpath-link plugin charsets \
         profile",
    ),
    (
        Effect::None,
        Takes::Nothing,
        "Bstatic|static|dn|non_shared Bdynamic|dy|call_shared pie|pic-executable no-pie \
         no-dynamic-linker eh-frame-hdr no-eh-frame-hdr enable-new-dtags disable-new-dtags allow-shlib-undefined \
         no-allow-shlib-undefined copy-dt-needed-entries|add-needed no-copy-dt-needed-entries|no-add-needed \
         no-undefined-version undefined-version default-symver warn-common warn-once no-warn-mismatch warn-execstack \
         warn-rwx-segments no-warn-rwx-segments no-warn-search-mismatch warn-textrel|warn-shared-textrel warn-backrefs \
         warn-constructors warn-section-align no-demangle relax no-relax no-keep-memory reduce-memory-overheads \
         discard-locals|X discard-none g gdb-index no-threads no-color-diagnostics no-print-gc-sections cref no-rosegment \
         gc-keep-exported error-unresolved-symbols check-sections no-check-sections no-omagic d|dc|dp EL Qy \
         ld-generated-unwind-info no-ld-generated-unwind-info",
    ),
    (
        Effect::None,
        Takes::Optional,
        "sort-common color-diagnostics threads compress-debug-sections pack-dyn-relocs demangle verbose",
    ),
    (
        Effect::None,
        Takes::Value,
        "soname|h dynamic-linker|I hash-style hash-size plugin-opt O thread-count max-cache-size \
         spare-dynamic-tags",
    ),
    (
        Effect::Refused,
        Takes::Optional,
        "relocatable|r|i|Ur nmagic|n omagic|N emit-relocs|q EB Bgroup unique embedded-relocs enable-non-contiguous-regions \
         force-group-allocation force-exe-suffix noinhibit-exec no-define-common warn-unresolved-symbols print-gc-sections \
         print-memory-usage print-output-format print-sysroot stats split-by-file split-by-reloc traditional-format help",
    ),
    (
        Effect::Refused,
        Takes::Value,
        "script|T default-script|dT mri-script|c Ttext Tdata Tbss Ttext-segment Trodata-segment Tldata-segment section-start \
         image-base sort-section orphan-handling init fini auxiliary|f filter|F audit depaudit|P retain-symbols-file \
         ignore-unresolved-symbol error-handling-script trace-symbol|y out-implib architecture|A gpsize|G Y",
    ),
];

/// One option, as it was given.
pub struct Parsed {
    /// Its first spelling in the table.
    pub name: &'static str,
    pub effect: Effect,
    pub value: Option<OsString>,
}

/// Each spelling, with its option's name, effect and kind of value.
fn spellings() -> impl Iterator<Item = (&'static str, (&'static str, Effect, Takes))> {
    OPTIONS.into_iter().flat_map(|(effect, takes, options)| {
        options.split(' ').flat_map(move |option| {
            let name = option.split('|').next().unwrap_or(option);
            option.split('|').map(move |spelling| (spelling, (name, effect, takes)))
        })
    })
}

/// Reads the option `argument`, and takes its value from `rest` if it is not attached. `None` if it is unknown.
pub fn parse(argument: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Result<Option<Parsed>> {
    let whole = argument.as_bytes();
    let (text, has_two_dashes) = whole.strip_prefix(b"--").map_or((&whole[1..], false), |text| (text, true));
    let mut halves = text.splitn(2, |&byte| byte == b'=');
    let (word, after_equals) = (halves.next().unwrap_or_default(), halves.next());
    let exactly = |word: &[u8]| spellings().find(|(spelling, _)| spelling.as_bytes() == word).map(|(_, option)| option);
    let long = || {
        let mut longer =
            spellings().filter(|(spelling, _)| spelling.as_bytes().starts_with(word)).map(|(_, option)| option);
        exactly(word).or_else(|| longer.next().filter(|first| longer.all(|other| other == *first)))
    };
    // With one dash, these are always short options: `-library` names libibrary.a, and `-omagic` an output.
    let may_be_long = word.len() > 1 && (has_two_dashes || !matches!(text, [b'l' | b'o', ..]));
    let short = || {
        let (letter, attached) = text.split_at_checked(1).filter(|_| !has_two_dashes)?;
        let option = exactly(letter).filter(|&(_, _, takes)| takes == Takes::Value || attached.is_empty())?;
        Some((option, Some(attached).filter(|attached| !attached.is_empty())))
    };
    let Some(((name, effect, takes), attached)) =
        may_be_long.then(long).flatten().map(|option| (option, after_equals)).or_else(short)
    else {
        return Ok(None);
    };
    let wrong = |problem| Error::Usage(format!("{} {problem}", printable(whole)));
    let value = match (takes, attached) {
        (Takes::Nothing, Some(_)) => return Err(wrong("takes no value")),
        (Takes::Value, None) if effect != Effect::Refused => Some(rest.next().ok_or_else(|| wrong("needs a value"))?),
        _ => attached.map(|value| OsStr::from_bytes(value).to_owned()),
    };
    Ok(Some(Parsed { name, effect, value }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(argument: &str) -> Option<String> {
        let parsed = parse(argument.as_ref(), &mut std::iter::once("NEXT".into())).unwrap()?;
        Some(format!("{} {}", parsed.name, parsed.value.unwrap_or_default().display()).trim_end().to_owned())
    }

    #[test]
    fn options_are_read_as_by_gnu_ld() {
        for (argument, expected) in [
            ("-lz", "l z"),
            ("-library", "l ibrary"),
            ("--library=z", "library z"),
            ("-L=/lib", "library-path =/lib"),
            ("-omagic", "output magic"),
            ("-estart", "entry start"),
            ("-entry=start", "entry start"),
            ("-export-dynamic", "export-dynamic"),
            ("-unique", "unique"),
            ("-undefined", "undefined NEXT"),
            ("-ufoo", "undefined foo"),
            ("--whole-arch", "whole-archive"),
            ("--version-scr", "version-script NEXT"),
            ("-melf_x86_64", "m elf_x86_64"),
            ("-(", "start-group"),
        ] {
            assert_eq!(read(argument).as_deref(), Some(expected), "{argument}");
        }
        assert_eq!(["--no-w", "--frobnicate", "-sfoo", "--", "-"].map(read), [const { None }; 5]);
    }

    #[test]
    fn no_spelling_is_listed_twice() {
        let mut seen = std::collections::BTreeSet::new();
        assert_eq!(spellings().find(|(spelling, _)| !seen.insert(*spelling)).map(|(spelling, _)| spelling), None);
    }
}
