//! The text files that a command line can name: response files and lists of symbols.

use crate::error::{Error, Result, printable, printable_path};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The largest text file, and the most that all response files may hold together.
const MAX_TEXT_SIZE: usize = 64 << 20;
const MAX_RESPONSE_DEPTH: usize = 16;
const MAX_RESPONSE_FILES: usize = 2000;

/// The bytes of a text file, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_TEXT_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::reading(path, cause))?;
    if bytes.len() > MAX_TEXT_SIZE {
        return Err(Error::input(&printable_path(path), "a text input may be at most 64 MiB"));
    }
    if bytes.contains(&0) {
        return Err(Error::input(&printable_path(path), "it is UTF-16 or not text; save it as UTF-8"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// The text of a file that must be UTF-8.
pub fn read_string(path: &Path) -> Result<String> {
    String::from_utf8(read_text(path)?)
        .map_err(|_| Error::input(&printable_path(path), "it is not UTF-8; save it as UTF-8"))
}

/// Reads a list of symbols: one name to a line, with comments after `#`.
pub fn read_symbol_list(path: &Path) -> Result<Vec<String>> {
    let text = read_string(path)?.replace("\r\n", "\n");
    let mut names = Vec::new();
    for (number, line) in text.split(['\n', '\r']).enumerate() {
        let name = line.split('#').next().unwrap_or_default().trim();
        if name.contains(|c: char| c.is_whitespace() || c.is_control() || ",;\"'{}".contains(c)) {
            let place = format!("{}:{}", printable_path(path), number + 1);
            return Err(Error::input(
                &place,
                format!("`{}` is not a symbol; write one bare name on each line", printable(name)),
            ));
        }
        names.extend((!name.is_empty()).then(|| name.to_owned()));
    }
    Ok(names)
}

/// Arguments in which each `@FILE` has been replaced.
#[derive(Debug, Default)]
pub struct ResponseFiles {
    /// The result.
    pub arguments: Vec<OsString>,
    /// The files that were read.
    pub paths: Vec<PathBuf>,
    size: usize,
}

impl ResponseFiles {
    /// Replaces each `@FILE` by the arguments in that file, quoted as for GCC.
    pub fn expand(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut expansion = Self::default();
        arguments.into_iter().try_for_each(|argument| expansion.add(argument, 0))?;
        Ok(expansion)
    }

    fn add(&mut self, argument: OsString, depth: usize) -> Result<()> {
        let Some(name) = argument.as_bytes().strip_prefix(b"@") else {
            self.arguments.push(argument);
            return Ok(());
        };
        let text = read_text(Path::new(OsStr::from_bytes(name)))?;
        self.paths.push(OsStr::from_bytes(name).into());
        self.size += text.len();
        if depth >= MAX_RESPONSE_DEPTH || self.paths.len() > MAX_RESPONSE_FILES || self.size > MAX_TEXT_SIZE {
            let problem = format!(
                "response files may nest {MAX_RESPONSE_DEPTH} deep, number {MAX_RESPONSE_FILES} and hold \
                 64 MiB; does this one name itself?"
            );
            return Err(Error::input(&printable(name), problem));
        }
        let words = split_words(&text).ok_or_else(|| Error::input(&printable(name), "a quotation is not closed"))?;
        words.into_iter().try_for_each(|word| self.add(word, depth + 1))
    }
}

/// Splits text at white space, with quotes and backslashes as for GCC. `None` if a quotation is not closed.
pub fn split_words(text: &[u8]) -> Option<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.get_or_insert_default().extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            b'"' | b'\'' if quote.is_none() => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            _ if quote.is_none() && byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_quoted_as_for_gcc() {
        let words = split_words(b"a.o\r\n'b c.o' \"it's\" d\\ e ''\t-l\"z\"").unwrap();
        assert_eq!(words, ["a.o", "b c.o", "it's", "d e", "", "-lz"]);
        assert_eq!(split_words(b"'open"), None);
    }
}
