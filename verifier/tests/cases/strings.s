=== accept: stos
    mov %edi,%edi
    add base(%rip),%rdi
    rep stosq
=== accept: scas
    mov %edi,%edi
    add base(%rip),%rdi
    repne scasb
=== accept: lods
    mov %esi,%esi
    add base(%rip),%rsi
    lodsw
=== accept: movs
    mov %esi,%esi
    add base(%rip),%rsi
    mov %edi,%edi
    add base(%rip),%rdi
    rep movsb
=== accept: cmps, keeping flags
    mov %esi,%esi
    mov %edi,%edi
    mov base(%rip),%r11
    lea (%rsi,%r11),%rsi
    lea (%rdi,%r11),%rdi
    repe cmpsb
=== accept: each pointer keeping flags
    mov %esi,%esi
    mov base(%rip),%rax
    lea (%rsi,%rax),%rsi
    mov %edi,%edi
    mov base(%rip),%rax
    lea (%rax,%rdi),%rdi
    movsl
=== string-pointer: bare movsb
    movsb
=== string-pointer: bare movsq
    movsq
=== string-pointer: bare cmpsb
    cmpsb
=== string-pointer: bare cmpsw
    cmpsw
=== string-pointer: bare stosb
    stosb
=== string-pointer: bare stosl
    stosl
=== string-pointer: bare lodsb
    lodsb
=== string-pointer: bare lodsq
    lodsq
=== string-pointer: bare scasb
    scasb
=== string-pointer: bare scasq
    scasq
=== string-pointer: movs with only %rdi
    mov %edi,%edi
    add base(%rip),%rdi
  ! movsb
=== string-pointer: movs with only %rsi
    mov %esi,%esi
    add base(%rip),%rsi
  ! movsl
=== string-pointer: cmps with only %rdi
    mov %edi,%edi
    add base(%rip),%rdi
  ! cmpsb
=== string-pointer: cmpsl with only %rdi
    mov %edi,%edi
    add base(%rip),%rdi
  ! cmpsl
=== string-pointer: movsl with only %rdi
    mov %edi,%edi
    add base(%rip),%rdi
  ! movsl
=== string-pointer: stos with the wrong pointer
    mov %esi,%esi
    add base(%rip),%rsi
  ! stosb
=== string-pointer: lods with the wrong pointer
    mov %edi,%edi
    add base(%rip),%rdi
  ! lodsb
=== string-pointer: a second instruction on one guard
    mov %edi,%edi
    add base(%rip),%rdi
    stosb
  ! stosb
=== string-pointer: %rsi is not masked
    mov %edi,%edi
    mov base(%rip),%r11
    lea (%rsi,%r11),%rsi
    lea (%rdi,%r11),%rdi
  ! movsb
=== string-pointer: %rdi is not masked
    mov %esi,%esi
    mov %esi,%esi
    mov base(%rip),%r11
    lea (%rsi,%r11),%rsi
    lea (%rdi,%r11),%rdi
  ! movsb
=== string-pointer: %rsi gets another register
    mov %esi,%esi
    mov %edi,%edi
    mov base(%rip),%r11
    lea (%rsi,%rax),%rsi
    lea (%rdi,%r11),%rdi
  ! movsb
=== string-pointer: %rdi gets another register
    mov %esi,%esi
    mov %edi,%edi
    mov base(%rip),%r11
    lea (%rsi,%r11),%rsi
    lea (%rdi,%rax),%rdi
  ! movsb
=== string-pointer: the base is in %rsi
    mov %esi,%esi
    mov %edi,%edi
    mov base(%rip),%rsi
    lea (%rsi,%rsi),%rsi
    lea (%rdi,%rsi),%rdi
  ! movsb
=== branch-target: a branch between the pointers
  ! jmp 1f
    mov %esi,%esi
    add base(%rip),%rsi
    1: mov %edi,%edi
    add base(%rip),%rdi
    movsb
=== branch-target: a branch to the instruction
  ! jmp 1f
    mov %edi,%edi
    add base(%rip),%rdi
    1: stosb
=== prefix: the address-size prefix
    mov %edi,%edi
    add base(%rip),%rdi
  ! addr32 stosb
=== prefix: %gs
    mov %esi,%esi
    add base(%rip),%rsi
  ! gs lodsb
=== prefix: padding
    mov %esi,%esi
    add base(%rip),%rsi
  ! cs lodsb
