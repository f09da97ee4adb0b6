//! Rewrites and verifies every member of many static libraries.

use crate::relocated::code_sections;
use anyhow::{anyhow, ensure};
use halite_rewriter::{Error, Options, is_archive, members, rewrite_object};
use halite_verifier::{Mode, verify};
use rayon::prelude::*;
use std::path::PathBuf;

/// Rewrite and verify every member of the static libraries in some directories
#[derive(clap::Args)]
pub struct Args {
    /// Archives, or directories to search
    #[arg(default_values = ["/usr/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-musl", "/usr/lib/gcc/x86_64-linux-gnu"])]
    paths: Vec<PathBuf>,
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<()> {
        let (mut archives, mut passed, mut refused, mut rejected) = (0, 0, 0, 0);
        while let Some(path) = self.paths.pop() {
            if path.is_symlink() {
                continue;
            }
            if path.is_dir() {
                self.paths.extend(path.read_dir()?.flatten().map(|entry| entry.path()));
                continue;
            }
            let is_named_so = path.extension().is_some_and(|extension| extension == "a");
            let Some(bytes) = is_named_so.then(|| std::fs::read(&path)).transpose()?.filter(|bytes| is_archive(bytes))
            else {
                continue;
            };
            let members = members(&bytes, path.parent().unwrap_or(&path))?;
            let check =
                |bytes| rewrite_object(bytes, &Options::default()).map(|rewritten| verify_object(&rewritten.bytes));
            let results: Vec<_> = members.par_iter().map(|member| check(&member.bytes)).collect();
            archives +=
                usize::from(results.iter().any(|result| !matches!(result, Err(Error::Foreign | Error::OtherWidth(_)))));
            for (member, result) in members.iter().zip(results) {
                let (count, problem) = match result {
                    Err(Error::Foreign | Error::OtherWidth(_)) => continue,
                    Ok(Ok(())) => (&mut passed, None),
                    Err(error) => (&mut refused, Some(format!("refused: {error}"))),
                    Ok(Err(error)) => (&mut rejected, Some(format!("REJECTED: {error}"))),
                };
                *count += 1;
                problem.inspect(|problem| println!("{}({}): {problem}", path.display(), member.name));
            }
        }
        println!(
            "{archives} archives: {passed} members passed, {refused} refused, {rejected} rejected by the verifier"
        );
        ensure!(passed > 0 && rejected == 0, "the rewriter must only emit what the verifier accepts");
        Ok(())
    }
}

/// Verifies each code section as if it were a module's whole text.
fn verify_object(bytes: &[u8]) -> anyhow::Result<()> {
    for (name, mut code) in code_sections(bytes)? {
        // The next section of a module starts with a bundle that the verifier accepts.
        code.extend([0x50, 0x58].repeat(16));
        verify(&code, Mode::Module).map_err(|rejection| anyhow!("{name}: {rejection}"))?;
    }
    Ok(())
}
