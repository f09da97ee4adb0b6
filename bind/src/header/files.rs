//! Which of the included files are the library's own, and so get bindings.

use clang::{Entity, EntityKind};
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

/// The headers of C, POSIX and the compiler, without `.h`. One gets bindings only if the user names it.
const STANDARD: &str = "aio alloca assert byteswap complex cpuid ctype dirent dlfcn endian err errno fcntl features \
    fenv float fnmatch getopt glob grp iconv inttypes iso646 langinfo libgen libintl limits locale malloc math memory \
    netdb poll pthread pwd regex sched search semaphore setjmp signal spawn stdalign stdarg stdatomic stdbool stddef \
    stdint stdio stdlib stdnoreturn string strings syslog termios tgmath threads time uchar ucontext unistd utime \
    wchar wctype";
const STANDARD_FOLDERS: [&str; 8] = ["arpa/", "asm/", "asm-generic/", "gnu/", "linux/", "net/", "netinet/", "sys/"];

type FileId = (u64, u64, u64);

/// The library's own files.
pub struct Own {
    files: HashSet<FileId>,
    /// Every file that is included, whether or not it is the library's.
    pub all_paths: Vec<PathBuf>,
}

impl Own {
    /// They are the named headers, what those include, and what that includes by quotes or from its own folder.
    /// The first `prelude` lines of the main file name no header of the user's.
    pub fn find(entities: &[Entity], prelude: u32) -> Self {
        let directives = entities.iter().filter(|entity| entity.get_kind() == EntityKind::InclusionDirective);
        let (mut named, mut edges, mut all_paths) = (HashSet::new(), Vec::new(), BTreeSet::new());
        for directive in directives {
            let (Some(file), Some(location)) = (directive.get_file(), directive.get_location()) else { continue };
            let (place, name) = (location.get_file_location(), directive.get_name().unwrap_or_default());
            all_paths.insert(file.get_path());
            if location.is_in_main_file() {
                named.extend((place.line > prelude).then(|| file.get_id()));
            } else if let Some(includer) = place.file.filter(|_| !is_standard(&name)) {
                let is_near = file.get_path().starts_with(includer.get_path().parent().unwrap_or(Path::new("")));
                let tokens = directive.get_range().map(|range| range.tokenize()).unwrap_or_default();
                let is_quoted = tokens.iter().any(|token| token.get_spelling().starts_with('"'));
                edges.push((includer.get_id(), file.get_id(), is_near || is_quoted));
            }
        }
        let (mut files, mut pending) = (named.clone(), Vec::from_iter(named.iter().copied()));
        while let Some(includer) = pending.pop() {
            let leads_on = |edge: &&(FileId, FileId, bool)| edge.0 == includer && (edge.2 || named.contains(&includer));
            pending.extend(edges.iter().filter(leads_on).map(|edge| edge.1).filter(|&file| files.insert(file)));
        }
        Self { files, all_paths: all_paths.into_iter().collect() }
    }

    pub fn declares(&self, entity: &Entity) -> bool {
        let file = entity.get_location().and_then(|location| location.get_expansion_location().file);
        file.is_some_and(|file| self.files.contains(&file.get_id()))
    }
}

fn is_standard(name: &str) -> bool {
    let is_listed = |stem| STANDARD.split_whitespace().any(|standard| standard == stem);
    name.strip_suffix(".h").is_some_and(is_listed)
        || name.ends_with("intrin.h")
        || STANDARD_FOLDERS.iter().any(|folder| name.starts_with(folder))
}
