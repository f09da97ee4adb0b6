//! Where a library's instances come from.
//!
//! A native library's new object reuses pages that the allocator has kept, while a new instance faults in fresh ones,
//! which can take longer than a short stream's work. So a few instances are *warm*: when their objects have ended they
//! are reset like any other, but their pages are zeroed where they are.

use crate::plan::Settings;
use halite_runtime::{Config, Error, Instance, Module, Result, Template};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many instances are warm, in use or not, and how much of its heap each keeps. These bound the idle memory.
const MAX_WARM: usize = 16;
const MAX_KEPT: u64 = 16 << 20;
/// A page that is kept is zeroed after each use, needed or not. So after this many, all are given back.
const USES_BETWEEN_DROPS: u32 = 64;

pub struct Instances {
    /// What makes them, or why nothing does.
    template: Result<Template, String>,
    kept: u64,
    /// The warm ones that are not in use. Nothing waits for this lock, so a `fork` cannot leave anything stuck on it.
    idle: Mutex<Vec<(Instance, Warmth)>>,
    warm_count: AtomicUsize,
}

/// An instance's place among the warm ones.
pub struct Warmth {
    owner: &'static Instances,
    uses: u32,
}

impl Instances {
    /// Verifies the module and runs its constructors. The module is returned too, unless that has failed.
    pub fn load(module: &[u8], settings: Settings) -> (Self, Option<Module>) {
        let max_memory = settings.max_memory.unwrap_or(u64::MAX);
        let kept = MAX_KEPT.min(max_memory / 8);
        // The guest's allocator is to take blocks from the heap and leave them there, as a native one soon learns to.
        let tunables = format!("glibc.malloc.mmap_threshold={kept}:glibc.malloc.trim_threshold={kept}");
        let config = Config::new().max_memory(max_memory).zero_base(settings.zero_base).env("GLIBC_TUNABLES", tunables);
        let config = settings.timeout.into_iter().fold(config, Config::timeout);
        let config = settings.return_by_jump.into_iter().fold(config, Config::return_by_jump);
        let loaded = Module::new_for(module, &config).and_then(|module| Ok((Template::new(&module, &config)?, module)));
        let module = loaded.as_ref().ok().map(|(_, module)| module.clone());
        let template = loaded.map(|(template, _)| template).map_err(|error| error.to_string());
        (Self { template, kept, idle: Mutex::default(), warm_count: AtomicUsize::new(0) }, module)
    }

    pub fn cold(&self) -> Result<Instance> {
        self.template.as_ref().map_err(|problem| Error::host(problem.as_str()))?.instantiate()
    }

    /// A warm instance, unless they are all in use.
    pub fn warm(&'static self) -> Result<(Instance, Option<Warmth>)> {
        if let Some((instance, warmth)) = self.idle.try_lock().and_then(|mut idle| idle.pop()) {
            return Ok((instance, Some(warmth)));
        }
        let has_room = self.warm_count.try_update(Relaxed, Relaxed, |count| (count < MAX_WARM).then_some(count + 1));
        let warmth = has_room.is_ok().then(|| Warmth { owner: self, uses: 0 });
        Ok((self.cold()?, warmth))
    }
}

impl Warmth {
    /// Resets `instance`, and keeps it for the next object.
    pub fn recycle(mut self, mut instance: Instance) {
        let Instances { kept, idle, .. } = self.owner;
        self.uses = (self.uses + 1) % USES_BETWEEN_DROPS;
        let is_kept = self.uses != 0 && instance.reset_keeping(*kept).is_ok();
        if let Some(mut idle) = is_kept.then(|| idle.try_lock()).flatten() {
            idle.push((instance, self));
        }
    }
}

impl Drop for Warmth {
    fn drop(&mut self) {
        self.owner.warm_count.fetch_sub(1, Relaxed);
    }
}
