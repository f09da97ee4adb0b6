//! What lasts between calls: the library, its sandboxes, and the objects in them.

mod library;
mod object;
mod permanent;
mod sandbox;
mod scratch;

pub use library::Library;
pub use object::{Held, Image, Object, Slot, Staged};
pub use permanent::{Proxy, intern};
pub use sandbox::{Inside, Sandbox};
