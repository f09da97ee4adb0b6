//! `halite cc`: takes GCC's arguments, compiles with the system's compiler and links with Halite's.
//!
//! Objects stay ordinary until they are linked, so `-c` and everything else that stops earlier is
//! the system compiler's job alone.

mod arguments;

use self::arguments::{Arguments, Item, SourceFile};
use crate::compiler::{Compiler, Language};
use crate::error::{Error, Result};
use crate::sources::needs_halite;
use halite_linker::{
    Collect, CommandLine, FileMode, Input, Source, Target, expand_response_files, is_shared_library_name, printable,
    system_directories, write_file,
};
use rayon::prelude::*;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

/// Does what `cc ARGUMENTS` or `c++ ARGUMENTS` would, except that a link makes a module.
///
/// Returns the system compiler's status if the job was that compiler's alone.
pub fn run_driver(language: Language, arguments: Vec<OsString>) -> Result<ExitCode> {
    let expanded = expand_response_files(arguments.iter().cloned())?;
    if is_for_cargo_itself(&expanded) {
        return Compiler::new(language, None, Target::X86_64).run(&arguments).map(exit_code);
    }
    let parsed = Arguments::parse(expanded)?;
    let compiler = Compiler::new(language, None, parsed.target);
    if let Some(Ok(existing)) = parsed.output.as_deref().map(Path::canonicalize)
        && existing.is_file()
        && parsed.sources.iter().any(|source| source.path.canonicalize().is_ok_and(|path| path == existing))
    {
        return Err(Error::Usage("the output is one of the source files; choose another".to_owned()));
    }
    if parsed.wants_objects && parsed.sources.iter().any(|source| needs_halite(&source.path)) {
        compile_only(&compiler, &parsed)?;
        return Ok(ExitCode::SUCCESS);
    }
    if parsed.stops_before_link || !parsed.has_link_input {
        return compiler.run(&parsed.for_system).map(exit_code);
    }
    compile_and_link(language, &compiler, &parsed)?;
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

fn compile_and_link(language: Language, compiler: &Compiler, parsed: &Arguments) -> Result<()> {
    if let Some(refusal) = &parsed.refusal {
        return Err(Error::Usage(refusal.clone()));
    }
    let output = parsed.output.as_deref().unwrap_or(Path::new("a.out"));
    let objects: Vec<_> = parsed.sources.par_iter().map(|source| compile(compiler, parsed, source, output)).collect();
    let objects = objects.into_iter().collect::<Result<Vec<_>>>()?;

    let mut link = link_command(parsed, &objects)?;
    if link.wants_version {
        println!("{}", CommandLine::VERSION);
        if link.inputs.is_empty() {
            return Ok(());
        }
    }
    // libtool passes -nostdlib for a C++ shared library, meaning to name the system's files itself.
    if language == Language::Cxx && parsed.shared && is_shared_library_name(output) {
        (link.options.start_files, link.options.default_libraries) = (true, true);
    }
    link.inputs.extend(parsed.implied_libraries.iter().map(Input::library));
    if link.options.default_libraries {
        link.inputs.extend(language.libraries(link.options.target));
    }
    let library_path = std::env::var_os("LIBRARY_PATH");
    link.options.search_directories.extend(library_path.iter().flat_map(std::env::split_paths));
    link.options.system_directories.clone_from(&parsed.system_directories);
    compiler.add_directories(&mut link.options)?;
    if parsed.has_flag("-v") {
        // CMake learns where the system's libraries are from a line that starts with `ld`.
        let directories = system_directories(&link.options);
        let flags: Vec<_> =
            directories.iter().map(|path| format!("-L{}", printable(path.as_os_str().as_bytes()))).collect();
        eprintln!("ld searches {}", flags.join(" "));
    }
    Ok(link.link_to(link.output.as_deref().unwrap_or(output))?)
}

fn compile(compiler: &Compiler, parsed: &Arguments, source: &SourceFile, output: &Path) -> Result<Vec<u8>> {
    let mut flags = parsed.compiler_flags.clone();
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

fn link_command<'a>(parsed: &Arguments, objects: &'a [Vec<u8>]) -> Result<CommandLine<'a>> {
    let mut link = CommandLine::default();
    link.options.target = parsed.target;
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
