//! What the engine does for each function: an interface, checked against its header and reduced to offsets.

mod expression;

pub use expression::{Expression, Facts, Number, Operator};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A whole library. The numbers in it are indices into its lists.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Plan {
    /// The library's name, for messages.
    pub name: String,
    /// Its functions, in the order of the stubs' numbers.
    pub functions: Vec<Function>,
    /// Its types of callback.
    pub callbacks: Vec<Callback>,
    /// Its types of object.
    pub kinds: Vec<Kind>,
    /// The layout of each type that crosses.
    pub layouts: Vec<Layout>,
    /// How many words an object keeps for the program: its user data and callbacks.
    pub slot_count: usize,
    /// Whether one instance serves every call.
    pub is_shared: bool,
    /// How its sandboxes are set up.
    pub settings: Settings,
}

/// How the sandboxes of a library are set up.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Settings {
    /// The limit on the memory of each, in bytes.
    pub max_memory: Option<u64>,
    /// The limit on the time of each call.
    pub timeout: Option<std::time::Duration>,
    /// Whether one of them is put at address zero.
    pub zero_base: bool,
    /// Whether their functions return by jumps, if that is not left to the runtime.
    pub return_by_jump: Option<bool>,
}

impl Plan {
    /// The form in which a library holds it.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a plan has nothing that cannot be serialised")
    }
}

/// A function that the program may call.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Function {
    /// Its symbol.
    pub name: String,
    /// Who answers it.
    pub action: Action,
    /// Its arguments and result.
    pub signature: Signature,
    /// How it reports a trap.
    pub error: Report,
    /// What must hold for the call to be supported, with its text.
    pub requires: Option<(Expression, String)>,
    /// Whether it has failed in the library's own way.
    pub fails: Option<Expression>,
    /// Whether it has declined to end the object that it was to free.
    pub refuses: Option<Expression>,
    /// What it asks its object before and after the call.
    pub tracks: Option<Tracker>,
    /// What must hold after it has succeeded, each with its text.
    pub ensures: Vec<(Expression, String)>,
    /// The buffers that it moves through.
    pub cursors: Vec<Cursor>,
    /// Whether it may be given its input a piece at a time.
    pub pieces: Option<Pieces>,
    /// Whether it may call each type of callback. This is empty if it may call none.
    pub calls: Vec<bool>,
    /// The slots that it empties, unless it fails.
    pub clears: Vec<usize>,
    /// How many bytes the program has put in its object's room.
    pub fills: Option<Expression>,
    /// The parameters that are objects.
    pub objects: Vec<(usize, Object)>,
    /// The kind of object that it makes.
    pub makes: Option<usize>,
}

/// A function that takes an object and returns a number, such as its position in a file.
#[derive(Debug, Deserialize, Serialize)]
pub struct Tracker {
    /// Its symbol.
    pub name: String,
    /// The type of its result.
    pub result: Number,
}

/// Who answers a call.
#[derive(Debug, Default, Deserialize, Serialize)]
pub enum Action {
    /// Nobody.
    #[default]
    Unsupported,
    /// The guest.
    Call,
    /// The engine, with this value.
    Return(Expression),
    /// The engine, by freeing this parameter, or else the arrays in the struct of this layout that it points to.
    Release(usize, Option<usize>),
}

/// How a function reports a trap.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub enum Report {
    /// It cannot, so the program ends.
    #[default]
    Never,
    /// It returns this.
    Value(u64),
    /// It stores this where a parameter points, and returns zero.
    Stored(Place, u64),
    /// The next function on the same object does.
    Later,
}

/// The values of a function or callback.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Signature {
    /// Its parameters.
    pub params: Vec<Value>,
    /// Its result.
    pub result: Option<Value>,
    /// How many words its arguments take on the stack.
    pub stack_words: usize,
    /// How many vector registers they take.
    pub float_count: usize,
}

/// A parameter or result.
#[derive(Debug, Deserialize, Serialize)]
pub struct Value {
    /// How its words are converted.
    pub shape: Shape,
    /// Where each of its words is. Both sides have one calling convention.
    pub words: Vec<Location>,
}

