//! Reads and parses a CLIF file, and words its errors.

use super::catch_panic;
use crate::{Error, Result};
use cranelift_codegen::isa::CallConv;
use cranelift_reader::{ParseOptions, TestFile, parse_test};
use halite_linker::printable;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

/// The largest file that is read.
const MAX_FILE_SIZE: u64 = 256 << 20;
/// Cranelift's parser makes every entity below the one that is named, so a short file could fill the memory.
/// A function may go this far past what its length accounts for.
const SPARE_ENTITIES: u64 = 1 << 20;
const ENTITY_PREFIXES: [&str; 8] = ["v", "ss", "dss", "dt", "gv", "sig", "fn", "const"];

/// The name and text of a file.
pub fn read(path: &Path) -> Result<(String, String)> {
    let name = printable(path.as_os_str().as_encoded_bytes());
    let error = |problem: &dyn std::fmt::Display| Error::Text(format!("cannot read {name}: {problem}"));
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)).map_err(|e| error(&e))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(error(&"it is larger than 256 MiB; split it"));
    }
    let text = String::from_utf8(bytes).map_err(|_| error(&"it is not UTF-8 text; save it as that"))?;
    Ok((name, text))
}

/// CLIF text from which the lines for other architectures are gone.
pub struct Source<'a> {
    name: &'a str,
    text: String,
    /// The line number and words of each x86-64 `target` line.
    pub targets: Vec<(usize, String)>,
    /// The line number and architecture of the first other `target` line.
    pub foreign_target: Option<(usize, String)>,
    pub sets_opt_level: bool,
}

impl<'a> Source<'a> {
    pub fn new(name: &'a str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut source =
            Self { name, text: text.to_owned(), targets: Vec::new(), foreign_target: None, sets_opt_level: false };
        // A comment would run to the end of the file.
        if text.trim_end().contains('\r') && !text.contains('\n') {
            return Err(source.error(None, "its lines end with a carriage return alone; save it with LF or CRLF"));
        }
        source.read_header(text);
        source.check_entity_numbers()?;
        Ok(source)
    }

    /// Cranelift's parser objects to a `set` line that serves only architectures that it was built without.
    fn read_header(&mut self, text: &str) {
        let mut end = 0;
        let (mut foreign, mut waiting, mut unused) = (Vec::new(), Vec::new(), Vec::new());
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let range = end..end + line.trim_end().len();
            end += line.len();
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["function", ..] => break,
                ["set", ..] => waiting.push(range),
                ["target", triple, ..] if triple.split('-').next() == Some("x86_64") => {
                    self.targets.push((number, line.trim().to_owned()));
                    unused.clear();
                    waiting.clear();
                }
                ["target", triple, ..] => {
                    self.foreign_target.get_or_insert((number, triple.to_owned()));
                    foreign.push(range);
                    unused.append(&mut waiting);
                }
                _ => {}
            }
        }
        for Range { start, end } in foreign.into_iter().chain(unused) {
            self.text.replace_range(start..end, &" ".repeat(end - start));
        }
        let header = self.text[..end].lines().map(str::trim_start);
        let used = header.take(self.targets.first().map_or(usize::MAX, |(number, _)| *number));
        self.sets_opt_level = used.filter(|line| line.starts_with("set")).any(|line| line.contains("opt_level"));
    }

    fn check_entity_numbers(&self) -> Result<()> {
        // What the file's functions have asked for in all, and the current one's highest number.
        let (mut total, mut highest) = (0, 0);
        let limit = SPARE_ENTITIES + 16 * self.text.len() as u64;
        for (number, line) in (1..).zip(self.text.lines()) {
            let code = line.split(';').next().unwrap_or(line);
            for word in code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '%') {
                let prefix = word.trim_end_matches(|c: char| c.is_ascii_digit());
                if word == "function" {
                    (total, highest) = (total + highest, 0);
                } else if prefix.len() < word.len() && ENTITY_PREFIXES.contains(&prefix) {
                    highest = highest.max(word[prefix.len()..].parse::<u32>().map_or(0, u64::from));
                    if total + highest > limit {
                        let problem = format!("`{word}` leaves too many numbers unused; number each function from 0");
                        return Err(self.error(Some(number), problem));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn parse(&self) -> Result<TestFile<'_>> {
        let options =
            ParseOptions { default_calling_convention: CallConv::SystemV, unwind_info: true, ..Default::default() };
        let parsed = catch_panic(|| parse_test(&self.text, options));
        let parsed = parsed.map_err(|message| self.error(None, format!("Cranelift cannot parse it: {message}")))?;
        parsed.map_err(|error| self.error(Some(error.location.line_number), error.message))
    }

    /// The line that holds `part`, which is borrowed from the parsed file. `earlier` is a known offset and its line.
    pub fn line_of(&self, part: &str, earlier: &mut (usize, usize)) -> usize {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        *earlier = (offset, earlier.1 + self.text[earlier.0..offset].matches('\n').count());
        earlier.1
    }

    pub fn error(&self, line: Option<usize>, problem: impl ToString) -> Error {
        let line = line.filter(|&line| line > 0).map(|line| format!(":{line}")).unwrap_or_default();
        Error::Text(printable(format!("{}{line}: {}", self.name, problem.to_string())))
    }
}
