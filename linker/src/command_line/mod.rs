//! The command line of `halite link`, which is also what `-Wl,` passes: GNU ld's, and Halite's own.

mod lists;

pub use lists::{expand_response_files, read_symbol_list};

use crate::error::{Error, Result, printable, printable_path};
use crate::input::carried::is_shared_library_name;
use crate::options::{Collect, Definition, Input, Options, Source, Strip};
use crate::output::{FileMode, write_file};
use lists::read_string;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Switches that cannot change what a static module does: they concern dynamic linking,
/// diagnostics, search order that makes no difference here, or a way to be smaller or faster.
const IGNORED_SWITCHES: &str = "( ) start-group end-group Bstatic Bdynamic static dn dy non_shared call_shared \
    as-needed no-as-needed Bsymbolic Bsymbolic-functions Bno-symbolic E export-dynamic no-export-dynamic pie no-pie \
    pic-executable no-dynamic-linker eh-frame-hdr no-eh-frame-hdr enable-new-dtags disable-new-dtags \
    allow-shlib-undefined no-allow-shlib-undefined copy-dt-needed-entries no-copy-dt-needed-entries \
    no-undefined-version undefined-version default-symver fatal-warnings no-fatal-warnings warn-common warn-once \
    no-warn-mismatch warn-execstack no-warn-execstack no-warn-rwx-segments no-warn-search-mismatch demangle \
    no-demangle relax no-relax no-keep-memory reduce-memory-overheads x X discard-all discard-locals discard-none \
    g gdb-index no-threads no-color-diagnostics no-print-gc-sections verbose cref warn-shared-textrel warn-backrefs \
    no-rosegment";
/// The same, with an optional `=VALUE`.
const IGNORED_WITH_OPTIONAL_VALUE: &str =
    "build-id sort-common color-diagnostics threads icf compress-debug-sections pack-dyn-relocs";
/// The same, with a value.
const IGNORED_WITH_VALUE: &str = "rpath rpath-link soname h dynamic-linker hash-style plugin plugin-opt O \
    dynamic-list export-dynamic-symbol exclude-libs thread-count retain-symbols-file package-metadata";
/// The `-z` keywords of that kind. No stack is ever executable in a sandbox.
const IGNORED_KEYWORDS: &str = "relro norelro now lazy noexecstack execstack text notext origin nodelete nodlopen \
    separate-code noseparate-code combreloc nocombreloc nocopyreloc pack-relative-relocs nopack-relative-relocs \
    ibt ibtplt shstk cet-report max-page-size common-page-size nostart-stop-gc stack-size";
/// Options with a value that mean something.
const WITH_VALUE: &str = "o output l L library-path e entry u undefined require-defined wrap defsym z m sysroot \
    target export export-list import import-list version-script dependency-file Map";

fn listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

/// A parsed link command.
#[derive(Debug, Clone, Default)]
pub struct CommandLine<'data> {
    /// In order.
    pub inputs: Vec<Input<'data>>,
    /// How to link them.
    pub options: Options,
    /// Where the module goes.
    pub output: Option<PathBuf>,
    /// Where a Make rule that lists the files read goes.
    pub dependency_file: Option<PathBuf>,
    /// Where a list of the module's sections and their inputs goes.
    pub map_file: Option<PathBuf>,
    /// The lists of symbols and version scripts that were read.
    pub text_files: Vec<PathBuf>,
    /// The version was asked for. With no input, that is all.
    pub wants_version: bool,
    whole_archive: bool,
    saved_states: Vec<bool>,
}

impl<'data> CommandLine<'data> {
    /// What `--version` prints. Build systems choose their flags by the words "GNU ld".
    pub const VERSION: &'static str = concat!("Halite ", env!("CARGO_PKG_VERSION"), " (compatible with GNU ld)");

    /// Adds an input at this point, subject to a preceding `--whole-archive`.
    pub fn add_input(&mut self, source: Source<'data>) {
        self.inputs.push(Input { source, whole_archive: self.whole_archive });
    }

    /// Adds arguments. An option that is not known is an error.
    pub fn add_arguments(&mut self, arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
        let mut arguments = expand_response_files(arguments)?.into_iter();
        while let Some(argument) = arguments.next() {
            match argument.as_bytes() {
                [b'-', ..] => self.add_option(&argument, &mut arguments)?,
                _ => self.add_input(Source::File(argument.into())),
            }
        }
        Ok(())
    }

