//! Lets the command carry the engine of drop-in libraries, so that it needs no other file once it is installed.
//!
//! The engine is a dependency's static library. Stable Cargo tells no build script where that is, and its name has a hash.
//! But it lies beside the dependency's Rust library, which is named on the command line of the compiler that runs this macro.

use proc_macro::TokenStream;

/// The static library of `halite-drop-in`, as a `&[u8]`. The calling crate must depend on that one directly.
///
/// It is empty where no code is generated, as under `cargo check`.
#[proc_macro]
pub fn engine(_: TokenStream) -> TokenStream {
    let stem = |argument: String| Some(argument.strip_prefix("halite_drop_in=")?.strip_suffix(".rlib")?.to_owned());
    let bytes =
        std::env::args().find_map(stem).map_or("[]".into(), |stem| format!("*include_bytes!({:?})", stem + ".a"));
    format!("&{bytes}").parse().expect("it is an expression")
}