impl Value {
    /// What it is, if it is one pointer that is always the same thing.
    #[inline]
    pub fn as_pointer<'a>(&self, plan: &'a Plan) -> Option<&'a Pointer> {
        if let Shape::Layout(layout) = self.shape { plan.layouts[layout].as_pointer() } else { None }
    }

    /// What an expression sees of it, given its first word.
    #[inline]
    pub fn first_word(&self, word: u64) -> i128 {
        if let Shape::Number(number) = self.shape { number.of_word(word) } else { word.into() }
    }
}

/// How the words of a [`Value`] are converted.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Shape {
    /// It is an integer, or the bits of a float.
    Number(Number),
    /// It is a pointer or a struct, with this layout.
    Layout(usize),
    /// It is a descriptor of the program's, which the guest uses through this callback.
    Descriptor {
        /// The callback.
        callback: usize,
        /// Whether it is the library's to close, once the call has succeeded.
        is_owned: bool,
    },
}

/// A word of a call.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Location {
    /// A general register.
    Integer(usize),
    /// A vector register.
    Float(usize),
    /// A word on the stack.
    Stack(usize),
}

/// A type, as bytes to copy and pointers to convert. Whatever else it has, such as padding, does not cross.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Layout {
    /// Its size in bytes.
    pub size: usize,
    /// The bytes that are copied as they are.
    pub plain: Vec<Range<usize>>,
    /// Its pointers.
    pub pointers: Vec<Member>,
    /// Its arrays of characters that must hold a terminator when they come from the guest.
    pub strings: Vec<Range<usize>>,
}

impl Layout {
    /// What it is, if it is one pointer that is always the same thing.
    #[inline]
    pub fn as_pointer(&self) -> Option<&Pointer> {
        let [Member { cases, .. }] = &self.pointers[..] else { return None };
        if let ([(None, pointer)], 8) = (&cases[..], self.size) { Some(pointer) } else { None }
    }

    /// Whether all of it is copied as it is.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.pointers.is_empty() && self.strings.is_empty() && self.plain.first() == Some(&(0..self.size))
    }
}

/// A pointer in a [`Layout`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Member {
    /// Where it is.
    pub offset: usize,
    /// What it is: the first case whose condition holds. In a union, none may.
    pub cases: Vec<(Option<Expression>, Pointer)>,
}

impl Member {
    /// What it stands for in the struct `this`.
    #[inline]
    pub fn case(&self, facts: &impl Facts, this: &[u8]) -> Option<&Pointer> {
        let applies =
            |condition: &Option<Expression>| condition.as_ref().is_none_or(|it| it.evaluate(facts, this) != 0);
        self.cases.iter().find(|(condition, _)| applies(condition)).map(|(_, pointer)| pointer)
    }
}

/// What a pointer stands for.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Pointer {
    /// Nothing: the other side gets null.
    Ignored,
    /// Memory that is copied.
    Array(Array),
    /// An object of the library's.
    Object(Object),
    /// The program's user data.
    Data(Data),
    /// A function or a `FILE` of the program's, of this type.
    Callback(usize),
    /// The name of a file that the guest may open, through this callback.
    Path(usize, Access),
    /// A place in the array that this parameter is, and whether it may be null instead.
    Inside(usize, bool),
    /// This many bytes of the library's, for the program to fill.
    Room(Expression),
}

/// User data, which is kept in the first of some slots, and read from the first that is set.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Data {
    /// The slots.
    pub slots: Vec<usize>,
    /// Whether the object's own handle is the last resort.
    pub or_self: bool,
}

/// What the guest may open a file for.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Access {
    /// To read it.
    Read,
    /// To make or replace it.
    Write,
    /// To make it or add to it.
    Append,
}

/// Memory that a pointer leads to.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Array {
    /// The layout of each element.
    pub element: usize,
    /// How many there are.
    pub length: Length,
    /// Whether the side that gets the pointer reads them.
    pub is_read: bool,
    /// Whether it writes them.
    pub is_written: bool,
    /// How many it has written, if not all.
    pub used: Option<Expression>,
    /// Whether what it has written is a string, which ends inside the array: after the bytes that are `used` if that
    /// is given, and otherwise at its first zero.
    pub holds_string: bool,
    /// How long the copy lasts, if longer than the call. For an array that is written, it is that of the pointers in
    /// it.
    pub life: Option<Life>,
    /// Whether the library may give null in its place.
    pub is_nullable: bool,
}

/// How many elements an [`Array`] has.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Length {
    /// One.
    One,
    /// This many.
    Count(Expression),
    /// Bytes up to a zero.
    String,
    /// Up to one of zeros, with a multiple of this many before it.
    UntilZero(usize),
    /// Up to one for which this holds.
    Until(Expression),
}

