//! Version scripts, which build systems use to say what a shared library exports.

use crate::error::{demangled, printable};
use glob::Pattern;
use rustc_hash::FxHashSet;

/// The `global` and `local` lists of a version script. The versions themselves mean nothing here.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VersionScript {
    global: Names,
    local: Names,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Names {
    exact: FxHashSet<Vec<u8>>,
    /// Each with whether it matches the demangled name.
    patterns: Vec<(Pattern, bool)>,
    everything: bool,
}

impl Names {
    fn add(&mut self, word: &str, is_cpp: bool) -> Result<(), String> {
        let literal = word.strip_prefix('"').map(|word| word.trim_end_matches('"'));
        if word == "*" {
            self.everything = true;
        } else if is_cpp || (literal.is_none() && word.contains(['*', '?', '['])) {
            let pattern = Pattern::new(&literal.map_or(word.to_owned(), Pattern::escape));
            self.patterns.push((pattern.map_err(|_| format!("`{}` is not a pattern", printable(word)))?, is_cpp));
        } else {
            self.exact.insert(literal.unwrap_or(word).into());
        }
        Ok(())
    }

    fn has_pattern_for(&self, name: &[u8]) -> bool {
        self.patterns
            .iter()
            .any(|(pattern, is_cpp)| pattern.matches(&if *is_cpp { demangled(name) } else { printable(name) }))
    }
}

impl VersionScript {
    /// Adds the lists of one script.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let mut tokens = tokens(text).peekable();
        let (mut depth, mut is_local, mut is_cpp) = (0, false, false);
        while let Some(token) = tokens.next() {
            match token {
                "{" => depth += 1,
                "}" if depth == 0 => return Err("a brace is closed that was not opened".to_owned()),
                "}" => (depth, is_local, is_cpp) = (depth - 1, is_local && depth > 1, false),
                "global" | "local" if tokens.next_if_eq(&":").is_some() => is_local = token == "local",
                "extern" if depth == 1 => is_cpp = tokens.next() == Some("\"C++\""),
                _ if depth == 0 || token == ";" => {}
                _ if is_local => self.local.add(token, is_cpp)?,
                _ => self.global.add(token, is_cpp)?,
            }
        }
        if depth == 0 { Ok(()) } else { Err("a brace is not closed".to_owned()) }
    }

    /// Whether the script exports this very name, wherever it is defined.
    pub(crate) fn names(&self, name: &[u8]) -> bool {
        self.global.exact.contains(name)
    }

    /// Adds a name or pattern to the `global` list.
    pub(crate) fn add_global(&mut self, pattern: &str) -> Result<(), String> {
        self.global.add(pattern, false)
    }

    /// Whether the `global` list has a symbol, by name or by a pattern.
    pub(crate) fn shows(&self, name: &[u8]) -> bool {
        self.global.everything || self.names(name) || self.global.has_pattern_for(name)
    }

    /// Whether the script hides a symbol. Names outrank patterns, and patterns a lone `*`.
    pub(crate) fn hides(&self, name: &[u8]) -> bool {
        if self.names(name) || self.local.exact.contains(name) {
            return !self.names(name);
        }
        !self.global.has_pattern_for(name)
            && (self.local.has_pattern_for(name) || (self.local.everything && !self.global.everything))
    }
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let comment_end = match rest.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'#', ..] => "\n",
                _ => break,
            };
            rest = rest.split_once(comment_end)?.1;
        }
        let length = match rest.chars().next()? {
            '{' | '}' | ';' | ':' => 1,
            '"' => rest[1..].find('"')? + 2,
            _ => {
                let is_scope = |at: usize| rest[at..].starts_with("::") || rest[..at].ends_with(':');
                let ends =
                    |&(at, c): &(usize, char)| c.is_whitespace() || "{};".contains(c) || (c == ':' && !is_scope(at));
                rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at)
            }
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_outrank_patterns() {
        let mut script = VersionScript::default();
        let text = "V1 { # note\n global: open; z_*; extern \"C++\" { ns::*; }; local:z_secret; /* rest */ *; };\n\
                    V2 { later; } V1;";
        script.add(text).unwrap();
        let hidden =
            ["open", "z_read", "_ZN2ns1fEv", "later", "z_secret", "other"].map(|name| script.hides(name.as_bytes()));
        assert_eq!(hidden, [false, false, false, false, true, true]);
    }
}
