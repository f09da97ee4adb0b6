//! The code of the trampoline slots, which is the same for every sandbox in the process.
//!
//! A guest can jump to the start of any slot, with any registers. So a slot either leaves the
//! sandbox at once or starts with `hlt`, and whatever is not written here is `hlt` too.

use super::HostThread;
use crate::{Result, sys};
use halite_verifier::layout::*;
use std::fs::File;
use std::mem::offset_of;
use std::sync::OnceLock;

/// Holds the springboard that resumes a thread.
const RESUME_SLOT: u32 = TRAMPOLINE_START + 3 * BUNDLE_SIZE;
/// Where a function that the host called returns to. The slot before it ends with that call.
pub(crate) const RETURN_SLOT: u32 = TRAMPOLINE_START + 5 * BUNDLE_SIZE;
pub(super) const RESUME_SPRINGBOARD: u32 = RESUME_SLOT + 1;
pub(super) const CALL_SPRINGBOARD: u32 = RETURN_SLOT - CALL_R11.len() as u32;
/// A function for the host to call, which zeroes the x87 registers. The unit remembers the addresses
/// of its last instruction and operand, and `fnstenv` shows them, so those must be in the sandbox.
pub(crate) const X87_WIPER: u32 = TRAMPOLINE_START + 6 * BUNDLE_SIZE + 1;

const HLT: u8 = 0xf4;
const POP_R11: &[u8] = &[0x41, 0x5b];
const CALL_R11: &[u8] = &[0x41, 0xff, 0xd3];
const MOV_RSP_TO_RBX: &[u8] = &[0x48, 0x89, 0xe3];
const MOV_RSP_TO_R10: &[u8] = &[0x49, 0x89, 0xe2];
const MOV_RSP_TO_R11: &[u8] = &[0x49, 0x89, 0xe3];
const FSTP_ST0: &[u8] = &[0xdd, 0xd8];
const EMMS: [u8; 2] = [0x0f, 0x77];
const JMP_SHORT: u8 = 0xeb;
const RET: u8 = 0xc3;
// Each of these is followed by a 32-bit number.
const FILD_RELATIVE: &[u8] = &[0xdb, 0x05];
const MOV_NUMBER_TO_EAX: &[u8] = &[0xb8];
const MOV_LOCAL_TO_RSP: &[u8] = &[0x64, 0x48, 0x8b, 0x24, 0x25];
const JMP_LOCAL: &[u8] = &[0x64, 0xff, 0x24, 0x25];

/// A sealed file to map at [`TRAMPOLINE_START`].
pub(crate) fn trampolines() -> Result<&'static File> {
    static FILE: OnceLock<File> = OnceLock::new();
    if let Some(file) = FILE.get() {
        return Ok(file);
    }
    let file = sys::sealed_file(c"halite-trampolines", &[&assemble()])?;
    Ok(FILE.get_or_init(|| file))
}

fn assemble() -> Vec<u8> {
    let with_local = |opcode: &[u8], field: usize| [opcode, &HostThread::fs_offset(field).to_le_bytes()].concat();
    let jump = |field| with_local(JMP_LOCAL, field);
    let to_host_stack = with_local(MOV_LOCAL_TO_RSP, offset_of!(HostThread, frame));

    let mut code = vec![HLT; (TRAMPOLINE_END - TRAMPOLINE_START) as usize];
    let mut put = |address: u32, instructions: &[&[u8]]| {
        let slot_end = (address + 1).next_multiple_of(BUNDLE_SIZE);
        let index = |address: u32| (address - TRAMPOLINE_START) as usize;
        let mut room = &mut code[index(address)..index(slot_end)];
        for instruction in instructions {
            let bytes = room.split_off_mut(..instruction.len());
            bytes.expect("it fits its slot").copy_from_slice(instruction);
        }
    };

    for (slot, save_rsp, entry) in [
        (SYSCALL_SLOT, MOV_RSP_TO_R11, offset_of!(HostThread, syscall)),
        (CPUID_SLOT, MOV_RSP_TO_RBX, offset_of!(HostThread, cpuid)),
        (RETURN_SLOT, MOV_RSP_TO_R10, offset_of!(HostThread, returned)),
    ] {
        put(slot, &[save_rsp, &to_host_stack, &jump(entry)]);
    }

    // It takes two slots, each after a `hlt`.
    let pxor = |register: u8| [0x0f, 0xef, 0xc0 | register << 3 | register];
    let clear: Vec<u8> = (0..8).flat_map(pxor).chain(EMMS).collect();
    put(X87_WIPER, &[&clear, &[JMP_SHORT, BUNDLE_SIZE as u8 - clear.len() as u8 - 2]]);
    // The low half of the base word is zero.
    let to_zero = BASE_WORD - (X87_WIPER + BUNDLE_SIZE + FILD_RELATIVE.len() as u32 + 4);
    put(X87_WIPER + BUNDLE_SIZE, &[FILD_RELATIVE, &to_zero.to_le_bytes(), FSTP_ST0, &[RET]]);

    put(CALL_SPRINGBOARD, &[CALL_R11]);
    let to_guest_stack = with_local(MOV_LOCAL_TO_RSP, offset_of!(HostThread, resume_rsp));
    let to_guest = jump(offset_of!(HostThread, resume_pc));
    put(RESUME_SPRINGBOARD, &[&to_guest_stack, &to_guest]);

    // The return address is popped here, so that a fault in doing so is plainly the guest's.
    let to_host = jump(offset_of!(HostThread, host_call));
    let function_slots = (FIRST_IMPORT_SLOT..TRAMPOLINE_END).step_by(BUNDLE_SIZE as usize);
    for slot in function_slots.chain([READY_SLOT]) {
        let index = crate::functions::slot_index(slot).to_le_bytes();
        let parts = [POP_R11, MOV_RSP_TO_R10, &to_host_stack, MOV_NUMBER_TO_EAX, &index, &to_host];
        put(slot, &parts);
    }
    code
}
