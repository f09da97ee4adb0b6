//! The speed of the rewriter, and how its time and memory grow.

use crate::process::{command, succeed};
use crate::statistics::median;
use anyhow::Context;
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
    /// Rewrite this object once, and print the seconds and megabytes that it took
    #[arg(long, hide = true)]
    once: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        if let Some(object) = &self.once {
            return rewrite_once(object);
        }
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

        self.print_growth(scratch.path())
    }

    /// Each run is a process of its own. Otherwise the allocator would keep a small run's memory warm, and not a large one's.
    fn print_growth(&self, scratch: &Path) -> anyhow::Result<()> {
        const BLOCKS: usize = 30_000;
        println!(
            "\n| Shape | Time, ms | Ten times the code | Memory, MB | Ten times the code |\n|---|--:|--:|--:|--:|"
        );
        type Source = fn(usize) -> String;
        let shapes: [(_, Source); 3] = [
            ("many functions", |blocks| generate(blocks, 10)),
            ("one function", |blocks| generate(blocks, usize::MAX)),
            ("pointers into data", pointers_into_data),
        ];
        for (shape, source) in shapes {
            for (name, blocks) in [("small", BLOCKS), ("large", 10 * BLOCKS)] {
                std::fs::write(scratch.join("code.s"), source(blocks))?;
                succeed(&mut command(scratch, "as", &format!("code.s -o {name}.o")))?;
            }
            let run = |name| -> anyhow::Result<[f64; 2]> {
                let mut once = command(scratch, std::env::current_exe()?, &format!("toolchain --once {name}.o"));
                Ok(serde_json::from_slice(&succeed(&mut once)?.stdout)?)
            };
            let runs: Vec<_> =
                (0..self.rounds).map(|_| Ok([run("small")?, run("large")?])).collect::<anyhow::Result<_>>()?;
            let small = |which: usize| median(runs.iter().map(|[small, _]| small[which]));
            let ratio = |which: usize| median(runs.iter().map(|[small, large]| large[which] / small[which]));
            println!(
                "| {shape} | {:.0} | {:.1} times | {:.0} | {:.1} times |",
                1000.0 * small(0),
                ratio(0),
                small(1),
                ratio(1)
            );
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

fn rewrite_once(object: &Path) -> anyhow::Result<()> {
    let peak = || -> anyhow::Result<f64> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the peak memory")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1000.0)
    };
    let (before, start) = (peak()?, Instant::now());
    rewrite_object(&std::fs::read(object)?, &Options::default())?;
    println!("[{}, {}]", start.elapsed().as_secs_f64(), peak()? - before);
    Ok(())
}

/// Data in the text that decodes as instructions to its end, with a pointer to each.
fn pointers_into_data(count: usize) -> String {
    let entry = |number| format!(".text\n.L{number}: .long 0xc001c001, 0xc001c001\n.data\n.quad .L{number}\n");
    (0..count).map(entry).chain([".text\n.long 0\n".into()]).collect()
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
