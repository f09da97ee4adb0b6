//! What programs know the original library by: its name, its symbols and their versions, and its pkg-config file.

use super::tools::run;
use crate::error::{Error, Result};
use object::read::elf::{Dyn, ElfFile64, Sym};
use object::{LittleEndian as LE, elf};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Original {
    pub soname: String,
    /// What follows `.so.` in the name of its file.
    pub version: Option<String>,
    pub functions: Vec<Symbol>,
    /// Its variables, which cannot be stood in for.
    pub variables: Vec<String>,
    /// The names of its versions, some of which may have no symbol.
    pub versions: Vec<String>,
    /// The files of the libraries that it needs.
    pub needed: Vec<String>,
}

pub struct Symbol {
    pub name: String,
    pub version: Option<String>,
    /// Whether a new program gets this version of the name.
    pub is_default: bool,
    pub address: u64,
}

impl Original {
    /// Reads `libNAME.so`, from `directories` or from the system's. There may be only an archive.
    pub fn find(name: &str, directories: &[PathBuf]) -> Result<Option<Self>> {
        let file = format!("lib{name}.so");
        let system = PathBuf::from(run(Path::new("."), "cc", [format!("-print-file-name={file}")])?);
        let has_library =
            |directory: &&PathBuf| [&file, &format!("lib{name}.a")].iter().any(|it| directory.join(it).exists());
        let path = directories.iter().find(has_library).map(|directory| directory.join(&file));
        let Some(path) = path.or(system.is_absolute().then_some(system)).filter(|path| path.exists()) else {
            return Ok(None);
        };
        let unreadable =
            |cause: &dyn std::fmt::Display| Error::System(format!("cannot read the shared library {path:?}: {cause}"));
        let (real, bytes) = path
            .canonicalize()
            .and_then(|real| Ok((real, std::fs::read(&path)?)))
            .map_err(|cause| unreadable(&cause))?;
        let mut original = Self::parse(&bytes, file).map_err(|cause| unreadable(&cause))?;
        original.version = real.to_string_lossy().rsplit_once(".so.").map(|(_, version)| version.into());
        let names =
            original.functions.iter().map(|symbol| &symbol.name).chain(&original.versions).chain([&original.soname]);
        let odd =
            { names }.find(|name| !name.chars().all(|each| each.is_ascii_alphanumeric() || "_.$+-".contains(each)));
        match odd {
            Some(name) => Err(unreadable(&format!("the name {name:?} cannot be given to the system's linker"))),
            None => Ok(Some(original)),
        }
    }

    /// The stand-in for a library that has only an archive, with these functions.
    pub fn unversioned(name: &str, functions: impl Iterator<Item = String>) -> Self {
        let functions = functions
            .zip(0..)
            .map(|(name, address)| Symbol { name, version: None, is_default: true, address })
            .collect();
        Self { soname: format!("lib{name}.so"), functions, ..Self::default() }
    }

    fn parse(bytes: &[u8], soname: String) -> object::Result<Self> {
        let (file, text) = (ElfFile64::<LE>::parse(bytes)?, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        let (sections, symbols) = (file.elf_section_table(), file.elf_dynamic_symbol_table());
        let mut original = Self { soname, ..Self::default() };
        let entries = sections.dynamic(LE, bytes)?.map_or(&[][..], |(entries, _)| entries);
        if let Some(entry) = entries.iter().find(|entry| entry.d_tag(LE) == elf::DT_SONAME) {
            original.soname = text(entry.string(LE, symbols.strings())?);
        }
        for entry in entries.iter().filter(|entry| entry.d_tag(LE) == elf::DT_NEEDED) {
            original.needed.push(text(entry.string(LE, symbols.strings())?));
        }
        let versions = sections.versions(LE, bytes)?.unwrap_or_default();
        for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| !symbol.is_undefined(LE) && !symbol.is_local())
        {
            let (name, number) = (text(symbols.symbol_name(LE, symbol)?), versions.version_index(LE, index));
            let version = versions.version(number)?.map(|version| text(version.name()));
            original.versions.extend(version.clone().filter(|version| !original.versions.contains(version)));
            match symbol.st_type() {
                _ if matches!(&*name, "_init" | "_fini") || symbol.is_absolute(LE) => {}
                elf::STT_FUNC | elf::STT_GNU_IFUNC => {
                    original.functions.push(Symbol {
                        name,
                        version,
                        is_default: !number.is_hidden(),
                        address: symbol.st_value(LE),
                    });
                }
                elf::STT_OBJECT | elf::STT_TLS => original.variables.push(name),
                _ => {}
            }
        }
        Ok(original)
    }
}

/// What pkg-config says of the original, if it knows it.
pub struct Package {
    pub name: String,
    pub version: Option<String>,
    /// The flags that find its headers, as pkg-config quotes them.
    pub flags: String,
}

impl Package {
    pub fn find(name: String) -> Self {
        let ask = |question: &str| run(Path::new("."), "pkg-config", [question, &name]).ok();
        Self { version: ask("--modversion"), flags: ask("--cflags").unwrap_or_default(), name }
    }

    /// The file for `DIR/pkgconfig`. Its paths are relative to itself, so the directory can be moved.
    pub fn file(&self, library: &str, original: &Original) -> String {
        let Self { name, flags, .. } = self;
        let version = self.version.as_ref().or(original.version.as_ref()).map_or("0", String::as_str);
        format!(
            "libdir=${{pcfiledir}}/..\n\nName: {name}\nDescription: lib{library}, in a Halite sandbox\n\
             Version: {version}\nCflags: {flags}\nLibs: -L${{libdir}} -l{library}\nLibs.private: -lpthread -ldl -lm\n"
        )
    }
}
