//! What tells of a sandbox: to the host in a trap, and to debuggers and profilers.

use super::module::Module;
use crate::core::memory::Memory;
use crate::core::os::Lock;
use crate::core::sandbox::Observer;
#[cfg(feature = "diagnostics")]
use crate::diagnostics::Descriptions;
use crate::error::{Position, Trap, TrapKind};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Witness {
    /// The end of what the guest has written to its standard error.
    pub last_words: Arc<Lock<Vec<u8>>>,
    #[cfg(feature = "diagnostics")]
    pub descriptions: Arc<Descriptions>,
}

impl Witness {
    pub fn new(#[cfg_attr(not(feature = "diagnostics"), expect(unused))] module: &Module) -> Self {
        Self {
            last_words: Arc::default(),
            #[cfg(feature = "diagnostics")]
            descriptions: Arc::new(Descriptions::new(module.0.explainer.clone())),
        }
    }
}

#[cfg(feature = "diagnostics")]
impl Observer for Witness {
    fn describe(&self, kind: TrapKind, accessed: Option<u32>, position: Option<Position>, memory: &Memory) -> Trap {
        let unwind = |start| crate::core::os::threads::uncancellable(|| self.descriptions.unwind(start, memory));
        let (addresses, explainer) = (position.map(unwind).unwrap_or_default(), self.descriptions.explainer());
        Trap::new(kind, accessed, addresses, &self.last_words.lock(), Some(explainer))
    }

    fn is_profiled(&self) -> bool {
        self.descriptions.is_profiled()
    }

    fn announce(&self, base: u64) -> Option<Box<dyn Send>> {
        self.descriptions.announce(base)
    }
}

#[cfg(not(feature = "diagnostics"))]
impl Observer for Witness {
    fn describe(&self, kind: TrapKind, accessed: Option<u32>, position: Option<Position>, _: &Memory) -> Trap {
        Trap::new(kind, accessed, Vec::from_iter(position.map(|start| start.pc)), &self.last_words.lock(), None)
    }

    fn is_profiled(&self) -> bool {
        false
    }

    fn announce(&self, _: u64) -> Option<Box<dyn Send>> {
        None
    }
}
