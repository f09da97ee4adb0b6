# Memory operands are masked, except near %rsp and relative to %rip.
	.globl	f
	.type	f, @function
f:
	mov	8(%rdi,%rsi,4), %eax
	lock incl (%rdi)
	vpgatherdd %ymm2, (%rdi,%ymm1,4), %ymm0
	mov	%eax, 16(%rsp)
	mov	%eax, 40000(%rsp)
	mov	%eax, (%rsp,%rcx)
	mov	counter(%rip), %eax
	movabs	counter, %eax
	ret
