//! The trampolines of the Native Client targets.
//!
//! A service takes the way of a Linux system call: its slot puts the number in `%eax` and the
//! return address in `%ecx`, and `switch.s` saves every register.
//!
//! On `nacl32` each slot that the guest can enter holds 32-bit code, which ends in a far jump to a
//! 64-bit *gate*. Gates and springboards follow a `hlt`, and the guest has no far jump of its own.

use super::host_thread::HostThread;
use super::segments::{self, Selectors};
use super::slots::*;
use super::values::Cdecl;
use halite_verifier::Target;
use halite_verifier::layout::*;
use std::mem::offset_of;

/// How many numbers Native Client sets aside for services.
const SERVICE_COUNT: u32 = 151;
const JMP_SHORT: u8 = 0xeb;

const fn slot(number: u32) -> u32 {
    TRAMPOLINE_START + number * BUNDLE_SIZE
}

/// Sets the two registers that `nacl64` code takes to be in the sandbox, and makes the call.
pub(super) const CALL_SPRINGBOARD_64: u32 =
    RETURN_SLOT - (LEA_RELATIVE_TO_R15.len() + 4 + MOV_R15_TO_RBP.len() + CALL_R11.len()) as u32;
/// Goes to the function by way of the other springboard. The return address is on the stack already.
pub(super) const CALL_SPRINGBOARD_32: u32 = RETURN_SLOT - BUNDLE_SIZE + 1;

/// Where a `nacl32` function returns a `float` and a `double`. They move from the x87 stack to
/// `%edx:%eax` in the guest's own mode, where an exception is plainly the guest's.
const FLOAT_RETURN_SLOTS: [u32; 2] = [slot(240), slot(241)];
/// The reverse, for a host function's result. They go on to the return address in `%ecx`.
const FLOAT_RESULT_SLOTS: [u32; 2] = [slot(242), slot(243)];

/// The slot that a `nacl32` function with this `result` returns to.
pub(crate) fn return_slot(result: Cdecl) -> u32 {
    float_slot(FLOAT_RETURN_SLOTS, result).unwrap_or(RETURN_SLOT)
}

/// The slot through which a host function returns this `result` to a `nacl32` guest, if it needs one.
pub(crate) fn result_slot(result: Cdecl) -> Option<u32> {
    float_slot(FLOAT_RESULT_SLOTS, result)
}

fn float_slot(slots: [u32; 2], result: Cdecl) -> Option<u32> {
    [Cdecl::Float, Cdecl::Double].iter().position(|&float| float == result).map(|size| slots[size])
}

/// Why a `nacl32` guest leaves. `nacl.s` depends on the order.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    Service,
    HostCall,
    Return,
}

impl Gate {
    fn address(self) -> u32 {
        slot(244 + self as u32) + 1
    }
}

const POP_EAX: u8 = 0x58;
const POP_ECX: u8 = 0x59;
const POP_EDX: u8 = 0x5a;
const PUSH_EAX: u8 = 0x50;
const PUSH_EDX: u8 = 0x52;
const MOV_RCX_TO_R10: &[u8] = &[0x49, 0x89, 0xca];
const MOV_R15_TO_RBP: &[u8] = &[0x4c, 0x89, 0xfd];
const MOV_ESP_TO_R10D: &[u8] = &[0x41, 0x89, 0xe2];
const MOV_R8D_TO_DS_ES_SS: &[u8] = &[0x41, 0x8e, 0xd8, 0x41, 0x8e, 0xc0, 0x41, 0x8e, 0xd0];
const CLEAR_EBX: &[u8] = &[0x31, 0xdb];
const MASK_AND_JMP_ECX: &[u8] = &[0x83, 0xe1, 0xe0, 0xff, 0xe1];
/// `fstps (%esp)` and `fstpl (%esp)`.
const STORE_FLOAT: [&[u8]; 2] = [&[0xd9, 0x1c, 0x24], &[0xdd, 0x1c, 0x24]];
/// `flds (%esp)` and `fldl (%esp)`.
const LOAD_FLOAT: [&[u8]; 2] = [&[0xd9, 0x04, 0x24], &[0xdd, 0x04, 0x24]];
// Each of these is followed by a 32-bit number.
const LEA_RELATIVE_TO_R15: &[u8] = &[0x4c, 0x8d, 0x3d];
const MOV_NUMBER_TO_R8D: &[u8] = &[0x41, 0xb8];
const MOV_R10_TO_LOCAL: &[u8] = &[0x64, 0x4c, 0x89, 0x14, 0x25];
const MOV_R11_TO_LOCAL: &[u8] = &[0x64, 0x4c, 0x89, 0x1c, 0x25];
const MOV_LOCAL_TO_ESP: &[u8] = &[0x64, 0x8b, 0x24, 0x25];
const FAR_JMP_LOCAL: &[u8] = &[0x64, 0xff, 0x2c, 0x25];
const FAR_JMP: &[u8] = &[0xea];

