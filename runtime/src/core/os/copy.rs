//! Copies to and from memory that may be unmapped, protected or changing.
//!
//! The copies are in assembly, so Rust assumes nothing about the cage's side. A fault inside one
//! makes the signal handler resume at its failure exit.

std::arch::global_asm!(
    r#"
    .pushsection .text.halite_copy, "ax", @progbits
    .globl halite_copy, halite_zero, halite_swap, halite_copy_failed
    .hidden halite_copy, halite_zero, halite_swap, halite_copy_failed
    .type halite_copy, @function
    .p2align 5
halite_copy:
    .cfi_startproc
    mov %rdx, %rcx
    cmp $160, %rdx
    ja 6f
    cmp $8, %edx
    jb 5f
    // The first word, and then the rest from the end down. The last step may overlap that word.
    mov (%rsi), %rax
    mov %rax, (%rdi)
    jmp 2f
1:  mov (%rsi,%rcx), %rax
    mov %rax, (%rdi,%rcx)
2:  sub $8, %ecx
    ja 1b
4:  mov $1, %eax
    ret
3:  movzbl (%rsi,%rcx), %eax
    mov %al, (%rdi,%rcx)
5:  sub $1, %ecx
    jae 3b
    jmp 4b
6:  rep movsb
    jmp 4b
halite_zero:
    mov %rsi, %rcx
    xor %eax, %eax
    rep stosb
    jmp 4b
halite_swap:
    mov (%rsi), %eax
    lock cmpxchg %edx, (%rdi)
    mov %eax, (%rsi)
    jmp 4b
halite_copy_failed:
    xor %eax, %eax
    ret
    .cfi_endproc
    .size halite_copy, . - halite_copy
    .popsection
    "#,
    options(att_syntax)
);

unsafe extern "C" {
    /// Copies between host addresses. Returns false after a fault.
    pub(in crate::core) fn halite_copy(to: u64, from: u64, size: u64) -> bool;
    /// Zeroes memory at a host address. Returns false after a fault.
    pub(in crate::core) fn halite_zero(address: u64, size: u64) -> bool;
    /// Stores `new` at a host address if that holds `old`, and leaves in `old` what it held. Returns false after a fault.
    pub(in crate::core) fn halite_swap(address: u64, old: &mut u32, new: u32) -> bool;
    fn halite_copy_failed();
}

/// Where to resume after a fault at `pc`, if that is inside a copy.
pub(in crate::core) fn recovery(pc: u64) -> Option<u64> {
    let failed = halite_copy_failed as *const () as u64;
    (halite_copy as *const () as u64..failed).contains(&pc).then_some(failed)
}
