//! What Rust bindings from `halite bind` are built on. It re-exports `halite-runtime`, so a host needs only this crate.
//!
//! `docs/bindings.md` is the guide. Everything here reaches the guest through the runtime's safe API.

mod export;
mod passing;
mod pointers;
mod record;
mod scope;

pub use halite_runtime::*;
pub use passing::{Rest, call};
pub use pointers::{ArrayPointer, NULL, Null, Unknown, Void};
pub use record::BitField;
pub use scope::{Scope, scope};

/// What generated code uses.
pub mod support {
    pub use crate::export::{AsGuest, Bindings, Export};
    pub use crate::passing::{Arguments, Call, Class, Passed, Returns, Variadic};
    pub use crate::pointers::{AnyPointer, Pointer};
    pub use crate::record;
    pub use crate::record::{Bits, Fields, Member};
    pub use halite_runtime::Module;
}

/// Declares the module `$name` with the bindings that `halite_bind::Bind::compile` wrote in the build script.
///
/// It also has `module()`, which loads the guest that was built with them, and `instantiate(&config)`.
#[macro_export]
macro_rules! include {
    ($visibility:vis $name:ident) => {
        $visibility mod $name {
            ::core::include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));

            /// Loads and verifies the library's module.
            pub fn module() -> $crate::Result<$crate::Module> {
                let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".sbx"));
                let module = $crate::Module::new(&bytes[..])?;
                check(&module).map(|()| module)
            }

            /// Loads the module and makes an instance of it. For many instances, use a `Template`.
            #[allow(dead_code)]
            pub fn instantiate(config: &$crate::Config) -> $crate::Result<$crate::Instance> {
                $crate::Instance::new(&module()?, config)
            }
        }
    };
}