/// Each service's slot and number. Those from 2 to 7 were never assigned, and are the runtime's.
fn service_slots() -> impl Iterator<Item = (u32, [u8; 4])> {
    [1].into_iter().chain(8..SERVICE_COUNT).map(|number| (slot(number), number.to_le_bytes()))
}

impl Slots {
    pub(super) fn put_nacl64(&mut self) {
        self.put_64_bit(Target::Nacl64);
        let to_base = (CALL_SPRINGBOARD_64 + LEA_RELATIVE_TO_R15.len() as u32 + 4).wrapping_neg().to_le_bytes();
        self.put(CALL_SPRINGBOARD_64, &[LEA_RELATIVE_TO_R15, &to_base, MOV_R15_TO_RBP, CALL_R11]);
        let to_host = leave_for(offset_of!(HostThread, syscall));
        for (slot, number) in service_slots() {
            self.put(slot, &[MOV_RCX_TO_R10, &[POP_ECX], MOV_NUMBER_TO_EAX, &number, MOV_RSP_TO_R11, &to_host]);
        }
    }

    pub(super) fn put_nacl32(&mut self, base: u64) {
        self.put_springboards_32(Selectors::of(base));
        for gate in [Gate::Service, Gate::HostCall, Gate::Return] {
            let to_host = leave_for(offset_of!(HostThread, gate));
            self.put(gate.address(), &[MOV_ESP_TO_R10D, MOV_NUMBER_TO_R8D, &(gate as u32).to_le_bytes(), &to_host]);
        }
        let through = |gate: Gate| {
            [FAR_JMP, &(base as u32 + gate.address()).to_le_bytes(), &segments::HOST.code.to_le_bytes()].concat()
        };

        let services = service_slots().map(|slot| (slot, Gate::Service));
        for ((slot, number), gate) in services.chain(function_slots(Target::Nacl32).map(|slot| (slot, Gate::HostCall)))
        {
            self.put(slot, &[&[POP_ECX], MOV_NUMBER_TO_EAX, &number, &through(gate)]);
        }
        self.put(RETURN_SLOT, &[&through(Gate::Return)]);
        let (push, pop) = (&[PUSH_EDX, PUSH_EAX], &[POP_EAX, POP_EDX]);
        for size in 0..2 {
            self.put(FLOAT_RETURN_SLOTS[size], &[push, STORE_FLOAT[size], pop, &through(Gate::Return)]);
            self.put(FLOAT_RESULT_SLOTS[size], &[push, LOAD_FLOAT[size], pop, MASK_AND_JMP_ECX]);
        }
    }

    /// The springboards restore the guest's segments. The program counter that `switch.s` makes has
    /// the code selector in its upper half, which is the form of a far pointer.
    fn put_springboards_32(&mut self, selectors: Selectors) {
        let (rsp, pc) = (offset_of!(HostThread, resume_rsp), offset_of!(HostThread, resume_pc));
        let data = u32::from(selectors.data).to_le_bytes();
        let to_guest = [with_local(MOV_LOCAL_TO_ESP, rsp), with_local(FAR_JMP_LOCAL, pc)].concat();
        self.put(RESUME_SPRINGBOARD, &[MOV_NUMBER_TO_R8D, &data, MOV_R8D_TO_DS_ES_SS, &to_guest]);

        let notes = [&with_local(MOV_R10_TO_LOCAL, rsp), &with_local(MOV_R11_TO_LOCAL, pc), CLEAR_EBX].concat();
        let back = RESUME_SPRINGBOARD.wrapping_sub(CALL_SPRINGBOARD_32 + notes.len() as u32 + 2);
        self.put(CALL_SPRINGBOARD_32, &[&notes, &[JMP_SHORT, back as u8]]);
    }
}
