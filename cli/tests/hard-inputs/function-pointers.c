// Code addresses used as numbers, and other things that look like computed jumps and are not.
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#define KEEP __attribute__((noipa))

static int one(void) { return 1; }
__attribute__((aligned(256))) static int two(void) { return printf("two\n"); }
int (*saved)(void);
uintptr_t key;

KEEP int hash_then_call(int which, uintptr_t seed) {
  int (*function)(void) = saved = which ? one : two;
  key = seed + (uintptr_t)function;
  return function() + 1;
}

KEEP int call_tagged(uintptr_t tagged) { return tagged & 1 ? ((int (*)(void))(tagged - 1))() : -1; }
KEEP int low_byte(int (*function)(void)) { return (uintptr_t)function & 255; }

KEEP void seventh(long a, long b, long c, long d, long e, long f, void *address) { key = (uintptr_t)address; }
KEEP int pass_return_address(void) { return seventh(1, 2, 3, 4, 5, 6, __builtin_return_address(0)), 1; }

static __thread atomic_uint bits;
KEEP int test_and_set(int bit) { return (atomic_fetch_or(&bits, 1u << bit) & (1u << bit)) != 0; }

static void *resume[5];
KEEP void leave(void) { __builtin_longjmp(resume, 1); }
KEEP int switch_and_resume(int which) {
  if (__builtin_setjmp(resume)) return 7;
  switch (which) {
    case 0: puts("a"); break;
    case 1: puts("b"); break;
    case 2: putchar('c'); break;
    case 3: one(); break;
    case 4: two(); break;
  }
  return leave(), 0;
}

// Keeps %r11 busy across its jumps.
KEEP long crowded(const char *pc, long *v) {
  static void *const table[] = {&&mix, &&done};
  long a = v[0], b = v[1], c = v[2], d = v[3], e = v[4], f = v[5], g = v[6], h = v[7], i = v[8], j = v[9];
  goto *table[(int)*pc++];
mix:
  a += b, b ^= c, c += d, d ^= e, e += f, f ^= g, g += h, h ^= i, i += j, j ^= a;
  goto *table[(int)*pc++];
done:
  return a + b + c + d + e + f + g + h + i + j;
}

int main(int argc, char **argv) {
  hash_then_call(argc, 5);
  printf("%d %d\n", saved == one, saved());
  printf("%d %d\n", call_tagged((uintptr_t)two + 1), low_byte(two));
  pass_return_address();
  printf("%d\n", key - (uintptr_t)main < 4096);
  int first = test_and_set(argc);
  printf("%d %d\n", first, test_and_set(argc));
  printf("%d\n", switch_and_resume(argc));
  printf("%ld\n", crowded("\0\0\1", (long[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
}