    fn add_option(&mut self, argument: &OsStr, rest: &mut impl Iterator<Item = OsString>) -> Result<()> {
        let whole = argument.as_bytes();
        let long = whole.strip_prefix(b"--");
        let mut halves = long.unwrap_or(&whole[1..]).splitn(2, |&byte| byte == b'=');
        let name = str::from_utf8(halves.next().unwrap_or_default()).unwrap_or_default();
        let value = halves.next().map(|value| OsStr::from_bytes(value).to_owned());
        if listed(IGNORED_WITH_OPTIONAL_VALUE, name) || (value.is_none() && self.set_switch(name)) {
            return Ok(());
        }
        if listed(WITH_VALUE, name) || listed(IGNORED_WITH_VALUE, name) {
            let missing = || Error::Usage(format!("{} needs a value", printable(whole)));
            return self.set_value(name, value.or_else(|| rest.next()).ok_or_else(missing)?);
        }
        match whole {
            [b'-', letter @ (b'l' | b'L' | b'z' | b'O' | b'm' | b'u'), value @ ..] => {
                self.set_value(char::from(*letter).encode_utf8(&mut [0]), OsStr::from_bytes(value).to_owned())
            }
            _ => Err(unsupported(&printable(whole), name)),
        }
    }

    /// Returns whether the switch is known.
    fn set_switch(&mut self, name: &str) -> bool {
        let options = &mut self.options;
        match name {
            "library" | "shared" | "Bshareable" => options.library = true,
            "import-undefined" => options.import_undefined = true,
            "no-undefined" => options.import_undefined = false,
            "pthread" => options.threads = true,
            "nostdlib" => (options.start_files, options.default_libraries) = (false, false),
            "nostartfiles" => options.start_files = false,
            "nodefaultlibs" => options.default_libraries = false,
            "gc-sections" => options.collect = Collect::Everything,
            "no-gc-sections" => options.collect = Collect::Nothing,
            "allow-multiple-definition" => options.allow_multiple_definitions = true,
            "s" | "strip-all" => options.strip = Strip::All,
            "S" | "strip-debug" => options.strip = options.strip.max(Strip::Debug),
            "whole-archive" => self.whole_archive = true,
            "no-whole-archive" => self.whole_archive = false,
            "push-state" => self.saved_states.push(self.whole_archive),
            "pop-state" => self.whole_archive = self.saved_states.pop().unwrap_or_default(),
            "v" | "V" | "version" => self.wants_version = true,
            _ => return listed(IGNORED_SWITCHES, name),
        }
        true
    }

    fn set_value(&mut self, name: &str, value: OsString) -> Result<()> {
        let options = &mut self.options;
        let text = value.to_string_lossy().into_owned();
        let names = || text.split(',').map(str::to_owned);
        if matches!(name, "import-list" | "export-list" | "version-script") {
            self.text_files.push(PathBuf::from(&value));
        }
        match name {
            "o" | "output" => self.output = Some(value.into()),
            "dependency-file" => self.dependency_file = Some(value.into()),
            "Map" => self.map_file = Some(value.into()),
            "l" => self.add_input(Source::Library(value)),
            "L" | "library-path" => options.search_directories.push(value.into()),
            "target" => options.target = text.parse().map_err(|error| Error::Usage(format!("{error}")))?,
            "sysroot" => options.sysroot = value.into(),
            "e" | "entry" => options.entry = Some(text),
            "u" | "undefined" => options.keep.push(text),
            "require-defined" => options.required.push(text),
            "wrap" => options.wrap.push(text),
            "defsym" => options.definitions.push(parse_definition(&text)?),
            "export" => options.exports.extend(names()),
            "import" => options.imports.extend(names()),
            "import-list" => options.imports.extend(read_symbol_list(value.as_ref())?),
            "export-list" => options.exports.extend(read_export_list(value.as_ref())?),
            "version-script" => {
                let added = options.version_script.add(&read_string(value.as_ref())?);
                added.map_err(|problem| Error::input(&printable(&text), problem))?;
            }
            "z" => match text.split('=').next().unwrap_or_default() {
                "defs" => options.import_undefined = false,
                "undefs" => options.import_undefined = options.library,
                "muldefs" => options.allow_multiple_definitions = true,
                keyword if listed(IGNORED_KEYWORDS, keyword) => {}
                _ => return Err(unsupported(&format!("-z {}", printable(&text)), "z")),
            },
            "m" if text != options.descriptor().emulation => {
                return Err(unsupported(&format!("-m {}", printable(&text)), "m"));
            }
            _ => {}
        }
        Ok(())
    }

