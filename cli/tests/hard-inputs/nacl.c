// What the NaCl targets must guard or replace, in both widths.
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noinline))
#define SHOW(value) printf("%d: %lx\n", __LINE__, (unsigned long)(value))

// Each choice of registers for the value and the bit number, with the zero flag kept across the plain test.
#define BIT(operation, value_register, number_register)                                                          \
  {                                                                                                              \
    unsigned long value = pattern;                                                                               \
    unsigned char carry;                                                                                         \
    __asm__(operation " %2,%0; setc %1" : "+" value_register(value), "=m"(carry) : number_register(number));     \
    sum = sum * 31 + value + carry;                                                                              \
  }
#define BITS(operation) BIT(operation, "a", "d") BIT(operation, "c", "d") BIT(operation, "d", "c")

KEEP unsigned long bit_tests(unsigned long pattern, unsigned long number) {
  unsigned long sum = 0, same = number;
  unsigned char zero, carry;
  BITS("bt") BITS("bts") BITS("btr") BITS("btc")
  __asm__("btc %0,%0; bts $9,%0" : "+c"(same));
  __asm__("cmp $3,%3; bt %3,%2; setz %0; bt $4,%2; setc %1" : "=m"(zero), "=m"(carry) : "r"(pattern), "r"(number));
  return sum + same + 2 * zero + carry;
}

#define BIT_IN_MEMORY(operation, number_register)                                                                \
  __asm__(operation " %2,%1; setc %0" : "=m"(carry), "+m"(words[4]) : number_register(number) : "memory");       \
  sum = sum * 31 + carry;

KEEP unsigned long bits_in_memory(long number) {
  static unsigned long words[9] = {5, 6, 7, 8, 9, 10, 11, 12};
  unsigned long sum = 0;
  unsigned short ones;
  unsigned char carry;
  BIT_IN_MEMORY("bt", "a") BIT_IN_MEMORY("lock bts", "c") BIT_IN_MEMORY("btc", "d") BIT_IN_MEMORY("lock btr", "a")
  BIT_IN_MEMORY("lock btc", "c")
  __asm__("lock btcl $37,%1; popcnt %1,%0" : "=r"(ones), "+m"(words[1]));
  for (int i = 0; i < 9; i++) sum = sum * 31 + words[i];
  return sum + ones;
}

static void *builtin_jump[5];
KEEP void leave(void) { __builtin_longjmp(builtin_jump, 1); }
KEEP int comes_back(void) { return __builtin_setjmp(builtin_jump) ? 5 : (leave(), 6); }

KEEP unsigned high_bytes(unsigned char *bytes, long index) {
  unsigned value = 0x1234;
  __asm__("mov %%ah,(%1,%2); add 1(%1),%%ah; xchg %%ah,2(%1)" : "+a"(value) : "S"(bytes), "D"(index) : "memory");
  __asm__("mov %%dh,(%0); sub %%dh,(%0)" : : "d"(bytes + 5) : "memory");
  return value + bytes[index] + bytes[2] + bytes[5];
}

KEEP unsigned counted(unsigned long count) {
  unsigned sum = 0;
  __asm__("1: add %%ecx,%0; loop 1b" : "+r"(sum), "+c"(count));
  return sum;
}

KEEP long strings(char *to, const char *from) {
  unsigned long count = 5;
  char *start = to;
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
  return to - start + *from;
}

KEEP unsigned frames(unsigned size, long index) {
  _Alignas(128) char aligned[300];
  char plain[40], *dynamic = alloca(size);
  aligned[index] = 1, plain[index] = 2, dynamic[size - 1] = 3;
  char *volatile again = plain;
  return aligned[index] + again[index] + dynamic[size - 1] + (again == plain) + (unsigned long)aligned % 128;
}

KEEP int dense_switch(int x) {
  switch (x) {
    case 0: return puts("zero");
    case 1: return printf("%d\n", x);
    case 2: x += 5; /* fall through */
    case 3: return printf("%x!\n", x);
    case 4: return putchar('4');
    case 5: return puts("five");
    default: return -1;
  }
}

KEEP long label_differences(const unsigned char *pc, long x) {
  static const short table[] = {&&add - &&add, &&twice - &&add, &&done - &&add};
  goto *(&&add + table[*pc++]);
add: x += 7;
twice: x *= 2;
  goto *(&&add + table[*pc++]);
done: return x;
}

// On i386 this returns with `ret $4`.
struct pair { long first, second, third; };
KEEP struct pair make_pair(long x) { return (struct pair){x, x + 1, x + 2}; }

// A static function takes arguments in registers there, and leaves alone those that its callers keep.
static KEEP int leaf(int a, int b, int c) { return a * b + c; }
static KEEP int tiny(int a) { return a + 1; }
KEEP int keeps_registers(int a, int b, int c, int d, int e) { return tiny(a) + b * tiny(c) + d * tiny(e) + leaf(b, d, e) * c; }

int compare(const void *a, const void *b) { return *(const unsigned char *)a - *(const unsigned char *)b; }
int (*table[])(const void *, const void *) = {compare};
int global = 17;

int main(int argc, char **argv) {
  unsigned char bytes[8] = {9, 8, 7, 6, 5, 4, 3, 2};
  char copy[8] = "";
  for (unsigned long number = argc - 1; number < 140; number += 3) SHOW(bit_tests(0x5a3c9617ul * 0x10001, number));
  for (long number = argc - 70; number < 100; number += 7) SHOW(bits_in_memory(number));
  SHOW(comes_back());
  SHOW(high_bytes(bytes, 3));
  SHOW(counted(argc + 9));
  SHOW(strings(copy, "sandbox") + copy[4]);
  SHOW(frames(70000 * argc, 5));
  for (int i = 0; i < 7; i++) SHOW(dense_switch(i) < 0);
  SHOW(label_differences((const unsigned char[]){0, 1, 0, 2}, argc));
  SHOW(make_pair(argc).third);
  SHOW(keeps_registers(argc, argc + 1, argc + 2, argc + 3, argc + 4));
  qsort(bytes, sizeof bytes, 1, compare);
  SHOW(table[argc - 1](bytes + 7, bytes) + global + (table[0] == compare));
}
