//! Files that a release wrote keep working, and files of an unknown format are refused.

mod common;

use common::Scratch;

const OBJECT: &[u8] = include_bytes!("formats/v1.o");
const MODULE: &[u8] = include_bytes!("formats/v1.sbx");

#[test]
fn version_1_links_and_runs() {
    let scratch = Scratch::new();
    scratch.write("old.o", OBJECT).write("old.sbx", MODULE).halite("link -nostdlib old.o -o new.sbx").succeeded();
    for module in ["old.sbx", "new.sbx"] {
        let outcome = scratch.run(module);
        assert_eq!((outcome.status, &*outcome.stdout), (9, "format 1\n"));
    }
}

#[test]
fn version_1_of_the_nacl_targets_links_and_runs() {
    let fixtures: [(_, &[u8], &[u8]); 2] = [
        ("nacl64", include_bytes!("formats/v1-nacl64.o"), include_bytes!("formats/v1-nacl64.nexe")),
        ("nacl32", include_bytes!("formats/v1-nacl32.o"), include_bytes!("formats/v1-nacl32.nexe")),
    ];
    for (target, object, module) in fixtures {
        let scratch = Scratch::new();
        scratch.write("old.o", object).write("old.nexe", module);
        scratch.halite(&format!("link --target {target} -nostdlib old.o -o new.nexe")).succeeded();
        for module in ["old.nexe", "new.nexe"] {
            let outcome = scratch.halite(&format!("run {module}"));
            assert_eq!((outcome.status, &*outcome.stdout), (9, "format 1\n"));
        }
    }
}

#[test]
fn a_profile_of_version_1_still_serves_its_functions() {
    let scratch = Scratch::new();
    scratch.write("old.s", include_str!("formats/v1-profile.s")).write("old", include_bytes!("formats/v1.profile"));
    // The link would warn of a profile that serves no function.
    scratch.halite("cc -nostdlib -Wl,--fatal-warnings --profile old old.s -o new.sbx").succeeded();
    assert_eq!(scratch.run("new.sbx").status, 9);
}

#[test]
fn a_later_version_is_refused() {
    let later = |file: &[u8]| {
        let version = file.windows(12).position(|bytes| bytes == b"Halite\0\0\x01\0\0\0").unwrap() + 8;
        [&file[..version], &[99], &file[version + 1..]].concat()
    };
    let scratch = Scratch::new();
    scratch.write("later.o", later(OBJECT)).write("later.sbx", later(MODULE));
    scratch.halite("link -nostdlib later.o -o new.sbx").failed(1, &["later.o", "format 99"]);
    scratch.halite("rewrite later.o -o new.o").failed(1, &["later.o", "format 99"]);
    scratch.halite("run later.sbx").failed(125, &["later.sbx", "99"]);
}
