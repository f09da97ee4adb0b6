# The source of v1.profile, by `--instrument` and `--write-profile`. Never rebuild that: every later release must use it.
	.text
	.globl _start
	.type _start, @function
_start:
	.cfi_startproc
	xor %edi, %edi
	mov $1000, %ebx
1:	call add_one
	dec %ebx
	jnz 1b
	sub $991, %edi
	mov $60, %eax
	syscall
	hlt
	.cfi_endproc
	.size _start, . - _start

	.globl add_one
	.type add_one, @function
add_one:
	.cfi_startproc
	inc %edi
	ret
	.cfi_endproc
	.size add_one, . - add_one
