/* A little of each thing that the rewriter and the linker treat specially. */
extern int imported(int);
extern int optional(void) __attribute__((weak));
#ifndef NACL
__thread
#endif
int per_thread = 1;
int common;
static const char *const names[] = {"zero", "one"};

int crash(int depth) { return depth ? crash(depth - 1) * 3 : *(volatile int *)8; }

int choose(int kind, int (*callback)(int)) {
    switch (kind) {
    case 0: return callback(per_thread++);
    case 1: return optional ? optional() : common;
    case 2: return names[common & 1][0];
    case 3: return imported(kind) * 1.5;
    case 4: __builtin_trap();
    default: return 0;
    }
}

int dispatch(const unsigned char *code) {
    static const int offsets[] = {&&add - &&add, &&stop - &&add};
    int sum = 0;
add:
    sum += *code++;
    goto *(&&add + offsets[*code & 1]);
stop:
    return sum;
}

void copy(char *to, unsigned long size) {
    char *from = __builtin_alloca(size);
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

#ifdef CONSTRUCTOR
__attribute__((constructor)) static void begin(void) { common = 2; }
#endif
