# The code that moves a thread between the host and a guest. `mod.rs` states the invariants.
#
# An activation's frame, at the host stack pointer that every trampoline switches to:
#    0 the Context   8 the host's MXCSR    12 its x87 control word    14 its x87 status word
#   16 scratch      24 %rbx               32 %rbp                    40 the return address

# A label that Rust can name.
.macro halite_label name
    .globl \name
    .hidden \name
\name:
.endm

    .pushsection .tbss, "awT", @nobits
    .type halite_local, @object
    .p2align 6
halite_label halite_local
    .zero {LOCAL_SIZE}
    .size halite_local, {LOCAL_SIZE}
    .popsection

.macro halite_function name
    .type \name, @function
    .p2align 5
halite_label \name
    .cfi_startproc
.endm

# A function that is entered on the activation's frame.
.macro halite_way_out name
halite_function \name
    halite_frame_at 0
.endm

.macro halite_end name
    .cfi_endproc
    .size \name, . - \name
.endm

# Tells unwinders that the frame is this far above %rsp.
.macro halite_frame_at distance
    .cfi_def_cfa_offset \distance + 48
    .cfi_offset %rbp, -16
    .cfi_offset %rbx, -24
.endm

# Repeats an instruction, in which `\n` is each number from the first to the last.
.macro halite_each first, last, instruction:vararg
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    .if \first <= \n && \n <= \last
    \instruction
    .endif
    .endr
.endm

# Builds the frame. %r12 is the Context and %r13 the HostThread.
.macro halite_activate
    push %rbp
    .cfi_adjust_cfa_offset 8
    push %rbx
    .cfi_adjust_cfa_offset 8
    sub $16, %rsp
    .cfi_adjust_cfa_offset 16
    push %r12
    halite_frame_at 0
    mov %rsp, {LOCAL_FRAME}(%r13)
.endm

# Reading MXCSR takes about fourteen cycles on AMD's processors, and setting state takes one or two.
# So the macros below read only what they must, and keep rare work out of line.

# Zeroes the x87 registers, and leaves only addresses in the sandbox as the unit's last ones.
.macro halite_wipe_x87 context
    halite_each 0, 7, pxor %mm\n, %mm\n
    emms
    call *{X87_STAMP}(\context)
.endm

# Loads the guest's floating-point controls, and wipes the x87 unit and the registers that only AVX-512 has.
# The host's MXCSR has been saved.
.macro halite_floats_to_guest context, frame
    ldmxcsr {MXCSR}(\context)
    testb ${TOUCHES_AVX512}, {TOUCHES}(\context)
    jnz 75f
71: testb ${TOUCHES_X87}, {TOUCHES}(\context)
    jz 79f
    fnstcw \frame + 12(%rsp)
    cmpw ${X87_DEFAULT}, \frame + 12(%rsp)
    jne 76f
    testb ${TOUCHES_X87_DATA_POINTER}, {TOUCHES}(\context)
    jnz 76f
    # No exception can be pending while all are masked. The status word is quick to read after the wipe.
    halite_wipe_x87 \context
    fnstsw \frame + 14(%rsp)
    cmpw $0, \frame + 14(%rsp)
    jne 76f
72: cmpw ${X87_DEFAULT}, {X87_CONTROL}(\context)
    jne 77f
79:
    .subsection 1
75: halite_each 16, 31, vpxord %xmm\n, %xmm\n, %xmm\n
    halite_each 0, 7, kxorw %k\n, %k\n, %k\n
    jmp 71b
    # This is slow, and only needed if the host may have left a word of its own.
76: fninit
    halite_wipe_x87 \context
    jmp 72b
77: fldcw {X87_CONTROL}(\context)
    jmp 79b
    .subsection 0
.endm

# Saves the guest's floating-point controls, and gives the host back its own, an empty x87 stack
# and a clear direction flag.
.macro halite_floats_to_host context, frame
    vzeroupper
    cld
    # A guest that cannot change the controls has only status bits, which no call preserves.
    testb ${TOUCHES_MXCSR_CONTROLS}, {TOUCHES}(\context)
    jz 81f
    stmxcsr {MXCSR}(\context)
