=== accept nacl64: the four bases
    mov 8(%r15),%eax
    mov -8(%rbp),%eax
    mov 0x7fffffff(%rsp),%eax
    mov 0(%rip),%eax
    lea (%rax),%rbx
    prefetcht0 (%rax)
=== accept nacl64: a cleared index
    mov %eax,%eax
    mov (%r15,%rax,8),%eax
    mov (%rsp,%rax),%ebx
    and $0xffff,%eax
    incl (%rbp,%rax)
=== accept nacl64: other ways to clear
    mov $1,%r8d
    push (%r15,%r8)
    movd %xmm0,%ecx
    push (%r15,%rcx)
    xchg %eax,%ecx
    push (%r15,%rcx)
=== accept nacl64: the frame
    mov %rsp,%rbp
    {load} mov %rbp,%rsp
    and $-128,%rsp
    push %rbp
    mov $1,%ah
    xchg %ah,%ch
=== accept nacl64: restoring %rsp and %rbp
    sub $8,%esp
    add %r15,%rsp
    mov %eax,%ebp
    lea (%rbp,%r15),%rbp
    mov %eax,%esp
    or %r15,%rsp
=== accept nacl64: indirect branches
    and $-32,%eax
    add %r15,%rax
    jmp *%rax
    and $-32,%r11d
    {load} add %r15,%r11
    call *%r11
    rex jmp start
=== accept nacl64: strings
    mov %edi,%edi
    lea (%r15,%rdi),%rdi
    rep stosq
    mov %esi,%esi
    lea (%r15,%rsi),%rsi
    mov %edi,%edi
    lea (%r15,%rdi),%rdi
    rep movsb
    at 32
    mov %edi,%edi
    lea (%r15,%rdi),%rdi
    maskmovdqu %xmm0,%xmm1
=== accept nacl64: prefixes
    cpuid
    je,pn start
    .byte 0xf0,0x66
    incl (%r15)
    movq %rax,%xmm0
=== accept nacl64: AVX
    vaddps (%r15),%ymm8,%ymm9
    vmovq %rax,%xmm0
    vpsrlq $1,%ymm8,%ymm9
    vzeroupper
    mov %r8d,%r8d
    vmovss (%rsp,%r8),%xmm0
=== memory-operand nacl64: another base
    mov (%rax),%eax
=== memory-operand nacl64: no base
    mov 0x1000,%ebx
=== memory-operand nacl64: an index as it is
    mov (%r15,%rax),%eax
=== memory-operand nacl64: an index after mov %ebx,%ecx
    mov %ebx,%ecx
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after mov %rbx,%rax
    mov %rbx,%rax
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after mov %bx,%ax
    mov %bx,%ax
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after cmovz %ebx,%eax
    cmovz %ebx,%eax
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after bsf %ebx,%eax
    bsf %ebx,%eax
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after adc $1,%eax
    adc $1,%eax
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after xchg %eax,(%r15)
    xchg %eax,(%r15)
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after add %eax,(%r15)
    add %eax,(%r15)
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: an index after mul %ebx
    mul %ebx
  ! mov (%r15,%rax),%ebx
=== memory-operand nacl64: a mask in the bundle before
    at 30
    mov %eax,%eax
  ! mov (%r15,%rax),%ebx
=== branch-target nacl64: a branch past a mask
  ! jmp 1f
    mov %eax,%eax
    1: mov (%r15,%rax),%ebx
=== branch-target nacl64: a branch to a restore
  ! jmp 1f
    mov %eax,%esp
    1: add %r15,%rsp
=== reserved-register nacl64: mov %rax,%r15
    mov %rax,%r15
=== reserved-register nacl64: pop %r15
    pop %r15
=== reserved-register nacl64: pop %rbp
    pop %rbp
=== reserved-register nacl64: mov %rax,%rsp
    mov %rax,%rsp
=== reserved-register nacl64: sub $8,%rsp
    sub $8,%rsp
=== reserved-register nacl64: and $16,%rsp
    and $16,%rsp
=== reserved-register nacl64: and $-16,%rbp
    and $-16,%rbp
=== reserved-register nacl64: mov $1,%bpl
    mov $1,%bpl
=== reserved-register nacl64: mov %eax,%esp
    mov %eax,%esp
=== reserved-register nacl64: add %r15,%rsp
    add %r15,%rsp
=== reserved-register nacl64: cmpxchg %ebp,%eax
    cmpxchg %ebp,%eax
=== reserved-register nacl64: the other register is restored
    mov %eax,%esp
    add %r15,%rbp
=== reserved-register nacl64: or restores only %rsp
    mov %eax,%ebp
    or %r15,%rbp
