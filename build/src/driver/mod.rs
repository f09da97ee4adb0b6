//! `halite cc`: takes GCC's arguments, compiles with the system's compiler and links with Halite's.
//!
//! Objects stay ordinary until they are linked, so `-c` and everything else that stops earlier is
//! the system compiler's job alone.

mod arguments;
mod long_options;
mod outputs;

use self::arguments::{Arguments, Item, SourceFile};
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::language::Language;
use crate::sources::{compile_all, needs_halite};
use crate::system::follow;
use halite_linker::{
    Collect, CommandLine, FileMode, ResponseFiles, Source, Target, is_shared_library_name, printable,
    system_directories, write_file,
};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

/// Does what `cc ARGUMENTS` or `c++ ARGUMENTS` would, except that a link makes a module.
///
/// Returns the system compiler's status if the job was that compiler's alone.
pub fn run_driver(language: Language, arguments: Vec<OsString>) -> Result<ExitCode> {
    let expanded = ResponseFiles::expand(arguments.iter().cloned())?;
    if is_for_cargo_itself(&expanded.arguments) {
        return Compiler::new(language, None, Target::default()).run(&arguments).map(exit_code);
    }
    let mut parsed = Arguments::parse(expanded.arguments)?;
    parsed.files.extend(expanded.paths);
    let is_all_fortran = parsed.has_fortran() && parsed.sources.iter().all(SourceFile::is_fortran);
    let language = if is_all_fortran && parsed.stops_before_link { Language::Fortran } else { language };
    let compiler = Compiler::new(language, None, parsed.target);
    outputs::check(&compiler, &parsed, &[parsed.output.as_deref(), parsed.dependency_file.as_deref()])?;
    if parsed.wants_objects && parsed.sources.iter().any(|source| needs_halite(&source.path)) {
        compile_only(&compiler, &parsed)?;
        return Ok(ExitCode::SUCCESS);
    }
    if parsed.stops_before_link || !parsed.has_link_input {
        return compiler.run(&parsed.for_system).map(exit_code);
    }
    compile_and_link(&compiler, &parsed)?;
    Ok(ExitCode::SUCCESS)
}

fn exit_code(status: ExitStatus) -> ExitCode {
    status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
}

