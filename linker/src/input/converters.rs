//! The converters of glibc's `iconv`, which are shared libraries that it would load on demand.
//!
//! They are linked as plugins, along with the list that tells glibc which one serves which character set. Without them
//! `iconv` would know only Unicode and ASCII, and programs would quietly read other text wrongly.

use crate::error::{Error, Result, printable, printable_path};
use crate::input::binary;
use crate::input::disk::Disk;
use crate::input::linked::{Converted, Loader, Role, convert_all};
use crate::input::search::SearchPath;
use crate::libc::glibc::{self, ConverterLine};
use crate::options::{Charsets, Options};
use indexmap::IndexSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Converters {
    pub libraries: Vec<Converted>,
    /// An object that holds the list.
    pub list: Vec<u8>,
    pub warning: Option<String>,
}

impl Converters {
    /// Reads those that go with the C library at `archive`. The link has `others` linked files already.
    pub fn read(archive: &Path, others: usize, disk: &Disk, options: &Options) -> Result<Self> {
        let directory = archive.canonicalize().unwrap_or(archive.into()).with_file_name(glibc::CONVERTER_DIRECTORY);
        let text = read_lists(&directory, disk)?;
        if text.is_empty() {
            let warning = format!(
                "`iconv` will know only Unicode and ASCII, since {} has no converters; \
                 install them (Fedora: glibc-gconv-extra), or pass --charsets=none",
                printable_path(&directory)
            );
            return Ok(Self { warning: Some(warning), ..Self::default() });
        }
        let mut lines: Vec<_> = text.lines().filter_map(|line| Some((ConverterLine::parse(line)?, line))).collect();
        if let Charsets::Only(wanted) = &options.charsets {
            narrow(&mut lines, wanted)?;
        }
        let (mut loader, search) = (Loader::default(), &SearchPath::new(options, disk));
        for file in lines.iter().filter_map(|(line, _)| line.file()).collect::<IndexSet<_>>() {
            let path = directory.join(file);
            // A distribution may ship the list whole, and some of the converters in another package.
            if disk.is_file(&path) {
                loader.add(&path, disk.read(&path)?, Role::Converter, search)?;
            }
        }
        loader.load_dependencies(search)?;
        let kept: String = lines.iter().flat_map(|&(_, line)| [line, "\n"]).collect();
        let list = binary::object_of("halite_converters".as_ref(), format!("{kept}\n").as_bytes(), options.target);
        let list = list.map_err(|problem| Error::input(&printable_path(&directory), problem))?;
        let mut libraries = convert_all(&loader, others, &[], search)?;
        libraries.retain(|library| library.role == Role::Converter);
        Ok(Self { libraries, list, warning: None })
    }
}

/// The text of all the lists in `directory`.
fn read_lists(directory: &Path, disk: &Disk) -> Result<String> {
    let [main, more] = glibc::CONVERTER_LISTS.map(|name| directory.join(name));
    let mut paths: Vec<PathBuf> = disk.list(&more).unwrap_or_default();
    paths.retain(|path| path.extension() == Some("conf".as_ref()));
    let read = |path: &PathBuf| Ok(String::from_utf8_lossy(&disk.read(path)?).into_owned() + "\n");
    [main].iter().filter(|main| disk.is_file(main)).chain(&paths).map(read).collect()
}

/// Keeps the lines that concern only the `wanted` character sets.
fn narrow(lines: &mut Vec<(ConverterLine, &str)>, wanted: &[String]) -> Result<()> {
    let mut kept = vec![glibc::INTERNAL_CHARSET.to_owned()];
    for name in wanted {
        let name = name.to_ascii_uppercase();
        match lines.iter().find_map(|(line, _)| line.charset_called(&name)) {
            Some(charset) => kept.push(charset.to_owned()),
            None if glibc::is_built_in(&name) => {}
            None => {
                return Err(Error::Usage(format!(
                    "--charsets: `{}` is not among those that `iconv -l` lists",
                    printable(name)
                )));
            }
        }
    }
    lines.retain(|(line, _)| line.charsets().iter().all(|charset| kept.iter().any(|kept| kept == charset)));
    Ok(())
}
