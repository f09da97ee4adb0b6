=== accept: push and pop
    push %rsp
    pushf
    push $1
    push (%rsp)
    pop %r12
    pop %gs:(%eax)
=== accept: reading %rsp
    mov %rsp,%rax
    cmp %rax,%rsp
    cmp $1,%rsp
    lea 8(%rsp),%rax
    test %esp,%esp
=== accept: %ah and %r12, which are encoded like %rsp
    mov $1,%ah
    sete %ah
    add %al,%ah
    mov (%rsp),%ah
    mov %rax,%r12
    mov (%rsp),%r12
    blsr %rax,%r12
=== accept: steps, to their limits
    sub $16384,%rsp
    push %rax
    add $16384,%rsp
    pop %rax
    and $-16384,%rsp
    push %rax
=== accept: steps by lea
    lea -16384(%rsp),%rsp
    mov %eax,8(%rsp)
    cs lea 8(%rsp),%rsp
    cs movaps (%rsp),%xmm0
=== accept: a window across bundles
    cs sub $8,%rsp
    mov %rax,%rbx
    at 59
    call start
=== accept: an indirect call as the access
    sub $8,%rsp
    at 20
    and $-32,%eax
    add base(%rip),%rax
    call *%rax
=== accept: a branch into a window
    jmp 1f
    sub $8,%rsp
    1: push %rax
=== accept: a switch
    mov %eax,%eax
    add base(%rip),%rax
    mov %rax,%rsp
=== accept: a switch by lea
    lea -8(%rbp,%rcx),%r11d
    add base(%rip),%r11
    mov %r11,%rsp
=== accept: a switch by a 32-bit lea
    lea -8(%ebp),%eax
    add base(%rip),%rax
    mov %rax,%rsp
=== accept: a switch keeping flags
    mov %esp,%ebp
    mov base(%rip),%rcx
    lea (%rbp,%rcx),%rbp
    mov %rbp,%rsp
=== stack-pointer: mov %rax,%rsp
    mov %rax,%rsp
    push %rax
=== stack-pointer: mov (%rsp),%rsp
    mov (%rsp),%rsp
    push %rax
=== stack-pointer: mov %gs:0x1e000,%rsp
    mov %gs:0x1e000,%rsp
    push %rax
=== stack-pointer: mov %eax,%esp
    mov %eax,%esp
    push %rax
=== stack-pointer: mov $1,%spl
    mov $1,%spl
    push %rax
=== stack-pointer: mov $1,%sp
    mov $1,%sp
    push %rax
=== stack-pointer: pop %rsp
    pop %rsp
    push %rax
=== stack-pointer: xchg %rax,%rsp
    xchg %rax,%rsp
    push %rax
=== stack-pointer: xchg %rsp,%rbx
    xchg %rsp,%rbx
    push %rax
=== stack-pointer: xchg %rbx,%rsp
    xchg %rbx,%rsp
    push %rax
=== stack-pointer: xadd %rsp,%rbx
    xadd %rsp,%rbx
    push %rax
=== stack-pointer: xadd %rsp,(%rsp)
    xadd %rsp,(%rsp)
    push %rax
=== stack-pointer: cmpxchg %rbx,%rsp
    cmpxchg %rbx,%rsp
    push %rax
=== stack-pointer: mulx %rax,%rsp,%rbx
    mulx %rax,%rsp,%rbx
    push %rax
=== stack-pointer: mulx %rax,%rbx,%rsp
    mulx %rax,%rbx,%rsp
    push %rax
=== stack-pointer: blsr %rax,%rsp
    blsr %rax,%rsp
    push %rax
=== stack-pointer: bswap %rsp
    bswap %rsp
    push %rax
=== stack-pointer: sete %spl
    sete %spl
    push %rax
=== stack-pointer: movq %xmm0,%rsp
    movq %xmm0,%rsp
    push %rax
=== stack-pointer: pextrb $0,%xmm0,%esp
    pextrb $0,%xmm0,%esp
    push %rax
=== stack-pointer: cvtsd2si %xmm0,%rsp
    cvtsd2si %xmm0,%rsp
    push %rax
=== stack-pointer: rdrand %rsp
    rdrand %rsp
    push %rax
=== stack-pointer: inc %rsp
    inc %rsp
    push %rax
=== stack-pointer: add %rax,%rsp
    add %rax,%rsp
    push %rax
=== stack-pointer: add $8,%esp
    add $8,%esp
    push %rax
=== stack-pointer: add $8,%sp
    add $8,%sp
    push %rax
=== stack-pointer: adc $8,%rsp
    adc $8,%rsp
    push %rax
=== stack-pointer: or $8,%rsp
    or $8,%rsp
    push %rax
=== stack-pointer: xor $-8,%rsp
    xor $-8,%rsp
    push %rax
=== stack-pointer: shl $1,%rsp
    shl $1,%rsp
    push %rax
=== stack-pointer: sub $16385,%rsp
    sub $16385,%rsp
    push %rax
=== stack-pointer: add $16385,%rsp
    add $16385,%rsp
    push %rax
=== stack-pointer: add $-16385,%rsp
    add $-16385,%rsp
    push %rax
=== stack-pointer: and $-16385,%rsp
    and $-16385,%rsp
    push %rax
=== stack-pointer: and $0,%rsp
    and $0,%rsp
    push %rax
