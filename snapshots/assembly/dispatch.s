# A jump back to a dispatch becomes a copy of that dispatch.
	.globl	f
	.type	f, @function
f:
	xor	%eax, %eax
1:	movzbl	(%rdi), %ecx
	inc	%rdi
	jmp	*table(,%rcx,8)
2:	inc	%eax
	jmp	1b
3:	ret

	.section .rodata
table:	.quad	2b, 3b
