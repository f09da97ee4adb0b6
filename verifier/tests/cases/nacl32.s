.code32
=== accept nacl32: memory and the stack are free
    mov %eax,(%ebx,%ecx,4)
    mov 0x1234,%eax
    mov %ax,0x1234
    xchg %eax,%esp
    leave
    rep movsb
    maskmovq %mm0,%mm1
=== accept nacl32: what 64-bit code reads as REX
    inc %eax
    dec %di
    inc %ecx
    mov $1,%eax
    cpuid
    push %ax
    pushw $300
=== accept nacl32: nacljmp and naclcall, anywhere in a bundle
    and $-32,%ecx
    jmp *%ecx
    and $-32,%eax
    call *%eax
    call start
=== accept nacl32: the thread pointers
    mov %gs:0,%eax
    mov %gs:4,%edx
=== accept nacl32: branch hints, and any bundle as a target
    je,pt start
    jecxz start
    jmp start+0x100000
    jmp start-0x100000
=== accept nacl32: prefix pairs
    lock addw $1,(%eax)
    crc32w %ax,%eax
=== accept nacl32: padding
    .byte 0x66,0x0f,0x1f,0x44,0,0
    .byte 0x66,0x0f,0x1f,0x84,0,0,0,0,0
    .fill 6,1,0x66
    .byte 0x2e,0x0f,0x1f,0x84,0,0,0,0,0
=== accept nacl32: AVX
    vaddps (%eax),%ymm1,%ymm7
    vblendvps %xmm7,%xmm0,%xmm0,%xmm0
    vpermq $0,%ymm0,%ymm0
=== indirect-branch nacl32: no mask
    jmp *%eax
=== indirect-branch nacl32: another register
    and $-32,%ecx
  ! jmp *%eax
=== indirect-branch nacl32: a mask in the bundle before
    at 29
    and $-32,%eax
  ! jmp *%eax
=== branch-target nacl32: past the mask
  ! jmp 1f
    and $-32,%eax
    1: jmp *%eax
=== branch-target nacl32: outside the text and off a bundle
    jmp start+0x100001
=== branch-target nacl32: far below the text
    jmp start-0x100001
=== bundle nacl32: a long instruction
    at 28
  ! mov 0x1234,%eax
=== instruction nacl32: ret
    ret
=== instruction nacl32: int $0x80
    int $0x80
=== instruction nacl32: mov %eax,%ds
    mov %eax,%ds
=== instruction nacl32: lds (%eax),%eax
    lds (%eax),%eax
=== instruction nacl32: les (%eax),%eax
    les (%eax),%eax
=== instruction nacl32: arpl %ax,%bx
    arpl %ax,%bx
=== instruction nacl32: pushf
    pushf
=== instruction nacl32: lodsb
    lodsb
=== instruction nacl32: loop start
    loop start
=== instruction nacl32: bt $1,%eax
    bt $1,%eax
=== instruction nacl32: rdrand %eax
    rdrand %eax
=== instruction nacl32: ffreep %st(0)
    ffreep %st(0)
=== instruction nacl32: aesenc %xmm0,%xmm0
    aesenc %xmm0,%xmm0
=== instruction nacl32: femms
    femms
=== instruction nacl32: jmp *(%eax)
    jmp *(%eax)
=== instruction nacl32: a ninth vector register in the immediate
    .byte 0xc4,0xe3,0x79,0x4a,0xc0,0x80
=== instruction nacl32: a ninth vector register in vvvv
    .byte 0xc4,0xe1,0x38,0x58,0xc0
=== instruction nacl32: VEX.W on vmovd
    .byte 0xc4,0xe1,0xf9,0x6e,0xc0
=== instruction nacl32: lock on what reads as REX
    .byte 0xf0,0x40,0x01,0x00
=== prefix nacl32: mov %gs:8,%eax
    mov %gs:8,%eax
=== prefix nacl32: mov %fs:0,%eax
    mov %fs:0,%eax
=== prefix nacl32: mov %eax,%gs:0
    mov %eax,%gs:0
=== prefix nacl32: mov (%bx),%eax
    mov (%bx),%eax
=== prefix nacl32: cs add %eax,%eax
    cs add %eax,%eax
=== prefix nacl32: rep stosw
    rep stosw
=== prefix nacl32: .byte 0xf0,0x66,0x01,0x00
    .byte 0xf0,0x66,0x01,0x00
=== accept nacl32: inc before a branch, which is no REX prefix
    inc %eax
    jmp .+2
    and $-32,%eax
    jmp *%eax
=== prefix nacl32: a hint on inc, which looks like a branch with REX
    .byte 0x2e,0x40,0x74,0x00
=== prefix nacl32: %gs with a register
    .byte 0x65,0x8b,0x80,0,0,0,0
=== prefix nacl32: a second size prefix on an 8-byte nop
    .byte 0x66,0x66,0x0f,0x1f,0x84,0,0,0,0,0
=== prefix nacl32: a second size prefix on a 5-byte nop
    .byte 0x66,0x66,0x0f,0x1f,0x44,0,0
=== instruction nacl32: maskmovq with a memory operand
    .byte 0x0f,0xf7,0x00
