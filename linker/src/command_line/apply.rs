//! What each option that is honoured does to a [`CommandLine`].

use crate::command_line::CommandLine;
use crate::command_line::lists::{read_string, read_symbol_list};
use crate::command_line::values::{parse_build_id, parse_definition, parse_number, read_export_list};
use crate::error::{Error, Result, printable};
use crate::options::{Charsets, Collect, Source, Strip, Symbolic};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The `-z` keywords that cannot change what a module does.
const IDLE_KEYWORDS: &str = "now lazy text notext textoff origin nodelete nodlopen nodump nodefaultlib separate-code \
    noseparate-code combreloc nocombreloc nocopyreloc pack-relative-relocs nopack-relative-relocs ibt ibtplt shstk \
    cet-report max-page-size common-page-size nostart-stop-gc mark-plt nomark-plt dynamic-undefined-weak \
    x86-64-baseline x86-64-v2 x86-64-v3";

/// The error for an option, as it was `written`, whose name in the table is `name`.
pub fn unsupported(written: &str, name: &str) -> Error {
    let remedy = match name {
        _ if name.starts_with('T') => "a module's layout is fixed",
        "script" | "default-script" | "section-start" | "image-base" | "nmagic" | "omagic" => {
            "a module's layout is fixed"
        }
        "relocatable" => "combine ordinary objects with the system's `ld -r`",
        "init" | "fini" => "mark the function as a constructor or destructor",
        "icf" => "functions keep their own addresses, so use --icf=safe",
        "unresolved-symbols" | "warn-unresolved-symbols" => "declare such symbols weak, or use --import-undefined",
        _ => "`halite link --help` lists those that are",
    };
    Error::Usage(format!("the linker option `{written}` is not supported; {remedy}"))
}

