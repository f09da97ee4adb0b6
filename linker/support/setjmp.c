/* `setjmp` and `longjmp`. There are no signals, so no mask is saved. */

#define FUNCTION(name) ".weak " #name "\n.type " #name ", @function\n" #name ":\n"
#define SETJMP FUNCTION(setjmp) FUNCTION(_setjmp) FUNCTION(__sigsetjmp)
#define LONGJMP FUNCTION(longjmp) FUNCTION(_longjmp) FUNCTION(siglongjmp)

#ifdef __x86_64__
__asm__(".text\n" SETJMP
        "mov %rbx, (%rdi); mov %rbp, 8(%rdi); mov %r12, 16(%rdi); mov %r13, 24(%rdi); mov %r14, 32(%rdi)\n"
        "lea 8(%rsp), %rax; mov %rax, 40(%rdi); mov (%rsp), %rax; mov %rax, 48(%rdi)\n"
        "xor %eax, %eax; ret\n" LONGJMP
        "mov %esi, %eax; cmp $1, %eax; adc $0, %eax\n"
        "mov (%rdi), %rbx; push 8(%rdi); pop %rbp; mov 16(%rdi), %r12; mov 24(%rdi), %r13\n"
        "mov 32(%rdi), %r14; mov 48(%rdi), %rdx; mov 40(%rdi), %rsp; jmp *%rdx");
#else
__asm__(".text\n" SETJMP
        "mov 4(%esp), %ecx; mov %ebx, (%ecx); mov %esi, 4(%ecx); mov %edi, 8(%ecx); mov %ebp, 12(%ecx)\n"
        "lea 4(%esp), %eax; mov %eax, 16(%ecx); mov (%esp), %eax; mov %eax, 20(%ecx)\n"
        "xor %eax, %eax; ret\n" LONGJMP
        "mov 4(%esp), %ecx; mov 8(%esp), %eax; cmp $1, %eax; adc $0, %eax\n"
        "mov (%ecx), %ebx; mov 4(%ecx), %esi; mov 8(%ecx), %edi; mov 12(%ecx), %ebp\n"
        "mov 20(%ecx), %edx; mov 16(%ecx), %esp; jmp *%edx");
#endif
