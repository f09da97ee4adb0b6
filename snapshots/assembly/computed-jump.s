# Labels that are added to keep their old layout, and the jump translates its target.
	.globl	f
	.type	f, @function
f:
	lea	1f(%rip), %rax
	lea	(%rax,%rdi,2), %rax
	jmp	*%rax
1:	inc	%esi
	inc	%esi
	ret