=== stack-pointer: and $16,%rsp
    and $16,%rsp
    push %rax
=== stack-pointer: lea 16385(%rsp),%rsp
    lea 16385(%rsp),%rsp
    push %rax
=== stack-pointer: lea 8(%rsp),%esp
    lea 8(%rsp),%esp
    push %rax
=== stack-pointer: lea 8(%esp),%rsp
    lea 8(%esp),%rsp
    push %rax
=== stack-pointer: lea 8(%rbp),%rsp
    lea 8(%rbp),%rsp
    push %rax
=== stack-pointer: lea (%rsp,%rax),%rsp
    lea (%rsp,%rax),%rsp
    push %rax
=== stack-probe: after a step, nop
    sub $8,%rsp
    nop
    jmp start
=== stack-probe: after a step, hlt
    sub $8,%rsp
    hlt
    jmp start
=== stack-probe: after a step, lea (%rsp),%rax
    sub $8,%rsp
    lea (%rsp),%rax
    jmp start
=== stack-probe: after a step, nopl (%rsp)
    sub $8,%rsp
    nopl (%rsp)
    jmp start
=== stack-probe: after a step, prefetcht0 (%rsp)
    sub $8,%rsp
    prefetcht0 (%rsp)
    jmp start
=== stack-probe: after a step, vmaskmovps (%rsp),%xmm0,%xmm1
    sub $8,%rsp
    vmaskmovps (%rsp),%xmm0,%xmm1
    jmp start
=== stack-probe: after a step, mov %gs:(%esp),%eax
    sub $8,%rsp
    mov %gs:(%esp),%eax
    jmp start
=== stack-probe: after a step, mov 0(%rip),%eax
    sub $8,%rsp
    mov 0(%rip),%eax
    jmp start
=== stack-probe: after a step, mov %rsp,%rax
    sub $8,%rsp
    mov %rsp,%rax
    jmp start
=== stack-probe: two steps
    sub $8,%rsp
    sub $8,%rsp
    push %rax
=== stack-probe: a conditional branch in the window
    sub $8,%rsp
    je start
    push %rax
=== stack-probe: an indirect jump in the window
    sub $8,%rsp
    and $-32,%eax
    add base(%rip),%rax
    jmp *%rax
    push %rax
=== stack-probe: a window that never ends
    sub $8,%rsp
=== stack-probe: a step at the very end
    at 28
  ! sub $8,%rsp
=== stack-pointer: no mask
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: no re-base
    mov %eax,%eax
  ! mov %rax,%rsp
=== stack-pointer: a 64-bit move as the mask
    mov %rbx,%rax
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: a 16-bit move as the mask
    mov %bx,%ax
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: a 64-bit lea as the mask
    lea (%ebx),%rax
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: lea masks another register
    lea (%rax),%ebx
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: mov masks another register
    mov %eax,%ebx
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: a store as the mask
    mov %eax,(%rsp)
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: two re-bases
    mov %eax,%eax
    add base(%rip),%rax
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: a guard in the bundle before
    at 23
    mov %eax,%eax
    add base(%rip),%rax
  ! mov %rax,%rsp
=== stack-pointer: the base overwrites the mask
    mov %eax,%eax
    mov base(%rip),%rax
    lea (%rax,%rax),%rax
  ! mov %rax,%rsp
=== stack-pointer: the base is in another register
    mov %eax,%eax
    mov base(%rip),%rcx
    lea (%rax,%rbx),%rax
  ! mov %rax,%rsp
=== stack-pointer: half the base
    mov %eax,%eax
    mov base(%rip),%ebx
    lea (%rax,%rbx),%rax
  ! mov %rax,%rsp
=== stack-pointer: not the base
    mov %eax,%eax
    mov base-8(%rip),%rbx
    lea (%rax,%rbx),%rax
  ! mov %rax,%rsp
=== stack-pointer: a scaled base
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%rax,%rbx,2),%rax
  ! mov %rax,%rsp
=== stack-pointer: a scaled offset
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%rbx,%rax,2),%rax
  ! mov %rax,%rsp
=== stack-pointer: a displaced sum
    mov %eax,%eax
    mov base(%rip),%rbx
    lea 1(%rax,%rbx),%rax
  ! mov %rax,%rsp
=== stack-pointer: a sum with a third register
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%rcx,%rbx),%rax
  ! mov %rax,%rsp
=== stack-pointer: the same, swapped
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%rbx,%rcx),%rax
  ! mov %rax,%rsp
=== stack-pointer: a sum into another register
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%rax,%rbx),%rcx
  ! mov %rax,%rsp
=== stack-pointer: a truncated sum
    mov %eax,%eax
    mov base(%rip),%rbx
    lea (%eax,%ebx),%rax
  ! mov %rax,%rsp
=== stack-pointer: a re-based register is added
    mov %eax,%eax
    add base(%rip),%rax
  ! add %rax,%rsp
=== stack-pointer: a re-based register is truncated
    mov %eax,%eax
    add base(%rip),%rax
  ! mov %eax,%esp
=== branch-target: a branch into a switch
  ! jmp 1f
    mov %eax,%eax
    add base(%rip),%rax
    1: mov %rax,%rsp
=== stack-probe: the look-ahead stops at an instruction that it cannot read
    sub $8,%rsp
    .byte 0x06
    push %rax
