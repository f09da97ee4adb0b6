//! Prints how fast the verifier checks each module given on the command line.
//!
//! Each figure is the best of 31 runs, in processor time for one core and elapsed time for all.
//! Other modules run in between, so that the branch predictor
//! does not learn one by heart.

use halite_verifier::{Mode, Module, verify, verify_in_parallel};
use std::time::Duration;

fn now(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this only writes `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn time(best: &mut Duration, clock: libc::clockid_t, is_accepted: impl FnOnce() -> bool) {
    let start = now(clock);
    assert!(is_accepted());
    *best = (now(clock) - start).min(*best);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths = Vec::from_iter(std::env::args().skip(1));
    let files = paths.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    let cores = std::thread::available_parallelism()?.get();
    let mut modules = Vec::new();
    for file in &files {
        let text = Module::parse(file)?.text;
        let (verified, mut image) = (verify(text, Mode::Module)?, text.to_vec());
        verified.patch(&mut image, Mode::Fast);
        modules.push((text, verified, image, [Duration::MAX; 3]));
    }
    for measurement in (0..3).cycle().take(3 * 31) {
        for (text, verified, image, best) in &mut modules {
            let clock = if measurement == 2 { libc::CLOCK_MONOTONIC } else { libc::CLOCK_THREAD_CPUTIME_ID };
            time(&mut best[measurement], clock, || match measurement {
                0 => verify(text, Mode::Module).is_ok(),
                1 => verified.verify_patched(text, image, Mode::Fast).is_ok(),
                _ => verify_in_parallel(text, Mode::Module, cores, |jobs| {
                    std::thread::scope(|scope| jobs.iter_mut().for_each(|job| drop(scope.spawn(|| job.run()))));
                })
                .is_ok(),
            });
        }
    }
    println!("{:>8} {:>10} {:>10} {:>10}  (MB/s)", "KB", "one core", "patched", "all cores");
    for (path, (text, .., best)) in paths.iter().zip(modules) {
        let [one, patched, all] = best.map(|time| text.len() as f64 / time.as_secs_f64() / 1e6);
        println!("{:8} {one:10.0} {patched:10.0} {all:10.0}  {path}", text.len() / 1000);
    }
    Ok(())
}
