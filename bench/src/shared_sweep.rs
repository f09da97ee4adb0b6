//! Links and verifies every shared library in some directories.

use halite_linker::{Input, Options, link_with_details};
use std::path::PathBuf;

/// Link and verify each shared library in some directories, with what it needs
#[derive(clap::Args)]
pub struct Args {
    /// Libraries, or directories that hold some
    #[arg(default_values = ["/usr/lib/x86_64-linux-gnu"])]
    paths: Vec<PathBuf>,
    /// Pass over files of more than this many MiB
    #[arg(long, default_value_t = u64::MAX >> 20)]
    max_size: u64,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut files = Vec::new();
        for path in self.paths {
            match path.read_dir() {
                Ok(entries) => {
                    files.extend(entries.flatten().map(|entry| entry.path()).filter(|path| !path.is_symlink()))
                }
                Err(_) => files.push(path),
            }
        }
        files.retain(|path| path.is_file() && halite_linker::is_shared_library_name(path));
        files.sort();
        // The converters of `iconv` are the same in every link.
        let options = Options {
            library: true,
            import_undefined: true,
            charsets: halite_linker::Charsets::Only(Vec::new()),
            ..Options::default()
        };
        let (mut whole, mut with_traps, mut refused, mut rejected) = (0, 0, 0, 0);
        for path in files {
            if path.metadata()?.len() > self.max_size << 20 || !std::fs::read(&path)?.starts_with(b"\x7fELF") {
                continue;
            }
            let (count, problem) = match link_with_details(&[Input::file(&path)], &options, false) {
                Ok(linked) => {
                    match linked.warnings.into_iter().find(|warning| warning.contains("computed addresses")) {
                        None => (&mut whole, None),
                        traps => (&mut with_traps, traps),
                    }
                }
                Err(error @ halite_linker::Error::Rejected(_)) => (&mut rejected, Some(format!("REJECTED: {error}"))),
                Err(error) => (&mut refused, Some(format!("refused: {error}"))),
            };
            *count += 1;
            problem.inspect(|problem| println!("{}: {}", path.display(), problem.lines().next().unwrap_or_default()));
        }
        println!(
            "{whole} libraries link, {with_traps} more with branches that trap; {refused} refused, {rejected} rejected by the verifier"
        );
        anyhow::ensure!(whole > 0 && rejected == 0, "the linker must only write what the verifier accepts");
        Ok(())
    }
}
