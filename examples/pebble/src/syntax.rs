//! Reads Pebble's source: numbers, names and parenthesised lists, with comments from `;` to the end of the line.

use anyhow::{Result, bail};

/// How deeply lists may nest.
const MAX_DEPTH: usize = 200;

/// An expression, and the line that it starts on.
pub struct Expression<'a> {
    pub line: u32,
    pub form: Form<'a>,
}

pub enum Form<'a> {
    Number(i64),
    Name(&'a str),
    List(Vec<Expression<'a>>),
}

/// The top-level expressions of `source`, which starts on `first_line`.
pub fn parse(source: &str, first_line: u32) -> Result<Vec<Expression<'_>>> {
    let mut current = Vec::new();
    // For each open list, its line and the list around it.
    let mut open = Vec::new();
    for (line, text) in (first_line..).zip(source.trim_start_matches('\u{feff}').lines()) {
        for token in tokens(text) {
            match token {
                "(" if open.len() == MAX_DEPTH => bail!("line {line}: lists nest too deeply"),
                "(" => open.push((line, std::mem::take(&mut current))),
                ")" => {
                    let Some((line, outer)) = open.pop() else { bail!("line {line}: this `)` closes nothing") };
                    let items = std::mem::replace(&mut current, outer);
                    current.push(Expression { line, form: Form::List(items) });
                }
                word => current.push(Expression { line, form: word.parse().map_or(Form::Name(word), Form::Number) }),
            }
        }
    }
    match open.last() {
        Some((line, _)) => bail!("line {line}: this `(` is never closed"),
        None => Ok(current),
    }
}

/// Whether `source` has opened more lists than it has closed.
pub fn is_unfinished(source: &str) -> bool {
    let count = |bracket| source.lines().flat_map(tokens).filter(|&token| token == bracket).count();
    count("(") > count(")")
}

fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.split(';').next().unwrap_or_default().split_inclusive(['(', ')']).flat_map(|piece| {
        let (words, bracket) = piece.split_at(piece.trim_end_matches(['(', ')']).len());
        words.split_whitespace().chain([bracket])
    });
    pieces.filter(|token| !token.is_empty())
}
