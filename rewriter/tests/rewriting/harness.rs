//! Builds objects, and runs what they link to natively and in a sandbox.

use crate::random_profile::scramble;
use crate::scratch::Scratch;
use halite_linker::{Input, Options, link_unverified};
use halite_runtime::{Config, Error, Module, Program};
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;

use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// A program's exit status, or 128 plus its signal, and its standard output.
pub type Outcome = (i32, String);

/// A temporary directory of objects, and how to link them.
pub struct Project {
    pub directory: Scratch,
    pub inputs: Vec<String>,
    pub libraries: Vec<&'static str>,
    pub options: Options,
}

impl Project {
    /// Compiles each `(name, text)` with `compiler`, which includes its flags. A name that ends in `.asm` is NASM's.
    #[track_caller]
    pub fn new(compiler: &str, sources: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> Self {
        let directory = Scratch::new();
        let mut project = Self { directory, inputs: Vec::new(), libraries: Vec::new(), options: Options::default() };
        for (name, text) in sources {
            let name = name.as_ref();
            let (tool, ending) = match name.rsplit('.').next() {
                Some("asm") => ("nasm -f elf64", "\nsection .note.GNU-stack noalloc noexec\n"),
                Some("s") => ("as --noexecstack", "\n"),
                _ => (&*format!("{compiler} -c"), "\n"),
            };
            project.directory.write(name, text + ending).tool(&format!("{tool} {name} -o {name}.o"));
            project.inputs.push(format!("{name}.o"));
        }
        project
    }

    /// Replaces each input that `is_chosen` by what the rewriter makes of it alone.
    pub fn rewrite_apart(&self, preserve: Option<&str>, is_chosen: impl Fn(&str) -> bool) -> Result<(), String> {
        let options = halite_rewriter::Options {
            original_addresses: self.options.original_addresses,
            preserve: preserve.into_iter().map(Into::into).collect(),
            ..Default::default()
        };
        for path in self.inputs.iter().filter(|name| is_chosen(name)).map(|name| self.directory.path(name)) {
            let rewritten = halite_rewriter::rewrite_object(&std::fs::read(&path).unwrap(), &options);
            std::fs::write(path, rewritten.map_err(|error| error.to_string())?.bytes).unwrap();
        }
        Ok(())
    }

    /// The module, or why there is none.
    pub fn link(&self) -> Result<Vec<u8>, String> {
        let files = self.inputs.iter().map(|name| Input::file(self.directory.path(name)));
        let inputs: Vec<_> = files.chain(self.libraries.iter().map(Input::library)).collect();
        link_unverified(&inputs, &self.options).map_err(|error| error.to_string())
    }

    /// Runs the module at both bases with both kinds of return. An instrumented one leaves its counts in `profile`.
    pub fn run_in_each_mode(&self) -> Result<[Outcome; 4], String> {
        // The process has one address zero.
        static TURN: Mutex<()> = Mutex::new(());
        let module = Module::new(self.link()?).map_err(|error| error.to_string())?;
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok([(true, false), (true, true), (false, false), (false, true)].map(|(zero_base, by_jump)| {
            let (mut file, mut output) = (tempfile::tempfile().unwrap(), Vec::new());
            let config = Config::new().args(["program"]).descriptor(1, file.try_clone().unwrap());
            let config =
                config.zero_base(zero_base).return_by_jump(by_jump).timeout(std::time::Duration::from_secs(20));
            let mut program = Program::new(&module, &config).unwrap();
            let (status, trap) = match program.run() {
                Err(Error::Trap(trap)) => (128 + trap.kind().signal(), trap.to_string()),
                result => (result.unwrap(), String::new()),
            };
            if self.options.instrument {
                self.directory.write("profile", program.profile().unwrap_or_default());
            }
            file.rewind().and_then(|()| file.read_to_end(&mut output)).unwrap();
            (status, printable(&output) + &trap)
        }))
    }

    /// Says what is wrong, unless every mode has the `native` outcome.
    pub fn matches(&self, native: &Outcome) -> Result<(), String> {
        match self.run_in_each_mode()?.iter().enumerate().find(|(_, outcome)| *outcome != native) {
            Some((mode, outcome)) => Err(format!("natively {native:?}, and in mode {mode} {outcome:?}")),
            None => Ok(()),
        }
    }

    /// Like [`Self::matches`], and also with counters, and with a profile that is random unless `seed` is a multiple of 4.
    pub fn matches_with_profile(&mut self, native: &Outcome, seed: u64) -> Result<(), String> {
        self.matches(native)?;
        self.options.instrument = true;
        self.matches(native).map_err(|problem| format!("when instrumented: {problem}"))?;
        // A program that is all hand-written has no counters.
        let profile = self.directory.read("profile");
        if profile.is_empty() {
            return Ok(());
        } else if !seed.is_multiple_of(4) {
            self.directory.write("profile", scramble(&profile, seed));
        }
        (self.options.instrument, self.options.profiles) = (false, vec![self.directory.path("profile")]);
        self.matches(native).map_err(|problem| format!("with the profile of seed {seed}: {problem}"))
    }

    /// Links the inputs with `linker`, and runs the result.
    #[track_caller]
    pub fn run_natively(&self, linker: &str) -> Outcome {
        self.directory.tool(&format!("{linker} {} -o program", self.inputs.join(" ")));
        let output = Command::new(self.directory.path("program")).output().unwrap();
        (output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()), printable(&output.stdout))
    }
}

fn printable(output: &[u8]) -> String {
    str::from_utf8(output).map_or_else(|_| output.iter().map(|byte| format!("{byte:02x}")).collect(), str::to_owned)
}
