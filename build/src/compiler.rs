//! Runs the system's compiler, which makes ordinary objects.

use crate::error::{Error, Result};
use crate::language::Language;
use crate::scratch::Scratch;
use halite_linker::{CommandLine, Descriptor, Target, printable};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

/// One of the system's compilers.
pub(crate) struct Compiler {
    pub language: Language,
    /// `None` for the system's default.
    chosen: Option<OsString>,
    pub target: Target,
}

impl Compiler {
    /// `program`, or else the one that the environment names, or else the default.
    pub fn new(language: Language, program: Option<&OsStr>, target: Target) -> Self {
        Self { language, chosen: program.map(OsStr::to_owned).or_else(|| language.chosen_compiler()), target }
    }

    fn program(&self) -> &OsStr {
        self.chosen.as_deref().unwrap_or(self.language.default_compiler().as_ref())
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        printable(self.program().as_bytes())
    }

    /// Whether the caller or the environment named it.
    pub fn is_chosen(&self) -> bool {
        self.chosen.is_some()
    }

    fn cannot_run(&self, cause: std::io::Error) -> Error {
        let remedy = format!("install one ({}), or name one in {}", self.language.packages(), self.language.variable());
        Error::NoCompiler { program: self.name(), cause, remedy }
    }

    /// Runs the compiler on this process's standard streams, with the target's flags after `arguments`.
    pub fn run(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<ExitStatus> {
        let mut command = Command::new(self.program());
        let keeps_frame_pointer = command.args(arguments).get_args().any(|flag| flag == "-fno-omit-frame-pointer");
        command.args(self.target_flags(keeps_frame_pointer)?);
        let status = command.status().map_err(|cause| self.cannot_run(cause))?;
        if !status.success() && self.target.bitness() == 32 && !self.has_32_bit_headers() {
            let remedy = "install them (Debian and Ubuntu: gcc-multilib; Fedora: glibc-devel.i686)";
            return Err(Error::Usage(format!(
                "the compiler has no 32-bit C headers, which {} needs; {remedy}",
                self.target
            )));
        }
        Ok(status)
    }

    fn target_flags(&self, keeps_frame_pointer: bool) -> Result<Vec<&'static str>> {
        let is_clang = Path::new(self.program()).file_name().is_some_and(|name| name.as_bytes().starts_with(b"clang"));
        let mut flags = Descriptor::of(self.target).compiler_flags();
        if is_clang && flags.iter().any(|flag| flag.starts_with("-ffixed-")) {
            let (target, variable) = (self.target, self.language.variable());
            return Err(Error::Usage(format!("Clang cannot reserve {target}'s registers; name GCC in {variable}")));
        }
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
        let argument = as_argument(source);
        let own = ["-c".as_ref(), argument.as_os_str(), "-o".as_ref(), object.as_os_str()];
        let status = self.run(flags.iter().map(OsString::as_os_str).chain(own))?;
        if !status.success() {
            let (program, file) = (self.name(), printable(source.as_os_str().as_bytes()));
            return Err(Error::Compiler { program, file, status });
        }
        std::fs::read(object).map_err(Error::Temporary)
    }

    /// The files that compiling `source` would read, as far as the preprocessor gets.
    pub fn included_files(&self, flags: &[OsString], source: &Path) -> Result<Vec<PathBuf>> {
        let directory = Scratch::new()?;
        let rule = directory.file("source.d");
        let mut command = Command::new(self.program());
        command.args(flags).args(self.target_flags(false)?).args(["-M", "-MF"]).arg(&rule).arg(as_argument(source));
        command.stdin(Stdio::null()).output().map_err(|cause| self.cannot_run(cause))?;
        Ok(crate::dependencies::prerequisites(&std::fs::read(rule).unwrap_or_default()))
    }

    /// Gives `link` the start files, libraries, directories and options that this compiler would, with these `flags`.
    pub fn set_up_link(&self, flags: &[OsString], link: &mut CommandLine) -> Result<()> {
        let mut command = Command::new(self.program());
        command.args(flags).args(self.target_flags(false)?).arg("-w").args(CommandLine::QUESTION);
        let answer = command.output().map_err(|cause| self.cannot_run(cause))?;
        link.options.target = self.target;
        link.follow_compiler(&answer.stderr).map_err(|error| {
            let said = String::from_utf8_lossy(&answer.stderr);
            let complaint = said.lines().find(|line| line.contains("error")).map_or(error.to_string(), printable);
            let (name, variable) = (self.name(), self.language.variable());
            Error::Usage(format!(
                "cannot link as `{name}` would: {complaint}; check the options, or name GCC or Clang in {variable}"
            ))
        })
    }
}

/// A name must not read as an option or a response file. A lone dash is standard input.
fn as_argument(source: &Path) -> PathBuf {
    let is_ambiguous = matches!(source.as_os_str().as_bytes(), [b'@', ..] | [b'-', _, ..]);
    Path::new(if is_ambiguous { "." } else { "" }).join(source)
}
