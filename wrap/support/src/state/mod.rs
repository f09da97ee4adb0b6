//! What lasts between calls: the library, its sandboxes, and the objects in them.

mod image;
mod instances;
mod library;
mod object;
mod permanent;
mod sandbox;
mod scratch;
mod work;

pub use image::Image;
pub use library::Library;
pub use object::{Held, Notes, Object, Opened, Room, Slot, Staged};
pub use permanent::{Proxy, intern};
pub use sandbox::{Inside, Lock};
pub use work::{Output, Work};
