        .globl  position_independent, branches
        .type   position_independent, @function
position_independent:
        call    __x86.get_pc_thunk.ax
        add     $_GLOBAL_OFFSET_TABLE_, %eax
        mov     variable@GOT(%eax), %edx
        mov     (%edx), %eax
        ret     $4

        .type   branches, @function
branches:
        call    elsewhere
        call    *8(%ebx)
        jmp     *%eax

        .type   __x86.get_pc_thunk.ax, @function
        .globl  __x86.get_pc_thunk.ax
__x86.get_pc_thunk.ax:
        mov     (%esp), %eax
        ret
