	.include "prelude.inc"

	case	r11_across_calls_and_tail_calls
	fill_registers
	call	tail_caller
	show_registers
	ret
	function tail_caller
	call	leaf
	jmp	leaf
	function leaf
	lea	1(%rax), %rax
	ret

	case	r11_and_flags_as_argument_and_result
	mov	$20, %r11d
	lea	private(%rip), %rbx
	stc
	call	*%rbx
	show_flags
	show	%r11
	ret
	function private
	adc	%r11, %r11
	cmp	$100, %r11
	ret

	case	masked_register_used_afterwards
	lea	leaf(%rip), %rbp
	call	*%rbp
	lea	leaf(%rip), %rcx
	cmp	%rcx, %rbp
	show_flags
	lea	1f(%rip), %rax
	mov	%rax, %rdx
	jmp	*%rax
1:	cmp	%rax, %rdx
	show_flags
	ret

	case	flags_across_a_table_jump
	lea	.Ltable(%rip), %rdx
	movslq	(%rdx), %rax
	lea	(%rax,%rdx), %rax
	mov	$0x7fffffff, %ecx
	mov	$9, %r11d
	add	$1, %ecx
	jmp	*%rax
.Lcase:	show_flags
	show	%r11
	ret
	.pushsection .rodata
.Ltable: .long	.Lcase - .Ltable
	.popsection

	case	stack_writes_with_everything_live
	fill_registers
	push	%rbp
	mov	%rsp, %rbp
	cmp	%rax, %rcx
	lea	-40000(%rsp), %rsp
	show_flags
	lea	-8(%rbp), %rsp
	lea	-8(%rsp), %rsp
	jmp	1f
1:	push	%rbp
	pop	%rsp
	show_flags
	and	$-65536, %rsp
	cmp	%rcx, %rax
	leave
	show_flags
	show_registers
	ret

	case	stack_pointer_as_a_value
	mov	%rsp, %rax
	push	%rsp
	pop	%rcx
	mov	%rsp, -8(%rsp)
	mov	-8(%rsp), %rdx
	movq	%rsp, %xmm0
	movq	%xmm0, %rsi
	mov	%rax, %rdi
	neg	%rdi
	lea	-1(%rsp,%rdi), %rdi		# needs all 64 bits
	lea	0x7ffffff0(%rsp), %r8
	xchg	%rax, %rsp
	cmp	%rax, %rsp
	show_flags
	.irp	register, rcx, rdx, rsi, r8
	sub	%rsp, %\register
	show	%\register
	.endr
	show	%rdi
	mov	$64, %ecx
	sub	%rcx, %rsp
	sub	%rsp, %rax
	add	%rcx, %rsp
	show	%rax
	ret

	case	red_zone_across_spills
	fill_registers
	.set	slot, -128
	.rept	16
	movq	$slot, slot(%rsp)
	.set	slot, slot + 8
	.endr
	mov	%rcx, %fs:variable@tpoff
	cmp	%rsp, %rsp
	mov	$39, %eax			# getpid
	syscall
	show_flags
	mov	$0, %eax
	cpuid
	show_flags
	.set	slot, -128
	.rept	16
	mov	slot(%rsp), %rax
	show	%rax
	.set	slot, slot + 8
	.endr
	show	%fs:variable@tpoff
	.irp	register, rsi, rdi, r8, r9, r10
	show	%\register
	.endr
	ret

	case	thread_local_operands
	mov	$variable@tpoff - 16, %rbx
	mov	$2, %ecx
	mov	$0x1234, %eax
	movq	$0, %fs:16(%rbx)
	mov	%ah, %fs:(%rbx,%rcx,8)
	add	%al, %fs:variable@tpoff - 7(,%rcx,4)
	show	%fs:variable@tpoff
	add	%fs:0, %rbx
	show	16(%rbx)
	ret
	.pushsection .tbss, "awT", @nobits
variable: .zero	8
	.popsection

	case	string_instructions
	lea	source(%rip), %rsi
	lea	buffer(%rip), %rdi
	mov	$5, %ecx
	cmp	$9, %ecx
	rep movsb
	show_flags
	sub	$buffer, %rdi
	show	%rdi
	lea	buffer+7(%rip), %rdi
	mov	$2, %ecx
	mov	$'z', %al
	std
	rep stosb
	cld
	show	buffer(%rip)
	lea	source(%rip), %rsi
	lea	buffer(%rip), %rdi
	mov	$8, %ecx
	repe cmpsb
	show_flags
	show	%rcx
	lodsb
	sub	$source, %rsi
	show	%rsi
	ret
	.pushsection .data
source:	.ascii	"abcdefgh"
buffer:	.zero	8
bits:	.quad	0, -1, 0
	.popsection

	case	instructions_outside_the_allow_list
	fill_registers
	mov	$bits + 16, %ebx
	mov	$-67, %rax
	lock bts %rax, (%rbx)
	jc	1f
	mov	$-3, %edx
	btr	%edx, (%rbx)
	jnc	1f
	btc	%dx, 2(%rbx)
	bt	%rax, (%rbx)
	jnc	1f
	mov	$source, %ebx
	mov	$2, %al
	xlat
	mov	$0, %ebx
	show_registers
	movabs	bits, %rax
	show	%rax
	show	bits+8(%rip)
	show	bits+16(%rip)
	push	$1
	call	pops_its_argument
	show	%rax
1:	ret
	function pops_its_argument
	mov	8(%rsp), %rax
	ret	$8

	case	r11_and_flags_across_copies_of_a_dispatch
	lea	.Lsteps(%rip), %rsi
	mov	$1, %r11d
	xor	%ecx, %ecx
1:	cmp	$4, %ecx
	je	4f
	lea	1(%rcx), %ecx
	bt	$1, %ecx
	jmp	*-8(%rsi,%rcx,8)
2:	adc	%r11, %r11
	show	%r11
	jmp	1b
3:	sbb	$-7, %r11
	jmp	1b
4:	show	%r11
	ret
	.pushsection .data.rel.ro, "aw"
.Lsteps: .quad	2b, 3b, 2b, 3b
	.popsection
