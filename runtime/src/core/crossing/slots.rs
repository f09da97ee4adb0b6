//! The code of the trampoline slots.
//!
//! A guest can jump to the start of any slot, with any registers. So a slot either leaves the
//! sandbox at once or starts with `hlt`, and whatever is not written here is `hlt` too.

use super::host_thread::HostThread;
use halite_verifier::Target;
use halite_verifier::layout::*;
use std::mem::offset_of;

/// The offsets of the slots, and of the runtime's words after them.
pub(crate) const RANGE: std::ops::Range<u32> = TRAMPOLINE_START..TEXT_START;

// Native Client has no service in these slots, so they are the same on every target.
/// Resumes a thread, with the stack pointer and program counter that its [`HostThread`] names.
pub(crate) const RESUME_SPRINGBOARD: u32 = TRAMPOLINE_START + 3 * BUNDLE_SIZE + 1;
/// Where a function that the host called returns to. The slot before it makes that call.
pub(crate) const RETURN_SLOT: u32 = TRAMPOLINE_START + 5 * BUNDLE_SIZE;
/// Calls the function at `%r11`.
pub(super) const CALL_SPRINGBOARD: u32 = RETURN_SLOT - CALL_R11.len() as u32;
/// The same, by a push and a jump.
pub(super) const JUMP_SPRINGBOARD: u32 = RETURN_SLOT - BUNDLE_SIZE + 1;
/// A function for the host to call, which runs an x87 instruction. The unit remembers the addresses
/// of its last instruction and operand, and `fnstenv` shows them, so those must be in the sandbox.
pub(crate) const X87_STAMP: u32 = TRAMPOLINE_START + 6 * BUNDLE_SIZE + 1;

const POP_R11: &[u8] = &[0x41, 0x5b];
pub(super) const CALL_R11: &[u8] = &[0x41, 0xff, 0xd3];
const JMP_R11: &[u8] = &[0x41, 0xff, 0xe3];
const MOV_RSP_TO_RBX: &[u8] = &[0x48, 0x89, 0xe3];
const MOV_RSP_TO_R10: &[u8] = &[0x49, 0x89, 0xe2];
pub(super) const MOV_RSP_TO_R11: &[u8] = &[0x49, 0x89, 0xe3];
const FLDZ: &[u8] = &[0xd9, 0xee];
const RET: u8 = 0xc3;
// Each of these is followed by a 32-bit number.
const PUSH_NUMBER: &[u8] = &[0x68];
const FICOMP_RELATIVE: &[u8] = &[0xda, 0x1d];
pub(super) const MOV_NUMBER_TO_EAX: &[u8] = &[0xb8];
const MOV_LOCAL_TO_RSP: &[u8] = &[0x64, 0x48, 0x8b, 0x24, 0x25];
const JMP_LOCAL: &[u8] = &[0x64, 0xff, 0x24, 0x25];

/// An instruction whose operand is this `field` of the [`HostThread`].
pub(super) fn with_local(opcode: &[u8], field: usize) -> Vec<u8> {
    [opcode, &HostThread::fs_offset(field).to_le_bytes()].concat()
}

/// Switches to the activation's frame, and jumps to the address in this `field` of the [`HostThread`].
pub(super) fn leave_for(field: usize) -> Vec<u8> {
    [with_local(MOV_LOCAL_TO_RSP, offset_of!(HostThread, frame)), with_local(JMP_LOCAL, field)].concat()
}

/// Each slot that calls a host function, with the function's number.
pub(super) fn function_slots(target: Target) -> impl Iterator<Item = (u32, [u8; 4])> {
    let slots = (0..target.slot_count()).map(move |index| target.slot_address(index));
    slots.chain([target.ready_slot()]).map(move |slot| (slot, target.slot_index(slot).to_le_bytes()))
}

/// The bytes from [`TRAMPOLINE_START`] on.
pub(super) struct Slots(pub Vec<u8>);

impl Slots {
    /// The slots that every target has.
    pub fn new() -> Self {
        let mut slots = Self(vec![HLT; (TRAMPOLINE_END - TRAMPOLINE_START) as usize]);
        // The last instruction has an operand, or the data pointer would be undefined. It is the `hlt` after the `ret`,
        // which reads as a negative number, so the comparison clears the condition codes.
        slots.put(X87_STAMP, &[FLDZ, FICOMP_RELATIVE, &1_u32.to_le_bytes(), &[RET]]);
        slots
    }

    /// Writes `instructions` at `address`. They must end in the same slot.
    pub fn put(&mut self, address: u32, instructions: &[&[u8]]) {
        let slot_end = (address + 1).next_multiple_of(BUNDLE_SIZE);
        let index = |address: u32| (address - TRAMPOLINE_START) as usize;
        let mut room = &mut self.0[index(address)..index(slot_end)];
        for instruction in instructions {
            let bytes = room.split_off_mut(..instruction.len());
            bytes.expect("it fits its slot").copy_from_slice(instruction);
        }
    }

    pub(super) fn put_x86_64(&mut self) {
        self.put(SYSCALL_SLOT, &[MOV_RSP_TO_R11, &leave_for(offset_of!(HostThread, syscall))]);
        self.put(CPUID_SLOT, &[MOV_RSP_TO_RBX, &leave_for(offset_of!(HostThread, cpuid))]);
        self.put(CALL_SPRINGBOARD, &[CALL_R11]);
        self.put(JUMP_SPRINGBOARD, &[PUSH_NUMBER, &RETURN_SLOT.to_le_bytes(), JMP_R11]);
        self.put_64_bit(Target::X86_64);
    }

    /// The slots that both 64-bit targets have.
    pub fn put_64_bit(&mut self, target: Target) {
        self.put(RETURN_SLOT, &[MOV_RSP_TO_R10, &leave_for(offset_of!(HostThread, returned))]);
        let to_guest_stack = with_local(MOV_LOCAL_TO_RSP, offset_of!(HostThread, resume_rsp));
        self.put(RESUME_SPRINGBOARD, &[&to_guest_stack, &with_local(JMP_LOCAL, offset_of!(HostThread, resume_pc))]);

        // The return address is popped here, so that a fault in doing so is plainly the guest's.
        let to_host = leave_for(offset_of!(HostThread, host_call));
        for (slot, index) in function_slots(target) {
            self.put(slot, &[POP_R11, MOV_RSP_TO_R10, MOV_NUMBER_TO_EAX, &index, &to_host]);
        }
    }
}
