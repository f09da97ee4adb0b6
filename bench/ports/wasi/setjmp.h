/* WebAssembly has no setjmp here. Lua needs one only to raise errors, which its workload never does. */
typedef int jmp_buf[1];
#define setjmp(buffer) 0
#define longjmp(buffer, value) __builtin_trap()
