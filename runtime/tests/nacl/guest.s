function seven
    mov $7, %eax
    return
function store
    arguments
    store %edx
    return
function spin
    jmp spin
function divide
    arguments
    mov %eax, %ecx
    xor %edx, %edx
    div %ecx
    return
function recurse
    direct_call recurse
function enter_with_stack
    arguments
    switch_stack
    mov %eax, %ecx
    jump
# Jumps to a slot with this return address.
function return_from_slot_to
    arguments
    mov %eax, %ecx
    .byte 0x52 # push %edx or %rdx
    jump
function halt
    hlt

# Passes its arguments on to the import, whatever they are.
function forward
    jmp host

# Returns zero if a host call and a service keep %ebx, and the two that cdecl adds.
function keeps_registers
    mov $1, %ebx
    mov $2, %esi
    mov $3, %edi
    direct_call host
    direct_call services+32
    xor $1, %ebx
    or %ebx, %eax
.if NACL32
    xor $2, %esi
    xor $3, %edi
    or %esi, %eax
    or %edi, %eax
.endif
    return

# Notes its stack pointer and calls the host, which is to call `jump_out`.
function call_and_catch
    mov $data, %eax
    store %esp
    direct_call host
    hlt
function jump_out
    arguments
    switch_stack
    mov %eax, %ebx
    test %eax, %eax
    jz 1f
    call_with host, %ebx
1:  mov $42, %eax
    return

# Threads: each adds one to the word at `data`, 1000 times, under the mutex that its pointer names.
function count
    mov $1000, %ebx
1:  direct_call services+32*84
    call_with services+32*71, %eax
.if NACL32
    incl data
.else
    incl data(%r15)
.endif
    direct_call services+32*84
    call_with services+32*73, %eax
    dec %ebx
    jnz 1b
    call_with services+32*81, $0
    hlt

# Stores the registers that a guest starts with, and returns where.
function look
    .set n, 0
.if NACL32
    .irp r, eax, ecx, edx, ebx, ebp, esi, edi
    mov %\r, data + 8 * n
    .set n, n + 1
    .endr
.else
    .irp r, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov %\r, data + 8 * n(%r15)
    .set n, n + 1
    .endr
.endif
    mov $data, %eax
    return
function look_after_callback
    direct_call host
    jmp look

# One export for each service, which passes its arguments on.
.irp n, 1, 11, 12, 13, 20, 21, 22, 30, 44, 60, 70, 71, 72, 73, 74, 75, 79, 80
function service_\n
    jmp services+32*\n
.endr

.if NACL32
function thread_pointer
    mov %gs:0, %eax
    return
function fill
    mov 4(%esp), %edi
    mov $-1, %ecx
    rep stosb
    hlt
function add_mixed # (i32, i64, f32, f64) -> f64
    fildl 4(%esp)
    fildll 8(%esp)
    faddp
    fadds 16(%esp)
    faddl 20(%esp)
    return
function identity_64
    mov 4(%esp), %eax
    mov 8(%esp), %edx
    return
.else
# Stores as far above the sandbox as the verifier allows, and as far below.
function store_far_above
    .bundle_lock
    mov $-1, %eax
    movb $1, 0x7fffffff(%rsp,%rax,8)
    .bundle_unlock
    return
function store_far_below
    movb $1, -0x80000000(%r15)
    return
.endif
