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

/// An archive with what modules need and the C library's lacks, above all a `dlopen` that finds shared libraries.
pub const SUPPLEMENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/supplement/library.a"));

/// The member of [`SUPPLEMENT`] that defines this makes standard output line-buffered at start-up.
pub const BUFFER_LINES: &[u8] = b"__halite_buffer_lines";
/// The member that defines this makes the constants of shared libraries read-only at start-up.
pub const PROTECT_CONSTANTS: &[u8] = b"__halite_protect_constants";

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

/// The value of `-l` for the archive that is linked in place of one of the system's shared libraries.
pub fn archive_for(soname: &[u8]) -> Option<&'static str> {
    match soname {
        b"libgcc_s.so.1" => Some("gcc_eh"),
        b"libstdc++.so.6" => Some("stdc++"),
        _ if is_c_library(soname) => Some("c"),
        _ => glibc::archive_for(soname),
    }
}

/// Whether a shared library can be linked in place of this archive. Another build than the system's is, since it may be newer.
pub fn is_optional(archive: &str) -> bool {
    archive == "stdc++"
}

/// Whether the archive at `path` may have the C library's own `dlopen`, which Halite's must come before.
pub fn has_dlopen(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == "libc.a" || name == "libdl.a")
}

/// Whether a shared library of this name is glibc or musl.
pub fn is_c_library(soname: &[u8]) -> bool {
    matches!(soname, b"libc.so.6" | b"libc.so" | b"libc.musl-x86_64.so.1")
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

/// Whether a weak reference by the archive at `path`, which stands for a shared library, takes a member all the same.
///
/// GCC's libraries refer weakly to the thread functions, and assume that all are there if one is. That holds for a
/// shared C library, and not for an archive.
pub fn needs_despite_weak(path: &str, name: &[u8]) -> bool {
    (name.starts_with(b"pthread_") || name.starts_with(b"__pthread_")) && !path.ends_with("/libc.a")
}

/// Whether a shared C library calls the program's function of this name, if there is one. It keeps to its own for all others.
pub fn is_allocator(name: &[u8]) -> bool {
    matches!(name, b"malloc" | b"calloc" | b"realloc" | b"free" | b"memalign" | b"aligned_alloc" | b"posix_memalign")
}

/// Whether the archive at `path` calls `iconv_open` only with the character set of a locale. Every program with a C++
/// stream has such a call, and needs converters no more than a C program does.
pub fn converts_only_for_locales(path: &str) -> bool {
    path.ends_with("/libstdc++.a")
}

/// What a sandbox lacks for a function of the C library, if that function can never work there.
pub fn lacking_for(name: &[u8]) -> Option<&'static str> {
    match name {
        b"fork" | b"vfork" | b"forkpty" | b"daemon" | b"system" | b"popen" | b"posix_spawn" | b"posix_spawnp"
        | b"execl" | b"execle" | b"execlp" | b"execv" | b"execve" | b"execvp" | b"execvpe" | b"fexecve" => {
            Some("there are no other processes")
        }
        b"dlopen" => Some("no code is loaded at run time, so name the libraries with --plugin"),
        _ => None,
    }
}
