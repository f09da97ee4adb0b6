# A small step of %rsp needs an access after it. Any other write is masked and re-based. Reads give the offset.
	.globl	f
	.type	f, @function
f:
	push	%rbp
	mov	%rsp, %rbp
	sub	$32, %rsp
	mov	%edi, (%rsp)
	and	$-64, %rsp
	test	%edi, %edi
	jz	1f
	lea	8(%rsp), %rdi
	lea	(%rsp,%rdx), %rsi
	sub	%rax, %rsp
1:	cmp	%edi, %esi
	leave
	sete	%al
	ret
