=== accept: masked operands
    mov %gs:(%eax),%eax
    mov %rax,%gs:-8(%r8d,%r15d,8)
    incl %gs:(%esp)
    mov %gs:0(%eip),%eax
=== accept: prefixes in any order
    .byte 0x67,0x66,0x65,0xf0,0x65
    add %eax,(%rax)
=== accept: a masked gather
    vpgatherdd %ymm0,%gs:(%eax,%ymm4,4),%ymm2
=== accept: the stack, to its limits
    mov 32768(%rsp),%eax
    mov -32768(%rsp),%eax
    cs mov (%rsp),%eax
=== accept: %rip, to its limits
    mov start-0x20000(%rip),%eax
    cs mov 0x7fffffff(%rip),%eax
=== accept: absolute addresses
    mov %gs:0,%ebx
    mov %gs:0x7fffffff,%ebx
=== accept: addresses that are not accessed
    lea (%rax,%rbx),%rcx
    lea (%eax),%ecx
    nopw (%rax,%rax)
=== memory-operand: a plain pointer
    nop
  ! mov %eax,(%rdi)
=== memory-operand: %gs alone
    mov %gs:(%rax),%eax
=== memory-operand: the mask alone
    mov (%eax),%eax
=== memory-operand: a masked stack operand without %gs
    mov (%esp),%eax
=== memory-operand: %gs on the whole stack pointer
    mov %gs:(%rsp),%eax
=== memory-operand: %gs on %rip
    mov %gs:0(%rip),%eax
=== memory-operand: %eip without %gs
    mov 0(%eip),%eax
=== memory-operand: %fs
    mov %fs:(%eax),%eax
=== memory-operand: %fs after %gs
    .byte 0x65
    mov %fs:(%eax),%eax
=== memory-operand: %cs after %gs
    .byte 0x65,0x2e
    mov (%eax),%eax
=== memory-operand: too far above the stack
    mov 32769(%rsp),%eax
=== memory-operand: too far below the stack
    mov -32769(%rsp),%eax
=== memory-operand: an indexed stack operand
    mov (%rsp,%rax),%eax
=== memory-operand: %r12 as index, which is encoded like none
    mov (%rsp,%r12),%eax
=== memory-operand: %r12 as base, which is encoded like %rsp
    mov (%r12),%eax
=== memory-operand: %r12 as base under VEX
    vmovups (%r12),%xmm0
=== memory-operand: %r12 as index under VEX
    vmovups (%rsp,%r12),%xmm0
=== memory-operand: %rbp, which is encoded like %rip
    mov (%rbp),%eax
=== memory-operand: below the region
    mov start-0x20001(%rip),%eax
=== memory-operand: an absolute address without %gs
    mov 0x20000,%ebx
=== memory-operand: a negative absolute address
    mov %gs:-1,%ebx
=== memory-operand: an indexed absolute address
    mov %gs:0(,%r12),%ebx
=== memory-operand: a gather from the stack, whose index is encoded like none
    vpgatherdd %ymm0,(%rsp,%ymm4),%ymm2
=== memory-operand: a prefetch
    prefetcht0 (%rax)
=== memory-operand: an x87 store
    fstpl (%rax)
=== memory-operand: a push from memory
    push (%rax)
=== memory-operand: a pop to memory
    pop (%rax)
