//! Calls from the program and to it.

use super::memory::Address;
use crate::plan::{Location, Signature};
use halite_runtime::Returned;
use std::ffi::{c_int, c_void};

/// The registers of a call, as a stub has saved them. The result replaces the first two of each kind.
#[repr(C)]
pub struct Entry {
    integers: [u64; 6],
    floats: [u64; 8],
    stack: Address,
}

impl Entry {
    #[inline]
    pub fn arguments(&self, signature: &Signature) -> Words<'_> {
        let count = signature.stack_words;
        // SAFETY: the program has put the words of a function with this signature there.
        let stack = unsafe { std::slice::from_raw_parts(self.stack.pointer(count), count) };
        Words { integers: &self.integers, floats: &self.floats, stack }
    }

    #[inline]
    pub fn set_result(&mut self, result: Returned) {
        self.integers[..2].copy_from_slice(&result.integers);
        self.floats[..2].copy_from_slice(&result.floats);
    }
}

/// The words of a call's arguments or result, where one side has left them.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub integers: &'a [u64],
    pub floats: &'a [u64],
    pub stack: &'a [u64],
}

impl<'a> Words<'a> {
    #[inline]
    pub fn of_result(Returned { integers, floats }: &'a Returned) -> Self {
        Self { integers, floats, stack: &[] }
    }

    #[inline]
    pub fn get(self, location: Location) -> u64 {
        match location {
            Location::Integer(index) => self.integers[index],
            Location::Float(index) => self.floats[index],
            Location::Stack(index) => self.stack[index],
        }
    }
}

/// The same words, as they are converted for the other side.
#[derive(Default)]
pub struct Frame {
    pub integers: [u64; 6],
    pub floats: [u64; 8],
    pub stack: Vec<u64>,
}

impl Frame {
    #[inline(always)]
    pub fn zeros(signature: &Signature) -> Self {
        Self { stack: vec![0; signature.stack_words], ..Self::default() }
    }

    #[inline]
    pub fn to_result(&self) -> Returned {
        Returned { integers: [self.integers[0], self.integers[1]], floats: [self.floats[0], self.floats[1]] }
    }

    #[inline]
    pub fn words(&self) -> Words<'_> {
        Words { integers: &self.integers, floats: &self.floats, stack: &self.stack }
    }

    #[inline]
    pub fn get(&self, location: Location) -> u64 {
        self.words().get(location)
    }

    #[inline]
    pub fn set(&mut self, location: Location, word: u64) {
        match location {
            Location::Integer(index) => self.integers[index] = word,
            Location::Float(index) => self.floats[index] = word,
            Location::Stack(index) => self.stack[index] = word,
        }
    }
}

impl Address {
    /// Calls the program's function here.
    #[inline(always)]
    pub fn call(self, arguments: Words) -> Result<Returned, Unwinding> {
        let [mut rdi, rsi, mut rdx, mut rcx, r8, r9] = std::array::from_fn(|index| arguments.integers[index]);
        let mut floats: [f64; 8] = std::array::from_fn(|index| f64::from_bits(arguments.floats[index]));
        // SAFETY: the module's rule. The arguments are where the function's type puts them, and it ignores the rest.
        unsafe {
            std::arch::asm!(
                "call {trampoline}", trampoline = sym call_catching,
                in("r10") arguments.stack.as_ptr(), in("r11") self.0,
                in("rdi") rdi, in("rsi") rsi, inout("rdx") rdx, inout("rcx") rcx, in("r8") r8, in("r9") r9,
                inout("rax") arguments.stack.len() as u64 => rdi,
                inout("xmm0") floats[0], inout("xmm1") floats[1], in("xmm2") floats[2], in("xmm3") floats[3],
                in("xmm4") floats[4], in("xmm5") floats[5], in("xmm6") floats[6], in("xmm7") floats[7],
                clobber_abi("C"),
            );
        }
        let returned = Returned { integers: [rdi, rdx], floats: [floats[0].to_bits(), floats[1].to_bits()] };
        if rcx == 0 { Ok(returned) } else { Err(Unwinding(Address(rcx))) }
    }
}

/// Calls `%r11` with the `%rax` words at `%r10` on the stack. It leaves in `%rcx` zero, or the exception that left the
/// function.
#[unsafe(naked)]
#[allow(named_asm_labels, reason = "the function is emitted once, and unwind data cannot use a numbered label")]
extern "C" fn call_catching() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        ".cfi_lsda 0x1b, .Lhalite_drop_in_caught",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "test eax, eax",
        "jz 3f",
        "test al, 1",
        "jz 2f",
        "push rax",
        "2: push qword ptr [r10 + 8 * rax - 8]",
        "dec rax",
        "jnz 2b",
        "3: call r11",
        "xor ecx, ecx",
        "jmp 6f",
        ".Lhalite_drop_in_caught: mov rcx, rax",
        "6: leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        personality = sym catch_all,
    );
}

unsafe extern "C" {
    fn _Unwind_GetLanguageSpecificData(frame: *mut c_void) -> usize;
    fn _Unwind_SetGR(frame: *mut c_void, register: c_int, value: usize);
    fn _Unwind_SetIP(frame: *mut c_void, address: usize);
}

unsafe extern "C-unwind" {
    fn _Unwind_Resume_or_Rethrow(exception: *mut c_void) -> c_int;
}

/// The personality of [`call_catching`], whose data is the place to land. The numbers are those of the x86-64 ABI.
extern "C" fn catch_all(_version: c_int, phase: c_int, _class: u64, exception: usize, frame: *mut c_void) -> c_int {
    let (is_search, handler_found, install_context, rax) = (phase & 1 != 0, 6, 7, 0);
    if !is_search {
        // SAFETY: only the unwinder calls this, with one of its frames.
        unsafe {
            _Unwind_SetGR(frame, rax, exception);
            _Unwind_SetIP(frame, _Unwind_GetLanguageSpecificData(frame));
        }
    }
    if is_search { handler_found } else { install_context }
}

/// An exception, or the cancellation of a thread, that has left one of the program's functions. It must not pass
/// through the frames of the guest and the runtime, so it waits here until those have returned.
pub struct Unwinding(Address);

impl Unwinding {
    pub fn resume(self) -> ! {
        // SAFETY: it was caught on this thread, and this consumes it.
        unsafe { _Unwind_Resume_or_Rethrow(self.0.pointer(1)) };
        eprintln!("halite: a callback threw an exception that nothing catches");
        std::process::abort()
    }
}