81: ldmxcsr \frame + 8(%rsp)
    testb ${TOUCHES_X87}, {TOUCHES}(\context)
    jz 89f
    # `emms` would raise a pending exception, but none can be pending while all are masked.
    fnstcw {X87_CONTROL}(\context)
    cmpw ${X87_DEFAULT}, {X87_CONTROL}(\context)
    jne 86f
    cmpw ${X87_DEFAULT}, \frame + 12(%rsp)
    jne 86f
    emms
89:
    .subsection 1
86: fninit
    fldcw \frame + 12(%rsp)
    jmp 89b
    .subsection 0
.endm

# Skips to a label if the guest touches no vector register, and so no other such state either.
.macro halite_unless_vectors context, label
    testb ${TOUCHES_VECTORS}, {TOUCHES}(\context)
    jz \label
.endm

# Skips to a label if the first sixteen saved vectors are zero in the part that has this offset and kind of register.
# Upper halves that look used would slow SSE code down, so they are loaded only if they are.
.macro halite_unless_used offset, kind, label
    halite_each 0, 3, vmovdqu {VECTORS} + 256 * \n + \offset(%rax), %\kind\n
    .irp next, 64, 128, 192
    halite_each 0, 3, vpor {VECTORS} + 256 * \n + \next + \offset(%rax), %\kind\n, %\kind\n
    .endr
    halite_each 1, 3, vpor %\kind\n, %\kind\()0, %\kind\()0
    vptest %\kind\()0, %\kind\()0
    vzeroupper
    jz \label
.endm

# Repeats an instruction for each general register `\r` but %rax and %rsp, whose place in the Context is `.Lplace`.
.macro halite_each_register instruction:vararg
    .set .Lplace, {GENERAL}
    .irp r, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .if .Lplace != {GENERAL} && .Lplace != {GENERAL} + 8 * 4
    \instruction
    .endif
    .set .Lplace, .Lplace + 8
    .endr
.endm

    .pushsection .text.halite_switch, "ax", @progbits

# Calls the guest function at the offset %r11d, with its stack at the offset %r10d.
# The arguments are already in their registers.
halite_function halite_enter
    halite_activate
    halite_unless_vectors %r12, 1f
    stmxcsr 8(%rsp)
    halite_floats_to_guest %r12, 0
    halite_each 0, 7, vmovq %xmm\n, %xmm\n
    halite_each 8, 15, vpxor %xmm0, %xmm0, %xmm\n
1:  mov {ORIGIN}(%r12), %rbx
    mov %r10d, %r10d
    and $-32, %r11d
    add %rbx, %r10
    add %rbx, %r11
    mov {CALL_SPRINGBOARD}(%r12), %rbx
    .irp register, ebp, r12d, r13d, r14d, r15d
    xor %\register, %\register
    .endr
    mov %r10, %rsp
    .cfi_undefined %rip
    jmp *%rbx
halite_end halite_enter

# Starts the guest with the Context's registers.
halite_function halite_resume
    halite_activate
    stmxcsr 8(%rsp)
.Lresume:
    mov (%rsp), %rax
    halite_unless_vectors %rax, .Lrestore
    halite_floats_to_guest %rax, 0
.Lrestore:
    mov (%rsp), %rax
    mov halite_local@gottpoff(%rip), %rsi
    mov {ORIGIN}(%rax), %rbx
    mov {GENERAL} + 8 * 4(%rax), %ecx
    mov {PC}(%rax), %edx
    and {PC_MASK}(%rax), %edx
    movl $-32, {PC_MASK}(%rax)
    add %rbx, %rcx
    add %rbx, %rdx
    mov %rcx, %fs:{LOCAL_RESUME_RSP}(%rsi)
    mov %rdx, %fs:{LOCAL_RESUME_PC}(%rsi)
    mov {RESUME_SPRINGBOARD}(%rax), %rbx
    mov %rbx, 16(%rsp)
    testb ${TOUCHES_AVX512}, {TOUCHES}(%rax)
    jnz 5f
4:  halite_unless_used 16, xmm, 1f
    halite_each 0, 15, vmovdqu {VECTORS} + 64 * \n(%rax), %ymm\n
    jmp 2f
