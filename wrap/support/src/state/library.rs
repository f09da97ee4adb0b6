//! A loaded library, and the choice of sandbox for a call that has no object.

use super::object::Object;
use super::sandbox::Sandbox;
use crate::plan::Plan;
use halite_runtime::{Config, Error, Module, Result, Template};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;

pub struct Library {
    pub plan: Plan,
    /// The export of each function, if the module has it.
    pub exports: Vec<Option<u64>>,
    /// What makes instances, or why nothing does.
    template: Result<Template, String>,
    /// The object of calls that have none, if one instance serves them all.
    shared: Mutex<Option<Arc<Object>>>,
}

/// A library, and the object of one thread's calls that have none.
type Common = (&'static Library, Option<Arc<Object>>);

thread_local! {
    static COMMON: RefCell<Vec<Common>> = const { RefCell::new(Vec::new()) };
}

impl Library {
    pub fn load(plan: &[u8], module: &[u8]) -> Self {
        let plan: Plan = postcard::from_bytes(plan).expect("the drop-in libraries come from one build of Halite");
        let mut config = Config::new().max_memory(plan.max_memory.unwrap_or(u64::MAX));
        if let Some(timeout) = plan.timeout {
            config = config.timeout(timeout);
        }
        let module = Module::new(module).map_err(|error| error.to_string());
        let exports = plan.functions.iter().map(|function| module.as_ref().ok()?.export(&function.name).ok()).collect();
        let template = module.and_then(|module| Template::new(&module, &config).map_err(|error| error.to_string()));
        Self { plan, exports, template, shared: Mutex::new(None) }
    }

    /// The sandbox for an object that derives from no other.
    pub fn sandbox_for_new(&'static self) -> Result<Arc<Sandbox>> {
        if self.plan.is_shared { Ok(self.common()?.sandbox.clone()) } else { self.instantiate(false) }
    }

    /// The object of a call that has none. One whose sandbox has failed is replaced.
    pub fn common(&'static self) -> Result<Arc<Object>> {
        let renew = |kept: &mut Option<Arc<Object>>| match kept {
            Some(object) if !object.sandbox.has_failed() => Ok(object.clone()),
            _ => {
                // The program may still be using what the old one has lent it.
                let new = Object::new(self.instantiate(true)?, None, &self.plan, kept.as_deref());
                Ok(kept.insert(new).clone())
            }
        };
        if self.plan.is_shared {
            return renew(&mut self.shared.lock());
        }
        let own = COMMON.try_with(|all| {
            let mut all = all.borrow_mut();
            let place = all.iter().position(|(library, _)| std::ptr::eq(*library, self)).unwrap_or_else(|| {
                all.push((self, None));
                all.len() - 1
            });
            renew(&mut all[place].1)
        });
        // A thread that is ending has lost its own.
        own.unwrap_or_else(|_| renew(&mut None))
    }

    fn instantiate(&self, is_common: bool) -> Result<Arc<Sandbox>> {
        let template = self.template.as_ref().map_err(|problem| Error::host(problem.as_str()))?;
        Ok(Sandbox::new(template.instantiate()?, is_common))
    }

    /// Tells the user what has happened in a call of `function`.
    #[cold]
    pub fn say(&self, function: &str, problem: &dyn std::fmt::Display) {
        let line = format!("halite: {}: {function}: {problem}\n", self.plan.name);
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
