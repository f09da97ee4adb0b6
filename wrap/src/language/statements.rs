//! Lines, statements and clauses.

use super::descriptions::description;
use super::expressions::expression;
use super::syntax::{Clause, Expression, Interface, Says, Statement, Topic};
use super::tokens::Tokens;
use crate::error::Problem;
use std::collections::BTreeMap;

type Named = BTreeMap<String, Expression>;

const TOPICS: [(&str, Topic); 6] = [
    ("function", Topic::Function),
    ("callback", Topic::Callback),
    ("struct", Topic::Struct),
    ("stream", Topic::Stream),
    ("handle", Topic::Handle),
    ("type", Topic::Type),
];

pub fn parse(text: &str) -> Result<Interface, Vec<Problem>> {
    let (mut interface, mut named, mut problems) = (Interface::default(), Named::new(), Vec::new());
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or("").trim_end());
    let lines = Vec::from_iter((1..).zip(lines).filter(|(_, line)| !line.is_empty()));
    // An indented line continues the statement before it.
    for statement in lines.chunk_by(|_, (_, next)| next.starts_with(char::is_whitespace)) {
        problems.extend(add(&mut interface, &mut named, statement).err());
    }
    for (is_missing, keyword) in [(interface.headers.is_empty(), "header"), (interface.libraries.is_empty(), "library")]
    {
        problems.extend(is_missing.then(|| Problem::at(0, format!("an interface needs a line `{keyword} NAME`"))));
    }
    if problems.is_empty() { Ok(interface) } else { Err(problems) }
}

fn add(interface: &mut Interface, named: &mut Named, lines: &[(usize, &str)]) -> Result<(), Problem> {
    let (line, whole) = (lines[0].0, Vec::from_iter(lines.iter().map(|(_, text)| text.trim())).join(" "));
    let (keyword, rest) = whole.split_once(char::is_whitespace).unwrap_or((&whole, ""));
    let words = Vec::from_iter(rest.split_whitespace().map(String::from));
    match (keyword, &words[..]) {
        ("header", [_, ..]) => interface.headers.extend(words),
        ("library", [_, ..]) => interface.libraries.extend(words),
        ("flags", [_, ..]) => interface.flags.extend(words),
        ("package", [name]) if !name.contains('/') && !name.starts_with('-') => interface.package = Some(name.clone()),
        ("shared", []) => interface.is_shared = true,
        ("let", _) => {
            let (name, value) = definition(rest, named).map_err(|text| Problem::at(line, text))?;
            named.insert(name, value);
        }
        ("header" | "library" | "flags" | "package", _) => {
            return Err(Problem::at(line, format!("expected a name after `{keyword}`")));
        }
        _ => {
            let known =
                "header, library, flags, package, shared, let, function, callback, struct, stream, handle or type";
            let topic = TOPICS.iter().find(|(word, _)| *word == keyword).map(|&(_, topic)| topic);
            let topic =
                topic.ok_or_else(|| Problem::at(line, format!("a statement starts with {known}, not `{keyword}`")))?;
            interface.statements.push(statement(topic, keyword, lines, named)?);
        }
    }
    Ok(())
}

fn definition(text: &str, named: &Named) -> Result<(String, Expression), String> {
    let mut tokens = Tokens::new(text, named)?;
    let name = tokens.word("a name")?;
    let value = tokens.expect("=").and_then(|()| expression(&mut tokens))?;
    tokens.end().map(|()| (name, value))
}

fn statement(topic: Topic, keyword: &str, lines: &[(usize, &str)], named: &Named) -> Result<Statement, Problem> {
    let (line, mut head, mut clauses, mut is_in_body) = (lines[0].0, String::new(), Vec::new(), false);
    for &(number, text) in lines {
        let (before, body) = if is_in_body {
            ("", Some(text))
        } else {
            text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)))
        };
        (head, is_in_body) = (format!("{head} {before}"), body.is_some());
        for text in body.unwrap_or("").split(';').map(str::trim).filter(|text| !text.is_empty()) {
            clauses.push(Clause {
                line: number,
                says: clause(topic, text, named).map_err(|text| Problem::at(number, text))?,
            });
        }
    }
    let head = &head.trim_start()[keyword.len()..];
    let (subjects, returning) =
        head.split_once("->").map_or((head, None), |(subjects, ty)| (subjects, Some(ty.trim().into())));
    let is_separator = |each: char| each == ',' || (each.is_whitespace() && topic != Topic::Type);
    let subjects =
        Vec::from_iter(subjects.split(is_separator).map(str::trim).filter(|it| !it.is_empty()).map(String::from));
    if subjects.is_empty()
        || head.contains(['=', ';'])
        || (!is_in_body && !matches!(topic, Topic::Handle | Topic::Callback))
    {
        return Err(Problem::at(line, format!("expected `{keyword} NAMES: CLAUSES`")));
    } else if returning.is_some() && topic != Topic::Function {
        return Err(Problem::at(line, "only functions are chosen by their result"));
    }
    Ok(Statement { line, topic, subjects, returning, clauses })
}

