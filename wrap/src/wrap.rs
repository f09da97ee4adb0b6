//! The steps from an interface to a directory of libraries.

use crate::check;
use crate::error::{Error, Result};
use crate::language::{self, Interface};
use crate::native::{self, Original, Package, Parts};
use halite_bind::header::{Header, Request};
use halite_build::{Build, Scratch};
use halite_drop_in::plan::{Action, Plan};
use halite_linker::{FileMode, check_outputs, write_file};
use std::path::{Path, PathBuf};
use std::time::Duration;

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
    /// The limit on each instance's memory, in bytes.
    pub max_memory: Option<u64>,
    /// The limit on the time of each call.
    pub timeout: Option<Duration>,
}

impl Wrap {
    /// Writes the libraries and the pkg-config file into `directory`, and returns what the user should know about them.
    /// `engine` is the static library of the crate `halite-drop-in`.
    pub fn write(&self, directory: &Path, engine: &[u8]) -> Result<Vec<String>> {
        let interface = language::parse(&self.text).map_err(|problems| Error::of_problems(&self.name, problems))?;
        let library = &interface.libraries[0];
        let package = Package::find(interface.package.clone().unwrap_or_else(|| format!("lib{library}")));
        let includes = self.includes.iter().map(|directory| format!("-I{}", directory.display()));
        let flags = Vec::from_iter(
            includes.chain(interface.flags.clone()).chain(package.flags.split_whitespace().map(Into::into)),
        );
        let mut header = Request { headers: interface.headers.clone(), flags: flags.clone() }.read()?;

        let original = self.original(library, &mut header)?;
        let plan = check::plan(&interface, &header).map_err(|problems| Error::of_problems(&self.name, problems))?;
        let plan = Plan { name: original.soname.clone(), max_memory: self.max_memory, timeout: self.timeout, ..plan };
        let (module, mut notes) = self.module(&interface, &flags, &header, &plan)?;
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
            build.file(directory.file("files.c"));
            native::FILE_FUNCTIONS.split(' ').for_each(|name| _ = build.link_flag(format!("--wrap={name}")));
        }
        flags.iter().for_each(|flag| _ = build.flag(flag));
        self.directories.iter().for_each(|directory| _ = build.search(directory));
        interface
            .libraries
            .iter()
            .skip(usize::from(!self.files.is_empty()))
            .for_each(|library| _ = build.archive(library));
        Ok(build.link_with_warnings()?)
    }
}

/// What the original has that the drop-in library does not.
fn limits(original: &Original, plan: &Plan) -> Vec<String> {
    let is_served =
        |name: &&str| plan.functions.iter().any(|it| it.name == *name && !matches!(it.action, Action::Unsupported));
    let names = original.functions.iter().filter(|symbol| symbol.is_default).map(|symbol| symbol.name.as_str());
    let mut unsupported = Vec::from_iter(names.filter(|name| !is_served(name)));
    unsupported.sort_unstable();
    let lists = [
        ("these functions fail when they are called", unsupported.join(" ")),
        ("these variables are left out", original.variables.join(" ")),
    ];
    lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(what, list)| format!("{what}: {list}")).collect()
}
