//! Runs the system's compiler, which makes ordinary objects.

use crate::error::{Error, Result};
use crate::scratch::Scratch;
use halite_linker::{Input, Options, Target, compiler_flags, printable};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

/// Which of the system's compilers to use, and whether to link the C++ library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// `$HALITE_CC`, or `cc`.
    C,
    /// `$HALITE_CXX`, or `c++`.
    Cxx,
}

impl Language {
    /// The variable that names the compiler. It cannot be `CC`, which may be Halite itself.
    pub(crate) fn variable(self) -> &'static str {
        match self {
            Self::C => "HALITE_CC",
            Self::Cxx => "HALITE_CXX",
        }
    }

    /// The libraries that the language needs beyond the C library. The NaCl targets have none.
    pub(crate) fn libraries(self, target: Target) -> Option<Input<'static>> {
        (self == Self::Cxx && target == Target::X86_64).then(|| Input::library("stdc++"))
    }
}

/// What a source file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceKind {
    C,
    Cxx,
    /// Assembly that is not preprocessed.
    Assembly,
    Clif,
}

impl SourceKind {
    /// Goes by the extension, as GCC does.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()? {
            "c" | "i" | "S" | "sx" => Self::C,
            "cc" | "cp" | "cxx" | "cpp" | "CPP" | "c++" | "C" | "ii" => Self::Cxx,
            "s" => Self::Assembly,
            "clif" => Self::Clif,
            _ => return None,
        })
    }

    pub fn language(self) -> Language {
        if self == Self::Cxx { Language::Cxx } else { Language::C }
    }
}

/// One of the system's compilers.
pub(crate) struct Compiler {
    language: Language,
    /// `None` for the system's default.
    chosen: Option<OsString>,
    pub target: Target,
}

impl Compiler {
    /// `program`, or else the one that the environment names, or else the default.
    pub fn new(language: Language, program: Option<&OsStr>, target: Target) -> Self {
        let from_environment = || std::env::var_os(language.variable()).filter(|program| !program.is_empty());
        Self { language, chosen: program.map(OsStr::to_owned).or_else(from_environment), target }
    }

    fn program(&self) -> &OsStr {
        let default = if self.language == Language::C { "cc" } else { "c++" };
        self.chosen.as_deref().unwrap_or(default.as_ref())
    }

    fn cannot_run(&self, cause: std::io::Error) -> Error {
        let packages = match self.language {
            Language::C => "Debian, Ubuntu and Fedora: gcc",
            Language::Cxx => "Debian and Ubuntu: g++; Fedora: gcc-c++",
        };
        let remedy = format!("install one ({packages}), or name one in {}", self.language.variable());
        Error::NoCompiler { program: printable(self.program().as_bytes()), cause, remedy }
    }

    /// Runs the compiler on this process's standard streams, with the target's flags after `arguments`.
    pub fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<ExitStatus> {
        let mut command = Command::new(self.program());
        let keeps_frame_pointer = command.args(arguments).get_args().any(|flag| flag == "-fno-omit-frame-pointer");
        command.args(self.target_flags(keeps_frame_pointer)?);
        let status = command.status().map_err(|cause| self.cannot_run(cause))?;
        if !status.success() && self.target == Target::Nacl32 && !self.has_32_bit_headers() {
            let remedy = "install them (Debian and Ubuntu: gcc-multilib; Fedora: glibc-devel.i686)";
            return Err(Error::Usage(format!("the compiler has no 32-bit C headers, which nacl32 needs; {remedy}")));
        }
        Ok(status)
    }

    fn target_flags(&self, keeps_frame_pointer: bool) -> Result<Vec<&'static str>> {
        let is_clang = Path::new(self.program()).file_name().is_some_and(|name| name.as_bytes().starts_with(b"clang"));
        if is_clang && self.target == Target::Nacl64 {
            let variable = self.language.variable();
            return Err(Error::Usage(format!("Clang cannot reserve nacl64's registers; name GCC in {variable}")));
        }
        let mut flags = compiler_flags(self.target);
        flags.retain(|&flag| match flag {
            // GCC 12 fails on some realigned frames if %rbp is fixed, and this keeps it from other uses just as well.
            "-ffixed-rbp" => !keeps_frame_pointer,
            "-fno-ipa-ra" => !is_clang,
            _ => true,
        });
        Ok(flags)
    }

    fn has_32_bit_headers(&self) -> bool {
        let mut probe = Command::new(self.program());
        probe.args("-m32 -E -include errno.h -x c /dev/null".split(' '));
        probe.output().is_ok_and(|output| output.status.success())
    }

    /// Compiles one source file and returns the object.
    pub fn compile(&self, flags: &[OsString], source: &Path) -> Result<Vec<u8>> {
        let directory = Scratch::new()?;
        let object = directory.file("source.o");
        // A name must not read as an option or a response file. A lone dash is standard input.
        let is_ambiguous = matches!(source.as_os_str().as_bytes(), [b'@', ..] | [b'-', _, ..]);
        let argument = Path::new(if is_ambiguous { "." } else { "" }).join(source);
        let own = ["-c".as_ref(), argument.as_os_str(), "-o".as_ref(), object.as_os_str()];
        let status = self.run(flags.iter().map(OsString::as_os_str).chain(own))?;
        if !status.success() {
            let (program, file) = (printable(self.program().as_bytes()), printable(source.as_os_str().as_bytes()));
            return Err(Error::Compiler { program, file, status });
        }
        std::fs::read(object).map_err(Error::Temporary)
    }

    /// Lets the linker find this compiler's own support libraries. It knows the default one's.
    pub fn add_directories(&self, options: &mut Options) -> Result<()> {
        if self.chosen.is_some() && self.target == Target::X86_64 && (options.start_files || options.default_libraries)
        {
            let output = Command::new(self.program()).arg("-print-libgcc-file-name").output();
            let printed = output.map_err(|cause| self.cannot_run(cause))?.stdout;
            let libgcc = PathBuf::from(OsStr::from_bytes(printed.trim_ascii_end()));
            options.system_directories.extend(libgcc.parent().filter(|path| path.is_absolute()).map(Path::to_owned));
        }
        Ok(())
    }
}