fn clause(topic: Topic, text: &str, named: &Named) -> Result<Says, String> {
    // Names are patterns, which are not made of tokens.
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|each| each.is_ascii_alphanumeric() || "_$*.".contains(each));
    let described = text
        .split_once('=')
        .filter(|(names, rest)| !rest.starts_with('=') && names.split(',').map(str::trim).all(is_name));
    if let Some((names, rest)) = described.or((topic == Topic::Type).then_some(("", text))) {
        let mut tokens = Tokens::new(rest, named)?;
        let (description, condition) = (description(&mut tokens)?, tokens.after("if", expression)?);
        return tokens.end().map(|()| {
            Says::Describes(names.split(',').map(|name| name.trim().into()).collect(), description, condition)
        });
    }
    let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let list = || Vec::from_iter(rest.split([',', ' ', '\t']).filter(|word| !word.is_empty()).map(String::from));
    match (topic, keyword) {
        (Topic::Function, "calls") => return Ok(Says::Calls(list())),
        (Topic::Function | Topic::Callback, "clears") => return Ok(Says::Clears(list())),
        _ => {}
    }
    let tokens = &mut Tokens::new(rest, named)?;
    let says = match (topic, keyword) {
        (Topic::Function, "error") => match tokens.eat("later") {
            true => Says::Error(None, None),
            false => Says::Error(Some(expression(tokens)?), tokens.after("in", |tokens| tokens.word("a parameter"))?),
        },
        (Topic::Function, "fails") => Says::Fails(tokens.expect("if").and_then(|()| expression(tokens))?),
        (Topic::Function, "refuses") => Says::Refuses(tokens.expect("if").and_then(|()| expression(tokens))?),
        (Topic::Function, "tracks") => Says::Tracks(tokens.word("a function")?),
        (Topic::Function | Topic::Callback, "ensures") => Says::Ensures(expression(tokens)?, rest.trim().into()),
        (Topic::Function, "requires") => Says::Requires(expression(tokens)?, rest.trim().into()),
        (Topic::Function, "returns") => Says::Returns(expression(tokens)?),
        (Topic::Function, "fills") => Says::Fills(expression(tokens)?),
        (Topic::Function, "pieces") => pieces(tokens)?,
        (Topic::Function, "supported" | "unsupported") => Says::Supported(keyword == "supported"),
        (Topic::Handle, "shows") => {
            let name = tokens.word("the name of user data")?;
            let offset = tokens.expect("at").and_then(|()| tokens.word("an offset"))?;
            Says::Shows(name, offset.parse::<u16>().map_err(|_| format!("`{offset}` is not an offset"))?.into())
        }
        _ => {
            let others = match topic {
                Topic::Function => {
                    ", error, fails, refuses, requires, ensures, returns, pieces, tracks, calls, clears, fills, \
                    supported or unsupported"
                }
                Topic::Callback => ", ensures or clears",
                Topic::Handle => " or shows",
                _ => "",
            };
            return Err(format!("expected `NAME = DESCRIPTION`{others}, but found `{keyword}`"));
        }
    };
    tokens.end().map(|()| says)
}

fn pieces(tokens: &mut Tokens) -> Result<Says, String> {
    let when = tokens.after("if", expression)?;
    let more = tokens.expect("while").and_then(|()| expression(tokens))?;
    let with = tokens.after("with", |tokens| {
        let param = tokens.word("a parameter")?;
        tokens.expect("=").and_then(|()| expression(tokens)).map(|value| (param, value))
    })?;
    Ok(Says::Pieces { when, more, with })
}
