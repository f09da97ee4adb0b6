//! The program's side: its registers, memory and functions.
//!
//! The program is trusted as the original library would trust it. So the one thing that the rest of the crate must
//! ensure is that an [`Address`], and a size used with it, come from the program or from the engine's own allocations.

use crate::plan::{Location, MAX_STACK_WORDS, Number, Signature};
use halite_runtime::{Error, Result, Returned};
use smallvec::SmallVec;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

/// What each library holds for the engine. `wrap/src/native/stubs.rs` lays it out.
#[repr(C)]
pub struct Embedded<T> {
    plan: Address,
    plan_size: usize,
    module: Address,
    module_size: usize,
    loaded: AtomicPtr<T>,
}

impl<T> Embedded<T> {
    /// What `load` has made of the plan and the module. No lock is held meanwhile, so a `fork` cannot strand one.
    #[inline]
    pub fn library(&self, load: fn(&[u8], &[u8]) -> T) -> &'static T {
        if self.loaded.load(Ordering::Acquire).is_null() {
            let new =
                Box::into_raw(Box::new(load(self.plan.bytes(self.plan_size), self.module.bytes(self.module_size))));
            if self.loaded.compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so nothing else has this one.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: it has been set, to a box that is never freed.
        unsafe { &*self.loaded.load(Ordering::Acquire) }
    }
}

/// The registers of a call, as a stub has saved them. The result replaces the first two of each kind.
#[repr(C)]
pub struct Entry {
    integers: [u64; 6],
    floats: [u64; 8],
    stack: Address,
}

impl Entry {
    #[inline]
    pub fn arguments(&self, signature: &Signature) -> Frame {
        let stack = (0..signature.stack_words).map(|index| self.stack.plus(8 * index).word()).collect();
        Frame { integers: self.integers, floats: self.floats, stack }
    }

    #[inline]
    pub fn set_result(&mut self, result: Returned) {
        self.integers[..2].copy_from_slice(&result.integers);
        self.floats[..2].copy_from_slice(&result.floats);
    }
}

/// The words of a call's arguments or result, on either side.
#[derive(Clone, Default)]
pub struct Frame {
    pub integers: [u64; 6],
    pub floats: [u64; 8],
    pub stack: SmallVec<[u64; 4]>,
}

impl Frame {
    #[inline]
    pub fn zeros(signature: &Signature) -> Self {
        Self { stack: SmallVec::from_elem(0, signature.stack_words), ..Self::default() }
    }

    #[inline]
    pub fn of_result(Returned { integers: [a, b], floats: [x, y] }: Returned) -> Self {
        Self { integers: [a, b, 0, 0, 0, 0], floats: [x, y, 0, 0, 0, 0, 0, 0], stack: SmallVec::new() }
    }

    #[inline]
    pub fn to_result(&self) -> Returned {
        Returned { integers: [self.integers[0], self.integers[1]], floats: [self.floats[0], self.floats[1]] }
    }

    #[inline]
    pub fn get(&self, location: Location) -> u64 {
        match location {
            Location::Integer(index) => self.integers[index],
            Location::Float(index) => self.floats[index],
            Location::Stack(index) => self.stack[index],
        }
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

/// An address in the program. The module's comment says where one may come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.cast::<u8>().expose_provenance() as u64)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn plus(self, offset: usize) -> Self {
        Self(self.0 + offset as u64)
    }

    #[inline]
    fn pointer<T>(self, count: usize) -> *mut T {
        if count == 0 { std::ptr::dangling_mut() } else { with_exposed_provenance_mut(self.0 as usize) }
    }

    /// The bytes here. They are to be copied at once, before any of the program's code runs.
    #[inline]
    pub fn bytes<'a>(self, size: usize) -> &'a [u8] {
        // SAFETY: the module's rule.
        unsafe { std::slice::from_raw_parts(self.pointer(size), size) }
    }

    /// The bytes here, to be filled at once.
    #[inline]
    pub fn space<'a>(self, size: usize) -> &'a mut [MaybeUninit<u8>] {
        // SAFETY: the module's rule.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(size), size) }
    }

    #[inline]
    pub fn write(self, bytes: &[u8]) {
        self.space(bytes.len()).write_copy_of_slice(bytes);
    }

    #[inline]
    pub fn number(self, number: Number) -> i128 {
        number.of_bytes(self.bytes(number.size()))
    }

    #[inline]
    pub fn word(self) -> u64 {
        self.number(Number::WORD) as u64
    }

    pub fn string_length(self) -> usize {
        // SAFETY: the module's rule.
        unsafe { CStr::from_ptr(self.pointer(1)) }.count_bytes()
    }

