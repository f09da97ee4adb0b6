# A .nexe library as one flat file, and macros that let one source serve both targets.
# The file is linked at 0x10000, which puts the text at its own address.
    .bundle_align_mode 5
    .set services, 0x10000
    .set host, services + 32 * 256
    .set data, 0x40000

.if NACL32
    .macro word values:vararg
    .long \values
    .endm
    .macro segment kind, flags, offset, address, stored, size
    .long \kind, \offset, \address, 0, \stored, \size, \flags, 4
    .endm
.else
    .macro word values:vararg
    .quad \values
    .endm
    .macro segment kind, flags, offset, address, stored, size
    .long \kind, \flags
    .quad \offset, \address, 0, \stored, \size, 4
    .endm
.endif
.macro note kind, size
    .p2align 2, 0
    .long 7, \size, \kind
    .asciz "Halite\0"
.endm

file:
    .byte 0x7f, 'E', 'L', 'F', 2 - NACL32, 1, 1, 123, 7, 0, 0, 0, 0, 0, 0, 0
    .short 2, 62 - 59 * NACL32, 1, 0
    word 0, segments - file, 0
    .short 0, 0, segments - file, (notes - segments) / 4, 4, 0, 0, 0
segments:
    segment 1, 5, 0x10000, 0x20000, 0x2000, 0x2000
    segment 1, 4, 0, 0x30000, 0x1000, 0x1000
    segment 1, 6, 0, data, 0, 0x10000
    segment 4, 4, (notes - file), 0, (end_of_notes - notes), 0
notes:
    note 1, 8
    .long 1, 1 + NACL32
    note 3, 5
    .asciz "host"
    note 2, (end_of_exports - exports)
exports:
    .subsection 1
end_of_exports:
    .p2align 2, 0
end_of_notes:
    .org 0x10000
    .subsection 3
    .org 0x12000, 0xf4
    .subsection 2

.macro function name
    .p2align 5, 0xf4
\name:
    .subsection 0
    .long \name
    .asciz "\name"
    .subsection 2
.endm

.macro direct_call target
    .p2align 5
    .nops 27
    call \target
.endm

# Jumps to the address in %ecx.
.macro jump
    .bundle_lock
    and $-32, %ecx
.if NACL32
    jmp *%ecx
.else
    add %r15, %rcx
    jmp *%rcx
.endif
    .bundle_unlock
.endm

.macro return
    .bundle_lock
    .byte 0x59 # pop %ecx or %rcx
    jump
    .bundle_unlock
.endm

# Moves the first three arguments to %eax, %edx and %ecx.
.macro arguments
.if NACL32
    mov 4(%esp), %eax
    mov 8(%esp), %edx
    mov 12(%esp), %ecx
.else
    mov %edx, %ecx
    mov %esi, %edx
    mov %edi, %eax
.endif
.endm

# Stores a register at the offset in %eax.
.macro store register
.if NACL32
    mov \register, (%eax)
.else
    .bundle_lock
    mov %eax, %eax
    mov \register, (%r15,%rax)
    .bundle_unlock
.endif
.endm

# Sets the stack pointer from the offset in %edx.
.macro switch_stack
    .bundle_lock
    mov %edx, %esp
.if !NACL32
    add %r15, %rsp
.endif
    .bundle_unlock
.endm

# Calls a slot with one argument.
.macro call_with slot, argument
.if NACL32
    push \argument
    direct_call \slot
    pop %ecx
.else
    mov \argument, %edi
    direct_call \slot
.endif
.endm
