//! Rewrites ordinary x86-64 and i386 code into sandboxed code: a whole program for the linker, or one object or archive.
//!
//! It needs no special compiler flag and reserves no register. `docs/rewriter.md` says what it handles and what it refuses,
//! and `rewrite.rs` has the phases in order.

mod analyse;
mod archive;
mod emit;
mod error;
mod lift;
mod line_table;
mod map;
mod metadata;
mod optimise;
mod options;
pub mod parallel;
mod program;
mod read;
mod report;
mod rewrite;
mod unwind;

pub use archive::{Member, is_archive, members, rewrite_archive};
pub use error::{Error, InObject};
pub use halite_assembler::Target;
pub use line_table::{LineTable, SourceLine};
pub use optimise::{Profile, ProfileError, Tuning};
pub use options::Options;
pub use program::{Binding, Company, Linkage, Location, Part};
pub use read::{read, target_of};
pub use report::{ReplacedInstruction, Report};
pub use rewrite::{Rewritten, Sandboxed, rewrite, rewrite_object, rewrite_program};
pub use unwind::{Description, Record, Records};
