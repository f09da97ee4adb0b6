# Shared by the assembly cases. `show` prints a register and the arithmetic flags are kept across it.
	.macro	show register
	lea	-128(%rsp), %rsp
	push	\register
	call	show_value
	lea	136(%rsp), %rsp
	.endm

# Prints the carry, parity, zero, sign and overflow flags.
	.macro	show_flags
	lea	-128(%rsp), %rsp
	pushf
	push	(%rsp)
	andq	$0x8c5, (%rsp)
	call	show_value
	lea	8(%rsp), %rsp
	popf
	lea	128(%rsp), %rsp
	.endm

# Gives every register but %rsp a value, and prints them all: between the two, none is free.
	.macro	fill_registers
	.set	value, 0x1000000001
	.irp	register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	movabs	$value, %\register
	.set	value, value + 0x1000000001
	.endr
	.endm

	.macro	show_registers
	.irp	register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	show	%\register
	.endr
	.endm

	.macro	function name
	.type	\name, @function
\name:
	.endm

# Runs a case from `main`, which does not expect it to keep any register.
	.macro	case name
	.pushsection .data.cases, "aw"
	.quad	\name
	.popsection
	function \name
	.endm

	.section .note.GNU-stack, "", @progbits
	.section .data.cases, "aw"
cases:
	.subsection 1
	.quad	0
	.subsection 0
	.section .rodata
format:	.asciz	"%lx\n"
	.data
cursor:	.quad	cases

	.text
	function show_value
	pushf
	.irp	register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
	push	%\register
	.endr
	mov	%rsp, %rbp
	and	$-16, %rsp
	cld
	mov	96(%rbp), %rsi
	lea	format(%rip), %rdi
	xor	%eax, %eax
	call	printf
	mov	%rbp, %rsp
	.irp	register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
	pop	%\register
	.endr
	popf
	ret

	.globl	main
	function main
	push	%rax
1:	mov	cursor(%rip), %rax
	addq	$8, cursor(%rip)
	mov	(%rax), %rax
	test	%rax, %rax
	jz	2f
	call	*%rax
	jmp	1b
2:	xor	%edi, %edi
	call	exit
