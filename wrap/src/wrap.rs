//! The steps from an interface to a directory of libraries.

use crate::check;
use crate::error::{Error, Result};
use crate::language::{self, Interface};
use crate::native::{self, Original, Package, Parts};
use halite_bind::header::{Header, Request};
use halite_build::{Build, Scratch};
use halite_drop_in::plan::{Action, Function, Plan, Report, Settings};
use halite_linker::{FileMode, check_outputs, printable, write_file};
use std::path::{Path, PathBuf};

/// The name and text of each interface that comes with Halite.
pub const SHIPPED: [(&str, &str); 5] = [
    ("bzip2", include_str!("../interfaces/bzip2.wrap")),
    ("expat", include_str!("../interfaces/expat.wrap")),
    ("xz", include_str!("../interfaces/xz.wrap")),
    ("zlib", include_str!("../interfaces/zlib.wrap")),
    ("zstd", include_str!("../interfaces/zstd.wrap")),
];

/// Describes a drop-in library.
#[derive(Debug, Default)]
pub struct Wrap {
    /// What messages call the interface.
    pub name: String,
    /// The interface.
    pub text: String,
    /// Where to look for headers, before the system's directories.
    pub includes: Vec<PathBuf>,
    /// Where to look for libraries, before the system's directories.
    pub directories: Vec<PathBuf>,
    /// Source files, objects and libraries to sandbox instead of the library itself.
    pub files: Vec<PathBuf>,
    /// How its sandboxes are set up.
    pub settings: Settings,
}

impl Wrap {
    /// Writes the libraries and the pkg-config file into `directory`, and returns what the user should know about them.
    /// `engine` is the static library of the crate `halite-drop-in`.
    pub fn write(&self, directory: &Path, engine: &[u8]) -> Result<Vec<String>> {
        let interface = language::parse(&self.text).map_err(|problems| Error::of_problems(&self.name, problems))?;
        let library = link_name(&interface.libraries[0]);
        let package = Package::find(interface.package.clone().unwrap_or_else(|| format!("lib{library}")));
        let includes = self.includes.iter().map(|directory| format!("-I{}", directory.display()));
        let flags = Vec::from_iter(
            includes.chain(interface.flags.clone()).chain(package.flags.split_whitespace().map(Into::into)),
        );
        let mut header = Request { headers: interface.headers.clone(), flags: flags.clone() }.read()?;

        let original = self.original(library, &mut header)?;
        let plan = check::plan(&interface, &header).map_err(|problems| Error::of_problems(&self.name, problems))?;
        let plan = Plan { name: original.soname.clone(), settings: self.settings, ..plan };
        let (module, mut notes) =
            self.module(&interface, &flags, &header, &plan).map_err(|error| advise(error, &interface, &original))?;
        notes.extend(limits(&original, &plan));
        let [shared, archive] = native::link(Parts { original: &original, plan, module: &module, engine })?;

        let link = format!("lib{library}.so");
        let files = [
            (original.soname.clone(), shared, FileMode::Executable),
            (format!("lib{library}.a"), archive, FileMode::Data),
            (format!("pkgconfig/{}.pc", package.name), package.file(library, &original).into_bytes(), FileMode::Data),
        ];
        let unwritable = |cause| Error::System(format!("cannot write into {directory:?}: {cause}"));
        let paths = files.each_ref().map(|(name, ..)| directory.join(name));
        let originals = self.directories.iter().flat_map(|it| files.iter().map(|(name, ..)| it.join(name)));
        check_outputs(&paths.each_ref().map(PathBuf::as_path), originals.chain(self.files.clone()))?;
        std::fs::create_dir_all(directory.join("pkgconfig")).map_err(unwritable)?;
        paths.iter().zip(&files).try_for_each(|(path, (_, content, mode))| write_file(path, content, *mode))?;
        if link != original.soname {
            let _ = std::fs::remove_file(directory.join(&link));
            std::os::unix::fs::symlink(&original.soname, directory.join(link)).map_err(unwritable)?;
        }
        Ok(notes)
    }

    /// Finds the original, and leaves in `header` only the functions that it exports.
    fn original(&self, library: &str, header: &mut Header) -> Result<Original> {
        if !library.chars().all(|each| each.is_ascii_alphanumeric() || "_.+-".contains(each)) {
            return Err(Error::Interface(format!(
                "{}: `library` takes the name that follows -l, not {library:?}",
                self.name
            )));
        }
        header.variables.clear();
        header.functions.retain(|function| !function.is_inline);
        let declared = header.functions.iter().map(|function| function.symbol.clone());
        let original =
            Original::find(library, &self.directories)?.unwrap_or_else(|| Original::unversioned(library, declared));
        header.functions.retain(|function| original.functions.iter().any(|symbol| symbol.name == function.symbol));
        match header.functions.is_empty() {
            true => {
                Err(Error::Interface(format!("{}: the header declares no function of {}", self.name, original.soname)))
            }
            false => Ok(original),
        }
    }

