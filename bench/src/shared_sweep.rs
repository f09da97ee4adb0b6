//! Links and verifies every shared library in some directories.

use halite_linker::{Charsets, Error, Input, Options, link};
use std::path::{Path, PathBuf};

/// Link and verify each shared library in some directories, with what it needs
#[derive(clap::Args)]
pub struct Args {
    /// Libraries, or directories that hold some
    #[arg(default_values = ["/usr/lib/x86_64-linux-gnu"])]
    paths: Vec<PathBuf>,
    /// Take the directories below those too, where most libraries are plugins of some program
    #[arg(long)]
    recursive: bool,
    /// Name each library that passes too
    #[arg(long)]
    verbose: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut files = Vec::new();
        self.paths.iter().for_each(|path| self.gather(path, &mut files));
        files.sort();
        // The converters of `iconv` are the same in every link.
        let options = Options {
            library: true,
            import_undefined: true,
            charsets: Charsets::Only(Vec::new()),
            ..Options::default()
        };
        let (mut passed, mut refused, mut rejected) = (0, 0, 0);
        for path in files {
            if !std::fs::read(&path)?.starts_with(b"\x7fELF") {
                continue;
            }
            // One that uses its program's symbols cannot be linked by itself, but can as a plugin.
            let as_plugin = || link(&[], &Options { plugins: vec![path.clone()], ..options.clone() });
            let linked = match link(&[Input::file(&path)], &options) {
                Err(Error::Undefined(_)) => as_plugin().map(|_| "passes as a plugin"),
                linked => linked.map(|_| "passes"),
            };
            let (count, verdict) = match linked {
                Ok(verdict) => (&mut passed, self.verbose.then(|| verdict.to_owned())),
                Err(error @ Error::Rejected(_)) => (&mut rejected, Some(format!("REJECTED: {error}"))),
                Err(error) => (&mut refused, Some(format!("refused: {error}"))),
            };
            *count += 1;
            verdict.inspect(|verdict| println!("{}: {}", path.display(), verdict.lines().next().unwrap_or_default()));
        }
        println!("{passed} libraries passed and {refused} were refused; the verifier rejected {rejected}");
        anyhow::ensure!(passed > 0 && rejected == 0, "the linker must only write what the verifier accepts");
        Ok(())
    }

    fn gather(&self, path: &Path, files: &mut Vec<PathBuf>) {
        let Ok(entries) = path.read_dir() else { return files.push(path.into()) };
        for path in entries.flatten().map(|entry| entry.path()).filter(|path| !path.is_symlink()) {
            if path.is_dir() && self.recursive {
                self.gather(&path, files);
            } else if path.is_file() && halite_linker::is_shared_library_name(&path) {
                files.push(path);
            }
        }
    }
}
