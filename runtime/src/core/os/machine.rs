//! What the machine offers. One on which the verifier's guarantees would not hold is refused.

use super::fork::Lock;
use crate::error::{Error, Result};
use std::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};

/// The facts about the processor and the kernel that never change.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    fsgsbase: bool,
    no_execute: bool,
    /// Whether it has AVX and, if it has AVX-512, all of x86-64-v4.
    avx: bool,
    pub has_avx512: bool,
    is_gvisor: bool,
    /// Whether the processor runs most code faster if calls and returns are jumps. Zen 5 does.
    pub prefers_jumps: bool,
    /// Whether the x87 data pointer changes only on an unmasked exception, so that no ordinary load overwrites it.
    /// Intel's manual calls this FDP_EXCPTN_ONLY.
    pub keeps_x87_data_pointer: bool,
}

impl Machine {
    /// This machine.
    pub fn get() -> Self {
        static MACHINE: Lock<Option<Machine>> = Lock::new(None);
        *MACHINE.lock().get_or_insert_with(Self::detect)
    }

    /// Checks the processor, the kernel and the calling thread.
    pub fn check(self) -> Result<()> {
        // SAFETY: this value only queries.
        let personality = unsafe { libc::personality(0xffff_ffff) };
        self.judge(personality, has_shadow_stack()).map_err(Error::UnfitMachine)
    }

    fn detect() -> Self {
        const HWCAP2_FSGSBASE: u64 = 1 << 1;
        const NO_EXECUTE: u32 = 1 << 20;
        const FDP_EXCPTN_ONLY: u32 = 1 << 6;
        let (extended, kernel) = (__cpuid(0x8000_0001), rustix::system::uname());
        let has_avx = is_x86_feature_detected!("avx");
        // The registers exist if the kernel has enabled them, whatever `cpuid` says of the instructions.
        // SAFETY: a processor with AVX has this instruction.
        let has_avx512 = has_avx && unsafe { _xgetbv(0) } & 0xe0 != 0;
        let is_v4 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
        Self {
            // SAFETY: this only reads the auxiliary vector.
            fsgsbase: unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0,
            // Linux on x86-64 enforces the bit whenever the processor reports it.
            no_execute: extended.edx & NO_EXECUTE != 0,
            avx: has_avx && has_avx512 == is_v4,
            has_avx512,
            // gVisor gives every kernel the same date.
            is_gvisor: kernel.version() == c"#1 SMP Sun Jan 10 15:06:54 PST 2016",
            // Intel leaves the family in this leaf zero.
            prefers_jumps: (extended.eax >> 8 & 0xf) + (extended.eax >> 20 & 0xff) == 0x1a,
            keeps_x87_data_pointer: __cpuid_count(7, 0).ebx & FDP_EXCPTN_ONLY != 0,
        }
    }

    fn judge(self, personality: i32, has_shadow_stack: bool) -> Result<(), &'static str> {
        if self.is_gvisor {
            Err("it runs under gVisor, whose signals and segment bases are not Linux's; use a Linux kernel")
        } else if !self.fsgsbase {
            Err("no FSGSBASE; it takes Linux 5.9 or later, without the option `nofsgsbase`")
        } else if !self.no_execute {
            Err("no enforcement of no-execute (NX); enable it in the firmware")
        } else if personality != -1 && personality & libc::READ_IMPLIES_EXEC != 0 {
            Err("no enforcement of no-execute: the process has the READ_IMPLIES_EXEC personality")
        } else if !self.avx {
            Err("no AVX, or only a part of AVX-512, so the runtime cannot save and wipe registers")
        } else if has_shadow_stack {
            Err("the thread has a CET shadow stack, which a guest's returns would break; \
                start the host with GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK")
        } else {
            Ok(())
        }
    }
}

fn has_shadow_stack() -> bool {
    let mut pointer = 0_u64;
    // SAFETY: this only reads a register. It is a `nop` unless the thread has a shadow stack.
    unsafe { std::arch::asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lack_is_named() {
        let reason = |spoil: fn(&mut Machine), personality, has_shadow_stack| {
            let mut machine = Machine::detect();
            spoil(&mut machine);
            machine.judge(personality, has_shadow_stack).err().unwrap_or("fit")
        };
        assert_eq!(reason(|_| {}, 0, has_shadow_stack()), "fit");
        assert!(reason(|machine| machine.is_gvisor = true, 0, false).contains("gVisor"));
        assert!(reason(|machine| machine.fsgsbase = false, 0, false).contains("FSGSBASE"));
        assert!(reason(|machine| machine.no_execute = false, 0, false).contains("(NX)"));
        assert!(reason(|machine| machine.avx = false, 0, false).contains("AVX"));
        assert!(reason(|_| {}, libc::READ_IMPLIES_EXEC, false).contains("READ_IMPLIES_EXEC"));
        assert!(reason(|_| {}, 0, true).contains("shadow stack"));
    }
}
