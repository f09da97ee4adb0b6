# Thread-local operands load the thread pointer. The canary is one word for the whole sandbox.
	.globl	f
	.type	f, @function
f:
	mov	%fs:0, %rax
	mov	%fs:0x28, %rdx
	mov	variable@gottpoff(%rip), %rcx
	mov	%fs:(%rcx), %esi
	mov	%esi, %fs:variable@tpoff
	data16 lea variable@tlsgd(%rip), %rdi
	.value	0x6666
	rex64 call __tls_get_addr@PLT
	ret
