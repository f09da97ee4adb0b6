//! Sorts GCC's arguments into those for the compiler and those for the linker.

use crate::driver::long_options::shorten;
use crate::error::{Error, Result};
use crate::language::SourceKind;
use halite_linker::{Target, printable};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Compiler options whose value may be the next argument.
const COMPILER_VALUES: &str = "-I -D -U -A -include -imacros -isystem -iquote -idirafter -iprefix -iwithprefix \
    -iwithprefixbefore -isysroot -imultilib -MF -MT -MQ -MJ -Xassembler -Xpreprocessor -Xclang -mllvm --param \
    -target -aux-info -dumpbase -dumpbase-ext -dumpdir -specs -J --std";
/// Linker options of that kind, which the linker spells the same way.
const LINKER_VALUES: &str =
    "-l -L -u -e -z -T --entry --export --export-list --import --import-list --plugin --charsets --profile";
/// Switches that the linker spells the same way.
const LINKER_SWITCHES: &str = "-s -nostdlib -nostartfiles -nodefaultlibs --library --import-undefined --original-addresses \
    --instrument -rdynamic -export-dynamic";
/// Switches that ask for what a static module is anyway, or that mean nothing for one.
const IGNORED_SWITCHES: &str = "-static -static-pie -pie -no-pie -static-libgcc -shared-libgcc \
    -static-libstdc++ -static-libgfortran -static-libquadmath -static-libubsan -fuse-linker-plugin -fno-use-linker-plugin -ffat-lto-objects -fno-fat-lto-objects";
/// Switches with which GCC does not link, and prefixes of more.
const NO_LINK_SWITCHES: &str = "-c -S -E -M -MM -r -fsyntax-only -### --version --help --target-help \
    -dumpversion -dumpfullversion -dumpmachine -dumpspecs";
const NO_LINK_PREFIXES: &str = "-print- --print- --help=";
/// The families of options that concern compiling, apart from the members that `why_refused` lists.
const COMPILER_PREFIXES: &str = "-f -m -W -O -g -D -U -I -i -M -std= --std= --param= --target= -pedantic --pedantic \
    -nostdinc -save-temps -Qunused-arguments --gcc-toolchain= --gcc-install-dir= -specs= -stdlib= -rtlib= --rtlib= -unwindlib= --unwindlib= -J";
const COMPILER_SWITCHES: &str =
    "-w -v -pipe -ansi -trigraphs -H -C -P -undef -no-canonical-prefixes --coverage -cpp -nocpp";
/// The families that have no bearing on a link.
const NOT_FOR_LINK_PREFIXES: &str = "-W -D -U -I -i -M -J -g -std --std -pedantic --pedantic -save-temps -v";

const SIDE_FILE_PREFIXES: &str =
    "--coverage -ftest-coverage -fprofile- -gsplit-dwarf -save-temps -fstack-usage -fdump- -fcallgraph-info";

fn listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

fn prefixed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
}

/// Something for the linker. Order matters among these.
#[derive(Debug, PartialEq, Eq)]
pub enum Item {
    Argument(OsString),
    /// An index into [`Arguments::sources`].
    Source(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: PathBuf,
    /// From a preceding `-x`.
    pub language: Option<OsString>,
}

impl SourceFile {
    pub fn is_fortran(&self) -> bool {
        match &self.language {
            Some(language) => language.as_bytes().starts_with(b"f"),
            None => SourceKind::of(&self.path) == Some(SourceKind::Fortran),
        }
    }
}

#[derive(Debug, Default)]
pub struct Arguments {
    /// From `--target`.
    pub target: Target,
    pub compiler_flags: Vec<OsString>,
    pub items: Vec<Item>,
    pub sources: Vec<SourceFile>,
    pub output: Option<PathBuf>,
    /// Those of the compiler's flags that may change how it links.
    pub link_flags: Vec<OsString>,
    /// Every file that is named as an input, of any kind.
    pub files: Vec<PathBuf>,
    /// From `-MF`.
    pub dependency_file: Option<PathBuf>,
    /// Whether any file, library or linker option was named.
    pub has_link_input: bool,
    pub stops_before_link: bool,
    /// From `-c`.
    pub wants_objects: bool,
    pub shared: bool,
    /// The first option that is fine for a compiler and wrong in a link, with the reason.
    pub refusal: Option<String>,
    /// The arguments, for a run of the system's compiler that links nothing.
    pub for_system: Vec<OsString>,
    language: Option<OsString>,
}

impl Arguments {
    pub fn parse(arguments: Vec<OsString>) -> Result<Self> {
        let mut parsed = Self::default();
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            let (argument, attached) = shorten(argument);
            let text = argument.to_string_lossy().into_owned();
            // Bitcode is of no use to the linker, and without it the code means the same.
            if text.starts_with("-flto") || listed(IGNORED_SWITCHES, &text) {
                continue;
            }
            // Clang's own `--target=` takes a triple.
            let target = text.strip_prefix("--target=").filter(|value| !value.contains('-')).map(OsString::from);
            if target.is_some() || text == "--target" {
                let name = target.or_else(|| arguments.next()).unwrap_or_default();
                parsed.target = name.to_string_lossy().parse().map_err(|error| Error::Usage(format!("{error}")))?;
                continue;
            }
            parsed.for_system.push(argument.clone());
            let takes_value = [COMPILER_VALUES, LINKER_VALUES, "-o -x -B -Xlinker --sysroot"];
            if takes_value.iter().any(|list| listed(list, &text)) {
                let value = attached
                    .or_else(|| arguments.next())
                    .ok_or_else(|| Error::Usage(format!("{text} needs a value")))?;
                parsed.for_system.push(value.clone());
                parsed.add_with_value(&text, value);
            } else if text.len() > 1 && text.starts_with('-') {
                parsed.add_option(&text, argument)?;
            } else {
                parsed.add_file(argument);
            }
        }
        parsed.check_word_size().map(|()| parsed)
    }

