//! Starts a link as the compilers of its code would, so that headers and libraries come from the same place.

use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::language::Language;
use halite_linker::{CommandLine, Descriptor, Options, Source};
use std::ffi::OsString;
use std::path::PathBuf;

/// Gives `link` the start files and libraries of the C compiler that `$HALITE_CC` names. Without that variable no
/// program is run, and the linker finds those of the system's GCC.
pub fn follow_chosen_compiler(link: &mut CommandLine) -> Result<()> {
    let compiler = Compiler::new(Language::C, None, link.options.target);
    let wants_system = link.options.start_files || link.options.default_libraries;
    if compiler.is_chosen() && wants_system && Descriptor::of(compiler.target).has_system_libraries() {
        let mut theirs = CommandLine::default();
        let has_sysroot = link.options.sysroot != theirs.options.sysroot;
        let flags =
            if has_sysroot { vec!["--sysroot".into(), link.options.sysroot.clone().into()] } else { Vec::new() };
        compiler.set_up_link(&flags, &mut theirs)?;
        let Options { sysroot, system_directories, compiler_files, .. } = theirs.options;
        link.options = Options { sysroot, system_directories, compiler_files, ..std::mem::take(&mut link.options) };
    }
    Ok(())
}

/// Sets up an empty `link` as `driver` would with these `flags`, and adds the libraries of the `others`.
pub(crate) fn follow(driver: &Compiler, others: &[Compiler], flags: &[OsString], link: &mut CommandLine) -> Result<()> {
    driver.set_up_link(flags, link)?;
    for other in others {
        let mut theirs = CommandLine::default();
        other.set_up_link(flags, &mut theirs)?;
        if c_library_directory(&theirs) != c_library_directory(link) {
            return Err(Error::Usage(format!(
                "`{}` and `{}` use different C libraries, whose code cannot be mixed; name compilers of one toolchain in {} and {}",
                driver.name(),
                other.name(),
                driver.language.variable(),
                other.language.variable()
            )));
        }
        link.options.system_directories.extend(theirs.options.system_directories);
        if let (Some(files), Some(mut more)) = (&mut link.options.compiler_files, theirs.options.compiler_files) {
            more.after.retain(|input| matches!(input.source, Source::Library(_)) && !files.after.contains(input));
            files.after.splice(..0, more.after);
        }
    }
    Ok(())
}

/// The first start file belongs to the C library.
fn c_library_directory(link: &CommandLine) -> Option<PathBuf> {
    let Source::File(path) = &link.options.compiler_files.as_ref()?.before.first()?.source else { return None };
    path.parent()?.canonicalize().ok()
}
