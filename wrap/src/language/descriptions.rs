//! What follows `NAME =`.

use super::expressions::expression;
use super::syntax::{Array, Description, Expression, Length, Life, Style};
use super::tokens::{Tokens, is_word};
use halite_drop_in::plan::Access;

const KNOWN: &str = "a description: in, out, inout, string, reads, writes, moves, counts, state, handle, new, renew, \
    free, data, callback, file, descriptor, path, room, inside, released or ignored";

pub fn description(tokens: &mut Tokens) -> Result<Description, String> {
    if [tokens.peek(0), tokens.peek(1)] == ["owned", "descriptor"] {
        tokens.expect("owned").and_then(|()| tokens.expect("descriptor"))?;
        return Ok(Description::Descriptor { is_owned: true });
    }
    let life = life(tokens)?;
    if life.is_some() || matches!(tokens.peek(0), "in" | "out" | "inout" | "string") {
        return Ok(Description::Array(array(tokens, life)?.into()));
    }
    let unknown = tokens.unexpected(KNOWN);
    Ok(match &*tokens.word(KNOWN)? {
        "ignored" => Description::Ignored,
        "released" => Description::Released { is_contents: tokens.eat("contents") },
        "inside" => {
            let is_nullable = tokens.eat("?");
            Description::Inside(tokens.word("a parameter")?, is_nullable)
        }
        "file" => Description::File,
        "descriptor" => Description::Descriptor { is_owned: false },
        "path" => {
            let accesses = [("read", Access::Read), ("write", Access::Write), ("append", Access::Append)];
            let access = tokens.eat("to").then(|| accesses.into_iter().find(|(word, _)| tokens.eat(word))).flatten();
            Description::Path(access.ok_or_else(|| tokens.unexpected("`to read`, `to write` or `to append`"))?.1)
        }
        "callback" => Description::Callback(tokens.word("a name for the callback")?),
        "handle" if tokens.eat("?") => Description::NullableHandle,
        "state" => Description::State,
        "renew" => Description::Renew,
        "free" => Description::Free,
        "room" => Description::Room(bracketed(tokens)?),
        "handle" => Description::Handle(tokens.after("as", |tokens| tokens.word("the name of user data"))?),
        "new" => Description::New(tokens.after("like", |tokens| tokens.word("a parameter"))?),
        "moves" => Description::Moves(is_word(tokens.peek(0)).then(|| tokens.word("a field")).transpose()?),
        "counts" => {
            Description::Counts(tokens.word("a field")?, tokens.after("with", |tokens| tokens.word("a field"))?)
        }
        "data" => {
            let mut names = vec![tokens.word("a name for the user data")?];
            while tokens.eat("or") {
                names.push(tokens.word("the name of user data")?);
            }
            Description::Data(names)
        }
        verb @ ("reads" | "writes") => {
            let (size, position) = (bracketed(tokens)?, tokens.after("at", expression)?);
            let style = position.map_or_else(
                || if tokens.eat("replaced") { Style::ReplacesSize } else { Style::Advances },
                Style::Position,
            );
            Description::Cursor { is_output: verb == "writes", size, style }
        }
        _ => return Err(unknown),
    })
}

fn life(tokens: &mut Tokens) -> Result<Option<Life>, String> {
    if tokens.eat("owned") {
        let function = tokens.after("by", |tokens| tokens.word("the function that frees it"))?;
        return Ok(Some(Life::Owned(function.unwrap_or("free".into()))));
    }
    let lives = [("static", Life::Static), ("kept", Life::Kept), ("lent", Life::Lent)];
    Ok(lives.into_iter().find(|(word, _)| tokens.eat(word)).map(|(_, life)| life))
}

fn array(tokens: &mut Tokens, life: Option<Life>) -> Result<Array, String> {
    let kind = ["in", "out", "inout", "string"].into_iter().find(|word| tokens.eat(word));
    let kind = kind.ok_or_else(|| tokens.unexpected("in, out, inout or string"))?;
    let is_nullable = tokens.eat("?");
    let length = match (kind, tokens.peek(0), tokens.peek(1)) {
        ("string", ..) => Length::String,
        (_, "[", "until") => {
            tokens.expect("[").and_then(|()| tokens.expect("until"))?;
            let length = match tokens.eat("null") {
                true if tokens.eat("in") => tokens.expect("pairs").map(|()| Length::UntilZero(2))?,
                true => Length::UntilZero(1),
                false => Length::Until(expression(tokens)?),
            };
            tokens.expect("]").map(|()| length)?
        }
        (_, "[", _) => Length::Count(bracketed(tokens)?),
        _ => Length::One,
    };
    let (is_read, is_written) = (kind != "out", kind.ends_with("out"));
    let (cast, without) = (tokens.after("as", type_name)?, tokens.after("without", fields)?.unwrap_or_default());
    let holds_string = tokens.eat("string");
    let used = tokens.after("used", expression)?;
    if is_written && matches!(length, Length::UntilZero(_) | Length::Until(_)) {
        return Err("what is written needs a length, not `until`".into());
    } else if used.is_some() && !(is_written && matches!(length, Length::Count(_))) {
        return Err("`used` goes with out[...] or inout[...]; for input, see `reads`".into());
    } else if holds_string && (is_read || !matches!(length, Length::Count(_))) {
        return Err("room for a string is `out[LENGTH] string`".into());
    }
    let element = tokens.after("of", description)?;
    Ok(Array { life, is_read, is_written, is_nullable, length, cast, without, used, holds_string, element })
}

fn fields(tokens: &mut Tokens) -> Result<Vec<String>, String> {
    let mut names = vec![tokens.word("a field")?];
    while tokens.eat(",") {
        names.push(tokens.word("a field")?);
    }
    Ok(names)
}

/// The words of a type, such as `unsigned long`.
fn type_name(tokens: &mut Tokens) -> Result<String, String> {
    let mut name = tokens.word("a type")?;
    while is_word(tokens.peek(0)) && !matches!(tokens.peek(0), "without" | "string" | "used" | "of" | "if") {
        name = format!("{name} {}", tokens.word("a type")?);
    }
    Ok(name)
}

fn bracketed(tokens: &mut Tokens) -> Result<Expression, String> {
    tokens.expect("[")?;
    expression(tokens).and_then(|inner| tokens.expect("]").map(|()| inner))
}
