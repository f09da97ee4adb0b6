//! Reads the values that options take.

use crate::command_line::lists::read_symbol_list;
use crate::error::{Error, Result, printable, printable_path};
use crate::options::{BuildId, Definition};
use std::path::Path;

/// A number as C writes it.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// As in other linkers, the name of a hash chooses only the size of the id.
pub fn parse_build_id(style: &str) -> Result<Option<BuildId>> {
    let wrong = || {
        Error::Usage(format!(
            "--build-id={}: write sha1, md5, uuid, none or 0x and hexadecimal bytes",
            printable(style)
        ))
    };
    Ok(Some(match style {
        "none" => return Ok(None),
        "" | "sha1" | "tree" => BuildId::Hash(20),
        "md5" | "xx" => BuildId::Hash(16),
        "sha256" => BuildId::Hash(32),
        "fast" => BuildId::Hash(8),
        "uuid" => {
            let mut bytes = vec![0; 16];
            getrandom::fill(&mut bytes).map_err(|cause| Error::Usage(format!("--build-id=uuid: {cause}")))?;
            BuildId::Fixed(bytes)
        }
        _ => {
            let digits = style.strip_prefix("0x").ok_or_else(wrong)?.replace(['-', ':'], "");
            let byte = |pair: &[u8]| {
                Some((char::from(pair[0]).to_digit(16)? << 4 | char::from(*pair.get(1)?).to_digit(16)?) as u8)
            };
            let bytes: Option<Vec<u8>> = digits.as_bytes().chunks(2).map(byte).collect();
            BuildId::Fixed(bytes.filter(|bytes| !bytes.is_empty()).ok_or_else(wrong)?)
        }
    }))
}

pub fn read_export_list(path: &Path) -> Result<Vec<String>> {
    let names = read_symbol_list(path)?;
    if names.is_empty() {
        return Err(Error::input(&printable_path(path), "the export list is empty; write one name on each line"));
    }
    Ok(names)
}

pub fn parse_definition(text: &str) -> Result<Definition> {
    let is_symbol = |text: &str| {
        text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c))
    };
    let compact = text.replace(' ', "");
    let parsed = compact.split_once('=').and_then(|(name, value)| {
        let (base, offset) = match (value.split_once('+'), value.split_once('-')) {
            (Some((base, offset)), _) => (base, parse_number(offset)?),
            (_, Some((base, offset))) => (base, parse_number(offset)?.wrapping_neg()),
            _ => (value, 0),
        };
        let (base, start) = match base {
            _ if is_symbol(base) => (Some(base.to_owned()), 0),
            "" if !value.is_empty() => (None, 0),
            _ => (None, parse_number(base)?),
        };
        is_symbol(name).then(|| Definition { name: name.to_owned(), base, offset: start.wrapping_add(offset) })
    });
    parsed.ok_or_else(|| {
        Error::Usage(format!("--defsym {}: write NAME=NUMBER, NAME=SYMBOL or NAME=SYMBOL+NUMBER", printable(text)))
    })
}
