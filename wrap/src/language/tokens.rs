//! The words and signs of one clause.

use super::syntax::Expression;
use std::collections::BTreeMap;

/// The signs, with each before any that it starts with.
const SIGNS: [&str; 28] = [
    "->", "==", "!=", "<=", ">=", "<<", ">>", "&&", "||", "(", ")", "[", "]", "?", ":", "=", "<", ">", "+", "-", "*",
    "/", "%", "&", "|", "!", ".", ",",
];
/// The most tokens in a clause, which bounds how deep the parser recurses.
const MAX_TOKENS: usize = 400;

pub struct Tokens<'a> {
    /// What is left, from the end.
    reversed: Vec<&'a str>,
    /// The expressions that `let` has named.
    pub named: &'a BTreeMap<String, Expression>,
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(is_word_character)
}

/// The value of the character constant that `text` starts with, such as `'r'`.
pub fn character(text: &str) -> Option<u8> {
    if let [b'\'', value, b'\'', ..] = *text.as_bytes() { Some(value).filter(|&value| value != b'\\') } else { None }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_$".contains(character)
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str, named: &'a BTreeMap<String, Expression>) -> Result<Self, String> {
        let mut reversed = Vec::new();
        while let Some(first) = text.trim_start().chars().next() {
            text = text.trim_start();
            let length = match text.find(|each| !is_word_character(each)).unwrap_or(text.len()) {
                0 if character(text).is_some() => "'a'".len(),
                0 => SIGNS
                    .iter()
                    .find(|sign| text.starts_with(**sign))
                    .ok_or(format!("{first:?} has no meaning here"))?
                    .len(),
                length => length,
            };
            reversed.push(&text[..length]);
            text = &text[length..];
        }
        reversed.reverse();
        (reversed.len() <= MAX_TOKENS)
            .then_some(Self { reversed, named })
            .ok_or(format!("a clause has at most {MAX_TOKENS} words and signs"))
    }

    /// The token after the next `skipped` ones, or nothing at the end.
    pub fn peek(&self, skipped: usize) -> &'a str {
        self.reversed.iter().rev().nth(skipped).unwrap_or(&"")
    }

    /// Takes the next token if it is `wanted`.
    pub fn eat(&mut self, wanted: &str) -> bool {
        self.reversed.pop_if(|token| *token == wanted).is_some()
    }

    pub fn expect(&mut self, wanted: &str) -> Result<(), String> {
        if self.eat(wanted) { Ok(()) } else { Err(self.unexpected(&format!("`{wanted}`"))) }
    }

    /// Takes a word, which is to be `what`.
    pub fn word(&mut self, what: &str) -> Result<String, String> {
        self.reversed.pop_if(|token| is_word(token)).map(Into::into).ok_or_else(|| self.unexpected(what))
    }

    /// Parses what follows `keyword`, if that comes next.
    pub fn after<T>(
        &mut self,
        keyword: &str,
        parse: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.eat(keyword).then(|| parse(self)).transpose()
    }

    pub fn end(&self) -> Result<(), String> {
        if self.reversed.is_empty() { Ok(()) } else { Err(self.unexpected("`;` or the end of the line")) }
    }

    pub fn unexpected(&self, wanted: &str) -> String {
        match self.peek(0) {
            "" => format!("expected {wanted}, but the clause ends"),
            found => format!("expected {wanted}, but found `{found}`"),
        }
    }
}
