//! A cage: memory whose content is never trusted, and the tables that stand outside it.

mod access;
mod buffer;
mod code_table;
mod handles;
mod heap;
mod memory;
mod origin;
mod plain;
mod pointer;
mod stored;

pub use buffer::Buffer;
pub(crate) use code_table::CodeTable;
pub use code_table::{CodePtr, Functions};
pub(crate) use handles::MAX_HANDLES;
pub use handles::{Handle, Handles};
pub(super) use heap::{GUARDED_SIZE, HeapImage};
pub use memory::{Cage, Usage};
pub(crate) use origin::Origin;
pub(crate) use plain::plain_value;
pub use pointer::{Ptr, Slice};
pub use stored::{FromCage, IntoCage, Raw};
