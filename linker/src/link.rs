//! The phases of a link, in order.

use crate::error::{Error, Result};
use crate::input::Files;
use crate::input::disk::{Disk, Evidence};
use crate::layout::Layout;
use crate::options::{Input, Options};
use crate::plan::Plan;
use crate::resolve::Program;
use crate::select::redirect::Redirects;
use crate::select::{lacks, pack};
use crate::write::{self, check, map};
use crate::{input, rewrite, select};
use halite_rewriter::parallel;
use std::path::PathBuf;

/// A module, and how it came about.
#[derive(Debug)]
pub struct Linked {
    /// The module. Only [`link_confined`] leaves it to the runtime to verify.
    pub module: Vec<u8>,
    /// Every file that was read, the system's included.
    pub files: Vec<PathBuf>,
    /// Where each input section went, if that was asked for.
    pub map: Option<String>,
    /// What may not work as it does natively.
    pub warnings: Vec<String>,
}

/// Links `inputs` and returns the verified module.
pub fn link(inputs: &[Input], options: &Options) -> Result<Vec<u8>> {
    Ok(link_with_details(inputs, options, false)?.module)
}

/// Like [`link`], and also tells which files were read and, if `wants_map`, where their parts went.
pub fn link_with_details(inputs: &[Input], options: &Options, wants_map: bool) -> Result<Linked> {
    run(inputs, options, &Disk::default(), wants_map, check::verify)
}

/// Like [`link`], for a module that goes straight to the runtime, which verifies it in any case.
pub fn link_unverified(inputs: &[Input], options: &Options) -> Result<Vec<u8>> {
    Ok(run(inputs, options, &Disk::default(), false, |_, _| Ok(()))?.module)
}

/// Like [`link_unverified`], for inputs that cannot be trusted to name what they need. It reads only below the real paths
/// in `readable`, and also returns what it learnt of the file system.
pub fn link_confined(inputs: &[Input], options: &Options, readable: &[PathBuf]) -> Result<(Linked, Evidence)> {
    let disk = Disk::confined(readable);
    Ok((run(inputs, options, &disk, false, |_, _| Ok(()))?, disk.evidence()))
}

fn run(
    inputs: &[Input],
    options: &Options,
    disk: &Disk,
    wants_map: bool,
    verify: fn(&[u8], &Layout) -> Result<()>,
) -> Result<Linked> {
    let files = input::open(inputs, options, disk)?;
    let size = files.files.iter().map(|file| file.bytes.len()).sum();
    parallel::in_pool(size, || link_files(&files, options, wants_map, verify))
}

fn link_files<'a>(
    files: &'a Files<'a>,
    options: &Options,
    wants_map: bool,
    verify: fn(&[u8], &Layout) -> Result<()>,
) -> Result<Linked> {
    let options = &*input::interface::add_declarations(files, options);
    let mut redirects = Redirects::new(options);
    let chosen = &select::select(files, &mut redirects, options)?;
    let mut warnings = lacks::warnings(files, chosen, options)?;
    let mut rewritten = rewrite::rewrite(chosen, &redirects, files.disk, options)?;
    warnings.append(&mut rewritten.warnings);
    let objects = rewritten.objects(chosen);
    let program = Program::resolve(&objects, &redirects, options)?;
    let live = rewritten.live(&objects, &program.symbols);
    let plan = Plan::new(&program, &live, rewritten.demands).map_err(|error| error.on(options.target))?;
    warnings.extend(plan.needs.describe_inferred_imports(&program));
    refuse_if_fatal(&warnings, options)?;
    let layout = Layout::new(&plan)?;
    let carried = options.linkable.then(|| pack::pack(chosen, options));
    let module = write::write(&layout, carried.as_deref())?;
    verify(&module, &layout)?;
    Ok(Linked { module, files: files.disk.paths(), map: wants_map.then(|| map::render(&layout)), warnings })
}

/// Makes an error of the first of `warnings`, under `--fatal-warnings`.
pub(crate) fn refuse_if_fatal(warnings: &[String], options: &Options) -> Result<()> {
    let fatal = warnings.first().filter(|_| options.fatal_warnings);
    fatal.map_or(Ok(()), |warning| Err(Error::Usage(format!("{warning} (--fatal-warnings)"))))
}
