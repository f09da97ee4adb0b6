//! Works out what each loaded file sees of the others, and converts them all.

use super::convert::{Identity, Role, convert};
use super::debug::DebugData;
use super::file::LinkedFile;
use super::load::{Loaded, Loader};
use super::names::{Common, Names, Offers, is_offered};
use super::order;
use crate::error::{Error, Result, printable, printable_path};
use crate::input::search::SearchPath;
use crate::libc;
use halite_rewriter::parallel;
use indexmap::IndexSet;
use object::elf;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A linked file as an ordinary object.
#[derive(Default)]
pub struct Converted {
    /// What messages call it.
    pub name: String,
    /// The same for every copy of the library.
    pub identity: u64,
    pub role: Role,
    /// Empty if one of the system's archives stands for the file.
    pub object: Vec<u8>,
    /// If the user named it, its own index and those of all that it needs, each before those that it uses.
    pub closure: Vec<usize>,
    /// Its place in the order of constructors.
    pub start_order: usize,
    /// For a plugin, the names that nothing it sees defines, each with another plugin's name for its definition.
    pub unbound: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// If it is one of the system's and was named as a plugin, the names that `dlsym` is to find.
    pub wanted: Vec<Vec<u8>>,
    pub warning: Option<String>,
}

/// Plugins are numbered from `first_number`. They see the `exported` symbols of the program's objects first.
pub fn convert_all(
    loader: &Loader,
    first_number: usize,
    exported: &[&[u8]],
    search: &SearchPath,
) -> Result<Vec<Converted>> {
    let loaded = &loader.files;
    let size = loaded.iter().map(|file| file.bytes.len()).sum();
    let parse = |file: usize| {
        LinkedFile::parse(&loaded[file].bytes).map_err(|it| it.of(&printable_path(&loaded[file].paths[0])))
    };
    let files = &parallel::try_map(0..loaded.len(), size, parse)?;
    let offers = &parallel::map(loaded.iter().zip(files).zip(first_number..), size, |((loaded, file), number)| {
        Offers::new(file, &loaded.soname, loaded.is_system, (!loaded.role.starts_with_program()).then_some(number))
    });
    let dependencies = &Vec::from_iter(loaded.iter().map(|file| &file.dependencies[..]));
    let binder = Binder {
        loader,
        files,
        offers,
        common: &common(loader, files, offers),
        objects: &Offers::of_objects(exported),
        closures: Vec::from_iter((0..loaded.len()).map(|root| order::breadth_first(dependencies, root))),
        start_order: order::of_start(
            dependencies,
            (0..loaded.len()).filter(|&it| loaded[it].role.starts_with_program()),
        ),
        search,
    };
    parallel::try_map(0..loaded.len(), size, |index| binder.convert(index))
}

fn common<'a>(loader: &Loader, files: &'a [LinkedFile], offers: &'a [Offers]) -> Common<'a> {
    let linked = || files.iter().zip(offers).filter(|(_, offers)| !offers.is_system).map(|(file, _)| file);
    let is_system = |name: &&[u8]| {
        libc::archive_for(name).is_some() && !loader.files.iter().any(|file| file.soname == *name && !file.is_system)
    };
    // The system's libraries count as the program's, since their archives cannot call a plugin's replacements. The maths
    // library calls none, and plugins have its short names for other things.
    let is_needed =
        |index| loader.files.iter().any(|it| it.role.starts_with_program() && it.dependencies.contains(&index));
    let is_seen =
        |&(index, offers): &(usize, &Offers)| !offers.is_system || offers.soname != b"libm.so.6" || is_needed(index);
    let seen = offers.iter().enumerate().filter(is_seen).map(|(_, offers)| offers);
    let (plugins, global) = seen.partition(|offers| offers.plugin.is_some());
    let system = linked().flat_map(|file| &file.links.needed).copied().filter(is_system).collect();
    let mut common = Common { global, plugins, system, ..Common::default() };
    common.count_definers();
    let symbols = || linked().flat_map(|file| &file.symbols);
    common.asked_of_system = symbols().filter(|symbol| common.is_from_system(symbol)).map(|it| it.name).collect();
    common.canonical = symbols().filter(|symbol| symbol.canonical_stub.is_some()).map(|it| it.name).collect();
    common
}

struct Binder<'a> {
    loader: &'a Loader<'a>,
    files: &'a [LinkedFile<'a>],
    offers: &'a [Offers<'a>],
    common: &'a Common<'a>,
    objects: &'a Offers<'a>,
    /// For each file, itself and all that it needs, in the order of search.
    closures: Vec<IndexSet<usize>>,
    start_order: Vec<usize>,
    search: &'a SearchPath<'a>,
}

