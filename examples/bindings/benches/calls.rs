//! Times generated calls against hand-written ones, in interleaved rounds.

halite_bindings::include!(features);

use features::*;
use halite_bindings::{Config, Func, Guest, Ptr, Result};
use std::hint::black_box;
use std::time::Instant;

const ROUNDS: usize = 2001;
const CALLS: u32 = 5000;

#[inline(never)]
fn time<T>(lib: &mut Guest, call: impl Fn(&mut Guest) -> Result<T>) -> f64 {
    let start = Instant::now();
    (0..CALLS).for_each(|_| _ = black_box(call(black_box(lib)).unwrap()));
    start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

fn compare<A, B>(
    name: &str,
    lib: &mut Guest,
    generated: impl Fn(&mut Guest) -> Result<A>,
    written: impl Fn(&mut Guest) -> Result<B>,
) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| (time(lib, &generated), time(lib, &written))));
    let median = |of: fn(&(f64, f64)) -> f64| {
        *Vec::from_iter(rounds.iter().map(of)).select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    };
    println!("| {name} | {:.1} | {:.1} | {:.2} |", median(|it| it.0), median(|it| it.1), median(|it| it.0 / it.1));
}

fn main() -> Result<()> {
    let lib = &mut *features::instantiate(&Config::new())?;
    println!("| Call | Generated, ns | By hand, ns | Ratio |\n|---|--:|--:|--:|");
    let add: Func<(i32, i32), i32> = lib.func("add")?;
    compare("Two integers", lib, |lib| lib.add(1, 2), |lib| black_box(&add).call(lib, (1, 2)));
    let (sum, bits) = (lib.func::<Ptr<flags>, i64>("sum_flags")?, lib.alloc(1)?);
    compare("A pointer", lib, |lib| lib.sum_flags(&bits), |lib| black_box(&sum).call(lib, bits.ptr()));
    let (scale, value) = (lib.func::<(f64, i32, f32), (f64, i32)>("scale")?, mixed { weight: 1.0, count: 2 });
    compare("A struct by value", lib, |lib| lib.scale(value, 3.0), |lib| black_box(&scale).call(lib, (1.0, 2, 3.0)));
    Ok(())
}
