//! What the machine offers. One on which the verifier's guarantees would not hold is refused.

use crate::{Error, Result};
use std::arch::x86_64::__cpuid;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
struct Machine {
    fsgsbase: bool,
    no_execute: bool,
    avx: bool,
    /// The family of an AMD processor. Intel leaves it zero.
    family: u32,
}

static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::detect);

/// Whether the processor runs most code faster if calls and returns are jumps. Zen 5 does.
pub(crate) fn prefers_jumps() -> bool {
    MACHINE.family == 0x1a
}

/// Checks the processor, the kernel and the calling thread.
pub(crate) fn check() -> Result<()> {
    // SAFETY: this value only queries. The personality can change, so it is not cached.
    let personality = unsafe { libc::personality(0xffff_ffff) };
    MACHINE.judge(personality).map_err(Error::UnfitMachine)
}

impl Machine {
    fn detect() -> Self {
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        const NO_EXECUTE: u32 = 1 << 20;
        let extended = __cpuid(0x8000_0001);
        Self {
            // SAFETY: this only reads the auxiliary vector.
            fsgsbase: unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0,
            // Linux on x86-64 enforces the bit whenever the processor reports it.
            no_execute: extended.edx & NO_EXECUTE != 0,
            avx: is_x86_feature_detected!("avx"),
            family: (extended.eax >> 8 & 0xf) + (extended.eax >> 20 & 0xff),
        }
    }

    fn judge(self, personality: i32) -> Result<(), &'static str> {
        if !self.fsgsbase {
            Err("no FSGSBASE; it takes Linux 5.9 or later, without the option `nofsgsbase`")
        } else if !self.no_execute {
            Err("no enforcement of no-execute (NX); enable it in the firmware")
        } else if personality != -1 && personality & libc::READ_IMPLIES_EXEC != 0 {
            Err("no enforcement of no-execute: the process has the READ_IMPLIES_EXEC personality")
        } else if !self.avx {
            Err("no AVX, which the runtime needs to save and wipe registers")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lack_is_named() {
        let reason = |spoil: fn(&mut Machine), personality| {
            let mut machine = Machine::detect();
            spoil(&mut machine);
            machine.judge(personality).err().unwrap_or("fit")
        };
        assert_eq!(reason(|_| {}, 0), "fit");
        assert!(reason(|machine| machine.fsgsbase = false, 0).contains("FSGSBASE"));
        assert!(reason(|machine| machine.no_execute = false, 0).contains("(NX)"));
        assert!(reason(|machine| machine.avx = false, 0).contains("AVX"));
        assert!(reason(|_| {}, libc::READ_IMPLIES_EXEC).contains("READ_IMPLIES_EXEC"));
    }
}
