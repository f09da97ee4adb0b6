# The threaded mode's thread-local is at %fs:-64.
=== accept fast: a patched return
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    push %rax
    ret
=== accept fast: a patched return through %r11
    pop %r11
    and $-32,%r11d
    add base(%rip),%r11
    push %r11
    ret
=== instruction: a patched return in a module
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    push %rax
  ! ret
=== instruction threaded: a patched return with threads
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    push %rax
  ! ret
=== instruction fast: a bare return
    ret
=== instruction fast: a patched jump that is no return
    and $-32,%eax
    add base(%rip),%rax
    push %rax
  ! ret
=== instruction fast: another register is pushed
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    push %r8
  ! ret
=== instruction fast: pop for push
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    pop %rax
  ! ret
=== instruction fast: a longer push
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    rex push %rax
  ! ret
=== instruction fast: no guard
    pop %rax
    push %rax
  ! ret
=== branch-target fast: a branch to the ret
  ! jmp 1f
    pop %rax
    and $-32,%eax
    add base(%rip),%rax
    push %rax
    1: ret
=== accept threaded: a patched thread pointer
    mov %fs:-64,%r9
=== memory-operand: a patched thread pointer in a module
    mov %fs:-64,%r9
=== memory-operand fast: a patched thread pointer without threads
    mov %fs:-64,%r9
=== memory-operand threaded: another thread-local
    mov %fs:-56,%r9
=== memory-operand threaded: a store
    mov %r9,%fs:-64
=== memory-operand threaded: another operation
    add %fs:-64,%r9
=== memory-operand threaded: a narrow load
    mov %fs:-64,%r9d
=== memory-operand threaded: a padded load
    .byte 0x64
    mov %fs:-64,%r9
=== memory-operand threaded: an indexed load
    mov %fs:-64(,%r12),%r9
=== stack-pointer threaded: a load into %rsp
    mov %fs:-64,%rsp
=== accept zero: a return masked in place, which also ends a step
    add $8,%rsp
    andq $0x7fffffe0,(%rsp)
    ret
=== instruction: a return masked in place in a module
    andq $0x7fffffe0,(%rsp)
  ! ret
=== instruction fast: a return masked in place at any base
    andq $0x7fffffe0,(%rsp)
  ! ret
=== instruction threaded: a return masked in place with threads
    andq $0x7fffffe0,(%rsp)
  ! ret
=== instruction zero: a return after andq $-32,(%rsp)
    andq $-32,(%rsp)
  ! ret
=== instruction zero: a return after andq $0x7ffffff0,(%rsp)
    andq $0x7ffffff0,(%rsp)
  ! ret
=== instruction zero: a return after andl $0x7fffffe0,(%rsp)
    andl $0x7fffffe0,(%rsp)
  ! ret
=== instruction zero: a return after orq $0x7fffffe0,(%rsp)
    orq $0x7fffffe0,(%rsp)
  ! ret
=== instruction zero: a return after andq $0x7fffffe0,8(%rsp)
    andq $0x7fffffe0,8(%rsp)
  ! ret
=== instruction zero: a return after andq $0x7fffffe0,%gs:(%esp)
    andq $0x7fffffe0,%gs:(%esp)
  ! ret
=== instruction zero: a return after andq $0x7fffffe0,%rax
    andq $0x7fffffe0,%rax
  ! ret
=== instruction zero: a return after imul $0x7fffffe0,(%rsp),%r12
    imul $0x7fffffe0,(%rsp),%r12
  ! ret
=== instruction zero: a mask in the bundle before
    at 24
    andq $0x7fffffe0,(%rsp)
  ! ret
=== branch-target zero: a branch past the mask
  ! jmp 1f
    andq $0x7fffffe0,(%rsp)
    1: ret
