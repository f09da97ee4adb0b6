//! The guest's use of a `FILE` that the program has given its object. `wrap/src/native/files.c` is the other side.

use super::context::violation;
use crate::host::File;
use halite_runtime::{Guest, Ptr, Result};

/// The most that one request moves.
const MAX_STEP: u64 = 1 << 20;

pub fn answer(guest: &Guest, file: File, [operation, address, amount, ..]: [u64; 6]) -> Result<u64> {
    let bytes = Ptr::<u8>::new(address).slice(amount.min(MAX_STEP) as usize);
    Ok(match operation as u32 {
        0 => {
            let mut read = vec![0; bytes.len()];
            let count = file.read(&mut read);
            guest.write_slice(bytes.ptr(), &read[..count]).map(|()| count)? as u64
        }
        1 => file.write(&guest.read_slice(bytes)?) as u64,
        2 => file.unget(amount as i32) as u64,
        3 => file.flush() as u64,
        4 => file.is_at_end().into(),
        5 => file.has_failed().into(),
        _ => return Err(violation("it has asked a file for something unknown")),
    })
}