    /// The `T` that the engine has put here, and never frees.
    #[inline]
    pub fn permanent<T: Sync>(self) -> &'static T {
        // SAFETY: the module's rule.
        unsafe { &*self.pointer(1) }
    }

    /// Calls the program's function here.
    pub fn call(self, arguments: &Frame) -> Returned {
        let mut stack = [0; MAX_STACK_WORDS];
        stack[..arguments.stack.len()].copy_from_slice(&arguments.stack);
        let ([mut rdi, rsi, mut rdx, rcx, r8, r9], mut floats) =
            (arguments.integers, arguments.floats.map(f64::from_bits));
        // SAFETY: the module's rule. The arguments are where the function's type puts them, and it ignores the rest.
        unsafe {
            std::arch::asm!(
                "call {trampoline}", trampoline = sym call_with_stack,
                inout("r10") &raw const stack => _, inout("r11") self.0 => _, lateout("rax") rdi,
                in("rdi") rdi, in("rsi") rsi, inout("rdx") rdx, in("rcx") rcx, in("r8") r8, in("r9") r9,
                inout("xmm0") floats[0], inout("xmm1") floats[1], in("xmm2") floats[2], in("xmm3") floats[3],
                in("xmm4") floats[4], in("xmm5") floats[5], in("xmm6") floats[6], in("xmm7") floats[7],
                clobber_abi("C"),
            );
        }
        Returned { integers: [rdi, rdx], floats: [floats[0].to_bits(), floats[1].to_bits()] }
    }
}

/// Calls `%r11` with the [`MAX_STACK_WORDS`] at `%r10` on the stack. It has no unwind data, so an exception from the
/// program's function ends the program instead of passing through the guest.
#[unsafe(naked)]
extern "C" fn call_with_stack() {
    std::arch::naked_asm!(
        "sub rsp, {size} + 8",
        ".set .Loffset, 0", ".rept {size} / 16",
        "movups xmm8, [r10 + .Loffset]", "movups [rsp + .Loffset], xmm8", ".set .Loffset, .Loffset + 16",
        ".endr",
        "call r11",
        "add rsp, {size} + 8",
        "ret",
        size = const 8 * MAX_STACK_WORDS,
    );
}

/// Memory from the program's `malloc`, which is freed when this is dropped.
#[derive(Debug)]
pub struct Allocation(Address);

impl Allocation {
    pub fn zeroed(size: usize) -> Result<Self> {
        // SAFETY: any size may be asked for.
        Self::check(unsafe { libc::calloc(size.max(1), 1) })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        // SAFETY: any size may be asked for.
        Self::check(unsafe { libc::malloc(bytes.len().max(1)) }).inspect(|new| new.0.write(bytes))
    }

    fn check(memory: *mut libc::c_void) -> Result<Self> {
        if memory.is_null() { Err(Error::Limit("host memory")) } else { Ok(Self(Address::of(memory))) }
    }

    /// One that was given to the program, which has now given it back.
    pub fn take_back(address: Address) -> Self {
        Self(address)
    }

    pub fn address(&self) -> Address {
        self.0
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from `malloc`.
        unsafe { libc::free(self.0.pointer(1)) };
    }
}

/// A `FILE` of the program's.
#[derive(Clone, Copy)]
pub struct File(pub Address);

impl File {
    pub fn read(self, to: &mut [u8]) -> usize {
        // SAFETY: the module's rule.
        unsafe { libc::fread(to.as_mut_ptr().cast(), 1, to.len(), self.0.pointer(1)) }
    }

    pub fn write(self, from: &[u8]) -> usize {
        // SAFETY: the module's rule.
        unsafe { libc::fwrite(from.as_ptr().cast(), 1, from.len(), self.0.pointer(1)) }
    }

    pub fn unget(self, byte: i32) -> i32 {
        // SAFETY: the module's rule.
        unsafe { libc::ungetc(byte, self.0.pointer(1)) }
    }

    pub fn flush(self) -> i32 {
        // SAFETY: the module's rule.
        unsafe { libc::fflush(self.0.pointer(1)) }
    }

    pub fn is_at_end(self) -> bool {
        // SAFETY: the module's rule.
        unsafe { libc::feof(self.0.pointer(1)) != 0 }
    }

    pub fn has_failed(self) -> bool {
        // SAFETY: the module's rule.
        unsafe { libc::ferror(self.0.pointer(1)) != 0 }
    }
}

/// Runs `work`, whose system calls the program must not notice.
#[inline]
pub fn keeping_errno(work: impl FnOnce()) {
    // SAFETY: the location is this thread's own.
    unsafe {
        let saved = *libc::__errno_location();
        work();
        *libc::__errno_location() = saved;
    }
}

/// Has `before` and `after` run around each `fork`.
pub fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: both are plain functions, and a drop-in library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}
