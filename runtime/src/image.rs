//! The state of a library after its constructors, to copy into new and used sandboxes.
//!
//! A reset must be quick and must leave nothing behind. A page fault costs as much as copying
//! dozens of pages, so the pages that every use touches stay resident and are overwritten. The
//! kernel drops the rest, which is cheap where they were never touched.
//!
//! Invariant: the steps cover every accessible page of the image's regions.

use crate::cage::{Backing, Kind, Pages};
use crate::linux::{Process, ProcessState};
use crate::sandbox::{Sandbox, mapping_failed};
use crate::sys::{self, Errno, PAGE, READ_WRITE};
use crate::thread::{Parked, Thread};
use crate::{Ptr, Result};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Zeros up to this size are always overwritten.
const MAX_OVERWRITTEN_ZEROS: u64 = 64 << 10;
/// Of more zeros, this much next to data is overwritten: the stack's top and the heap's start.
const WARM_EDGE: u64 = 8 << 10;
/// Data of this size or more is mapped copy-on-write instead of copied.
const MIN_MAPPED_DATA: usize = 512 << 10;

/// How to restore a run of pages.
enum Step {
    Copy(u64, Vec<u8>),
    Zero(Range<u64>),
    Discard(Range<u64>),
}

/// An initialised library.
pub(crate) struct Image {
    /// The regions in order, each with its offset in `file` if that backs it.
    regions: Vec<(Range<u64>, Kind, u64)>,
    steps: Vec<Step>,
    file: Option<File>,
    process: ProcessState,
    pub thread: Parked,
}

/// Pages that all hold data, or all zeros.
struct Run {
    pages: Range<u64>,
    data: Vec<u8>,
}

impl Image {
    /// Captures the sandbox of its only `thread`, unless it has state that an image cannot hold.
    pub fn capture(thread: &Thread) -> Result<Option<Self>> {
        let sandbox = &thread.sandbox;
        let regions: Vec<_> = sandbox.cage.pages().within(0..u64::MAX).collect();
        let is_plain = |&(_, kind): &(_, Kind)| kind.protection == READ_WRITE || kind == Kind::zeros(libc::PROT_NONE);
        let process = sandbox.process.capture(&sandbox.setup);
        let (Some(process), false) = (process, sandbox.has_outside_state()) else {
            return Ok(None);
        };
        if !regions.iter().all(is_plain) {
            return Ok(None);
        }

        let mut image = Self { regions: Vec::new(), steps: Vec::new(), file: None, process, thread: thread.parked() };
        let mut mapped = Vec::new();
        for (pages, kind) in regions {
            let backing = Backing::Zeros;
            let kind = Kind { backing, ..kind };
            match kind.protection {
                READ_WRITE => image.add_runs(scan(thread, pages)?, kind, &mut mapped),
                _ => image.add_region(pages, kind, 0),
            }
        }
        if !mapped.is_empty() {
            image.file = Some(sys::sealed_file(c"halite-image", &[&mapped])?);
        }
        Ok(Some(image))
    }

    /// Plans the runs of one region. Data to be mapped is appended to `mapped`.
    fn add_runs(&mut self, runs: Vec<Run>, kind: Kind, mapped: &mut Vec<u8>) {
        let count = runs.len();
        for (index, Run { pages, data }) in runs.into_iter().enumerate() {
            if data.len() >= MIN_MAPPED_DATA {
                let backing = Backing::Image;
                self.add_region(pages.clone(), Kind { backing, ..kind }, mapped.len() as u64);
                self.steps.push(Step::Discard(pages));
                mapped.extend(data);
                continue;
            }
            self.add_region(pages.clone(), kind, 0);
            if !data.is_empty() {
                self.steps.push(Step::Copy(pages.start, data));
            } else if pages.end - pages.start <= MAX_OVERWRITTEN_ZEROS {
                self.steps.push(Step::Zero(pages));
            } else {
                let edge = |is_next_to_data: bool| u64::from(is_next_to_data) * WARM_EDGE;
                let cold = pages.start + edge(index > 0)..pages.end - edge(index + 1 < count);
                self.steps.push(Step::Zero(pages.start..cold.start));
                self.steps.push(Step::Zero(cold.end..pages.end));
                self.steps.push(Step::Discard(cold));
            }
        }
    }

