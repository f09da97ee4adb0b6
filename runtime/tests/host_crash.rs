//! The host's own stack overflow still reaches Rust's handler, even inside a callback.

mod common;

use halite_runtime::{Config, Instance};
use std::hint::black_box;
use std::process::Command;

fn overflow(depth: u64) -> u64 {
    if black_box(true) { black_box(overflow(depth + 1)) + depth } else { 0 }
}

#[test]
fn a_stack_overflow_in_a_host_function_is_the_hosts() {
    const ROLE: &str = "HALITE_TEST_IS_CHILD";
    if std::env::var_os(ROLE).is_some() {
        let module = common::assemble("function relay\n jmp host", &["host"]);
        let config = Config::new().import("host", |_, (): ()| Ok(overflow(0)));
        return drop(Instance::new(&module, &config).unwrap().call::<(), u64>("relay", ()));
    }
    let mut child = Command::new("sh");
    child.args(["-c", "ulimit -c 0; exec \"$0\""]).arg(std::env::current_exe().unwrap()).env(ROLE, "1");
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("has overflowed its stack"), "{output:?}");
}
