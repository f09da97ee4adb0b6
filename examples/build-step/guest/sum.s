# uint32_t sum(const uint8_t *bytes, uint32_t count)
        .globl  sum
        .type   sum, @function
sum:    xor     %eax, %eax
        mov     %esi, %esi
1:      sub     $1, %rsi
        jc      2f
        movzbl  (%rdi,%rsi), %edx
        add     %edx, %eax
        jmp     1b
2:      ret
        .size   sum, . - sum
