//! A verified module: its code, and what the API needs to know to start and call it.

use super::cage::Origin;
use super::initial_data::InitialData;
use super::interface::Interface;
use super::reading::{self, Version};
use super::spread;
use crate::core::code::{Code, Form};
use crate::core::os::{Fd, threads};
use crate::core::sandbox::Preference;
#[cfg(feature = "diagnostics")]
use crate::diagnostics::{Explainer, Source};
use crate::error::{Error, Result};
use halite_verifier::Target;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

/// A program or library that the verifier has accepted. Clones share everything.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub code: Arc<Code>,
    /// What its file was like before loading, if its constants are mapped from there.
    mapped_version: Option<Version>,
    pub initial_data: InitialData,
    pub tls: Tls,
    pub entry: Option<u32>,
    /// Where its signal handlers are entered, if not at their own addresses.
    pub handler_entry: Option<u32>,
    /// The program headers' address and number.
    pub program_headers: (u32, u16),
    exports: Option<BTreeMap<Box<str>, u32>>,
    imports: Vec<Box<str>>,
    pub interface: Interface,
    pub origin: Origin,
    #[cfg(feature = "diagnostics")]
    pub explainer: Arc<Explainer>,
}

/// The template of a thread's local storage.
#[derive(Default)]
pub(crate) struct Tls {
    pub bytes: Vec<u8>,
    pub size: u64,
    pub align: u64,
}

/// Where diagnostics find the module's symbols and debug data.
#[cfg_attr(not(feature = "diagnostics"), expect(dead_code))]
enum Rest<'a> {
    Memory(Arc<Vec<u8>>),
    File(File, &'a Path),
}

impl Module {
    /// Verifies the module in `bytes`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new_with(bytes.into(), Preference::default())
    }

    /// Reads and verifies a module file. A later change to the file can only spoil backtraces.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), Preference::default())
    }

    pub(super) fn new_with(bytes: Vec<u8>, preference: Preference) -> Result<Self> {
        let bytes = Arc::new(bytes);
        let module = halite_verifier::Module::parse(&bytes)?;
        let mut spare = reading::scratch(module.text.len()).or(Err(Error::Limit("host memory")))?;
        Self::load(&module, &mut spare, Rest::Memory(bytes.clone()), None, preference)
    }

    pub(super) fn open_with(path: &Path, preference: Preference) -> Result<Self> {
        threads::uncancellable(|| Self::read(File::open(path).map_err(unreadable(path))?, path, preference))
    }

    pub(super) fn map_with(file: File, path: &Path, preference: Preference) -> Result<Self> {
        threads::uncancellable(move || {
            let version = reading::version(&file);
            let Some(buffer) = reading::all_but_large_constants(&file).map_err(unreadable(path))? else {
                return Self::read(file, path, preference);
            };
            let module = halite_verifier::Module::parse(&buffer)?;
            let mapped = (OwnedFd::from(file.try_clone().map_err(unreadable(path))?).into(), version);
            let mut spare = reading::scratch(module.text.len()).or(Err(Error::Limit("host memory")))?;
            Self::load(&module, &mut spare, Rest::File(file, path), Some(mapped), preference)
        })
    }

    fn read(file: File, path: &Path, preference: Preference) -> Result<Self> {
        match file.metadata().map_err(unreadable(path))? {
            metadata if metadata.is_file() => {
                let (mut buffer, filled) = reading::loadable_part(&file, metadata.len()).map_err(unreadable(path))?;
                let (bytes, spare) = buffer.split_at_mut(filled);
                Self::load(&halite_verifier::Module::parse(bytes)?, spare, Rest::File(file, path), None, preference)
            }
            _ => Self::new_with(reading::stream(&file).map_err(unreadable(path))?, preference),
        }
    }

    /// Verifies a private copy of a `module`. There is `spare` room for a copy of its text. If its constants are to be
    /// `mapped` from a file, the copy lacks them.
    fn load(
        module: &halite_verifier::Module,
        spare: &mut [u8],
        rest: Rest,
        mapped: Option<(Fd, Version)>,
        preference: Preference,
    ) -> Result<Self> {
        let (file, mapped_version) = mapped.unzip();
        #[cfg(feature = "diagnostics")]
        let source = match rest {
            Rest::Memory(bytes) => Source::memory(bytes),
            Rest::File(file, path) => Source::file(file, path),
        };
        #[cfg(not(feature = "diagnostics"))]
        drop(rest);
        let form = Form::for_one_thread(module.target, preference.return_by_jump, preference.zero_base);
        let tls = module.tls.map(|tls| Tls { bytes: tls.bytes.into(), size: tls.size.into(), align: tls.align.into() });
        Ok(Self(Arc::new(Loaded {
            code: Code::new(module, file, form, spread::for_text(module.text), &mut spare[..module.text.len()])?.into(),
            mapped_version,
            initial_data: InitialData::of(module),
            tls: tls.unwrap_or(Tls { align: 1, ..Tls::default() }),
            entry: module.entry,
            handler_entry: module.handler_entry,
            program_headers: (module.program_headers, module.program_header_count),
            exports: module
                .exports
                .as_ref()
                .map(|all| all.iter().map(|each| (each.name.into(), each.address)).collect()),
            imports: module.imports.iter().map(|&name| name.into()).collect(),
            interface: Interface::parse(module.interface),
            origin: Origin::of_new_module(),
            #[cfg(feature = "diagnostics")]
            explainer: Arc::new(Explainer::new(source, module.target)),
        })))
    }

    /// Whether [`Module::map_for`] left the constants in a file that has been written to since. What its guests have
    /// computed may then be wrong.
    pub fn has_changed(&self) -> bool {
        self.0.code.file.as_ref().map(reading::version) != self.0.mapped_version
    }

    /// The target that it was built for.
    pub fn target(&self) -> Target {
        self.0.code.target
    }

    /// Whether it is a library. Otherwise it is a program, for [`crate::run`].
    pub fn is_library(&self) -> bool {
        self.0.exports.is_some()
    }

    /// The names of its exports, in sorted order.
    pub fn exports(&self) -> impl Iterator<Item = &str> {
        self.0.exports.iter().flatten().map(|(name, _)| &**name)
    }

    /// The names of the functions that the host must define.
    pub fn imports(&self) -> impl Iterator<Item = &str> {
        self.0.imports.iter().map(|name| &**name)
    }

    /// The offset of the export `name`, for [`crate::Guest::call_raw`].
    pub fn export(&self, name: &str) -> Result<u64> {
        let exports = self.0.exports.as_ref().ok_or(Error::NotALibrary)?;
        let address = exports.get(name).map(|&address| address.into());
        address.ok_or_else(|| Error::MissingExport(name.into()))
    }
}

/// A module equals its clones, and no other.
impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Module({} bytes of code)", self.0.code.text_size())
    }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Read(io::Error::new(cause.kind(), format!("{path:?}: {cause}")))
}
