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
    cmp $64, %rdx
    jbe 2f
    rep movsb
    jmp 4f
1:  mov (%rsi), %rax
    mov %rax, (%rdi)
    add $8, %rsi
    add $8, %rdi
2:  sub $8, %rcx
    jae 1b
    add $8, %rcx
    jz 4f
3:  movzbl -1(%rsi,%rcx), %eax
    mov %al, -1(%rdi,%rcx)
    dec %rcx
    jnz 3b
4:  mov $1, %eax
    ret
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
