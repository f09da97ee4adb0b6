        .globl  memory, frame, branches, replaced
        .type   memory, @function
memory: mov     8(%rdi), %rax
        add     %rax, 16(%rsi,%rdx,8)
        mov     %ah, (%rdi)
        mov     %eax, -8(%rsp)
        rep movsb
        ret

        .type   frame, @function
frame:  push    %rbp
        mov     %rsp, %rbp
        sub     $32, %rsp
        sub     %rdi, %rsp
        lea     -16(%rbp), %rax
        leave
        ret

        .type   branches, @function
branches:
        call    elsewhere
        call    *8(%rbx)
        jmp     *%rax

        .type   replaced, @function
replaced:
        bt      %esi, %edi
        setc    %al
        andn    %eax, %ebx, %ecx
