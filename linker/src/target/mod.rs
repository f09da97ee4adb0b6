//! All that differs between the targets, as one table. No other part of the linker asks which target it has.

mod flags;
mod support;

pub use support::SupportLibrary;

use halite_verifier::Target;
use halite_verifier::layout::*;
use object::elf;

/// How to compile and link for one target.
#[derive(Debug)]
pub struct Descriptor {
    /// The target that it describes.
    pub target: Target,
    /// How the name of a module's file ends, after the dot.
    pub extension: &'static str,
    /// What GNU ld's `-m` calls the format.
    pub(crate) emulation: &'static str,
    /// What its `-b` and `--oformat` call it.
    pub(crate) format: &'static str,
    /// The flags that make GCC's code fit for the target, in groups.
    compiler_flags: &'static [&'static [&'static str]],
    /// What stands in for the system's start files and C library, if the target cannot run those.
    pub(crate) support: Option<SupportLibrary>,
    /// Where the target's libraries are within GCC's directory.
    pub(crate) gcc_subdirectory: Option<&'static str>,
    /// Where distributions put the target's libraries, below the sysroot.
    pub(crate) library_directories: &'static [&'static str],
    /// The size of a pointer.
    pub(crate) word: usize,
    /// The alignment of each segment, in memory and in the file.
    pub(crate) segment_alignment: u64,
    /// What stays free after the text. Google's loader fills it with `hlt`.
    pub(crate) gap_after_text: u64,
    /// The segments end at or below this.
    pub(crate) limit: u64,
    /// The ELF header's OS ABI, and that ABI's version.
    pub(crate) elf_abi: [u8; 2],
    /// The ELF header's flags.
    pub(crate) elf_flags: u32,
}

const X86_64: Descriptor = Descriptor {
    target: Target::X86_64,
    extension: "sbx",
    emulation: "elf_x86_64",
    format: "elf64-x86-64",
    compiler_flags: &[],
    support: None,
    gcc_subdirectory: None,
    library_directories: &[
        "usr/lib/x86_64-linux-gnu",
        "usr/lib64",
        "usr/lib",
        "lib/x86_64-linux-gnu",
        "lib64",
        "lib",
        "usr/local/lib64",
        "usr/local/lib",
    ],
    word: 8,
    segment_alignment: PAGE_SIZE as u64,
    gap_after_text: 0,
    limit: IMAGE_LIMIT as u64,
    elf_abi: [elf::ELFOSABI_GNU, 0],
    elf_flags: 0,
};

/// What marks a `.nexe`: its OS ABI with that ABI's version, and the flag for 32-byte bundles.
const NACL_ABI: [u8; 2] = [123, 7];
const EF_NACL_ALIGN_32: u32 = 0x20_0000;

const NACL64: Descriptor = Descriptor {
    target: Target::Nacl64,
    extension: "nexe",
    compiler_flags: &[flags::NACL64, flags::BOTH],
    support: Some(support::NACL64),
    segment_alignment: NACL_SEGMENT_ALIGNMENT as u64,
    gap_after_text: BUNDLE_SIZE as u64,
    elf_abi: NACL_ABI,
    elf_flags: EF_NACL_ALIGN_32,
    ..X86_64
};

const NACL32: Descriptor = Descriptor {
    target: Target::Nacl32,
    emulation: "elf_i386",
    format: "elf32-i386",
    compiler_flags: &[flags::NACL32, flags::BOTH],
    support: Some(support::NACL32),
    gcc_subdirectory: Some("32"),
    // Debian's two places for i386 libraries, and Fedora's.
    library_directories: &["usr/lib32", "usr/lib/i386-linux-gnu", "usr/lib"],
    word: 4,
    limit: NACL32_REGION_SIZE as u64,
    ..NACL64
};

impl Descriptor {
    /// The descriptor of `target`.
    pub fn of(target: Target) -> &'static Self {
        match target {
            Target::X86_64 => &X86_64,
            Target::Nacl64 => &NACL64,
            Target::Nacl32 => &NACL32,
        }
    }

    /// The flags that make GCC's code fit for the target. They go after any others. The default target needs none.
    pub fn compiler_flags(&self) -> Vec<&'static str> {
        self.compiler_flags.concat()
    }

    /// Whether modules hold the system's C library. If not, they have Halite's small support library, which has no
    /// C++ library beside it, sets up no thread-local variables and runs no IFUNC resolvers.
    pub fn has_system_libraries(&self) -> bool {
        self.support.is_none()
    }
}

/// Short for [`Descriptor::compiler_flags`].
pub fn compiler_flags(target: Target) -> Vec<&'static str> {
    Descriptor::of(target).compiler_flags()
}
