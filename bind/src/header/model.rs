//! The declarations of a header, with typedefs resolved and the layouts of x86-64 Linux.

use std::path::PathBuf;

/// Everything that a library's header declares.
#[derive(Debug, Default)]
pub struct Header {
    /// The lines of C that include it.
    pub includes: String,
    /// Its structs and unions, and those of other headers that it uses. [`Type::Record`] is an index into these.
    pub records: Vec<Record>,
    /// Its typedefs and the names of its enums.
    pub aliases: Vec<Declared>,
    /// Its enumerators, and the macros that stand for a number or a string.
    pub constants: Vec<Constant>,
    /// Its functions.
    pub functions: Vec<Function>,
    /// Its global variables.
    pub variables: Vec<Variable>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
}

/// A C type, without qualifiers. An enum is its integer type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// `void`.
    Void,
    /// `_Bool`.
    Bool,
    /// Plain `char`.
    Char,
    /// `size_t`.
    Size,
    /// Any other integer.
    Integer {
        /// Its size in bytes.
        size: usize,
        /// Whether it can be negative.
        is_signed: bool,
    },
    /// `float` or `double`, by its size in bytes.
    Float(usize),
    /// A pointer to data.
    Pointer(Box<Type>),
    /// A pointer to a function.
    Function(Box<Signature>),
    /// An array. One of unknown length has no elements.
    Array(Box<Type>, usize),
    /// A struct or union, as an index into [`Header::records`].
    Record(usize),
    /// This many bytes that no register of a call can carry, such as a `long double` or a vector.
    Bytes(usize),
}

/// A parameter, result, field, variable or typedef.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    /// Its name, which may be empty.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Its type as the header writes it.
    pub spelling: String,
    /// Whether it is a pointer to something `const`.
    pub points_to_const: bool,
}

/// The type of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The typedef through which it was named, if any.
    pub alias: Option<String>,
    /// Its parameters.
    pub params: Vec<Declared>,
    /// Its result.
    pub result: Declared,
    /// Whether more arguments may follow.
    pub is_variadic: bool,
    /// Whether it has a prototype and the usual calling convention.
    pub is_regular: bool,
}

/// A struct or union.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Its tag, or else a name from the typedef or field that declares it.
    pub name: String,
    /// How C names it, such as `struct stat`, if it can.
    pub spelling: Option<String>,
    /// Whether the header defines it.
    pub is_complete: bool,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
    /// Whether it is a union, or has an anonymous one as a member.
    pub has_overlaps: bool,
    /// Its named fields, with those of its anonymous members.
    pub fields: Vec<Field>,
}

/// A field of a [`Record`].
#[derive(Clone, Debug)]
pub struct Field {
    /// Its name and type.
    pub declared: Declared,
    /// Where it starts, in bits.
    pub bit_offset: usize,
    /// The width of a bit-field.
    pub width: Option<usize>,
}

impl Field {
    /// Where it starts, in bytes.
    pub fn offset(&self) -> usize {
        self.bit_offset / 8
    }
}

/// A name for a value.
#[derive(Debug)]
pub struct Constant {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Its value.
    pub value: Literal,
}

/// The value of a [`Constant`].
#[derive(Debug, PartialEq)]
pub enum Literal {
    /// An integer of any type.
    Integer(i128),
    /// A `float` or `double`.
    Float(f64),
    /// A string, without its terminator.
    Text(Vec<u8>),
}

/// A function that the header declares.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name in C.
    pub name: String,
    /// Its name in an object file.
    pub symbol: String,
    /// Its type.
    pub signature: Signature,
    /// Whether the header holds its body, so that the library need not.
    pub is_inline: bool,
}

impl Function {
    /// Its prototype, for people to read.
    pub fn declaration(&self) -> String {
        let show = |spelling: &str, name: &str| match spelling.ends_with('*') || name.is_empty() {
            true => format!("{spelling}{name}"),
            false => format!("{spelling} {name}"),
        };
        let params = self.signature.params.iter().map(|param| show(&param.spelling, &param.name));
        let params = Vec::from_iter(params.chain(self.signature.is_variadic.then(|| "...".into())));
        let params = if params.is_empty() { "void".into() } else { params.join(", ") };
        format!("{}({params})", show(&self.signature.result.spelling, &self.name))
    }
}

/// A global variable that the header declares.
#[derive(Debug)]
pub struct Variable {
    /// Its name and type.
    pub declared: Declared,
    /// Its name in an object file.
    pub symbol: String,
    /// Whether each thread has its own, or the header defines it. Only C that includes the header can then reach it.
    pub needs_header: bool,
}

impl Header {
    /// The size of a value of type `ty`, in bytes.
    pub fn size_of(&self, ty: &Type) -> usize {
        match ty {
            Type::Void => 0,
            Type::Bool | Type::Char => 1,
            Type::Size | Type::Pointer(_) | Type::Function(_) => 8,
            Type::Integer { size, .. } | Type::Float(size) | Type::Bytes(size) => *size,
            Type::Array(element, count) => self.size_of(element) * count,
            Type::Record(index) => self.records[*index].size,
        }
    }
}

impl Type {
    /// Whether it is an integer that can be negative.
    pub fn is_signed(&self) -> bool {
        matches!(self, Self::Char | Self::Integer { is_signed: true, .. })
    }

    /// Whether it is any kind of integer.
    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Bool | Self::Char | Self::Size | Self::Integer { .. })
    }
}
