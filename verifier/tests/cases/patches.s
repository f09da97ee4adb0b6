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