1:  halite_each 0, 15, vmovdqu {VECTORS} + 64 * \n(%rax), %xmm\n
    # A guest can change only the direction flag and the arithmetic ones. `popf` would be slower.
2:  mov %rax, %rdx
    testb $4, {FLAGS} + 1(%rdx)
    jz 3f
    # No crossing clears it for a module that cannot set it, and so a signal's context must not set it.
    halite_unless_vectors %rdx, 3f
    std
3:  mov {FLAGS}(%rdx), %eax
    xchg %al, %ah
    # This overflows if the overflow flag, now bit 3, was set.
    and $8, %al
    add $0x78, %al
    sahf
    mov %rdx, %rax
    halite_each_register mov .Lplace(%rax), %\r
    mov {GENERAL}(%rax), %rax
    jmp *16(%rsp)
5:  halite_each 16, 31, vmovdqu64 {VECTORS} + 64 * \n(%rax), %zmm\n
    halite_each 0, 7, kmovq {MASKS} + 8 * \n(%rax), %k\n
    halite_unless_used 32, ymm, 4b
    halite_each 0, 15, vmovdqu64 {VECTORS} + 64 * \n(%rax), %zmm\n
    jmp 2b
halite_end halite_resume

# The guest returned, with its stack pointer in %r10.
halite_way_out halite_return
    mov (%rsp), %r11
    cmp {OUTER_START}(%r11), %r10
    ja 1f
    # The signal handler resumes here to end the activation.
halite_label halite_leave
    mov (%rsp), %r11
    halite_unless_vectors %r11, .Lleft
    halite_floats_to_host %r11, 0
.Lleft:
    # A fiber may have brought the activation to another thread than the one that entered.
    mov halite_local@gottpoff(%rip), %rcx
    movq ${IDLE}, %fs:{LOCAL_FRAME}(%rcx)
    mov 24(%rsp), %rbx
    mov 32(%rsp), %rbp
    add $40, %rsp
    .cfi_def_cfa_offset 8
    .cfi_restore %rbx
    .cfi_restore %rbp
    ret
    halite_frame_at 0
1:  cmp {OUTER_END}(%r11), %r10
    ja halite_leave
    push %r10
    push ${UNWOUND_RETURN}
    jmp .Lsave
halite_end halite_return

# The guest called host function %eax, with its stack pointer in %r10 and return address in %r11.
# The argument registers go to the function's entry as they are, and the HostCall as one more argument.
halite_way_out halite_host_call
    sub ${CALL_SIZE}, %rsp
    halite_frame_at {CALL_SIZE}
    mov %r11, {CALL_RETURN}(%rsp)
    mov {CALL_SIZE}(%rsp), %r11
    cmp {OUTER_START}(%r11), %r10
    ja 7f
1:  mov %r10, {CALL_RSP}(%rsp)
    mov %rbp, {CALL_RBP}(%rsp)
    mov %r11, {CALL_CONTEXT}(%rsp)
    mov %eax, {CALL_INDEX}(%rsp)
    lea {CALL}(%rsp), %r10
    mov %r10, (%rsp)
    halite_unless_vectors %r11, .Lfind
    halite_floats_to_host %r11, {CALL_SIZE}
.Lfind:
    cmp {IMPORT_COUNT}(%r11), %eax
    jae 5f
    shl ${CALLEE_SHIFT}, %eax
    add {IMPORTS}(%r11), %rax
.Lfound:
    mov {CALLEE_CLOSURE}(%rax), %r10
    mov %r10, {CALL_CLOSURE}(%rsp)
    call *{CALLEE_ENTRY}(%rax)
    # The first integer result is in %rax, and how to go on is in %rdx.
2:  cmp ${LEAVE}, %edx
    jae 6f
    mov {CALL_SIZE}(%rsp), %rdi
    # Even a guest with no vector instruction can pass the first eight on to a host function.
    halite_each 2, 7, vpxor %xmm0, %xmm0, %xmm\n
    vmovq {CALL_RESULTS} + 16(%rsp), %xmm0
    vmovq {CALL_RESULTS} + 24(%rsp), %xmm1
    halite_unless_vectors %rdi, 3f
    halite_each 8, 15, vpxor %xmm0, %xmm0, %xmm\n
    halite_floats_to_guest %rdi, {CALL_SIZE}