    fn check_word_size(&self) -> Result<()> {
        let (target, bits) = (self.target, self.target.bitness());
        let mut sizes = ["-m16", "-m32", "-mx32", "-m64"].into_iter();
        match sizes.find(|flag| self.has_flag(flag) && flag[2..] != bits.to_string()) {
            None => Ok(()),
            Some(flag) => Err(Error::Usage(format!(
                "{flag} is not supported: {target} modules hold {bits}-bit code{}",
                if flag == "-m32" { "; use --target nacl32" } else { "" }
            ))),
        }
    }

    pub fn has_fortran(&self) -> bool {
        self.sources.iter().any(SourceFile::is_fortran)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.compiler_flags.iter().any(|given| given == flag)
    }

    /// Whether the compiler writes files beside its object, or makes the program write some there.
    pub fn writes_side_files(&self) -> bool {
        self.compiler_flags.iter().any(|flag| prefixed(SIDE_FILE_PREFIXES, &flag.to_string_lossy()))
    }

    fn add_for_linker(&mut self, argument: impl Into<OsString>) {
        self.items.push(Item::Argument(argument.into()));
    }

    fn add_file(&mut self, path: OsString) {
        self.has_link_input = true;
        self.files.push(PathBuf::from(&path));
        if self.language.is_some() || SourceKind::of(path.as_ref()).is_some() {
            self.items.push(Item::Source(self.sources.len()));
            self.sources.push(SourceFile { path: path.into(), language: self.language.clone() });
        } else if Path::new(&path)
            .extension()
            .is_some_and(|extension| listed("h hh hpp hxx", &extension.to_string_lossy()))
        {
            // GCC precompiles a header, and links nothing for it.
            self.has_link_input = !self.items.is_empty();
        } else {
            self.add_for_linker(path);
        }
    }

    fn add_with_value(&mut self, name: &str, value: OsString) {
        match name {
            "-o" => self.output = Some(value.into()),
            "-x" => {
                self.stops_before_link |= value.as_bytes().ends_with(b"-header");
                self.language = (value != "none").then_some(value);
            }
            "-B" | "--sysroot" | "-specs" | "-target" => {
                self.link_flags.extend([name.into(), value.clone()]);
                self.compiler_flags.extend([name.into(), value]);
            }
            "-Xlinker" => {
                self.has_link_input = true;
                self.add_for_linker(value);
            }
            _ if listed(LINKER_VALUES, name) => {
                self.has_link_input |= name == "-l";
                self.add_for_linker(name);
                self.add_for_linker(value);
            }
            _ => {
                if name == "-MF" {
                    self.dependency_file = Some(PathBuf::from(&value));
                }
                self.compiler_flags.extend([name.into(), value]);
            }
        }
    }

    fn add_option(&mut self, text: &str, argument: OsString) -> Result<()> {
        let after = |prefix: &str| OsStr::from_bytes(&argument.as_bytes()[prefix.len()..]).to_owned();
        let long_with_value = text.split_once('=').map(|(name, _)| name).filter(|name| name.starts_with("--"));
        if listed(NO_LINK_SWITCHES, text) || prefixed(NO_LINK_PREFIXES, text) {
            self.stops_before_link = true;
            self.wants_objects |= text == "-c";
        } else if let Some(list) = argument.as_bytes().strip_prefix(b"-Wl,") {
            for word in list.split(|&byte| byte == b',').filter(|word| !word.is_empty()) {
                self.add_with_value("-Xlinker", OsStr::from_bytes(word).to_owned());
            }
        } else if listed(LINKER_SWITCHES, text) {
            self.add_for_linker(argument);
        } else if text == "-shared" {
            self.shared = true;
        } else if text == "-pthread" {
            self.add_for_linker(text);
            self.link_flags.push(text.into());
            self.compiler_flags.push(argument);
        } else if let Some(name) = long_with_value.filter(|&name| listed(LINKER_VALUES, name)) {
            self.add_with_value(name, after(&format!("{name}=")));
        } else if let Some(name) = ["-l", "-L", "-o", "-x", "-B", "-T", "-z", "-u", "-e", "-MF"]
            .into_iter()
            .find(|name| text.starts_with(name) && !prefixed("-undef -unwindlib -emit- -export-", text))
        {
            self.add_with_value(name, after(name));
        } else if !text.starts_with("-fuse-ld=") {
            if let Some(reason) = why_refused(text) {
                self.refusal.get_or_insert(format!("`{}` {reason}", printable(text)));
            }
            self.link_flags.extend(
                (!prefixed(NOT_FOR_LINK_PREFIXES, text) || text.starts_with("-stdlib")).then(|| argument.clone()),
            );
            self.compiler_flags.push(argument);
        }
        Ok(())
    }
}

/// Why a compiler option cannot be linked, if it cannot. What the others add to a link, the compiler says itself.
fn why_refused(flag: &str) -> Option<&'static str> {
    let sanitizers = flag.strip_prefix("-fsanitize=").unwrap_or_default();
    Some(match flag {
        "-p" | "-pg" => "needs a profiling signal, which a sandbox does not get; use perf",
        "-fsplit-stack" => "needs the linker to change code, which it never does; leave it out",
        _ if sanitizers.split(',').any(|name| listed("address hwaddress thread leak memory", name)) => {
            "needs more address space than a sandbox has; use it in a native build"
        }
        _ if listed(COMPILER_SWITCHES, flag) || prefixed(COMPILER_PREFIXES, flag) => return None,
        _ => "is not an option that Halite knows, and it could change the link; leave it out",
    })
}
