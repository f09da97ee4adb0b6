//! Runs libclang on a header.

use super::files::Own;
use super::model::Header;
use super::{declarations, macros};
use crate::error::{Error, Result};
use clang::diagnostic::Severity;
use clang::{Clang, Index, TranslationUnit, Unsaved};
use halite_linker::printable;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// The name of the file that includes the headers. It exists only in memory.
const MAIN: &str = "halite-bind.c";

/// Which headers to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Each header's path, or its name on the include path.
    pub headers: Vec<String>,
    /// Arguments for the C compiler, such as `-I` and `-D`.
    pub flags: Vec<String>,
}

impl Request {
    /// Reads the headers as C.
    pub fn read(&self) -> Result<Header> {
        // The `clang` crate allows one use at a time.
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut includes = self.headers.iter().map(|header| include_line(header)).collect::<Result<String>>()?;
        let clang = Clang::new().map_err(Error::NoClang)?;
        let index = Index::new(&clang, false, false);
        let request = self.with_compiler_headers(&index)?;

        let mut unit = request.parse(&index, &includes)?;
        let mut is_preluded = false;
        if let Some(errors) = errors(&unit) {
            // Some headers, such as libjpeg's, expect `size_t` and `FILE` to be declared.
            (includes, is_preluded) = (format!("#include <stdio.h>\n{includes}"), true);
            unit = request.parse(&index, &includes)?;
            self::errors(&unit).map_or(Ok(()), |_| Err(Error::Header(errors)))?;
        }
        let entities = unit.get_entity().get_children();
        let own = Own::find(&entities, is_preluded.into());
        let mut header = declarations::read(&entities, &own);
        let probes = macros::probes(&entities, &own);
        macros::add(&request.parse(&index, &format!("{includes}{probes}"))?, &mut header);
        Ok(Header { includes, files: own.all_paths, ..header })
    }

    /// The same request, with the C compiler's `stddef.h`, `stdarg.h` and so on if libclang has none of its own.
    ///
    /// Distributions package Clang's apart from the library. Where they exist the two sets are not mixed, since some of
    /// Clang's go on to include the next file of the same name.
    fn with_compiler_headers(&self, index: &Index) -> Result<Self> {
        let mut request = self.clone();
        if errors(&self.parse(index, "#include <stddef.h>\n")?).is_some()
            && let Ok(output) = Command::new("cc").arg("-print-file-name=include").output()
            && let Some(directory) = str::from_utf8(&output.stdout).ok().filter(|path| path.starts_with('/'))
        {
            request.flags.extend(["-idirafter", directory.trim_end()].map(String::from));
        }
        Ok(request)
    }

    fn parse<'a>(&self, index: &'a Index, source: &str) -> Result<TranslationUnit<'a>> {
        let fixed = ["-xc", "--target=x86_64-linux-gnu", "-ferror-limit=0", "-fno-builtin", "-w"];
        let arguments = Vec::from_iter(fixed.into_iter().chain(self.flags.iter().map(String::as_str)));
        let mut parser = index.parser(MAIN);
        parser.arguments(&arguments).unsaved(&[Unsaved::new(MAIN, source)]).detailed_preprocessing_record(true);
        parser.parse().map_err(|_| Error::Usage(format!("libclang refuses the flags {:?}", self.flags)))
    }
}

fn include_line(header: &str) -> Result<String> {
    if header.contains(['"', '>', '\n', '\r', '\0']) {
        return Err(Error::Usage(format!("C cannot include {header:?}; rename the file")));
    }
    Ok(if Path::new(header).is_file() { format!("#include \"{header}\"\n") } else { format!("#include <{header}>\n") })
}

/// The first few errors, with advice.
fn errors(unit: &TranslationUnit) -> Option<String> {
    let diagnostics = unit.get_diagnostics();
    let lines = diagnostics.iter().filter(|each| each.get_severity() >= Severity::Error).take(5).map(|error| {
        let (file, line, column) = error.get_location().get_presumed_location();
        let place = if file == MAIN || file.is_empty() { String::new() } else { format!("{file}:{line}:{column}: ") };
        printable(format!("{place}{}", error.get_text())) + "\n"
    });
    let advice = "the header must compile as C; add -I or -D, or name the headers that it needs before it";
    Some(lines.collect::<String>()).filter(|lines| !lines.is_empty()).map(|lines| lines + advice)
}