3:  mov {CALL_RETURN}(%rsp), %r11d
    and $-32, %r11d
    add {ORIGIN}(%rdi), %r11
    .irp register, ecx, esi, edi, r8d, r9d, r10d
    xor %\register, %\register
    .endr
    cmp ${JUMP}, %edx
    mov {CALL_RESULTS} + 8(%rsp), %rdx
    ja 9f
    .cfi_remember_state
    mov {CALL_RSP}(%rsp), %rsp
    .cfi_undefined %rip
    jb halite_guest_push
    jmp *%r11
    # The one host instruction that writes a guest's stack. A fault here is the guest's.
halite_label halite_guest_push
    push %r11
    ret
    .cfi_restore_state
    # It is not an import, but may be a callback that this thread has called before.
5:  mov %eax, %r10d
    and ${CACHE_SIZE} - 1, %r10d
    cmp {CACHED_INDICES}(%r11, %r10, 4), %eax
    jne 8f
    shl ${CALLEE_SHIFT}, %r10d
    lea {CACHED}(%r11, %r10), %rax
    jmp .Lfound
8:  call *{DISPATCH}(%r11)
    jmp 2b
9:  lea {CALL_SIZE}(%rsp), %rsp
    jmp halite_interruption
6:  lea {CALL_SIZE}(%rsp), %rsp
    .cfi_remember_state
    halite_frame_at 0
    je .Lleft
    jmp .Lresume
    .cfi_restore_state
7:  cmp {OUTER_END}(%r11), %r10
    ja 1b
    lea {CALL_SIZE}(%rsp), %rsp
    push %r10
    push ${UNWOUND_CALL}
    jmp .Lsave
halite_end halite_host_call

# The guest wants `cpuid`, with its stack pointer in %rbx.
halite_way_out halite_cpuid
    push %rbx
    push ${CPUID}
    jmp .Lsave
halite_end halite_cpuid

# The signal handler resumes here, with the guest's registers. It has noted the stack pointer.
halite_way_out halite_interruption
    push $0
    push ${INTERRUPTION}
    jmp .Lsave
halite_end halite_interruption

# The guest wants a system call or one of Native Client's services, with its stack pointer in %r11.
halite_way_out halite_syscall
    push %r11
    push ${SYSCALL}
.Lsave:
    # Every register and flag is still the guest's. The stack holds its %rsp and the request.
    push %rax
    mov 24(%rsp), %rax
    halite_each_register mov %\r, .Lplace(%rax)
    pop {GENERAL}(%rax)
    pop %rsi
    pop {GENERAL} + 8 * 4(%rax)
    pushf
    pop {FLAGS}(%rax)
    testb ${TOUCHES_AVX512}, {TOUCHES}(%rax)
    jnz 3f
    halite_each 0, 15, vmovdqu %ymm\n, {VECTORS} + 64 * \n(%rax)
4:  vzeroupper
    cld
    # The runtime's own code uses no x87 instruction, so that state stays as the guest has it. A
    # new thread inherits the controls that are noted here.
    halite_unless_vectors %rax, 1f
    stmxcsr {MXCSR}(%rax)
    ldmxcsr 8(%rsp)
    testb ${TOUCHES_X87}, {TOUCHES}(%rax)
    jz 1f
    fnstcw {X87_CONTROL}(%rax)
1:  mov %rax, %rdi
    # The return address is only for unwinders: `serve` comes back by a jump.
    lea halite_served(%rip), %rax
    push %rax
    jmp *{SERVE}(%rdi)
halite_label halite_served
    mov (%rsp), %rbx
    halite_unless_vectors %rbx, 2f
    ldmxcsr {MXCSR}(%rbx)
2:  cmp ${LEAVE}, %eax
    jne .Lrestore
    jmp halite_leave
3:  halite_each 0, 31, vmovdqu64 %zmm\n, {VECTORS} + 64 * \n(%rax)
    halite_each 0, 7, kmovq %k\n, {MASKS} + 8 * \n(%rax)
    jmp 4b
halite_end halite_syscall

    .popsection
