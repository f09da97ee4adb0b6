//! The language of interfaces, as far as it can be understood without the header.

mod descriptions;
mod expressions;
mod statements;
mod syntax;
mod tokens;

pub use statements::parse;
pub use syntax::*;
