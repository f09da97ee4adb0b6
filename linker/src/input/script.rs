//! Linker scripts that stand in for a library, such as Debian's `libm.a`.
//!
//! Only lists of inputs are understood: the layout of a module is fixed.

use crate::error::printable;

/// A script's first command lies within this many bytes.
const START_SIZE: usize = 64 * 1024;

/// Whether `bytes` is text that starts like a linker script.
pub fn is_script(bytes: &[u8]) -> bool {
    const COMMANDS: &str = "GROUP INPUT OUTPUT_FORMAT OUTPUT_ARCH SEARCH_DIR \
                            SECTIONS ENTRY EXTERN INCLUDE MEMORY PHDRS PROVIDE TARGET VERSION";
    let first = bytes[..bytes.len().min(START_SIZE)].utf8_chunks().next().and_then(|text| tokens(text.valid()).next());
    first.is_some_and(|word| COMMANDS.split(' ').any(|command| command == word))
}

/// One thing that a script asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// A file, or an `-l` option.
    Input {
        name: &'a str,
        as_needed: bool,
    },
    /// A directory to search for libraries.
    Directory(&'a str),
    StartGroup,
    EndGroup,
}

pub fn entries(text: &str) -> Result<Vec<Entry<'_>>, String> {
    let mut tokens = tokens(text);
    let mut entries = Vec::new();
    while let Some(command) = tokens.next() {
        if !matches!(command, "GROUP" | "INPUT" | "SEARCH_DIR" | "OUTPUT_FORMAT" | "OUTPUT_ARCH") {
            return Err(format!(
                "the linker script uses `{}`; a module's layout is fixed, so a script may only \
                 list inputs with INPUT and GROUP",
                printable(command)
            ));
        }
        entries.extend((command == "GROUP").then_some(Entry::StartGroup));
        let mut depth = 0;
        loop {
            match tokens.next() {
                Some("(") => depth += 1,
                Some(")") if depth == 1 => break,
                Some(")") if depth > 1 => depth -= 1,
                Some("AS_NEEDED") if depth > 0 => {}
                Some(name) if depth > 0 => match command {
                    "GROUP" | "INPUT" => entries.push(Entry::Input { name, as_needed: depth > 1 }),
                    "SEARCH_DIR" => entries.push(Entry::Directory(name)),
                    _ if name.contains("86") => {}
                    _ => return Err(format!("the script asks for `{}`, and a module is ELF for x86", printable(name))),
                },
                _ => return Err(format!("the parentheses of the script's {command} do not match")),
            }
        }
        entries.extend((command == "GROUP").then_some(Entry::EndGroup));
    }
    Ok(entries)
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\u{feff}');
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(is_separator);
        while let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/")?.1.trim_start_matches(is_separator);
        }
        let token;
        (token, rest) = match rest.chars().next()? {
            '(' | ')' => rest.split_at(1),
            '"' => rest[1..].split_once('"')?,
            _ => {
                let end = rest.find(|c| is_separator(c) || c == '(' || c == ')');
                rest.split_at(end.unwrap_or(rest.len()))
            }
        };
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_inputs() {
        let text = "/* GNU ld script\n*/\r\nOUTPUT_FORMAT(elf64-x86-64)\n\
                    GROUP ( /lib/a.a, \"b c.a\" AS_NEEDED(-lz) )";
        assert!(is_script(text.as_bytes()));
        let input = |name, as_needed| Entry::Input { name, as_needed };
        let expected =
            [Entry::StartGroup, input("/lib/a.a", false), input("b c.a", false), input("-lz", true), Entry::EndGroup];
        assert_eq!(entries(text).unwrap(), expected);
    }

    #[test]
    fn refuses_layout_and_unclosed_lists() {
        assert!(entries("SECTIONS { }").unwrap_err().contains("`SECTIONS`"));
        assert!(entries("GROUP ( a.a").unwrap_err().contains("do not match"));
    }
}
