# The source of v1-nacl64.o and v1-nacl32.o (by `halite as --target`, with --defsym NARROW=1 for the second) and of the .nexe files
# (by `halite link -nostdlib --target`). Never rebuild those: every later release must open them.
	.globl	_start
	.type	_start, @function
_start:	mov	$greet, %eax
	naclcall %eax
	mov	status, %edi
	.ifdef	NARROW
	push	%edi
	.endif
	call	exit
	hlt

	.type	greet, @function
greet:	movzbl	length, %edx
	mov	%edx, status
	.ifdef	NARROW
	push	%edx
	push	$text
	push	$1
	call	write
	add	$12, %esp
	.else
	mov	$1, %edi
	mov	$text, %esi
	call	write
	.endif
	naclret

	.globl	write, exit
	.set	write, 0x10000 + 32 * 13
	.set	exit, 0x10000 + 32 * 30

	.section .rodata
text:	.ascii	"format 1\n"
length:	.byte	length - text
	.lcomm	status, 4
