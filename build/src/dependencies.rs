//! Reads the Make rule in which a compiler lists the files that it read.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// The prerequisites of a rule whose target has no colon in it.
pub fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut rest = rule.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
    let mut words = vec![Vec::new()];
    while let [first, following @ ..] = rest {
        let (literal, length) = match (first, following.first()) {
            (b'\\', Some(&escaped @ (b' ' | b'#'))) | (b'$', Some(&escaped @ b'$')) => (Some(escaped), 2),
            (b'\\', Some(b'\n')) | (b' ' | b'\n', _) => (None, 1),
            (&byte, _) => (Some(byte), 1),
        };
        match (literal, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
        rest = &rest[length..];
    }
    words.into_iter().filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoes_the_escapes() {
        let files = prerequisites(b"object: my\\ dir/a.c \\\n /usr/$$x.h b\\#.h\n");
        assert_eq!(files, ["my dir/a.c", "/usr/$x.h", "b#.h"].map(PathBuf::from));
    }
}