    /// Builds the guest, which has only what the plan may call.
    fn module(
        &self,
        interface: &Interface,
        flags: &[String],
        header: &Header,
        plan: &Plan,
    ) -> Result<(Vec<u8>, Vec<String>)> {
        let (directory, mut build) = (Scratch::new()?, Build::new());
        let called = header
            .functions
            .iter()
            .zip(&plan.functions)
            .filter(|(_, planned)| !matches!(planned.action, Action::Unsupported));
        let called = Header {
            functions: called.map(|(function, _)| function.clone()).collect(),
            records: header.records.clone(),
            ..Header::default()
        };
        write_file(
            &directory.file("guest.c"),
            halite_bind::guest_source(&called, "drop_in").as_bytes(),
            FileMode::Data,
        )?;
        build.library(true).debug(false).opt_level(2).file(directory.file("guest.c")).files(&self.files).export("free");
        if plan.callbacks.iter().any(|callback| callback.is_file) {
            write_file(&directory.file("files.c"), native::FILE_SOURCE.as_bytes(), FileMode::Data)?;
            build.file(directory.file("files.c")).export("__halite_offer_path");
            native::FILE_FUNCTIONS.split_whitespace().for_each(|name| _ = build.link_flag(format!("--wrap={name}")));
        }
        flags.iter().for_each(|flag| _ = build.flag(flag));
        self.directories.iter().for_each(|directory| _ = build.search(directory));
        interface.libraries.iter().skip(usize::from(!self.files.is_empty())).for_each(|library| {
            _ = build.archive(if link_name(library) == library { library.clone() } else { format!(":{library}") })
        });
        Ok(build.link_with_warnings()?)
    }
}

/// What follows `-l` for `library`. An interface may insist on a shared one, as `libNAME.so`.
fn link_name(library: &str) -> &str {
    library.strip_prefix("lib").and_then(|rest| rest.strip_suffix(".so")).unwrap_or(library)
}

/// Says which libraries the original needs, if a link has failed without them.
fn advise(error: Error, interface: &Interface, original: &Original) -> Error {
    let names = original.needed.iter().filter_map(|file| file.strip_prefix("lib")?.split_once(".so"));
    let is_missing = |name: &&str| {
        !matches!(*name, "c" | "m" | "gcc_s") && !interface.libraries.iter().any(|it| link_name(it) == *name)
    };
    let missing = Vec::from_iter(names.map(|(name, _)| name).filter(is_missing));
    match error {
        Error::Build(halite_build::Error::Link(halite_linker::Error::Undefined(symbols))) if !missing.is_empty() => {
            let line = printable(format!("library {} {}", interface.libraries.join(" "), missing.join(" ")));
            let (name, symbol) = (&original.soname, printable(&symbols[0].name));
            Error::Interface(format!("{name} needs other libraries, for `{symbol}`; write `{line}`"))
        }
        _ => error,
    }
}

/// Where the drop-in library does less than the original.
fn limits(original: &Original, plan: &Plan) -> Vec<String> {
    /// A library in C++ exports hundreds of symbols that its C header does not mention.
    const MAX_UNDECLARED: usize = 12;
    let planned =
        |test: fn(&Function) -> bool| Vec::from_iter(plan.functions.iter().filter(|it| test(it)).map(|it| &it.name));
    let exported = original.functions.iter().filter(|symbol| symbol.is_default).map(|symbol| &symbol.name);
    let undeclared = exported.filter(|&name| !plan.functions.iter().any(|function| function.name == *name));
    let lists = [
        (
            "these functions fail when they are called",
            planned(|it| matches!(it.action, Action::Unsupported)),
            usize::MAX,
        ),
        ("these are not in the header, and end the program when they are called", undeclared.collect(), MAX_UNDECLARED),
        (
            "these have no `error`, and end the program if their sandbox fails",
            planned(|it| matches!(it.action, Action::Call) && it.error == Report::Never),
            usize::MAX,
        ),
        ("these variables are left out", original.variables.iter().collect(), MAX_UNDECLARED),
    ];
    let notes = lists.into_iter().filter(|(_, names, _)| !names.is_empty()).map(|(what, mut names, most)| {
        names.sort_unstable();
        let more = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
        format!("{what}: {}{more}", Vec::from_iter(names.into_iter().take(most).cloned()).join(" "))
    });
    notes.collect()
}
