//! Expressions, which are written as in C.

use super::syntax::Expression;
use super::tokens::{Tokens, character, is_word};
use halite_drop_in::plan::Operator::{self, *};

/// The binary operators, from the loosest to the tightest. The logical ones have no [`Operator`].
const LEVELS: [&[(&str, Option<Operator>)]; 9] = [
    &[("||", None)],
    &[("&&", None)],
    &[("|", Some(Or))],
    &[("&", Some(And))],
    &[("==", Some(Equal)), ("!=", Some(NotEqual))],
    &[("<", Some(Less)), ("<=", Some(LessOrEqual)), (">", Some(Greater)), (">=", Some(GreaterOrEqual))],
    &[("<<", Some(ShiftLeft)), (">>", Some(ShiftRight))],
    &[("+", Some(Add)), ("-", Some(Subtract))],
    &[("*", Some(Multiply)), ("/", Some(Divide)), ("%", Some(Remainder))],
];
/// The most operations in an expression, counting those of the named ones that it uses.
const MAX_SIZE: usize = 2000;

const ZERO: Expression = Expression::Number(0);

pub fn expression(tokens: &mut Tokens) -> Result<Expression, String> {
    let mut whole = binary(tokens, 0)?;
    if tokens.eat("?") {
        let then = expression(tokens)?;
        tokens.expect(":")?;
        whole = Expression::Choice([whole, then, expression(tokens)?].into());
    }
    if size(&whole) > MAX_SIZE { Err(format!("an expression has at most {MAX_SIZE} parts")) } else { Ok(whole) }
}

fn size(expression: &Expression) -> usize {
    1 + match expression {
        Expression::Number(_) | Expression::Name(_) => 0,
        Expression::Deref(inner) | Expression::Member(inner, _) | Expression::Cast(_, inner) => size(inner),
        Expression::Binary(_, parts) => parts.iter().map(size).sum(),
        Expression::Choice(parts) => parts.iter().map(size).sum(),
    }
}

fn binary(tokens: &mut Tokens, level: usize) -> Result<Expression, String> {
    let Some(operators) = LEVELS.get(level) else { return unary(tokens) };
    let mut left = binary(tokens, level + 1)?;
    while let Some(&(sign, operator)) = operators.iter().find(|(sign, _)| tokens.eat(sign)) {
        let right = binary(tokens, level + 1)?;
        let truth = |value| Expression::Binary(NotEqual, [value, ZERO].into());
        left = match (operator, sign) {
            (Some(operator), _) => Expression::Binary(operator, [left, right].into()),
            (None, "&&") => Expression::Choice([left, truth(right), ZERO].into()),
            (None, _) => Expression::Choice([left, Expression::Number(1), truth(right)].into()),
        };
    }
    Ok(left)
}

fn unary(tokens: &mut Tokens) -> Result<Expression, String> {
    if tokens.eat("-") {
        return Ok(Expression::Binary(Subtract, [ZERO, unary(tokens)?].into()));
    } else if tokens.eat("!") {
        return Ok(Expression::Binary(Equal, [ZERO, unary(tokens)?].into()));
    } else if tokens.eat("*") {
        return Ok(Expression::Deref(unary(tokens)?.into()));
    }
    let is_cast = is_word(tokens.peek(1)) && [tokens.peek(0), tokens.peek(2), tokens.peek(3)] == ["(", "*", ")"];
    let mut value = if !tokens.eat("(") {
        atom(tokens)?
    } else if is_cast {
        let ty = tokens.word("a type")?;
        tokens.expect("*").and_then(|()| tokens.expect(")"))?;
        return Ok(Expression::Cast(ty, unary(tokens)?.into()));
    } else {
        expression(tokens).and_then(|inner| tokens.expect(")").map(|()| inner))?
    };
    loop {
        value = match (tokens.eat("->"), value) {
            (true, pointer) => Expression::Member(Expression::Deref(pointer.into()).into(), tokens.word("a field")?),
            (false, record) if tokens.eat(".") => Expression::Member(record.into(), tokens.word("a field")?),
            (false, value) => return Ok(value),
        };
    }
}

fn atom(tokens: &mut Tokens) -> Result<Expression, String> {
    if let Some(value) = character(tokens.peek(0)) {
        return tokens.expect(tokens.peek(0)).map(|()| Expression::Number(value.into()));
    }
    let word = tokens.word("a name or a number")?;
    if !word.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(tokens.named.get(&word).cloned().unwrap_or(Expression::Name(word)));
    }
    let (digits, radix) = word.strip_prefix("0x").map_or((&*word, 10), |digits| (digits, 16));
    let number =
        u64::from_str_radix(digits, radix).ok().filter(|&number| radix == 16 || number == 0 || !word.starts_with('0'));
    number
        .map(|number| Expression::Number(number.into()))
        .ok_or(format!("`{word}` is not a decimal or hexadecimal number of 64 bits"))
}
