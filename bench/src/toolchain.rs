//! The speed of the rewriter, and how its time and memory grow.

use crate::process::{command, succeed};
use crate::statistics::median;
use halite_rewriter::{Options, members, rewrite_archive, rewrite_object};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Print how fast the rewriter is
#[derive(clap::Args)]
pub struct Args {
    /// Archives to rewrite
    #[arg(default_values = ["libsqlite3.a", "libc.a", "libcrypto.a", "libstdc++.a"])]
    archives: Vec<PathBuf>,
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir()?;
        let options = Options::default();
        println!(
            "| Archive | Code, MB | One core, MB/s | All cores, with writing the archive, MB/s |\n|---|--:|--:|--:|"
        );
        for archive in &self.archives {
            let found =
                succeed(command(Path::new("."), "c++", "").arg(format!("-print-file-name={}", archive.display())))?
                    .stdout;
            let bytes = std::fs::read(String::from_utf8(found)?.trim())?;
            let members = members(&bytes, scratch.path())?;
            let size = rewrite_archive(&members, &options, || {})?.report.original_size as f64 / 1e6;
            let one = self.seconds(|| members.iter().for_each(|member| drop(rewrite_object(&member.bytes, &options))));
            let all = self.seconds(|| drop(rewrite_archive(&members, &options, || {})));
            println!("| {} | {size:.2} | {:.1} | {:.1} |", archive.display(), size / one, size / all);
        }

        println!("\n| Shape | Blocks | Time, ms | Ten times the blocks, ms |\n|---|--:|--:|--:|");
        const BLOCKS: usize = 30_000;
        for (shape, per_function) in [("many functions", 10), ("one function", usize::MAX)] {
            let mut times = Vec::new();
            for blocks in [BLOCKS, 10 * BLOCKS] {
                std::fs::write(scratch.path().join("code.s"), generate(blocks, per_function))?;
                succeed(&mut command(scratch.path(), "as", "code.s -o code.o"))?;
                let object = std::fs::read(scratch.path().join("code.o"))?;
                rewrite_object(&object, &options)?;
                times.push(1000.0 * self.seconds(|| drop(rewrite_object(&object, &options))));
            }
            println!("| {shape} | {BLOCKS} | {:.0} | {:.0} |", times[0], times[1]);
        }
        Ok(())
    }

    fn seconds(&self, work: impl Fn()) -> f64 {
        median((0..self.rounds).map(|_| {
            let start = Instant::now();
            work();
            start.elapsed().as_secs_f64()
        }))
    }
}

/// Blocks whose jumps reach about as far as a short jump does, in both directions, which is the worst case for layout.
fn generate(blocks: usize, per_function: usize) -> String {
    let block = |number: usize| {
        let header = if number.is_multiple_of(per_function) {
            format!("ret\n.type f{number},@function\nf{number}:\n")
        } else {
            String::new()
        };
        let (ahead, back) = ((number + 2 + number % 5).min(blocks), number.saturating_sub(number % 7));
        let call = if number.is_multiple_of(4) { "call other\n" } else { "" };
        format!("{header}.L{number}: add {number}(%rdi),%r11\njc .L{ahead}\n{call}cmp %rax,(%rsi)\njne .L{back}\n")
    };
    (0..blocks).map(block).chain([format!(".L{blocks}: ret\n")]).collect()
}
