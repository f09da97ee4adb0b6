//! The code in the toolchain's pages is quoted from files that the tests compile and run.

use std::path::Path;

/// The lines of a file or block, without indentation or comments. A crate's documentation counts as code.
fn code_lines(text: &str) -> Vec<&str> {
    let lines = text.lines().map(|line| line.trim_start_matches("//!").trim());
    lines.filter(|line| !line.starts_with("//") && !line.starts_with("# ")).collect()
}

#[test]
fn each_block_is_part_of_a_tested_file() {
    let read = |name| std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap();
    let tested = [
        "build/toolchains/cargo.toml",
        "codegen/src/lib.rs",
        "examples/build-step/build.rs",
        "examples/build-step/src/main.rs",
    ];
    let tested = tested.map(read);
    let mut count = 0;
    for page in ["docs/backend.md", "docs/existing-code.md", "docs/linker.md", "docs/nacl.md"] {
        for block in read(page).split("```").skip(1).step_by(2) {
            let Some(("rust" | "toml", code)) = block.split_once('\n') else { continue };
            let quoted = code_lines(code);
            let has_it = |file: &String| code_lines(file).windows(quoted.len()).any(|lines| lines == quoted);
            assert!(tested.iter().any(has_it), "no tested file has this block of {page}:\n{code}");
            count += 1;
        }
    }
    assert!(count >= 4);
}
