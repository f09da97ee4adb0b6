//! Links the same objects with GNU ld and with Halite, and runs both.

use crate::scratch::{self, Scratch};
use halite_linker::{CommandLine, Result, link_with_details};
use halite_runtime::{Config, Error, Module};
use object::Object;
use std::io::Read;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A program's exit status, or 128 plus its signal, and its standard output.
pub type Outcome = (i32, String);

/// A temporary directory of source files and objects. Shared libraries go into its `native` and `sandboxed`.
pub struct Project(Scratch);

impl std::ops::Deref for Project {
    type Target = Scratch;
    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Project {
    /// Writes each `(name, text)`, and compiles it to an object with the same stem.
    #[track_caller]
    pub fn new(flags: &str, sources: &[(&str, &str)]) -> Self {
        let project = Self(Scratch::new());
        ["native", "sandboxed"].iter().for_each(|side| std::fs::create_dir(project.path(side)).unwrap());
        for (name, text) in sources {
            project.write(name, text).tool(&format!("cc -O1 {flags} -c {name}"));
        }
        project
    }

    /// Runs one of the system's tools, asserts that it succeeds, and returns its standard output.
    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        self.0.tool(line).stdout
    }

    /// The process has one working directory and one address zero, so the tests take turns with them.
    fn enter(&self) -> MutexGuard<'static, ()> {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        std::env::set_current_dir(self.root()).unwrap();
        turn
    }

    /// Parses a command line of `halite link`, and does `work` with it in this directory.
    fn with_command<T>(&self, arguments: &str, work: impl FnOnce(CommandLine) -> Result<T>) -> Result<T, String> {
        let (_turn, mut command) = (self.enter(), CommandLine::default());
        let result = command.add_arguments(arguments.split_whitespace().map(Into::into)).and_then(|()| work(command));
        // A tool cannot start in a directory that has been removed.
        std::env::set_current_dir("/").unwrap();
        result.map_err(|error| error.to_string())
    }

    /// Does what `halite link ARGUMENTS` does, with `module` as the default output. Returns the module.
    pub fn try_link(&self, arguments: &str) -> Result<Vec<u8>, String> {
        self.with_command(arguments, |command| {
            let output = command.output.clone().unwrap_or("module".into());
            command.link_to(&output).map(|()| std::fs::read(output).unwrap())
        })
    }

    #[track_caller]
    pub fn link(&self, arguments: &str) -> Vec<u8> {
        self.try_link(arguments).unwrap_or_else(|error| panic!("{arguments}: {error}"))
    }

    #[track_caller]
    pub fn warnings(&self, arguments: &str) -> Vec<String> {
        let linked =
            self.with_command(arguments, |command| link_with_details(&command.inputs, &command.options, false));
        linked.unwrap().warnings
    }

    /// Asserts that the link fails with each of `parts` in its message, and leaves the old module as it was.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, parts: &[&str]) {
        self.write("module", "old");
        let Err(message) = self.try_link(arguments) else { panic!("{arguments} links") };
        assert!(parts.iter().all(|part| message.contains(part)), "{arguments}: no {parts:?} in: {message}");
        assert_eq!(self.read("module"), b"old");
    }

    /// Links a program, and runs it at both bases with both kinds of return, which must agree.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        let module = Module::new(self.link(arguments)).unwrap();
        let _turn = self.enter();
        let outcomes = [(true, false), (true, true), (false, false), (false, true)].map(|(zero_base, by_jump)| {
            let (mut reader, writer) = std::io::pipe().unwrap();
            let config =
                Config::new().args(["module"]).descriptor(1, writer).zero_base(zero_base).return_by_jump(by_jump);
            let status = match halite_runtime::run(&module, &config) {
                Err(Error::Trap(trap)) => 128 + trap.kind().signal(),
                result => result.unwrap(),
            };
            drop(config);
            let mut output = String::new();
            reader.read_to_string(&mut output).unwrap();
            (status, output)
        });
        std::env::set_current_dir("/").unwrap();
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{arguments}: {outcomes:?}");
        outcomes[0].clone()
    }

    /// Links natively with `cc DRIVER_FLAGS`, which passes `arguments` to GNU ld.
    #[track_caller]
    fn link_natively(&self, driver_flags: &str, arguments: &str) {
        let passed: String = arguments.split_whitespace().map(|word| format!(" -Xlinker {word}")).collect();
        self.tool(&format!("cc {driver_flags} -Wl,--no-as-needed {passed}"));
    }

    /// Runs the native `program`, and a module that is linked with `arguments`.
    #[track_caller]
    pub fn assert_same_as_native(&self, arguments: &str) -> Outcome {
        let output = scratch::Outcome::of(self.command(self.path("program"), "").env("LD_LIBRARY_PATH", "native"));
        let native = (output.status, output.stdout);
        assert_eq!(native, self.run(arguments), "{arguments}: the native outcome is on the left");
        native
    }

    /// Like [`Self::run`], and asserts that a static native program does the same.
    #[track_caller]
    pub fn compare(&self, arguments: &str) -> Outcome {
        self.link_natively("-static -o program", arguments);
        self.assert_same_as_native(arguments)
    }

    /// Makes `libNAME.so` twice: as a native shared library, and as a module that carries its objects.
    #[track_caller]
    pub fn shared(&self, name: &str, arguments: &str) -> &Self {
        self.link_natively(&format!("-shared -Lnative -o native/lib{name}.so"), arguments);
        self.link(&format!("--library --import-undefined -Lsandboxed {arguments} -o sandboxed/lib{name}.so"));
        self
    }

    /// Like [`Self::compare`], for a program that uses those libraries. Returns its output.
    #[track_caller]
    pub fn compare_dynamic(&self, arguments: &str) -> String {
        self.link_natively("-Lnative -Wl,-rpath-link=native -o program", arguments);
        self.assert_same_as_native(&format!("-Lsandboxed {arguments}")).1
    }
}

pub fn has_symbol(module: &[u8], name: &str) -> bool {
    object::File::parse(module).unwrap().symbol_by_name(name).is_some()
}
