# With no dead register, %r11 and the flags wait below the red zone.
	.globl	f
	.type	f, @function
f:
	mov	%rdi, %r11
	call	helper
	adc	%r11, %rax
	ret
helper:	cmp	%rdx, %rsi
	ret
