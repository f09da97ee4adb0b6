	.include "prelude.inc"

	case	lea_without_relocation
	lea	answer(%rip), %rax
	cmp	answer_pointer(%rip), %rax
	show_flags
	call	*%rax
	show	%rax
	ret
	function answer
	mov	$40, %eax
	.size	answer, . - answer
	.p2align 4
	function fallen_into
	add	$2, %eax
	ret
	.pushsection .data
answer_pointer:
	.quad	answer
	.popsection

	case	relative_table
	xor	%ebx, %ebx
	lea	.Ltable(%rip), %rdx
.Lnext:	movslq	(%rdx,%rbx,4), %rax
	inc	%ebx
	add	%rdx, %rax
	jmp	*%rax
.Lzero:	show	$100
	jmp	.Lnext
.Llast:	movslq	.Ltable+12(%rip), %rax		# one fixed slot
	add	%rdx, %rax
	jmp	*%rax
.Ldone:	show	$103
	ret
	.size	relative_table, . - relative_table
.Lpast:
	.pushsection .text.unlikely
	function relative_table.cold
.Lcold:	show	$101
	jmp	.Lnext
	.section .rodata
.Ltable: .long	.Lzero - .Ltable, .Lcold - .Ltable, .Llast - .Ltable, .Ldone - .Ltable, .Lpast - .Ltable
	.popsection

	case	absolute_table_with_no_free_register
	fill_registers
	jmp	*labels(%rip)
.Lfirst: show_registers
	jmp	*labels+8(%rip)
	ud2
.Lsecond: show_registers
	ret
	.pushsection .data
labels:	.quad	.Lfirst, .Lsecond
	.popsection

	case	start_plus_index_times_stride
	mov	$3, %ebx
1:	lea	2f(%rip), %rax
	lea	(%rbx,%rbx,2), %rcx
	add	%rcx, %rax
	xor	%r11d, %r11d
	jmp	*%rax
2:	.rept	4
	inc	%r11d
	.endr
	show	%r11
	dec	%ebx
	jns	1b
	ret

	case	table_among_the_code
	xor	%ebx, %ebx
1:	lea	2f(%rip), %rcx
	movslq	(%rcx,%rbx,4), %rdx
	add	%rdx, %rcx
	jmp	*%rcx
2:	.long	3f - 2b, 4f - 2b, 5f - 2b
3:	show	$200
4:	show	$201
	inc	%ebx
	jmp	1b
5:	ret

	case	data_among_the_code
	movdqa	constants(%rip), %xmm0		# faults unless it stays aligned
	movq	%xmm0, %rax
	show	%rax
	lea	constants+128(%rip), %rsi	# biased past its table
	show	-120(%rsi)
	lea	constants(%rip), %rdi
	call	first_word
	show	%rax
	mov	pointers(%rip), %rax
	call	*%rax
	show	%rax
	call	1f
	.ascii	"inline\303\0"
1:	pop	%rsi
	show	(%rsi)
	ret
	function first_word
	mov	(%rdi), %rax
	ret
	.size	first_word, . - first_word
	.p2align 6
constants:
	.quad	0x0f05c3cd80ff9048, 0x1122334455667788
pointers:
	.quad	answer

	case	branch_over_lock_prefix
	push	$0
	mov	$2, %ebx
1:	test	$1, %bl
	jz	2f
	lock
2:	incl	(%rsp)
	dec	%ebx
	jnz	1b
	pop	%rax
	show	%rax
	ret

	case	branches_with_only_a_short_form
	mov	$3, %ecx
	mov	%rsp, %rax
	stc
1:	jrcxz	2f
	.rept	40
	mov	(%rax), %rdx			# grows by its mask
	.endr
	loop	1b
	jmp	1b
2:	setc	%cl
	show	%rcx
	ret

	case	jump_by_push_and_return
	mov	$7, %r11d
	lea	1f(%rip), %rax
	push	%rax
	ret
	ud2
1:	show	%r11
	ret

	case	redundant_prefixes
	mov	$5, %eax
	.byte	0x67
	add	%rax, %rax
	.byte	0x3e
	mov	%rax, -8(%rsp)
	.byte	0x66
	add	%rax, %rax
	show	%rax
	endbr64
	rdsspq	%rax
	show	%rax
	lea	1f(%rip), %rdx
	notrack jmp *%rdx
1:	rep ret

	case	table_with_a_hole_and_a_biased_base
	lea	.Lbiased - 8(%rip), %rdx
	movslq	16(%rdx), %rcx
	add	%rdx, %rcx
	jmp	*%rcx
.Lunused: ud2
.Lwanted: show	$300
	ret
	.pushsection .rodata.biased, "a"
.Lbiased: .long	.Lunused - .Lbiased + 8, 0, .Lwanted - .Lbiased + 8
	.popsection

	case	strings_inside_a_function
	push	%rax
	lea	.Lformat(%rip), %rdi
	mov	$1, %esi
	mov	$2, %edx
	xor	%eax, %eax
	call	printf
	mov	greeting(%rip), %rdi
	call	puts
	call	1f
1:	pop	%rdi
	add	$.Lgreeting - 1b, %rdi
	call	puts
	pop	%rax
	ret
.Lgreeting: .asciz "Hello"
.Lformat: .asciz "%d %d\n"
	.size	strings_inside_a_function, . - strings_inside_a_function
	.pushsection .data
greeting: .quad	.Lgreeting
	.popsection
