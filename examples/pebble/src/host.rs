//! What a Pebble program gets from its host, and how its traps are reported.

use anyhow::anyhow;
use halite_runtime::{Config, Error, Guest};
use std::io::Write;
use std::time::Duration;

pub fn confine(config: Config) -> Config {
    config.timeout(Duration::from_secs(10))
}

pub fn print(_: &mut Guest, number: i64) -> Result<i64, Error> {
    writeln!(std::io::stdout(), "{number}").map(|()| number).map_err(Error::host)
}

pub fn explain(error: Error) -> anyhow::Error {
    match error.trap().and_then(|trap| Some((trap.kind(), trap.site()?.location?))) {
        Some((kind, line)) => anyhow!("line {line}: {kind}; the program was stopped, and the host is unharmed"),
        None => error.into(),
    }
}
