//! Finds and compiles a workload's portable sources.

use crate::make::Step;
use crate::process::{command, succeed};
use crate::workloads::{Port, Workload, own_file};
use anyhow::Context;
use rayon::prelude::*;
use std::path::{Path, PathBuf};

pub struct Sources {
    files: Vec<PathBuf>,
    include: Vec<PathBuf>,
    flags: &'static str,
}

impl Sources {
    /// The workload, its library and any glue in `ports/`. It may unpack the library in `directory`.
    pub fn find(workload: &Workload, port: &Port, directory: &Path) -> anyhow::Result<Self> {
        let mut files = vec![workload.source()];
        files.extend(Some(own_file("ports").join(workload.file)).filter(|glue| glue.exists()));
        if port.package.is_empty() {
            return Ok(Sources { files, include: Vec::new(), flags: port.flags });
        }
        let package = package_folder(port.package)?;
        let mut include = vec![package.join(port.folder)];
        if package.join("LATEST.tar.gz").exists() {
            include = unpack_sodium(&package.join("LATEST.tar.gz"), directory, port.folder)?;
        }
        for entry in walkdir::WalkDir::new(&include[0]).sort_by_file_name() {
            let path = entry?.into_path();
            let name = path.strip_prefix(&include[0])?.to_string_lossy();
            if name.ends_with(".c") && !port.skipped.split_whitespace().any(|start| name.starts_with(start)) {
                files.push(path);
            }
        }
        Ok(Sources { files, include, flags: port.flags })
    }

    /// Compiles each file into `directory`, and returns the objects.
    pub fn compile(&self, compiler: &(dyn Fn() -> Step + Sync), directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let compile = |(index, file): (usize, &PathBuf)| {
            let step = self.include.iter().fold(compiler(), |step, folder| step.flag("-I", folder));
            let step = step.words("-O2 -w -c").words(self.flags).files([file]);
            let step = if index == 0 { step.after(own_file("workloads/workload.h")) } else { step };
            step.make(directory.join(format!("{index}.o")))
        };
        self.files.par_iter().enumerate().map(compile).collect()
    }
}

/// Has Cargo fetch the crate, and says where it is.
fn package_folder(name: &str) -> anyhow::Result<PathBuf> {
    let output = succeed(&mut command(&own_file("sources"), env!("CARGO"), "metadata --format-version 1"))?;
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == name);
    let manifest = package.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.with_context(|| format!("bench/sources lacks {name}"))?).with_file_name(""))
}

/// libsodium comes as an archive, and without its `version.h`. Returns its sources and its headers.
fn unpack_sodium(archive: &Path, directory: &Path, folder: &str) -> anyhow::Result<Vec<PathBuf>> {
    let sources = directory.join(folder);
    let version = sources.join("include/sodium/version.h");
    if !version.exists() {
        std::fs::create_dir_all(directory)?;
        succeed(command(directory, "tar", "xf").arg(archive))?;
        std::fs::copy(sources.join("../../builds/msvc/version.h"), version)?;
    }
    Ok(["", "include", "include/sodium"].map(|part| sources.join(part)).into())
}
