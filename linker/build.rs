//! Compiles `support/`, the support library of the NaCl targets and the supplement to the C library, for the linker to embed.

#[path = "src/target/flags.rs"]
mod flags;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The library defines the functions that a compiler would otherwise call or assume things about.
const LIBRARY_FLAGS: &str = "-c -O2 -std=gnu11 -Wall -Wextra -ffreestanding \
    -fno-strict-aliasing -fwrapv -ffunction-sections -fdata-sections -msse2";

fn main() -> Result {
    println!("cargo::rerun-if-changed=support");
    let output = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("Cargo sets OUT_DIR")?);
    let support = std::env::current_dir()?.join("support");
    // Rust links by `cc`, so there is one. A module would quietly behave otherwise without the supplement.
    compile("cc", &support.join("supplement"), &["-fno-pic", "-U_FORTIFY_SOURCE"], &output.join("supplement"))?;
    for (name, own_flags) in [("nacl64", flags::NACL64), ("nacl32", flags::NACL32)] {
        let flags = [own_flags, flags::BOTH, &["-fno-tree-loop-distribute-patterns"]].concat();
        // These need GCC, and most users do without them. A link that needs one then says what is missing.
        if let Err(problem) = compile("gcc", &support, &flags, &output.join(name)) {
            println!("cargo::warning=there will be no support library for {name}: {problem}");
            ["start.o", "library.a"].iter().try_for_each(|file| std::fs::write(output.join(name).join(file), []))?;
        }
    }
    Ok(())
}

fn c_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        files.extend(Some(entry?.path()).filter(|path| path.extension() == Some("c".as_ref())));
    }
    files.sort();
    Ok(files)
}

/// Makes `library.a` in a new `directory`, of the C files in `folder`.
fn compile(compiler: &str, folder: &Path, target_flags: &[&str], directory: &Path) -> Result {
    let _ = std::fs::remove_dir_all(directory);
    std::fs::create_dir(directory)?;
    let sources = &c_files(folder)?;
    let run = |command: &mut Command| -> Result {
        let name = command.get_program().display().to_string();
        let status = command.current_dir(directory).status().map_err(|cause| format!("cannot run {name}: {cause}"))?;
        if status.success() { Ok(()) } else { Err(format!("{name} failed ({status})").into()) }
    };
    run(Command::new(compiler).args(LIBRARY_FLAGS.split(' ')).args(target_flags).args(sources))?;
    let objects = sources.iter().filter_map(|source| Some(Path::new(source.file_name()?).with_extension("o")));
    run(Command::new("ar").args(["rcsD", "library.a"]).args(objects.filter(|object| object != "start.o")))
}