impl CommandLine<'_> {
    /// Applies an option that has no value.
    pub(super) fn set_switch(&mut self, name: &str) -> Result<()> {
        let (options, state) = (&mut self.options, &mut self.state);
        match name {
            "library" | "shared" => options.library = true,
            "import-undefined" => options.import_undefined = true,
            "no-undefined" => options.import_undefined = false,
            "export-dynamic" | "no-export-dynamic" => options.export_dynamic = name == "export-dynamic",
            "pthread" => options.threads = true,
            "nostdlib" => (options.start_files, options.default_libraries) = (false, false),
            "nostartfiles" => options.start_files = false,
            "nodefaultlibs" => options.default_libraries = false,
            "gc-sections" => options.collect = Collect::Everything,
            "no-gc-sections" => options.collect = Collect::Nothing,
            "original-addresses" => options.original_addresses = true,
            "instrument" => options.instrument = true,
            "allow-multiple-definition" => options.allow_multiple_definitions = true,
            "strip-all" => options.strip = Strip::All,
            "strip-debug" => options.strip = options.strip.max(Strip::Debug),
            "discard-all" => options.discard_locals = true,
            "whole-archive" | "no-whole-archive" => state.whole_archive = name == "whole-archive",
            "as-needed" | "no-as-needed" => state.as_needed = name == "as-needed",
            "push-state" => self.saved_states.push(*state),
            "pop-state" => {
                let unmatched = || Error::Usage("--pop-state has no --push-state before it".to_owned());
                *state = self.saved_states.pop().ok_or_else(unmatched)?;
            }
            "start-group" => self.add_input(Source::StartGroup),
            "end-group" => self.add_input(Source::EndGroup),
            "version" => self.wants_version = true,
            "Bsymbolic" => options.binding.symbolic = Symbolic::Everything,
            "dynamic-list-data" => (options.binding.has_dynamic_list, options.binding.lists_variables) = (true, true),
            "Bsymbolic-functions" => options.binding.symbolic = Symbolic::Functions,
            "Bno-symbolic" => options.binding.symbolic = Symbolic::Nothing,
            "dynamic-list-cpp-new" => self.add_dynamic_list("{ _Zn[wa]*; _Zd[la]*; };", name)?,
            "dynamic-list-cpp-typeinfo" => self.add_dynamic_list("{ _ZT[IS]*; };", name)?,
            "fatal-warnings" | "no-fatal-warnings" => options.fatal_warnings = name == "fatal-warnings",
            "no-warn-execstack" => options.executable_stack = Some(false),
            "no-warnings" => (self.is_quiet, options.fatal_warnings) = (true, false),
            "print-map" => self.map_file = Some("-".into()),
            "trace" => self.lists_files = true,
            // These have an optional value.
            _ => self.set_value(name, OsString::new())?,
        }
        Ok(())
    }

    /// Applies an option that has one.
    pub(super) fn set_value(&mut self, name: &str, value: OsString) -> Result<()> {
        let options = &mut self.options;
        let text = value.to_string_lossy().into_owned();
        let names = || text.split(',').map(str::to_owned);
        let in_file = |problem| Error::input(&printable(&text), problem);
        if name.ends_with("-list") || name == "version-script" {
            self.text_files.push(PathBuf::from(&value));
        }
        match name {
            "output" => self.output = Some(value.into()),
            "dependency-file" => self.dependency_file = Some(value.into()),
            "Map" => self.map_file = Some(value.into()),
            "l" | "library" => self.add_input(Source::Library(value)),
            "library-path" => options.search_directories.push(value.into()),
            // With a directory, `-R` means `-rpath`.
            "rpath" | "rpath-link" | "just-symbols" if !Path::new(&value).is_file() => {
                options.dependency_directories.extend(std::env::split_paths(&value));
            }
            "plugin" => options.plugins.push(value.into()),
            "profile" => options.profiles.push(value.into()),
            "charsets" => {
                let earlier = if let Charsets::Only(earlier) = &options.charsets { &earlier[..] } else { &[] };
                options.charsets = Charsets::named(earlier.iter().cloned().chain(names()));
            }
            "target" => options.target = text.parse().map_err(|error| Error::Usage(format!("{error}")))?,
            "sysroot" => options.sysroot = if text.is_empty() { "/".into() } else { value.into() },
            "entry" => options.entry = Some(text),
            "undefined" => options.keep.push(text),
            "require-defined" => options.required.push(text),
            "wrap" => options.wrap.push(text),
            "defsym" => options.definitions.push(parse_definition(&text)?),
            "export" => options.exports.extend(names()),
            "import" => options.imports.extend(names()),
            "import-list" => options.imports.extend(read_symbol_list(value.as_ref())?),
            "export-list" => options.exports.extend(read_export_list(value.as_ref())?),
            "version-script" => options.version_script.add(&read_string(value.as_ref())?).map_err(in_file)?,
            "dynamic-list" => self.add_dynamic_list(&read_string(value.as_ref())?, &text)?,
            "export-dynamic-symbol" => options.binding.replaceable.add_global(&text).map_err(Error::Usage)?,
            "export-dynamic-symbol-list" => {
                options.binding.replaceable.add(&read_string(value.as_ref())?).map_err(in_file)?
            }
            "exclude-libs" => options.excluded_archives.extend(text.split([',', ':']).map(str::to_owned)),
            "build-id" => options.build_id = parse_build_id(&text)?,
            "package-metadata" => options.package_metadata = Some(text).filter(|text| !text.is_empty()),
            "z" => self.set_keyword(&text)?,
            "format" if text == "binary" => self.state.is_binary = true,
            "format" if text == "default" || text == options.descriptor().format => self.state.is_binary = false,
            // These values ask for what happens anyway.
            "m" if text == options.descriptor().emulation => {}
            "oformat" if text == options.descriptor().format => {}
            "icf" if text == "none" || text == "safe" => {}
            "unresolved-symbols" if text == "report-all" || text == "ignore-in-shared-libs" => {}
            _ if name.len() == 1 => return Err(unsupported(&format!("-{name} {}", printable(&text)), name)),
            _ => return Err(unsupported(&format!("--{name}={}", printable(&text)), name)),
        }
        Ok(())
    }

    fn set_keyword(&mut self, text: &str) -> Result<()> {
        let options = &mut self.options;
        match text.split_once('=').unwrap_or((text, "")) {
            ("defs", _) => options.import_undefined = false,
            ("undefs", _) => options.import_undefined = options.library,
            ("muldefs", _) => options.allow_multiple_definitions = true,
            ("relro" | "norelro", _) => options.relro = Some(text == "relro"),
            ("execstack" | "noexecstack", _) => options.executable_stack = Some(text == "execstack"),
            ("stack-size", size) if let Some(size) = parse_number(size) => options.stack_size = size,
            (keyword, _) if IDLE_KEYWORDS.split(' ').any(|idle| idle == keyword) => {}
            _ => return Err(unsupported(&format!("-z {}", printable(text)), "z")),
        }
        Ok(())
    }

    fn add_dynamic_list(&mut self, list: &str, origin: &str) -> Result<()> {
        self.options.binding.has_dynamic_list = true;
        self.options.binding.replaceable.add(list).map_err(|problem| Error::input(&printable(origin), problem))
    }
}
