//! The code in the tutorial and the toolchain's pages is quoted from files that the tests compile and run, and
//! the links between pages lead somewhere.

use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The lines of a file or block, without indentation or comments. A crate's documentation counts as code.
fn code_lines(text: &str) -> Vec<&str> {
    let lines = text.lines().map(|line| line.trim_start_matches("//!").trim());
    lines.filter(|line| !line.starts_with("//") && !line.starts_with("# ")).collect()
}

#[test]
fn each_block_is_part_of_a_tested_file() {
    let read = |name| std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap();
    let tested = [
        "build/toolchains/cargo.toml",
        "codegen/src/lib.rs",
        "examples/build-step/build.rs",
        "examples/build-step/src/main.rs",
        "examples/tutorial/build.rs",
        "examples/tutorial/src/lib.rs",
        "examples/tutorial/src/main.rs",
        "examples/tutorial/tests/service.rs",
    ];
    let tested = tested.map(read);
    let mut count = 0;
    for page in ["docs/backend.md", "docs/existing-code.md", "docs/linker.md", "docs/nacl.md", "docs/tutorial.md"] {
        for block in read(page).split("```").skip(1).step_by(2) {
            let Some(("rust" | "toml", code)) = block.split_once('\n') else { continue };
            let quoted = code_lines(code);
            let has_it = |file: &String| code_lines(file).windows(quoted.len()).any(|lines| lines == quoted);
            assert!(tested.iter().any(has_it), "no tested file has this block of {page}:\n{code}");
            count += 1;
        }
    }
    assert!(count >= 12);
}

/// The anchor that a Markdown heading gets.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
}

/// Each page of the manual, with its text.
fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let files = [".", "docs"].map(|folder| Path::new(ROOT).join(folder).read_dir().unwrap()).into_iter().flatten();
    let pages = files.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap()))
}

#[test]
fn each_source_that_a_page_names_exists() {
    let pages = Vec::from_iter(pages());
    let quoted = pages.iter().flat_map(|(_, text)| text.split('`').skip(1).step_by(2));
    let sources = Vec::from_iter(quoted.filter(|path| path.split('/').nth(1) == Some("src") && !path.contains(' ')));
    assert!(sources.len() >= 10);
    assert_eq!(Vec::from_iter(sources.into_iter().filter(|path| !Path::new(ROOT).join(path).exists())), [""; 0]);
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let prose: String = text.split('`').step_by(2).collect();
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !file.exists() || !(heading.is_empty() || std::fs::read_to_string(file).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
