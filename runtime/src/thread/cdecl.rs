//! Calls to and from `nacl32` guests, which pass every argument on the stack.

use super::Thread;
use crate::crossing::{FLOAT_RESULT_SLOTS, FLOAT_RETURN_SLOTS, HostCall, Next, RETURN_SLOT, Registers, Reply};
use crate::values::Arguments;
use crate::{Cdecl, Result, Returned};

/// Which of a pair of slots serves a `result`, if it is on the x87 stack.
fn float_slot(slots: [u32; 2], result: Cdecl) -> Option<u32> {
    match result {
        Cdecl::Float => Some(slots[0]),
        Cdecl::Double => Some(slots[1]),
        _ => None,
    }
}

impl Thread {
    /// Like [`Self::call`]. The `result` is left where a 64-bit guest would have put it.
    ///
    /// # Safety
    ///
    /// The caller has exclusive use of this thread.
    pub unsafe fn call_cdecl(
        &self,
        outer_rsp: Option<u32>,
        target: u32,
        stack: &[u8],
        result: Cdecl,
    ) -> Result<Returned> {
        let return_slot = float_slot(FLOAT_RETURN_SLOTS, result).unwrap_or(RETURN_SLOT);
        let returned = self.call_slowly(outer_rsp, target, &Arguments::default(), stack, Some(return_slot))?;
        let [eax, edx] = returned.integers.map(|register| u64::from(register as u32));
        let bits = result.extend(edx << 32 | eax);
        Ok(Returned { integers: [bits, edx], floats: [bits, 0] })
    }
}

/// Returns from a host function to a guest that had these values in `%edi`, `%esi` and `%ebx`.
pub(super) fn return_to_guest(
    thread: &Thread,
    call: &HostCall,
    kept: [u64; 3],
    returned: &Returned,
    result: Cdecl,
) -> Reply {
    let slot = float_slot(FLOAT_RESULT_SLOTS, result);
    let rax = if slot.is_some() { returned.floats[0] } else { returned.integers[0] };
    let rdx = if result.size() == 8 { rax >> 32 } else { returned.integers[1] };
    let ([rdi, rsi, rbx], &HostCall { rsp, rbp, return_address: rcx, .. }) = (kept, call);
    let pc = slot.map_or(rcx, u64::from);
    let registers = Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, pc, ..Registers::default() };
    // SAFETY: the guest waits in a host call and is not unwound, so nothing else uses them.
    unsafe { thread.registers.get().write(registers) };
    Reply(0, Next::Resume)
}
