# Indirect branches are masked, calls end their bundle, and GOT calls become direct.
	.globl	f
	.type	f, @function
f:
	call	g
	call	*g@GOTPCREL(%rip)
	call	*%rax
	call	*%rbx
	call	*8(%rdi)
	jrcxz	1f
	jmp	*%rax
1:	ret	$16
