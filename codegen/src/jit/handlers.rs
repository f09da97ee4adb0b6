//! The guest's table of a JIT's exception handlers. `docs/backend.md` gives the records.

use halite_runtime::{Error, Guest, Ptr, Result};

/// The size of the table, which has 16 bytes for each handler.
pub const TABLE_SIZE: usize = 4 << 20;

/// Most front ends never ask for the table, so the records wait in the host until one does.
pub enum Handlers {
    Waiting(Vec<u8>),
    Mapped { table: Ptr<u8>, filled: usize },
}

impl Handlers {
    /// The address of the table, which is made on first use.
    pub fn table(&mut self, guest: &mut Guest) -> Result<u64> {
        match self {
            Self::Mapped { table, .. } => Ok(table.offset()),
            Self::Waiting(records) => {
                check_size(records.len())?;
                let table = guest.map_data(TABLE_SIZE, false)?.ptr();
                guest.write_constants(table, records)?;
                *self = Self::Mapped { table, filled: records.len() };
                Ok(table.offset())
            }
        }
    }

    /// Checks that so many more bytes of records can be added.
    pub fn check_room(&self, size: usize) -> Result<()> {
        if let Self::Mapped { filled, .. } = self { check_size(filled + size) } else { Ok(()) }
    }

    pub fn add(&mut self, guest: &mut Guest, records: &[u8]) -> Result<()> {
        match self {
            Self::Waiting(waiting) => waiting.extend(records),
            Self::Mapped { table, filled } => {
                guest.write_constants(table.at(*filled), records)?;
                *filled += records.len();
            }
        }
        Ok(())
    }
}

fn check_size(size: usize) -> Result<()> {
    if size <= TABLE_SIZE { Ok(()) } else { Err(Error::Limit("exception handlers in `halite_handlers`")) }
}