/// Cargo gives its target's linker the build scripts and procedural macros too. It runs those
/// itself, so they must be native.
fn is_for_cargo_itself(arguments: &[OsString]) -> bool {
    let Ok(name) = std::env::var("CARGO_CRATE_NAME") else {
        return false;
    };
    let has_file = |prefix: &str| {
        let mut names = arguments.iter().filter_map(|argument| Path::new(argument).file_name());
        names.any(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    };
    let is_build_script = name.starts_with("build_script_") && has_file(&name);
    is_build_script || (has_file("libproc_macro-") && arguments.iter().any(|argument| argument == "-shared"))
}

fn compile_only(compiler: &Compiler, parsed: &Arguments) -> Result<()> {
    if parsed.output.is_some() && parsed.sources.len() > 1 {
        return Err(Error::Usage("with -c and -o, name one source file".to_owned()));
    }
    for source in &parsed.sources {
        let beside = Path::new(source.path.file_name().unwrap_or_default()).with_extension("o");
        let output = parsed.output.as_ref().unwrap_or(&beside);
        write_file(output, &compile(compiler, parsed, source, output)?, FileMode::Data)?;
    }
    Ok(())
}

fn compile_and_link(compiler: &Compiler, parsed: &Arguments) -> Result<()> {
    if let Some(refusal) = &parsed.refusal {
        return Err(Error::Usage(refusal.clone()));
    }
    let output = parsed.output.as_deref().unwrap_or(Path::new("a.out"));
    let objects =
        compile_all(&parsed.sources, parsed.has_fortran(), |source| compile(compiler, parsed, source, output))?;

    let mut link = link_command(compiler, parsed, &objects)?;
    if link.wants_version {
        println!("{}", CommandLine::VERSION);
        if !link.has_inputs() {
            return Ok(());
        }
    }
    // libtool passes -nostdlib for a C++ shared library, meaning to name the system's files itself.
    if compiler.language == Language::Cxx && parsed.shared && is_shared_library_name(output) {
        (link.options.start_files, link.options.default_libraries) = (true, true);
    }
    if parsed.has_flag("-v") {
        // CMake learns where the system's libraries are from a line that starts with `ld`.
        let directories = system_directories(&link.options);
        let flags: Vec<_> =
            directories.iter().map(|path| format!("-L{}", printable(path.as_os_str().as_bytes()))).collect();
        eprintln!("ld searches {}", flags.join(" "));
    }
    let output = link.output.as_deref().unwrap_or(output);
    outputs::check(compiler, parsed, &[Some(output), link.map_file.as_deref(), link.dependency_file.as_deref()])?;
    Ok(link.link_to(output)?)
}

fn compile(compiler: &Compiler, parsed: &Arguments, source: &SourceFile, output: &Path) -> Result<Vec<u8>> {
    let fortran = source.is_fortran().then(|| Compiler::new(Language::Fortran, None, parsed.target));
    let (compiler, mut flags) = (fortran.as_ref().unwrap_or(compiler), parsed.compiler_flags.clone());
    // The compiler would name the dependency file, its target and any other side files after the temporary object.
    if parsed.has_flag("-MD") || parsed.has_flag("-MMD") {
        let has =
            |prefix: &str| parsed.compiler_flags.iter().any(|flag| flag.as_bytes().starts_with(prefix.as_bytes()));
        if !has("-MF") {
            flags.extend(["-MF".into(), output.with_extension("d").into()]);
        }
        if !has("-MT") && !has("-MQ") {
            flags.extend(["-MQ".into(), output.into()]);
        }
    }
    if parsed.writes_side_files() && !parsed.wants_objects && !parsed.has_flag("-dumpdir") {
        let mut prefix = output.as_os_str().to_owned();
        prefix.push("-");
        flags.extend([
            "-dumpdir".into(),
            prefix,
            "-dumpbase".into(),
            source.path.file_stem().unwrap_or_default().into(),
        ]);
    }
    match &source.language {
        Some(language) => {
            flags.extend(["-x".into(), language.clone()]);
            compiler.compile(&flags, &source.path)
        }
        None => crate::sources::compile(compiler, &flags, &source.path),
    }
}

fn link_command<'a>(compiler: &Compiler, parsed: &Arguments, objects: &'a [Vec<u8>]) -> Result<CommandLine<'a>> {
    let mut link = CommandLine::default();
    // The objects of a C++ link may have come from the C compiler.
    let c = Compiler::new(Language::C, None, parsed.target);
    let may_have_c = compiler.language == Language::Cxx && c.is_chosen() && parsed.files.len() > parsed.sources.len();
    let fortran = parsed.has_fortran().then(|| Compiler::new(Language::Fortran, None, parsed.target));
    follow(
        compiler,
        &Vec::from_iter(may_have_c.then_some(c).into_iter().chain(fortran)),
        &parsed.link_flags,
        &mut link,
    )?;
    link.options.collect = Collect::ArchiveMembers;
    // A shared library may leave functions to whoever loads it.
    link.options.library = parsed.shared;
    link.options.import_undefined = parsed.shared;
    let mut waiting = Vec::new();
    for item in &parsed.items {
        match *item {
            Item::Argument(ref argument) => waiting.push(argument.clone()),
            Item::Source(number) => {
                link.add_arguments(waiting.drain(..))?;
                let name = parsed.sources[number].path.to_string_lossy().into_owned();
                link.add_input(Source::Memory { name, bytes: &objects[number] });
            }
        }
    }
    link.add_arguments(waiting)?;
    Ok(link)
}