    fn add_region(&mut self, pages: Range<u64>, kind: Kind, offset: u64) {
        match self.regions.last_mut() {
            Some((last, last_kind, _)) if last.end == pages.start && *last_kind == kind => {
                last.end = pages.end;
            }
            _ => self.regions.push((pages, kind, offset)),
        }
    }

    /// Makes a sandbox that is empty, or has been cleared, the same as the image.
    pub fn restore(&self, sandbox: &mut Sandbox) -> Result<()> {
        let cage = &sandbox.cage;
        let is_fresh = self.lay_out(&mut cage.pages()).map_err(mapping_failed)?;
        if is_fresh {
            sandbox.keep_stack_small();
        }
        for step in &self.steps {
            match step {
                Step::Copy(start, data) => cage.write_slice(Ptr::new(*start), data)?,
                _ if is_fresh => {}
                Step::Zero(pages) => cage.zero(pages.clone())?,
                Step::Discard(pages) => {
                    (cage.reservation().discard(pages.clone())).map_err(mapping_failed)?;
                }
            }
        }
        sandbox.process = Process::with(&sandbox.setup, self.process.clone());
        sandbox.set_thread_pointer_word(self.thread.linux.pointer)
    }

    /// Leaves exactly the image's regions mapped. Returns whether they are all new.
    fn lay_out(&self, table: &mut Pages) -> Result<bool, Errno> {
        let bounds = table.bounds();
        let is_intact =
            |(pages, kind, _): &(Range<u64>, Kind, u64)| table.covers(pages.clone(), |actual| actual == *kind);
        if self.regions.iter().all(is_intact) {
            let ranges = self.regions.iter().map(|(pages, ..)| pages.clone());
            let mut gap_start = bounds.start;
            for pages in ranges.chain(std::iter::once(bounds.end..bounds.end)) {
                if gap_start < pages.start {
                    table.unmap(gap_start..pages.start)?;
                }
                gap_start = pages.end;
            }
            return Ok(false);
        }
        table.unmap(bounds)?;
        for (pages, kind, offset) in self.regions.iter().cloned() {
            match (kind.backing, &self.file) {
                (Backing::Image, Some(file)) => {
                    table.map_file(pages, kind, (file.as_raw_fd(), offset))?;
                }
                _ => table.map(pages, kind)?,
            }
        }
        Ok(true)
    }
}

/// Splits `region` into runs of data and of zeros.
fn scan(thread: &Thread, region: Range<u64>) -> Result<Vec<Run>> {
    let sandbox = &thread.sandbox;
    let module = &sandbox.setup.module.0;
    // Pages that hold nothing of value are not read, which would fault them all in.
    let home = u64::from(thread.home.get());
    let dead_stack = match sandbox.stack.contains(&home) {
        true => sandbox.stack.start..home / PAGE * PAGE,
        false => 0..0,
    };
    let untouched_data = match module.entry {
        None => module.data.start + module.initial_data.len() as u64..module.data.end,
        Some(_) => 0..0,
    };
    let skipped = [dead_stack, untouched_data, sandbox.cage.arena.clone()];

    let mut runs: Vec<Run> = Vec::new();
    let mut start = region.start;
    while start < region.end {
        let mut page = [0; PAGE as usize];
        let skip = skipped.iter().find(|range| range.contains(&start));
        if skip.is_none() {
            sandbox.cage.read_into(Ptr::new(start), &mut page)?;
        }
        let end = skip.map_or(start + PAGE, |range| range.end.min(region.end));
        let data: &[u8] = if page == [0; _] { &[] } else { &page };
        match runs.last_mut() {
            Some(run) if run.data.is_empty() == data.is_empty() => {
                run.pages.end = end;
                run.data.extend(data);
            }
            _ => runs.push(Run { pages: start..end, data: data.to_vec() }),
        }
        start = end;
    }
    Ok(runs)
}
