=== accept: an instruction that ends its bundle
    at 29
    add %rax,%rbx
    nop
=== bundle: an instruction that is one byte too long
    at 30
  ! add %rax,%rbx
=== bundle: a prefix at the end of a bundle
    at 31
  ! add %ax,%bx
=== accept: branches to instructions
    1: nop
    jne 1b
    jrcxz 1b
    jecxz 1b
    loop 1b
    {disp32} je 2f
    jmp 2f
    at 200
    2: nop
=== accept: the first and last trampolines
    jmp trampoline
    jmp trampoline+0xdfe0
=== accept: the last byte of the text
    jmp start+31
=== accept: a bundle of padding
    jmp start+63
    .balign 64,0xf4
=== branch-target: the middle of an instruction
  ! jmp 1f+1
    1: mov $0x050f,%eax
=== branch-target: past a prefix
  ! je 1f+1
    1: mov %gs:(%eax),%eax
=== branch-target: past the text
    jmp start+32
=== branch-target: the middle of a trampoline
    jmp trampoline+1
=== branch-target: below the trampolines
    jmp trampoline-32
=== branch-target: the thread-pointer word
    jmp trampoline+0xe000
=== branch-target: below the sandbox
    jmp start-0x20020
=== accept: a call that ends its bundle
    at 27
    call start
=== call-alignment: a call that does not
    at 26
  ! call start
=== accept: an indirect jump
    and $-32,%eax
    add base(%rip),%rax
    jmp *%rax
=== accept: an indirect call
    at 18
    and $-32,%r12d
    add base(%rip),%r12
    call *%r12
=== call-alignment: an indirect call that does not end its bundle
    and $-32,%eax
    add base(%rip),%rax
  ! call *%rax
=== accept: a branch to a guard's start and past its end
    je 1f
    jne 2f
    1: and $-32,%eax
    add base(%rip),%rax
    jmp *%rax
    2: nop
=== branch-target: a branch past the mask
  ! je 1f
    and $-32,%eax
    1: add base(%rip),%rax
    jmp *%rax
=== branch-target: a branch past the re-base
  ! je 1f
    and $-32,%eax
    add base(%rip),%rax
    1: jmp *%rax
=== branch-target: a branch into a return
  ! je 1f
    pop %rax
    1: and $-32,%eax
    add base(%rip),%rax
    jmp *%rax
=== accept: a branch after a pop of another register
    je 1f
    pop %r8
    1: and $-32,%eax
    add base(%rip),%rax
    jmp *%rax
=== indirect-branch: no guard
    jmp *%rax
=== indirect-branch: no mask
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: no re-base
    and $-32,%eax
  ! jmp *%rax
=== indirect-branch: a guard in the bundle before
    at 22
    and $-32,%eax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a mask in the bundle before
    at 29
    and $-32,%eax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a gap
    and $-32,%eax
    add base(%rip),%rax
    nop
  ! jmp *%rax
=== indirect-branch: another register jumps
    and $-32,%eax
    add base(%rip),%rax
  ! jmp *%r8
=== indirect-branch: another register is masked
    and $-32,%r8d
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: another register is re-based
    and $-32,%eax
    add base(%rip),%r8
  ! jmp *%rax
=== indirect-branch: a weak mask
    and $-16,%eax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a 64-bit mask
    and $-32,%rax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a 16-bit mask
    and $-32,%ax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a byte mask
    .byte 0x80,0xe0,0xe0
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: or for and
    or $-32,%eax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a mask of memory
    andl $-32,(%rsp)
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a padded mask
    cs and $-32,%eax
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a mask inside an immediate
    mov $0xe0e08300,%ecx
    add base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: the word after the base
    and $-32,%eax
    add base+8(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a 32-bit re-base
    and $-32,%eax
    add base(%rip),%eax
  ! jmp *%rax
=== indirect-branch: sub for add
    and $-32,%eax
    sub base(%rip),%rax
  ! jmp *%rax
=== indirect-branch: a re-base by a register
    and $-32,%eax
    add %rbx,%rax
  ! jmp *%rax
=== indirect-branch: a re-base by a register, in the load form
    and $-32,%eax
    {load} add %rbp,%rax
  ! jmp *%rax
=== indirect-branch: a re-base from the stack
    and $-32,%eax
    add base-1f(%rsp),%rax
    1:
  ! jmp *%rax
=== indirect-branch: add's opcode in another map
    and $-32,%eax
    phaddsw base(%rip),%mm0
  ! jmp *%rax
=== prefix: REX.W on the jump
    and $-32,%eax
    add base(%rip),%rax
  ! rex.W jmp *%rax
=== prefix: notrack
    and $-32,%eax
    add base(%rip),%rax
  ! notrack jmp *%rax
=== instruction: a 16-bit jump
    and $-32,%eax
    add base(%rip),%rax
  ! jmp *%ax
=== branch-target: a text of many bundles
    at 640
  ! jmp .+1
=== accept: a call in a bundle that the automaton cannot read
    vzeroupper
    at 27
    call start
=== call-alignment: a misplaced call in such a bundle
    vzeroupper
  ! call start
=== indirect-branch: a mask of memory, whose rm field is that of the register
    andl $-32,start(%rip)
    add base(%rip),%rbp
  ! jmp *%rbp
