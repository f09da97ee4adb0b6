//! What the linker knows about C libraries and the compiler's runtime.

pub mod glibc;
pub mod unwinder;

/// `crtbegin.o` rather than `crtbeginT.o`: the latter registers `.eh_frame` at start-up, and the
/// first exception then sorts what `.eh_frame_hdr` already has in order.
pub const FIRST_START_FILES: [&str; 3] = ["crt1.o", "crti.o", "crtbegin.o"];
pub const LAST_START_FILES: [&str; 2] = ["crtend.o", "crtn.o"];
pub const DEFAULT_LIBRARIES: [&str; 4] = ["gcc", "gcc_eh", "c", "m"];
