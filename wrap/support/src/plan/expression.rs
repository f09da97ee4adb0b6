//! Lengths and conditions. Their arithmetic is exact: nothing wraps at the width of a C type.

use serde::{Deserialize, Serialize};

/// An integer type.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Number {
    /// `_Bool`.
    Bool,
    /// A signed integer of this many bytes.
    Signed(usize),
    /// An unsigned one.
    Unsigned(usize),
}

impl Number {
    /// A pointer.
    pub const WORD: Self = Self::Unsigned(8);

    /// Its size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Signed(size) | Self::Unsigned(size) => size,
        }
    }

    /// The value in the low bits of `word`.
    #[inline]
    pub fn of_word(self, word: u64) -> i128 {
        let spare = 64 - 8 * self.size() as u32;
        match self {
            Self::Bool => (word as u8 != 0).into(),
            Self::Signed(_) => ((word << spare) as i64 >> spare).into(),
            Self::Unsigned(_) => (word << spare >> spare).into(),
        }
    }

    /// The value at the start of `bytes`.
    #[inline]
    pub fn of_bytes(self, bytes: &[u8]) -> i128 {
        match (bytes.first_chunk(), bytes) {
            (Some(&word), _) => self.of_word(u64::from_le_bytes(word)),
            (None, &[a, b, c, d]) => self.of_word(u32::from_le_bytes([a, b, c, d]).into()),
            (None, _) => self.of_word(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))),
        }
    }
}

/// An integer that depends on a call.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Expression {
    /// This number.
    Constant(i128),
    /// A parameter, as the program sees it.
    Param(usize),
    /// The result.
    Result,
    /// The number at this offset of the struct at hand.
    Field(usize, Number),
    /// The number at an offset from a pointer of the program's, or zero if that is null.
    Load(Box<Expression>, usize, Number),
    /// The length of the list that the running callback was given.
    Listed,
    /// How much the answer of the function's [`super::Tracker`] has grown during the call.
    Growth,
    /// An operation on two values.
    Binary(Operator, Box<[Expression; 2]>),
    /// The second value if the first is not zero, and otherwise the third.
    Choice(Box<[Expression; 3]>),
}

/// C's operators. The logical ones are made of [`Expression::Choice`].
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// What an expression can ask about a call.
pub trait Facts {
    /// See [`Expression::Param`].
    fn param(&self, index: usize) -> i128;
    /// See [`Expression::Result`].
    fn result(&self) -> i128;
    /// See [`Expression::Load`].
    fn load(&self, address: u64, number: Number) -> i128;
    /// See [`Expression::Listed`].
    fn listed(&self) -> i128;
    /// See [`Expression::Growth`].
    fn growth(&self) -> i128;
}

impl Expression {
    /// Its value, where `this` is the struct at hand.
    #[inline(always)]
    pub fn evaluate(&self, facts: &impl Facts, this: &[u8]) -> i128 {
        match self {
            Self::Constant(value) => *value,
            Self::Param(index) => facts.param(*index),
            Self::Result => facts.result(),
            _ => self.compute(facts, this),
        }
    }

    fn compute(&self, facts: &impl Facts, this: &[u8]) -> i128 {
        match self {
            Self::Constant(_) | Self::Param(_) | Self::Result => self.evaluate(facts, this),
            Self::Field(offset, number) => number.of_bytes(&this[*offset..]),
            Self::Load(pointer, offset, number) => match pointer.evaluate(facts, this) as u64 {
                0 => 0,
                address => facts.load(address + *offset as u64, *number),
            },
            Self::Listed => facts.listed(),
            Self::Growth => facts.growth(),
            Self::Binary(operator, sides) => {
                operator.apply(sides[0].evaluate(facts, this), sides[1].evaluate(facts, this))
            }
            Self::Choice(parts) => parts[if parts[0].evaluate(facts, this) != 0 { 1 } else { 2 }].evaluate(facts, this),
        }
    }
}

impl Operator {
    /// Overflow saturates, and division by zero gives zero.
    pub fn apply(self, left: i128, right: i128) -> i128 {
        match self {
            Self::Add => left.saturating_add(right),
            Self::Subtract => left.saturating_sub(right),
            Self::Multiply => left.saturating_mul(right),
            Self::Divide => left.checked_div(right).unwrap_or(0),
            Self::Remainder => left.checked_rem(right).unwrap_or(0),
            Self::ShiftLeft => left.saturating_mul(1 << right.clamp(0, 126)),
            Self::ShiftRight => left >> right.clamp(0, 127),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Equal => (left == right).into(),
            Self::NotEqual => (left != right).into(),
            Self::Less => (left < right).into(),
            Self::LessOrEqual => (left <= right).into(),
            Self::Greater => (left > right).into(),
            Self::GreaterOrEqual => (left >= right).into(),
        }
    }
}
