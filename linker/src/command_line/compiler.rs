//! Takes the start files, libraries and options from the link that a compiler would run.

use crate::command_line::CommandLine;
use crate::command_line::lists::split_words;
use crate::error::{Error, Result};
use crate::options::{CompilerFiles, Input};
use std::ffi::OsString;

/// The library that stands for the user's inputs in the compiler's link.
const PLACEHOLDER: &str = "-lhalite-inputs";

impl CommandLine<'_> {
    /// The arguments that make GCC or Clang print a static link on standard error, and run nothing.
    pub const QUESTION: [&'static str; 3] = ["-###", "-static", PLACEHOLDER];

    /// Adopts the link in a compiler's `answer` to [`Self::QUESTION`]. Add the user's arguments afterwards, so that
    /// they take precedence.
    pub fn follow_compiler(&mut self, answer: &[u8]) -> Result<()> {
        // Each command is a line that starts with a space.
        let commands = answer.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b" "));
        let split = |words: Vec<OsString>| Some((words.iter().position(|word| word == PLACEHOLDER)?, words));
        let Some((at, words)) = commands.filter_map(split_words).filter_map(split).next_back() else {
            return Err(Error::Usage("it printed no link command".to_owned()));
        };
        let mut theirs = CommandLine { options: std::mem::take(&mut self.options), ..CommandLine::default() };
        let named_directories = std::mem::take(&mut theirs.options.search_directories);
        // To GNU ld this means that only the directories of `-L` are searched.
        let is_self_contained = words.iter().any(|word| word == "-nostdlib");
        let mut read = |words: &[OsString]| -> Result<(Vec<Input<'static>>, bool)> {
            theirs.add_arguments(words.iter().filter(|&word| word != "-nostdlib").cloned())?;
            Ok((std::mem::take(&mut theirs.inputs), theirs.state.as_needed))
        };
        let (before, as_needed) = read(words.get(1..at).unwrap_or_default())?;
        let (after, _) = read(&words[at + 1..])?;

        (self.options, self.state.as_needed) = (theirs.options, as_needed);
        let directories = std::mem::replace(&mut self.options.search_directories, named_directories);
        self.options.system_directories.extend(directories);
        self.options.compiler_files = Some(CompilerFiles { before, after, is_self_contained });
        Ok(())
    }
}
