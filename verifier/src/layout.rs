//! The address-space layout and file-format constants that every part of Halite shares.
//!
//! Addresses are offsets from the sandbox's base. `docs/abi.md` explains them.

/// Size of a sandbox, and the alignment of its base.
pub const REGION_SIZE: u64 = 1 << 32;
/// Size of the guard inside each edge of the region, and of the one beyond it.
pub const GUARD_SIZE: u32 = 0x1_0000;
/// Granularity of memory protection.
pub const PAGE_SIZE: u32 = 0x1000;
/// No instruction crosses a multiple of this, and indirect branches land only on one.
pub const BUNDLE_SIZE: u32 = 32;

/// The first trampoline slot. Each slot is one bundle.
pub const TRAMPOLINE_START: u32 = 0x1_0000;
/// The end of the trampoline slots.
pub const TRAMPOLINE_END: u32 = 0x1_e000;
/// Serves `syscall`. Entered by a jump, with the return address in `%ecx`.
pub const SYSCALL_SLOT: u32 = TRAMPOLINE_START;
/// Serves `cpuid`. Entered by a jump, with the return address in `%edx`.
pub const CPUID_SLOT: u32 = TRAMPOLINE_START + BUNDLE_SIZE;
/// A library's `main`: calling it tells the runtime that initialisation is over.
pub const READY_SLOT: u32 = TRAMPOLINE_START + 2 * BUNDLE_SIZE;
/// The slot of a module's first import. The others follow in order.
pub const FIRST_IMPORT_SLOT: u32 = TRAMPOLINE_START + 16 * BUNDLE_SIZE;
/// The word that holds the thread pointer while an instance has one thread.
pub const THREAD_POINTER_WORD: u32 = 0x1_e000;
/// The read-only word that holds the sandbox's base.
pub const BASE_WORD: u32 = 0x1_f000;
/// Where a module's code starts.
pub const TEXT_START: u32 = 0x2_0000;
/// A module's segments end at or below this address.
pub const IMAGE_LIMIT: u32 = 1 << 31;

/// The largest displacement, either way, of an unmasked `%rsp` operand.
pub const MAX_STACK_DISPLACEMENT: u32 = 32 * 1024;
/// The largest unmasked constant change of `%rsp`, either way.
pub const MAX_STACK_STEP: u32 = 16 * 1024;
/// How far below the stack pointer a guest may keep values: the red zone, and what guards spill below that.
pub const STACK_RESERVE: u32 = 512;

/// At base zero, this turns any word into the address of a bundle in the region.
pub const ZERO_BASE_MASK: u32 = IMAGE_LIMIT - BUNDLE_SIZE;

/// A `nop` just before a call, which promises that nothing branches to the call itself. The loader may replace the pair.
pub const CALL_MARKER: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x01];

/// The numbers of two system calls that Linux does not have. They do what `xsave` and `xrstor` do for the components of
/// AVX and AVX-512 that the high half of `%rdx` asks for, on the area in its low half.
pub const SAVE_VECTORS: u32 = 0x4800;
/// See [`SAVE_VECTORS`].
pub const RESTORE_VECTORS: u32 = 0x4801;

/// The owner name of Halite's ELF notes.
pub const NOTE_NAME: &[u8] = b"Halite";
/// The note that holds the format version and the target, as two 32-bit words.
pub const NOTE_FORMAT: u32 = 1;
/// The note that lists a library's exports.
pub const NOTE_EXPORTS: u32 = 2;
/// The note that lists a module's imports.
pub const NOTE_IMPORTS: u32 = 3;
/// The note in which a library declares its functions.
pub const NOTE_INTERFACE: u32 = 4;
/// The note with the address through which signal handlers are entered.
pub const NOTE_HANDLER_ENTRY: u32 = 5;
/// The version of the module and object formats.
pub const FORMAT_VERSION: u32 = 1;
/// The format note's word for the `x86_64` target.
pub const TARGET_X86_64: u32 = 0;
/// The format note's word for the `nacl64` target.
pub const TARGET_NACL64: u32 = 1;
/// The format note's word for the `nacl32` target.
pub const TARGET_NACL32: u32 = 2;

/// Size of a `nacl32` sandbox. Its last [`GUARD_SIZE`] bytes are a guard.
pub const NACL32_REGION_SIZE: u32 = 256 << 20;
/// Size of the guard on each side of a `nacl64` sandbox.
pub const NACL64_GUARD_SIZE: u64 = 40 << 30;
/// A `.nexe`'s segments start at multiples of this, in memory and in the file.
pub const NACL_SEGMENT_ALIGNMENT: u32 = 0x1_0000;
/// [`READY_SLOT`] on the NaCl targets, whose first slots are Google's services.
pub const NACL_READY_SLOT: u32 = TRAMPOLINE_START + 255 * BUNDLE_SIZE;
/// [`FIRST_IMPORT_SLOT`] on the NaCl targets.
pub const NACL_FIRST_IMPORT_SLOT: u32 = TRAMPOLINE_START + 256 * BUNDLE_SIZE;

/// The instruction that fills whatever is executable and holds no code. It faults.
pub const HLT: u8 = 0xf4;
