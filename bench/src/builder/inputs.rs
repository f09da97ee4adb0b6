//! The files that a workload embeds.

use crate::make::Step;
use crate::workloads::{Workload, own_file};
use std::path::{Path, PathBuf};

/// Its timed input and its training input, from `workloads/inputs` or made in `directory`. Most workloads have neither.
pub fn find(workload: &Workload, directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if workload.name() == "dav1d" {
        return films(directory);
    }
    let stems = [workload.name().into(), format!("{}-train", workload.name())];
    let mut files: Vec<_> =
        own_file("workloads/inputs").read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|file| stems.iter().any(|stem| file.file_stem() == Some(stem.as_ref())));
    files.sort();
    Ok(files)
}

/// Draws two films, and encodes them as AV1.
fn films(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let draw = Step::new("cc", "-O2").files([own_file("workloads/inputs/film.c")]).words("-lm");
    let draw = draw.after(own_file("workloads/workload.h")).make(directory.join("film"))?;
    let film = |(name, argument, level): (&str, _, _)| {
        let frames = Step::new(&draw, argument).make(directory.join(name).with_extension("y4m"))?;
        let encode =
            Step::new("aomenc", "--ivf --quiet --passes=1 --cpu-used=6 --threads=1 --end-usage=q").words(level);
        encode.files([&frames]).make(frames.with_extension("ivf"))
    };
    [("film", "", "--cq-level=24"), ("film-train", "train", "--cq-level=30")].into_iter().map(film).collect()
}
