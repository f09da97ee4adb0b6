//! Links a workload with the system's libraries, natively and into a module, from the same objects.
//!
//! A file's name says what goes into it, so schemes that differ only in how they are run share their programs.

use super::inputs;
use super::site::Site;
use crate::make::Step;
use crate::program::Program;
use crate::schemes::Scheme;
use crate::workloads::{Workload, own_file};
use std::path::{Path, PathBuf};

/// Where code lies in its cache lines and pages changes a run's time by a point or two. So each layout has its code this
/// much further on than the last. It is no multiple of a cache line or a bundle.
const SHIFT: usize = 4 * 64 + 16;

pub fn build(site: &Site, workload: &Workload, scheme: Scheme, layout: usize) -> anyhow::Result<[Program; 2]> {
    let link = Link::new(site, workload, scheme, layout)?;
    let module = match scheme {
        Scheme::Profiled | Scheme::ProfiledRet => {
            let profile = Link::new(site, workload, scheme, 0)?.profile()?;
            link.module("profiled", |step| step.flag(&link.option("--profile="), &profile).after(&profile))?
        }
        _ => link.module("default", |step| step)?,
    };
    let options = format!("{} {}", scheme.run_options(), workload.grants);
    Ok([Program::native(link.native()?), site.sandboxed(module, &options)])
}

/// What the native program and its modules have in common.
struct Link<'a> {
    site: &'a Site,
    workload: &'a Workload,
    directory: PathBuf,
    /// What the names of the programs start with.
    name: String,
    is_shared: bool,
    objects: Vec<PathBuf>,
}

impl<'a> Link<'a> {
    fn new(site: &'a Site, workload: &'a Workload, scheme: Scheme, layout: usize) -> anyhow::Result<Self> {
        let directory = site.directory.join(workload.name());
        let is_shared = scheme == Scheme::Shared || workload.only_shared;
        let mut name = format!("{}-{layout}", if is_shared { "shared" } else { "static" });
        let mut objects = Vec::from_iter((!workload.is_rust()).then(|| compile(workload, &directory)).transpose()?);
        let shift = Step::new("as", &format!("--defsym SHIFT={}", layout * SHIFT));
        objects.push(shift.files([own_file("workloads/shift.s")]).make(directory.join(format!("shift-{layout}.o")))?);
        if scheme == Scheme::Threaded {
            let thread = Step::new("cc", "-O2 -c").files([own_file("workloads/second-thread.c")]);
            objects.push(thread.make(directory.join("thread.o"))?);
            name += "-threaded";
        }
        Ok(Link { site, workload, directory, name, is_shared, objects })
    }

    fn native(&self) -> anyhow::Result<PathBuf> {
        let step = if self.workload.is_rust() {
            self.rustc().words("-C target-feature=+crt-static")
        } else {
            let linkage = if self.is_shared { "" } else { "-static" };
            self.with_inputs(Step::new(self.workload.driver(), linkage).words("-Wl,--gc-sections"))
        };
        step.make(self.directory.join(format!("{}-native", self.name)))
    }

    fn module(&self, variant: &str, add_options: impl Fn(Step) -> Step) -> anyhow::Result<PathBuf> {
        let halite = &self.site.halite;
        let step = if self.workload.is_rust() {
            self.rustc().flag("-Clinker=", halite).after(halite)
        } else {
            self.with_inputs(Step::new(halite, self.workload.driver()))
        };
        add_options(step).make(self.directory.join(format!("{}-{variant}.sbx", self.name)))
    }

    /// Runs an instrumented module on the training input. Every layout is linked with the first one's profile.
    fn profile(&self) -> anyhow::Result<PathBuf> {
        let module = self.module("instrumented", |step| step.words(&self.option("--instrument")))?;
        let profile = self.directory.join("training.profile");
        let run = Step::new(&self.site.halite, "run").words(self.workload.grants).words("--write-profile");
        run.flag("", &profile).files([module]).words("train").make_as_told(profile)
    }

    /// How an option for Halite's linker is passed to the command that links.
    fn option(&self, option: &str) -> String {
        format!("{}-Wl,{option}", if self.workload.is_rust() { "-Clink-arg=" } else { "" })
    }

    fn with_inputs(&self, step: Step) -> Step {
        let libraries = if self.is_shared { self.workload.shared_libraries() } else { self.workload.libraries.into() };
        step.files(&self.objects).words(&libraries)
    }

    fn rustc(&self) -> Step {
        let step = Step::new("rustc", "--edition 2024 -O -C strip=debuginfo").files([self.workload.source()]);
        self.objects.iter().fold(step, |step, object| step.flag("-Clink-arg=", object).after(object))
    }
}

fn compile(workload: &Workload, directory: &Path) -> anyhow::Result<PathBuf> {
    let mut step = Step::new(workload.driver(), "-O2 -c").words(workload.headers).files([workload.source()]);
    for input in inputs::find(workload, directory)? {
        step = step.flag("-Wa,-I", &input.with_file_name("")).after(input);
    }
    step.after(own_file("workloads/workload.h")).make(directory.join("main.o"))
}