=== reserved-register nacl64: a displaced restore
    mov %eax,%esp
    lea 8(%rsp,%r15),%rsp
=== reserved-register nacl64: an exchange of both
    xchg %ebp,%esp
    add %r15,%rsp
=== reserved-register nacl64: a restore in the next bundle
    at 30
  ! mov %eax,%esp
    add %r15,%rsp
=== indirect-branch nacl64: no mask
    add %r15,%rax
  ! jmp *%rax
=== indirect-branch nacl64: another base
    and $-32,%eax
    add %r14,%rax
  ! jmp *%rax
=== indirect-branch nacl64: through %rbp
    and $-32,%ebp
    add %r15,%rbp
  ! jmp *%rbp
=== string-pointer nacl64: bare stos
    stosb
=== string-pointer nacl64: bare maskmovq
    maskmovq %mm0,%mm1
=== string-pointer nacl64: movs with only %rdi
    mov %edi,%edi
    lea (%r15,%rdi),%rdi
  ! movsb
=== string-pointer nacl64: no mask
    mov %eax,%edi
    lea (%r15,%rdi),%rdi
  ! stosb
=== instruction nacl64: ret
    ret
=== instruction nacl64: syscall
    syscall
=== instruction nacl64: leave
    leave
=== instruction nacl64: mov 0x1122334455667788,%eax
    mov 0x1122334455667788,%eax
=== instruction nacl64: bt %eax,%ebx
    bt %eax,%ebx
=== instruction nacl64: data16 add %rax,%rbx
    data16 add %rax,%rbx
=== instruction nacl64: andn %eax,%eax,%eax
    andn %eax,%eax,%eax
=== instruction nacl64: rex ud2
    rex ud2
=== instruction nacl64: nopw (%rax)
    nopw (%rax)
=== instruction nacl64: vmovss %xmm0,%xmm1,%xmm2
    vmovss %xmm0,%xmm1,%xmm2
=== instruction nacl64: vcmpsd $0,%xmm0,%xmm1,%xmm2
    vcmpsd $0,%xmm0,%xmm1,%xmm2
=== instruction nacl64: vextractps $0,%xmm0,%eax
    vextractps $0,%xmm0,%eax
=== instruction nacl64: vpsrldq $1,%ymm0,%ymm0
    vpsrldq $1,%ymm0,%ymm0
=== instruction nacl64: REX on a byte string
    mov %edi,%edi
    lea (%r15,%rdi),%rdi
  ! rex.W stosb
=== instruction nacl64: an ignored VEX bit
    .byte 0xc5,0x78,0x77
=== prefix nacl64: mov %gs:(%r15),%eax
    mov %gs:(%r15),%eax
=== prefix nacl64: mov (%r15d),%eax
    mov (%r15d),%eax
=== prefix nacl64: cs jmp start
    cs jmp start
=== prefix nacl64: .byte 0x66,0x66,0x90
    .byte 0x66,0x66,0x90
=== reserved-register nacl64: an ignored REX bit on the alignment
    rex.X and $-32,%rsp
=== instruction nacl64: VEX.W on a move between vectors
    .byte 0xc4,0xe1,0xfa,0x7e,0xc0
=== instruction nacl64: vzeroupper with VEX.R
    .byte 0xc5,0x78,0x77
=== instruction nacl64: vzeroupper with VEX.B
    .byte 0xc4,0xc1,0x78,0x77
=== accept nacl64: a byte shift of 128 bits
    vpsrldq $1,%xmm1,%xmm2
=== reserved-register nacl64: an exchange does not clear %rsp
    xchg %esp,%esp
    add %r15,%rsp
=== reserved-register nacl64: cmpxchg with %spl
    cmpxchg %spl,%al
=== reserved-register nacl64: the base is added to a whole %rsp
    mov %eax,%eax
  ! add %r15,%rsp
=== reserved-register nacl64: a 64-bit write before the base is added
    mov %rax,%rsp
    add %r15,%rsp
=== string-pointer nacl64: the sum goes to another register
    mov %edi,%edi
    lea (%r15,%rdi),%rax
  ! stosb
=== accept nacl64: the other encoding of a pointer's mask
    {load} mov %edi,%edi
    lea (%r15,%rdi),%rdi
    stosb
=== string-pointer nacl64: a sum with a displacement of zero
    mov %edi,%edi
    {disp8} lea (%r15,%rdi),%rdi
  ! stosb
=== string-pointer nacl64: a pointer's mask with REX
    rex mov %edi,%edi
    lea (%r15,%rdi),%rdi
  ! stosb
