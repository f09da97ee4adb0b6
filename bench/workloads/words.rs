//! Rust's prebuilt `std`: hashing, B-trees, sorting, formatting and parsing.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

unsafe extern "C" {
    safe fn clock() -> i64;
}

fn main() {
    let training = std::env::args().nth(1).is_some_and(|argument| argument == "train");
    let (mut state, lines) = if training { (2718281828u64, 170_000) } else { (1, 300_000) };
    let start = clock();
    let mut text = String::new();
    for _ in 0..lines {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        write!(text, "k{:x} {:.2}\n", (state >> 33) % (1 << (state >> 60)), (state >> 50) as f64 / 7.0).unwrap();
    }
    let mut totals: HashMap<&str, f64> = HashMap::new();
    for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
        *totals.entry(key).or_default() += value.parse::<f64>().unwrap();
    }
    let ordered: BTreeMap<String, u64> = totals.iter().map(|(key, total)| (key.to_uppercase(), *total as u64)).collect();
    let mut ranked: Vec<_> = ordered.iter().collect();
    ranked.sort_by_key(|(_, total)| std::cmp::Reverse(**total));
    eprintln!("{}", (clock() - start) as f64 / 1e6);
    println!("{} {:?}", ranked.len(), &ranked[..10]);
}
