# Native Client's pseudo-instructions, as the plain branches that they stand for. The rewriter adds the guards.
# They are written as bytes, so that they work in both AT&T and Intel syntax.

.macro __nacl_branch operation, target
  .set .Lnacl_position, 0
  .set .Lnacl_register, -1
  .irp name, eax,ecx,edx,ebx,esp,ebp,esi,edi,r8d,r9d,r10d,r11d,r12d,r13d,r14d,r15d, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15, EAX,ECX,EDX,EBX,ESP,EBP,ESI,EDI,R8D,R9D,R10D,R11D,R12D,R13D,R14D,R15D, RAX,RCX,RDX,RBX,RSP,RBP,RSI,RDI,R8,R9,R10,R11,R12,R13,R14,R15
    .irp spelling, \name, %\name, *%\name
      .ifc \target, \spelling
        .set .Lnacl_register, .Lnacl_position & 15
      .endif
    .endr
    .set .Lnacl_position, .Lnacl_position + 1
  .endr
  .if .Lnacl_register < 0
    # Without the next line, `as` would blame a line of the source that has this one's number.
# 1 "<nacl>"
    .error "nacljmp and naclcall take a 32- or 64-bit general register"
  .elseif .Lnacl_register < 8
    .byte 0xff, 0xc0 + 8 * \operation + .Lnacl_register
  .else
    .byte 0x41, 0xff, 0xb8 + 8 * \operation + .Lnacl_register
  .endif
.endm

# The second operand is Native Client's base register, which the guard supplies.
.macro nacljmp target:req, base
  __nacl_branch 4, \target
.endm

.macro naclcall target:req, base
  __nacl_branch 2, \target
.endm

.macro naclret
  ret
.endm
