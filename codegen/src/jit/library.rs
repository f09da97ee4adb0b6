//! The module that a JIT's sandbox starts from.

use crate::{ObjectBuilder, ObjectModule, Result};
use halite_linker::{Charsets, Options};
use halite_runtime::{Argument, Guest, Module, Ptr};
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

/// Of the C library's names that start with an underscore, these are the starts of those that its headers use.
const PUBLIC_PREFIXES: &str = "_exit _Exit _setjmp _longjmp __sigsetjmp __errno_location __ctype_ __assert_fail __isoc \
    __cxa_atexit __fpclassify __isnan __isinf __finite __signbit __uflow __overflow __xpg_ __sched_cpu";
/// The compiler's routines for the 128-bit division that Cranelift does not have.
const DIVISIONS: [&str; 4] = ["__divti3", "__udivti3", "__modti3", "__umodti3"];

/// A library module whose functions and variables a JIT's code can import. Clones share everything.
#[derive(Clone, Debug)]
pub struct Library {
    pub(super) module: Module,
    variables: Arc<FxHashMap<String, u64>>,
    /// Whether it is the C library alone, whose output is not to wait in a buffer.
    is_plain_c: bool,
}

impl Library {
    /// The library module in `bytes`, with its exports and the global variables in its symbol table.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.into();
        let file = object::File::parse(&*bytes).ok();
        let variables = (file.iter().flat_map(|file| file.symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_global() && !symbol.is_undefined())
            .filter_map(|symbol| Some((symbol.name().ok()?.to_owned(), symbol.address())))
            .collect();
        Ok(Self { variables: Arc::new(variables), ..Module::new(bytes)?.into() })
    }

    /// The public names of the system's static C library and its mathematics. It is linked once in each process.
    pub fn c() -> Result<Self> {
        static LINKED: OnceLock<Library> = OnceLock::new();
        once(&LINKED, || Self::c_with_only(c_names()))
    }

    /// Those functions and variables of the C library that have these `names`. That is quicker to link than all.
    pub fn c_with_only(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let line = |name: &str| format!("function {name}\n");
        let interface = names.into_iter().map(|name| line(name.as_ref())).chain(["setvbuf", "stdout"].map(line));
        let charsets = Charsets::Only(Vec::new());
        let options =
            Options { library: true, threads: true, interface: interface.collect(), charsets, ..Options::default() };
        let nothing = ObjectModule::new(ObjectBuilder::for_host("jit")?).finish().emit()?;
        let linked = halite_linker::link_unverified(&[halite_linker::Input::memory("jit", &nothing)], &options)?;
        Ok(Self { is_plain_c: true, ..Self::new(linked)? })
    }

    /// A module with nothing in it.
    pub(super) fn empty() -> Result<Self> {
        static LINKED: OnceLock<Library> = OnceLock::new();
        once(&LINKED, || Ok(ObjectModule::new(ObjectBuilder::for_host("jit")?).load()?.module().clone().into()))
    }

    /// The module.
    pub fn module(&self) -> &Module {
        &self.module
    }

    pub(super) fn variable(&self, name: &str) -> Option<u64> {
        self.variables.get(name).copied()
    }

    /// Gets a new instance ready. A sandbox has no `exit` at which the C library would flush its output.
    pub(super) fn prepare(&self, guest: &mut Guest) -> halite_runtime::Result<()> {
        const UNBUFFERED: u64 = 2;
        if let Some(stdout) = self.variable("stdout").filter(|_| self.is_plain_c) {
            let stream = guest.read(Ptr::<u64>::new(stdout))?;
            guest.call_raw(self.module.export("setvbuf")?, [stream, 0, UNBUFFERED, 0].map(Argument::Integer))?;
        }
        Ok(())
    }
}

/// A library that offers its exports, and no variables.
impl From<Module> for Library {
    fn from(module: Module) -> Self {
        Self { module, variables: Arc::default(), is_plain_c: false }
    }
}

/// A clone of what `make` has made for `cell`. A failure is not remembered.
pub(super) fn once<T: Clone>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    match cell.get() {
        Some(made) => Ok(made.clone()),
        None => make().map(|made| cell.get_or_init(|| made).clone()),
    }
}

/// The public names in the indexes of the C library's archives. If there are none, the link says what to install.
fn c_names() -> BTreeSet<String> {
    // glibc's `libm.a` is a script that names `libm-VERSION.a`.
    let is_wanted =
        |name: &str| matches!(name, "libc.a" | "libm.a") || (name.starts_with("libm-") && name.ends_with(".a"));
    let directories = halite_linker::system_directories(&Options::default());
    let entries = directories.iter().find(|path| path.join("libc.a").exists()).and_then(|path| path.read_dir().ok());
    let archives =
        entries.into_iter().flatten().flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_wanted));
    let mut names = BTreeSet::from(DIVISIONS.map(str::to_owned));
    for bytes in archives.filter_map(|entry| std::fs::read(entry.path()).ok()) {
        let index = ArchiveFile::parse(&*bytes).and_then(|archive| archive.symbols()).ok().flatten();
        let all = index.into_iter().flatten().filter_map(|symbol| str::from_utf8(symbol.ok()?.name()).ok());
        let is_public = |name: &&str| {
            let is_checking = name.ends_with("_chk") || name.ends_with("_chk_fail");
            !name.starts_with('_') || is_checking || PUBLIC_PREFIXES.split(' ').any(|it| name.starts_with(it))
        };
        names.extend(all.filter(is_public).map(str::to_owned));
    }
    names
}
