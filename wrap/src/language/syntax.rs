//! An interface as it is written. `docs/interfaces.md` says what each part means.

use halite_drop_in::plan::{Access, Operator};

#[derive(Default)]
pub struct Interface {
    pub headers: Vec<String>,
    /// The library itself, then those that it needs.
    pub libraries: Vec<String>,
    pub flags: Vec<String>,
    pub package: Option<String>,
    pub is_shared: bool,
    pub statements: Vec<Statement>,
}

/// Says something of each declaration that matches one of its `subjects`.
pub struct Statement {
    pub line: usize,
    pub topic: Topic,
    pub subjects: Vec<String>,
    /// Narrows the subjects to those that return this type.
    pub returning: Option<String>,
    pub clauses: Vec<Clause>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Function,
    Callback,
    Struct,
    Stream,
    Handle,
    Type,
}

pub struct Clause {
    pub line: usize,
    pub says: Says,
}

pub enum Says {
    /// The values with these names are so, if the condition holds.
    Describes(Vec<String>, Description, Option<Expression>),
    /// The value that reports a trap, and the parameter that points to it if it is not the result. Without a value, a
    /// later call reports it.
    Error(Option<Expression>, Option<String>),
    Requires(Expression, String),
    Fails(Expression),
    Refuses(Expression),
    /// The function that `growth` is about.
    Tracks(String),
    Ensures(Expression, String),
    Returns(Expression),
    Pieces {
        when: Option<Expression>,
        more: Expression,
        with: Option<(String, Expression)>,
    },
    Calls(Vec<String>),
    Clears(Vec<String>),
    Fills(Expression),
    Supported(bool),
    Shows(String, usize),
}

pub enum Description {
    Ignored,
    /// Memory that the program gives back, or a struct whose contents it does.
    Released {
        is_contents: bool,
    },
    /// A place in this parameter, and whether it may be null.
    Inside(String, bool),
    File,
    /// A descriptor, and whether the library is to close it.
    Descriptor {
        is_owned: bool,
    },
    Path(Access),
    /// A function pointer, which the `callback` statements of this name describe.
    Callback(String),
    State,
    Array(Box<Array>),
    Room(Expression),
    /// A use of an object, which may make its handle this user data.
    Handle(Option<String>),
    /// The same, where the library may give null.
    NullableHandle,
    /// A new object, which may be a copy of this parameter.
    New(Option<String>),
    Renew,
    Free,
    /// A struct whose cursors move: all, or only this one.
    Moves(Option<String>),
    Data(Vec<String>),
    Cursor {
        is_output: bool,
        size: Expression,
        style: Style,
    },
    /// A count of the bytes of this cursor, and the field that has its high half.
    Counts(String, Option<String>),
}

pub enum Style {
    Advances,
    Position(Expression),
    ReplacesSize,
}

pub struct Array {
    pub life: Option<Life>,
    pub is_read: bool,
    pub is_written: bool,
    pub is_nullable: bool,
    pub length: Length,
    /// The type of the elements, if it is not the declared one.
    pub cast: Option<String>,
    /// The fields of the elements that do not cross.
    pub without: Vec<String>,
    pub used: Option<Expression>,
    /// Whether what is written is a string.
    pub holds_string: bool,
    /// What the elements are, if they are pointers.
    pub element: Option<Description>,
}

pub enum Length {
    One,
    Count(Expression),
    String,
    UntilZero(usize),
    Until(Expression),
}

pub enum Life {
    Static,
    Kept,
    Lent,
    /// With the function that frees it.
    Owned(String),
}

#[derive(Clone)]
pub enum Expression {
    Number(i128),
    Name(String),
    Deref(Box<Expression>),
    /// `a.b`. The parser writes `a->b` as `(*a).b`.
    Member(Box<Expression>, String),
    /// `(T *)a`.
    Cast(String, Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
}
