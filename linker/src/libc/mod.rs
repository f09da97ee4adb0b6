//! What the linker knows about C libraries and the compiler's runtime.

pub mod glibc;
pub mod unwinder;

use crate::options::{CompilerFiles, Input, Source};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The start files that every program has, before its own objects and after them.
const FIRST_START_FILES: [&str; 3] = ["crt1.o", "crti.o", "crtbegin.o"];
const LAST_START_FILES: [&str; 2] = ["crtend.o", "crtn.o"];
/// The libraries that every program has.
const BASE_LIBRARIES: [&str; 4] = ["gcc", "gcc_eh", "c", "m"];

/// What GCC would add to a static link. The start files are bare names, to be found in the system's directories.
pub fn usual_files() -> CompilerFiles {
    let libraries = BASE_LIBRARIES.map(Input::library);
    let group = [Source::StartGroup.into()].into_iter().chain(libraries).chain([Source::EndGroup.into()]);
    CompilerFiles {
        before: FIRST_START_FILES.map(Input::file).into(),
        after: group.chain(LAST_START_FILES.map(Input::file)).collect(),
        is_self_contained: false,
    }
}

/// The start file to link where a compiler names `name`, if another is better.
///
/// `crtbeginT.o` registers `.eh_frame` at start-up, and the first exception then sorts what `.eh_frame_hdr` already has
/// in order.
pub fn better_start_file(name: &OsStr) -> Option<&'static str> {
    (name == "crtbeginT.o").then_some("crtbegin.o")
}

/// Whether an input is one that every link has, as opposed to one that a language or a flag asks for.
pub fn is_base(source: &Source) -> bool {
    let is_library = |name: &[u8]| {
        BASE_LIBRARIES
            .iter()
            .chain(&["gcc_s", "pthread", "dl", "rt", "atomic_asneeded"])
            .any(|own| own.as_bytes() == name)
            || name.starts_with(b"clang_rt.builtins")
    };
    match source {
        Source::Library(name) => is_library(name.as_bytes()),
        Source::File(path) => match path.file_stem().unwrap_or_default().as_bytes() {
            [b'l', b'i', b'b', name @ ..] => is_library(name),
            name => !name.starts_with(b"crtfastmath") && !name.starts_with(b"crtprec"),
        },
        _ => true,
    }
}

/// The name of the archive that serves for `-lNAME`.
pub fn static_name(name: &[u8]) -> &[u8] {
    // The shared unwinder, which rustc asks for, has this static twin.
    if name == b"gcc_s" { b"gcc_eh" } else { name }
}

/// What to install to get one of the system's files: its description, and its package on Debian and on Fedora.
pub fn package_of(file: &Path) -> Option<[&'static str; 3]> {
    Some(match file.to_str()? {
        "crt1.o" | "crti.o" | "crtn.o" | "libc.a" | "libm.a" => ["the static C library", "libc6-dev", "glibc-static"],
        "crtbegin.o" | "crtbeginT.o" | "crtend.o" | "libgcc.a" | "libgcc_eh.a" => {
            ["GCC's support library", "gcc", "gcc"]
        }
        "libstdc++.a" => ["the static C++ library", "g++", "libstdc++-static"],
        "libgfortran.a" => ["the static Fortran library", "gfortran", "libgfortran-static"],
        _ => return None,
    })
}

/// What a sandbox lacks for a function of the C library, if that function can never work there.
pub fn lacking_for(name: &[u8]) -> Option<&'static str> {
    match name {
        b"fork" | b"vfork" | b"forkpty" | b"daemon" | b"system" | b"popen" | b"posix_spawn" | b"posix_spawnp"
        | b"execl" | b"execle" | b"execlp" | b"execv" | b"execve" | b"execvp" | b"execvpe" | b"fexecve" => {
            Some("there are no other processes")
        }
        b"dlopen" | b"dlmopen" => Some("no code is loaded at run time, so link the library instead"),
        _ => None,
    }
}