impl<'a> Binder<'a> {
    fn convert(&self, index: usize) -> Result<Converted> {
        let (all, file) = (&self.loader.files, &self.files[index]);
        let (loaded, name) = (&all[index], printable_path(&all[index].paths[0]));
        if loaded.is_system {
            let wanted = file.symbols.iter().filter(|it| loaded.is_named_plugin && is_offered(it) && it.is_default);
            return Ok(Converted {
                name,
                wanted: wanted.map(|symbol| symbol.name.to_vec()).collect(),
                ..Converted::default()
            });
        }
        let names = &Names { common: self.common, own: &self.offers[index], scope: self.scope(index) };
        if let Some(symbol) = file.symbols.iter().find(|symbol| names.lacks_version(symbol)) {
            let [version, library] = [symbol.version, symbol.version_file].map(|it| printable(it.unwrap_or_default()));
            return Err(Error::input(
                &name,
                format!("it needs the version {version} of {library}; install a newer one"),
            ));
        }
        let left_out = self.left_out(loaded, file);
        let warning = (!left_out.is_empty()).then(|| {
            format!(
                "{name} may open {} with `dlopen`, which fails unless --plugin names it",
                printable(left_out.join(&b" or "[..]))
            )
        });
        let needed = loaded.dependencies.iter().map(|&it| all[it].real.as_os_str().as_bytes().to_vec()).collect();
        let identity = Identity { role: loaded.role, names: known_names(loaded), needed, left_out };
        let debug = match loaded.role {
            // There are hundreds, and few programs run any.
            Role::Converter => DebugData::NONE,
            _ => DebugData::find(file, &loaded.real, self.search.disk, self.search.options),
        };
        let object = convert(file, names, &identity, &printable(&loaded.soname), &debug).map_err(|it| it.of(&name))?;

        let unbound = file
            .symbols
            .iter()
            .filter(|it| loaded.role == Role::Plugin && it.binding == elf::STB_GLOBAL && names.is_unbound(it));
        let unbound = unbound.map(|symbol| (names.of_reference(symbol), names.in_another_plugin(symbol))).collect();
        let closure =
            self.closures[index].iter().copied().filter(|&it| loaded.is_named && !all[it].is_system).collect();
        let mut hasher = DefaultHasher::new();
        (&loaded.soname, (file.links.soname.is_none() || loaded.role != Role::Library).then_some(&loaded.real))
            .hash(&mut hasher);
        let start_order = self.start_order.iter().position(|&it| it == index).unwrap_or(all.len());
        let (identity, role) = (hasher.finish(), loaded.role);
        Ok(Converted { name, identity, role, object, closure, start_order, unbound, wanted: Vec::new(), warning })
    }

    /// A plugin sees the program first, then its libraries, and then the plugin that is opened and what that needs.
    fn scope(&self, index: usize) -> Vec<&'a Offers<'a>> {
        let (all, mut scope) = (&self.loader.files, self.common.global.clone());
        if !all[index].role.starts_with_program() {
            let users =
                Vec::from_iter((0..all.len()).filter(|&it| all[it].is_named && self.closures[it].contains(&index)));
            let opened = if let [only] = users[..] { only } else { index };
            scope.insert(0, self.objects);
            scope.extend(self.closures[opened].iter().map(|&it| &self.offers[it]));
        }
        scope
    }

    /// Many libraries do without another if they cannot open it, and say nothing. These are the strings of a file that
    /// name a library which it would find natively.
    fn left_out(&self, loaded: &Loaded, file: &LinkedFile) -> Vec<Vec<u8>> {
        let opens = file.symbols.iter().any(|symbol| symbol.name == b"dlopen");
        let constants = file.section_named(b".rodata").filter(|_| opens).map_or(&[][..], |section| section.data);
        let is_soname = |text: &&[u8]| {
            text.starts_with(b"lib")
                && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(byte))
                && memchr::memmem::find(text, b".so").is_some()
        };
        let strings = IndexSet::<&[u8]>::from_iter(constants.split(|&byte| byte == 0).filter(is_soname));
        let is_linked =
            |path: &Path| path.canonicalize().is_ok_and(|real| self.loader.files.iter().any(|it| it.real == real));
        let is_left_out =
            |name: &&[u8]| !self.loader.has(name) && loaded.find(name, self.search).is_some_and(|it| !is_linked(&it));
        strings.into_iter().filter(is_left_out).map(<[u8]>::to_vec).collect()
    }
}

fn known_names(file: &Loaded) -> Vec<Vec<u8>> {
    let first = &file.paths[0];
    let directory = std::path::absolute(first).ok().and_then(|path| path.parent()?.canonicalize().ok());
    let reported = directory.zip(first.file_name()).map_or(first.clone(), |(directory, name)| directory.join(name));
    let paths = [&reported, &file.real].into_iter().chain(&file.paths).map(|path| path.as_os_str().as_bytes());
    IndexSet::<&[u8]>::from_iter(paths.chain([&file.soname[..]])).into_iter().map(<[u8]>::to_vec).collect()
}
