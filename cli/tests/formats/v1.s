# The source of v1.o (by `halite as`) and v1.sbx (by `halite link -nostdlib`). Never rebuild those: every later release must open them.
	.globl	_start
	.type	_start, @function
_start:	mov	$greet, %eax
	call	*%rax
	mov	status(%rip), %edi
	mov	$231, %eax
	syscall

	.type	greet, @function
greet:	mov	$1, %edi
	mov	$text, %esi
	movzbl	length - text(%rsi), %edx
	mov	%edx, status(%rip)
	mov	$1, %eax
	syscall
	ret

	.section .rodata
text:	.ascii	"format 1\n"
length:	.byte	length - text
	.lcomm	status, 4
