//! The ways to sandbox a workload.

use crate::process::BASES;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Scheme {
    /// The system's libraries, away from base zero
    AnyBase,
    /// The same, at base zero
    BaseZero,
    /// The same, away from base zero and after a second thread has run
    Threaded,
    /// The same, away from base zero and with `call` and `ret`, as on processors that do not prefer jumps
    Ret,
    /// The same, at base zero
    RetAtZero,
    /// The system's shared libraries, away from base zero and against a dynamically linked program
    Shared,
    /// The system's libraries, away from base zero and linked with a profile of the training input
    Profiled,
    /// The same, with `call` and `ret`
    ProfiledRet,
    /// Portable sources by Clang, as for WebAssembly, away from base zero
    Clang,
    /// Those sources, under Wasmtime
    Wasmtime,
    /// Those sources, through wasm2c
    Wasm2c,
    /// Those sources by GCC, on the nacl64 target
    Nacl64,
    /// Those sources by GCC, on the nacl32 target at base zero and against 32-bit native code
    Nacl32,
    /// The same, away from base zero
    Nacl32AnyBase,
}

impl Scheme {
    pub fn heading(self) -> &'static str {
        match self {
            Self::AnyBase => "Any base",
            Self::BaseZero => "Base zero",
            Self::Threaded => "Threaded",
            Self::Ret => "By `ret`",
            Self::RetAtZero => "By `ret`, base zero",
            Self::Shared => "Shared",
            Self::Profiled => "Profiled",
            Self::ProfiledRet => "Profiled, by `ret`",
            Self::Clang => "Halite",
            Self::Wasmtime => "Wasmtime",
            Self::Wasm2c => "wasm2c",
            Self::Nacl64 => "nacl64",
            Self::Nacl32 => "nacl32",
            Self::Nacl32AnyBase => "nacl32, any base",
        }
    }

    pub fn is_ported(self) -> bool {
        matches!(self, Self::Clang | Self::Wasmtime | Self::Wasm2c | Self::Nacl64 | Self::Nacl32 | Self::Nacl32AnyBase)
    }

    /// The options of `halite run`, for a scheme that uses the system's libraries.
    pub fn run_options(self) -> String {
        let base = BASES[usize::from(matches!(self, Self::BaseZero | Self::RetAtZero))];
        let returns =
            if matches!(self, Self::Ret | Self::RetAtZero | Self::ProfiledRet) { "--returns ret" } else { "" };
        format!("{base} {returns}")
    }
}
