=== accept: integer arithmetic
    add %rax,%rbx
    imul $300,%cx,%dx
    movabs $0x1122334455667788,%r9
    testb $1,%al
    notl %ecx
=== accept: x87 and MMX
    fld1
    fwait
    ffreep %st(0)
    fnstenv (%rsp)
    fldenv (%rsp)
    paddb %mm0,%mm1
    emms
=== accept: x86-64-v3
    vpaddd %ymm1,%ymm2,%ymm3
    vfmadd231sd %xmm1,%xmm2,%xmm3
    mulx %rax,%rbx,%rcx
    vzeroupper
=== accept: cryptography
    aesenc %xmm0,%xmm1
    sha256rnds2 %xmm1,%xmm2
    pclmulqdq $0,%xmm0,%xmm1
    adox %rax,%rbx
=== accept: the eleven-byte nop
    .byte 0x66,0x66,0x2e,0x0f,0x1f,0x84,0,0,0,0,0
=== accept: padding up to fifteen bytes
    .fill 12,1,0x2e
    add %rax,%rbx
=== accept: padding before VEX
    .fill 5,1,0x2e
    vpxor %xmm0,%xmm0,%xmm0
=== accept: a bit test with a constant offset
    lock btsl $31,%gs:(%eax)
=== instruction: ret
    ret
=== instruction: ret $8
    ret $8
=== instruction: syscall
    syscall
=== instruction: sysenter
    sysenter
=== instruction: int $0x80
    int $0x80
=== instruction: int3
    int3
=== instruction: iretq
    iretq
=== instruction: lretq
    lretq
=== instruction: ljmp *(%rsp)
    ljmp *(%rsp)
=== instruction: lcall *(%rsp)
    lcall *(%rsp)
=== instruction: jmp *%gs:(%eax)
    jmp *%gs:(%eax)
=== instruction: call *(%rsp)
    call *(%rsp)
=== instruction: mov %eax,%gs
    mov %eax,%gs
=== instruction: pop %gs
    pop %gs
=== instruction: lgs (%rsp),%eax
    lgs (%rsp),%eax
=== instruction: wrgsbase %rax
    wrgsbase %rax
=== instruction: rdfsbase %rax
    rdfsbase %rax
=== instruction: swapgs
    swapgs
=== instruction: popf
    popf
=== instruction: wrpkru
    wrpkru
=== instruction: xrstor (%rsp)
    xrstor (%rsp)
=== instruction: fxrstor (%rsp)
    fxrstor (%rsp)
=== instruction: xsave (%rsp)
    xsave (%rsp)
=== instruction: clflush (%rsp)
    clflush (%rsp)
=== instruction: clzero
    clzero
=== instruction: xlat
    xlat
=== instruction: maskmovq %mm0,%mm1
    maskmovq %mm0,%mm1
=== instruction: maskmovdqu %xmm0,%xmm1
    maskmovdqu %xmm0,%xmm1
=== instruction: vmaskmovdqu %xmm0,%xmm1
    vmaskmovdqu %xmm0,%xmm1
=== instruction: enter $8,$0
    enter $8,$0
=== instruction: leave
    leave
=== instruction: cpuid
    cpuid
=== instruction: xbegin start
    xbegin start
=== instruction: xend
    xend
=== instruction: endbr64
    endbr64
=== instruction: bt %eax,%gs:(%eax)
    bt %eax,%gs:(%eax)
=== instruction: bts %rax,(%rsp)
    bts %rax,(%rsp)
=== instruction: movabs 0x1122334455667788,%al
    movabs 0x1122334455667788,%al
=== instruction: in %dx,%al
    in %dx,%al
=== instruction: outsb
    outsb
=== instruction: a 16-bit jump, whose length Intel and AMD dispute
    .byte 0x66,0xe9,0,0,0x90,0x90
=== instruction: a 16-bit push
    pushw $1
=== instruction: a prefix after REX
    .byte 0x48,0x66,0x01,0xc0
=== instruction: two REX prefixes
    .byte 0x48,0x41,0x01,0xc0
=== instruction: REX before VEX
    .byte 0x48
    vpxor %xmm0,%xmm0,%xmm0
=== instruction: 66 before VEX
    .byte 0x66
    vxorps %xmm0,%xmm0,%xmm0
=== instruction: a reserved VEX map
    .byte 0xc4,0xe5,0x79,0xef,0xc0
=== instruction: f2 with f3
    .byte 0xf2
    popcnt %eax,%eax
=== instruction: a bundle of prefixes
    .fill 32,1,0x2e
=== instruction: a gather whose mask is its destination
    .byte 0x65,0x67,0xc4,0xe2,0x79,0x90,0x04,0x08
=== instruction: a gather whose index is its destination
    .byte 0x65,0x67,0xc4,0xe2,0x71,0x90,0x04,0x00
=== instruction: a gather whose index is its mask
    .byte 0x65,0x67,0xc4,0xe2,0x71,0x90,0x04,0x08
=== prefix: sixteen bytes
    .fill 13,1,0x2e
    add %rax,%rbx
=== prefix: lock on a register
    .byte 0xf0
    add %eax,%ebx
=== prefix: lock on a load
    .byte 0xf0
    mov (%rsp),%eax
=== prefix: %ds
    .byte 0x3e
    mov (%rsp),%eax
=== prefix: %es
    .byte 0x26
    mov %gs:(%eax),%eax
=== prefix: %ss
    .byte 0x36
    mov %gs:(%eax),%eax
=== prefix: %gs with no operand
    .byte 0x65
    push %rax
=== prefix: a padded branch
    .byte 0x2e
    jmp start
=== prefix: REX on a branch
    .byte 0x48
    jmp start
=== prefix: the address-size prefix on a call
    at 26
  ! .byte 0x67; call start
=== instruction: fourteen prefixes
    .fill 14,1,0x2e
    nop
