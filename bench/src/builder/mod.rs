//! Builds a workload for each way of sandboxing it, beside the native program that it is compared with.

mod inputs;
mod portable;
mod site;
mod system;

pub use site::Site;

use crate::program::Program;
use crate::schemes::Scheme;
use crate::workloads::Workload;

/// The native program and the sandboxed one, if the workload can be built for `scheme`.
pub fn build(site: &Site, workload: &Workload, scheme: Scheme, layout: usize) -> anyhow::Result<Option<[Program; 2]>> {
    if scheme.is_ported() {
        portable::build(site, workload, scheme)
    } else if scheme == Scheme::Shared && workload.libraries.is_empty() {
        Ok(None)
    } else {
        system::build(site, workload, scheme, layout).map(Some)
    }
}
