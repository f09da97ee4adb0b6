# Instructions outside the allow-list go to the runtime, are done with others, or trap.
	.globl	f
	.type	f, @function
f:
	endbr64
	syscall
	cpuid
	lock bts %eax, (%rdi)
	jc	1f
	ret
1:	vaddph	%zmm0, %zmm1, %zmm2