/// How long a copy lasts.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Life {
    /// As long as the program.
    Static,
    /// As long as the call's object.
    Kept,
    /// Until the same function is next called on the object.
    Lent,
    /// Until the program frees it. This export frees the guest's original.
    Owned(String, Takes),
}

/// What the export that frees the guest's original of [`Life::Owned`] data takes.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Takes {
    /// The pointer.
    Pointer,
    /// The call's object, and then the pointer.
    ObjectAndPointer,
    /// The struct that holds the pointers.
    Struct,
}

/// A use of an object.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Object {
    /// Its type.
    pub kind: usize,
    /// What the call does with it.
    pub role: Role,
    /// Whether the library may give null in its place.
    pub is_nullable: bool,
}

/// What a call does with an object.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Role {
    /// It uses it.
    Use,
    /// It uses it, and makes its handle the user data in this slot.
    Store(usize),
    /// It makes it.
    New,
    /// It makes it as a copy of this parameter.
    Copy(usize),
    /// It makes it, unless it exists.
    Renew,
    /// It ends it.
    Free,
}

/// A type of object.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Kind {
    /// The layout of what the program can see of it.
    pub layout: usize,
    /// Present if the program allocates the struct. Otherwise it has a handle.
    pub stream: Option<Stream>,
    /// The slots that a handle shows, each with its offset.
    pub shows: Vec<(usize, usize)>,
}

/// A struct of the program's that has a twin in the guest.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Stream {
    /// The offset of the pointer in which the program's struct holds its object.
    pub state: usize,
    /// The fields of its cursors, which the twin has only while they move.
    pub cursor_fields: Vec<Range<usize>>,
    /// Fields that count bytes, each with whether those are output.
    pub counters: Vec<(Range<usize>, bool)>,
}

/// A buffer of bytes, of which a call uses some and says how many.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Cursor {
    /// Whether the library writes it.
    pub is_output: bool,
    /// Its start.
    pub pointer: Place,
    /// Its size.
    pub size: Place,
    /// How the library says how many.
    pub style: Style,
}

/// How a call says how far a [`Cursor`] has moved.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Style {
    /// It advances the pointer and lowers the size.
    Advances,
    /// It advances this position.
    Position(Place),
    /// It replaces the size.
    ReplacesSize,
}

/// A parameter, or a number that one points to.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The parameter.
    pub param: usize,
    /// The offset from where it points, unless the parameter itself is meant.
    pub offset: Option<usize>,
    /// The type of what is there.
    pub number: Number,
}

/// How to give a function its input a piece at a time.
#[derive(Debug, Deserialize, Serialize)]
pub struct Pieces {
    /// Whether this call allows it.
    pub when: Option<Expression>,
    /// Whether the result of one piece asks for the next.
    pub more: Expression,
    /// A parameter that has another value for all but the last piece.
    pub with: Option<(usize, Expression)>,
}

/// A type of function that the program gives the library.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Callback {
    /// Its name, for messages.
    pub name: String,
    /// Whether it is no function but a file, which the guest uses through the engine.
    pub is_file: bool,
    /// The slot in which an object keeps the program's function.
    pub slot: usize,
    /// Its arguments and result.
    pub signature: Signature,
    /// The order in which to convert its parameters.
    pub order: Vec<usize>,
    /// What must hold of its arguments, each with its text.
    pub ensures: Vec<(Expression, String)>,
    /// The slots that are emptied when it is called. It ends what they hold, so no derived object inherits them.
    pub clears: Vec<usize>,
    /// Its parameters again, if it is an event: they are all of these kinds and in general registers, its result is an
    /// integer or nothing, and it has no `ensures`.
    pub event: Option<Vec<EventParam>>,
}

/// A parameter of an event.
#[derive(Debug, Deserialize, Serialize)]
pub enum EventParam {
    /// An integer.
    Number(Number),
    /// User data.
    Data(Data),
    /// Text that lasts while the callback runs, and whether it may be null.
    Text(Text, bool),
}

/// The text that an [`EventParam`] leads to.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Text {
    /// A string.
    String,
    /// As many bytes as this parameter says, which has this type.
    Bytes(usize, Number),
    /// Strings up to a null pointer, with a multiple of this many before it.
    Strings(usize),
}
