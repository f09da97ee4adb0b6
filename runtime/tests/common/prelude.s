# The guard sequences, for guests that are written by hand.
    .bundle_align_mode 5

.macro function name
    .text
    .p2align 5
    .type \name, @function
\name:
    .pushsection .note.halite, "a", @note
    .subsection 1
    .long \name
    .asciz "\name"
    .popsection
.endm

.macro jump register, low
    .bundle_lock
    and $-32, %\low
    add base(%rip), %\register
    jmp *%\register
    .bundle_unlock
.endm

.macro return
    .bundle_lock
    pop %r11
    jump r11, r11d
    .bundle_unlock
.endm

.macro direct_call target
    .p2align 5
    .nops 27
    call \target
.endm

# The loader may turn this call into a push and a jump.
.macro marked_call target
    .p2align 5
    .nops 22
    .byte 0x0f, 0x1f, 0x44, 0x00, 0x01
    call \target
.endm

# Calls the function pointer in %rax.
.macro indirect_call
    .p2align 5
    .nops 20
    and $-32, %eax
    add base(%rip), %rax
    call *%rax
.endm

# Sets %rsp from the offset in %r10d.
.macro switch_stack
    .bundle_lock
    mov %r10d, %r10d
    add base(%rip), %r10
    mov %r10, %rsp
    .bundle_unlock
.endm

.macro system_call
    mov $.Lback\@, %ecx
    jmp syscall_slot
    .p2align 5
.Lback\@:
.endm

# Defines `linux`, which takes the number of a system call and five arguments. The sixth is given here.
.macro linux_function sixth=$0
function linux
    mov %rdi, %rax
    mov %rsi, %rdi
    mov %rdx, %rsi
    mov %rcx, %rdx
    mov %r8, %r10
    mov %r9, %r8
    mov \sixth, %r9
    system_call
    return
.endm
