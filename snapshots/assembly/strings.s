# The pointers of a string instruction are re-based in its bundle, without touching the flags if they are live.
	.globl	f
	.type	f, @function
f:
	rep stosq
	rep movsb
	cmp	%eax, %edx
	rep movsb
	sete	%al
	ret