    /// Links, and writes the module to `output` and the other files where they were asked for.
    pub fn link_to(&self, output: &Path) -> Result<()> {
        if self.inputs.is_empty() {
            return Err(Error::Usage("there is nothing to link; name an object or an archive".to_owned()));
        }
        let mut options = self.options.clone();
        // A Rust `cdylib` has such a name too, but is made to be loaded, and would carry all of `std`.
        let is_rust =
            |input: &Input| matches!(&input.source, Source::File(path) if path.extension() == Some("rlib".as_ref()));
        options.linkable |= options.library && is_shared_library_name(output) && !self.inputs.iter().any(is_rust);
        let linked = crate::link::link_with_details(&self.inputs, &options, self.map_file.is_some())?;
        if let Ok(existing) = output.canonicalize()
            && linked.files.iter().any(|path| path.canonicalize().is_ok_and(|path| path == existing))
        {
            return Err(Error::Usage(format!("{} is an input; choose another output", printable_path(output))));
        }
        if let (Some(path), Some(map)) = (&self.map_file, &linked.map) {
            write_file(path, map.as_bytes(), FileMode::Data)?;
        }
        if let Some(path) = &self.dependency_file {
            write_file(path, &make_rule(output, &linked.files), FileMode::Data)?;
        }
        write_file(output, &linked.module, FileMode::Executable)
    }
}

fn unsupported(option: &str, name: &str) -> Error {
    let remedy = match name {
        _ if name.starts_with('T') || name == "script" => "a module's layout is fixed",
        "r" | "relocatable" => "combine ordinary objects with the system's `ld -r`",
        _ => "`halite link --help` lists those that are",
    };
    Error::Usage(format!("the linker option `{option}` is not supported; {remedy}"))
}

fn read_export_list(path: &Path) -> Result<Vec<String>> {
    let names = read_symbol_list(path)?;
    if names.is_empty() {
        return Err(Error::input(&printable_path(path), "the export list is empty; write one name on each line"));
    }
    Ok(names)
}

fn parse_definition(text: &str) -> Result<Definition> {
    let number = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let is_symbol = |text: &str| {
        text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c))
    };
    let compact = text.replace(' ', "");
    let parsed = compact.split_once('=').and_then(|(name, value)| {
        let (base, offset) = match (value.split_once('+'), value.split_once('-')) {
            (Some((base, offset)), _) => (base, number(offset)?),
            (_, Some((base, offset))) => (base, number(offset)?.wrapping_neg()),
            _ => (value, 0),
        };
        let (base, start) = match base {
            _ if is_symbol(base) => (Some(base.to_owned()), 0),
            "" if !value.is_empty() => (None, 0),
            _ => (None, number(base)?),
        };
        is_symbol(name).then(|| Definition { name: name.to_owned(), base, offset: start.wrapping_add(offset) })
    });
    parsed.ok_or_else(|| {
        Error::Usage(format!("--defsym {}: write NAME=NUMBER, NAME=SYMBOL or NAME=SYMBOL+NUMBER", printable(text)))
    })
}

fn make_rule(output: &Path, inputs: &[PathBuf]) -> Vec<u8> {
    let escaped = |path: &Path| -> Vec<u8> {
        let escape = |byte| match byte {
            b' ' | b'#' => Some(b'\\'),
            b'$' => Some(b'$'),
            _ => None,
        };
        path.as_os_str().as_bytes().iter().flat_map(|&byte| escape(byte).into_iter().chain([byte])).collect()
    };
    let inputs: Vec<_> = inputs.iter().map(|path| escaped(path)).collect();
    [&escaped(output), &b": "[..], &inputs.join(&b" \\\n  "[..]), b"\n"].concat()
}
