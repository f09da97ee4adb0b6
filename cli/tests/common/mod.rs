//! Helpers for end-to-end tests: a scratch directory to run commands in, and programs that are
//! built natively and sandboxed, run at both bases, and compared.
//!
//! ```ignore
//! let outcome = Program::c("int main(void) { return 7; }").flags("-Os -fPIC").compare();
//! assert_eq!(outcome.status, 7);
//! ```

// Each test crate uses its own part of these.
#![allow(dead_code)]

#[path = "../../../bench/src/random_profile.rs"]
mod random_profile;
mod scratch;

pub use scratch::{Outcome, Scratch};

/// The path of the `halite` command.
pub const HALITE: &str = env!("CARGO_BIN_EXE_halite");
/// The options of `halite run` for base zero and for another base.
pub const BASES: [&str; 2] = ["", "--no-zero-base"];

impl Scratch {
    /// Runs `halite`, as in `halite("link a.o -o a.sbx")`.
    #[track_caller]
    pub fn halite(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(HALITE, arguments))
    }

    /// Runs `halite run ARGUMENTS` at both bases and with both kinds of return, and asserts the same status and standard
    /// output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        let [zero, other] = BASES.map(|base| {
            ["ret", "jump"].map(|returns| self.halite(&format!("run {base} --returns {returns} {arguments}")))
        });
        let agrees = |outcome: &Outcome| (outcome.status, &outcome.stdout) == (zero[0].status, &zero[0].stdout);
        assert!(zero.iter().chain(&other).all(agrees), "at base zero: {zero:#?}\nat another: {other:#?}");
        let [_, other] = other;
        other
    }
}

/// A program whose objects are linked both natively and into a module.
pub struct Program {
    pub scratch: Scratch,
    sources: Vec<String>,
    compiler: Option<String>,
    flags: String,
    link_flags: String,
    run_options: String,
    arguments: String,
}

impl Program {
    /// A program with no source files yet, compiled with `-O2`.
    pub fn new() -> Self {
        Self {
            scratch: Scratch::new(),
            sources: Vec::new(),
            compiler: None,
            flags: "-O2".to_owned(),
            link_flags: String::new(),
            run_options: String::new(),
            arguments: String::new(),
        }
    }

    /// A program whose first file is `main.c`.
    pub fn c(text: &str) -> Self {
        Self::new().source("main.c", text)
    }

    /// A program whose first file is `main.cpp`.
    pub fn cpp(text: &str) -> Self {
        Self::new().source("main.cpp", text)
    }

    /// Adds a source file. Its extension says whether it is C, C++ (`.cpp`) or assembly.
    pub fn source(mut self, name: &str, text: &str) -> Self {
        self.scratch.write(name, text);
        self.sources.push(name.to_owned());
        self
    }

    /// Compiles with this program instead of `cc`.
    pub fn compiler(self, compiler: &str) -> Self {
        Self { compiler: Some(compiler.to_owned()), ..self }
    }

    /// Adds flags for the compiler, after `-O2`.
    pub fn flags(self, flags: &str) -> Self {
        Self { flags: format!("{} {flags}", self.flags), ..self }
    }

    /// Sets what follows the objects in both links, such as `-lz`.
    pub fn link(self, flags: &str) -> Self {
        Self { link_flags: flags.to_owned(), ..self }
    }

    /// Sets options for `halite run`, such as `--dir .`.
    pub fn run_options(self, options: &str) -> Self {
        Self { run_options: options.to_owned(), ..self }
    }

    /// Sets the program's arguments.
    pub fn arguments(self, arguments: &str) -> Self {
        Self { arguments: arguments.to_owned(), ..self }
    }

    /// The driver for the links, and their inputs.
    fn link_line(&self) -> (&str, String) {
        let objects: Vec<_> = self.sources.iter().map(|source| format!("{source}.o")).collect();
        let is_cpp = self.sources.iter().any(|source| source.ends_with(".cpp"));
        (if is_cpp { "c++" } else { "cc" }, format!("{} {}", objects.join(" "), self.link_flags))
    }

    /// Compiles each file `NAME` to `NAME.o` and links `program.sbx`.
    #[track_caller]
    pub fn build(self) -> Self {
        let compiler = self.compiler.as_deref().unwrap_or("cc");
        for source in &self.sources {
            self.scratch.tool(&format!("{compiler} {} -c {source} -o {source}.o", self.flags));
        }
        let (driver, inputs) = self.link_line();
        self.scratch.halite(&format!("{driver} {inputs} -o program.sbx")).succeeded();
        self
    }

    /// Runs the built module at both bases, which must agree.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.scratch.run(&format!("{} program.sbx {}", self.run_options, self.arguments))
    }

    /// Builds and runs the program natively and at both bases, and asserts the same status and
    /// standard output. Returns the sandboxed outcome.
    #[track_caller]
    pub fn compare(self) -> Outcome {
        self.build().compare_built("-static")
    }

    /// Links the built program again, with the shared library for each `-lNAME` but the C and C++ libraries.
    #[track_caller]
    pub fn with_shared_libraries(self) -> Self {
        let shared = |flag: &str| match flag.strip_prefix("-l").filter(|name| !["m", "stdc++"].contains(name)) {
            Some(name) => format!("-l:lib{name}.so"),
            None => flag.to_owned(),
        };
        let flags = Vec::from_iter(self.link_flags.split_whitespace().map(shared)).join(" ");
        let program = self.link(&flags);
        let (driver, inputs) = program.link_line();
        program.scratch.halite(&format!("{driver} {inputs} -o program.sbx")).succeeded();
        program
    }

    /// Like [`Self::compare`], for a program that is built already. `native_flags` go to the native link.
    #[track_caller]
    pub fn compare_built(&self, native_flags: &str) -> Outcome {
        let (driver, inputs) = self.link_line();
        self.scratch.tool(&format!("{driver} {native_flags} {inputs} -o native"));
        let native = Outcome::of(&mut self.scratch.command(self.scratch.path("native"), &self.arguments));
        let sandboxed = self.run();
        assert_eq!(native.status, sandboxed.status, "native: {native:#?}\nsandboxed: {sandboxed:#?}");
        assert_eq!(native.stdout, sandboxed.stdout, "native output is on the left");
        sandboxed
    }

    /// Like [`Self::compare_built`], and then compares the module when it is instrumented, when it is optimised by its
    /// profile, and when by a random profile for each of the `seeds`.
    #[track_caller]
    pub fn compare_with_profiles(&self, seeds: std::ops::Range<u64>) -> Outcome {
        let (expected, (driver, inputs)) = (self.compare_built("-static"), self.link_line());
        let compare = |link_options: &str, run_options: &str| {
            self.scratch.halite(&format!("{driver} {link_options} {inputs} -o tuned.sbx")).succeeded();
            let outcome = self.scratch.run(&format!("{} {run_options} tuned.sbx {}", self.run_options, self.arguments));
            assert_eq!(
                (expected.status, &expected.stdout),
                (outcome.status, &outcome.stdout),
                "{link_options}: {outcome:#?}"
            );
        };
        compare("--instrument", "--write-profile real");
        compare("--profile real", "");
        for seed in seeds {
            self.scratch.write(&format!("random{seed}"), random_profile::scramble(&self.scratch.read("real"), seed));
            compare(&format!("--profile random{seed}"), "");
        }
        expected
    }
}
