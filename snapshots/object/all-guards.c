/* Compiled by Clang 19 with -O2 -fPIC, and rewritten from its object. */
extern __thread int calls;
int use(void *);

int f(int *numbers, long index, int (*callback)(int)) {
    calls++;
    switch (numbers[index]) {
    case 0: return callback(1);
    case 1: return use(__builtin_alloca(index)) + 1;
    case 2: return callback(2) + 1;
    case 3: __asm__ volatile("rep stosb" : "+D"(numbers), "+c"(index) : "a"(0) : "memory"); return 3;
    default: return 0;
    }
}
