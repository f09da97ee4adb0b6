# SHIFT bytes of code that never runs, which both linkers put before the rest.
	.section .text.unlikely.shift, "axR"
	.type	shift, @function
shift:
	.rept	SHIFT
	clc
	.endr
	ud2
	.section .note.GNU-stack, ""
