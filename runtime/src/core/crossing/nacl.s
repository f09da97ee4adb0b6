# The ways out of a nacl32 guest. Each joins one in `switch.s`.

# Loading the null selector takes five times as long as loading a flat segment, and 64-bit code
# cannot tell them apart.
.macro halite_host_segments
    mov ${HOST_DATA}, %r9d
    mov %r9d, %ss
    mov %r9d, %ds
    mov %r9d, %es
.endm

    .pushsection .text.halite_switch, "ax", @progbits

# A nacl32 guest came through the gate %r8d, with its stack pointer in %r10d.
halite_way_out halite_gate
    halite_host_segments
    mov (%rsp), %r11
    add {ORIGIN}(%r11), %r10
    mov %r10, %r11
    cmp ${HOST_CALL_GATE}, %r8d
    jb halite_syscall
    ja halite_return
    # The argument registers carry what the guest expects to be kept: %edi, %esi and %ebx.
    mov %ecx, %r11d
    mov %ebx, %edx
    jmp halite_host_call
halite_end halite_gate

# The signal handler resumes here to end a nacl32 guest's activation.
halite_way_out halite_leave_32
    halite_host_segments
    jmp halite_leave
halite_end halite_leave_32

    .popsection
