// Computed goto in its three forms, and the other ways that C leaves a function's straight line.
#include <alloca.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <ucontext.h>

#define KEEP __attribute__((noinline))
static const unsigned char program[] = {0, 1, 2, 0, 2, 1, 1, 3};

#define HANDLERS               \
  NEXT;                        \
  add: x += 7;                 \
  twice: x *= 2; NEXT;         \
  print: printf("%ld\n", x); NEXT; \
  done: return x

KEEP long absolute(const unsigned char *pc, long x) {
  static const void *const table[] = {&&add, &&twice, &&print, &&done};
#define NEXT goto *table[*pc++]
  HANDLERS;
#undef NEXT
}

KEEP long differences(const unsigned char *pc, long x) {
  static const short table[] = {&&add - &&add, &&twice - &&add, &&print - &&add, &&done - &&add};
#define NEXT goto *(&&add + table[*pc++])
  HANDLERS;
#undef NEXT
}

KEEP long threaded(const unsigned char *pc, long x) {
  static const int table[] = {&&add - &&done, &&twice - &&done, &&print - &&done, 0};
  void *volatile code[sizeof program], *volatile *ip = code;
  for (unsigned i = 0; i < sizeof program; i++) code[i] = &&done + table[pc[i]];
#define NEXT goto **ip++
  HANDLERS;
}

KEEP int dense_switch(int x) {
  switch (x) {
    case 0: return puts("zero");
    case 1: return printf("%d\n", x);
    case 2: x += 5; /* fall through */
    case 3: return printf("%x!\n", x);
    case 4: return putchar('4');
    case 5: return puts("five");
    default: __builtin_unreachable();
  }
}

KEEP void *return_address(void) { return __builtin_return_address(0); }
KEEP int returns_into_itself(void) {
  unsigned long distance = (char *)return_address() - (char *)returns_into_itself;
  return distance < 1000;
}

static jmp_buf library_jump;
static void *builtin_jump[5];
KEEP void leave(int builtin) {
  if (builtin) __builtin_longjmp(builtin_jump, 1);
  longjmp(library_jump, 5);
}

KEEP void switch_and_leave(int n) {
  switch (n) {
    case 0: puts("zero"); break;
    case 1: printf("%d\n", n); break;
    case 2: putchar('2'); break;
    case 3: fputs("three", stdout); break;
    case 4: printf("%x%x\n", n, n); break;
    case 5: fflush(stdout); break;
    default: return;
  }
  __builtin_longjmp(builtin_jump, 1);
}

KEEP void leave_by_builtin(int n) {
  if (!__builtin_setjmp(builtin_jump)) leave(1);
  if (!__builtin_setjmp(builtin_jump)) switch_and_leave(n);
}

static ucontext_t outer, inner;
static void coroutine(int n) {
  for (; n; n--) printf("coroutine %d\n", n), swapcontext(&inner, &outer);
}

KEEP unsigned sized_frames(unsigned n) {
  _Alignas(256) char aligned[100000];
  char *dynamic = alloca(n);
  aligned[n % 1000] = 1, dynamic[n - 1] = 2;
  __asm__("" : : "r"(aligned), "r"(dynamic) : "memory");
  return aligned[n % 1000] + dynamic[n - 1] + (unsigned long)aligned % 256;
}

static __thread int counter = 3;
__thread long shared[4];
static atomic_uint set;
KEEP int test_and_set(int bit) { return (atomic_fetch_or(&set, 1u << bit) & (1u << bit)) != 0; }

int main(int argc, char **argv) {
  printf("%ld\n", absolute(program, argc));
  printf("%ld\n", differences(program, argc));
  printf("%ld\n", threaded(program, argc));
  for (int i = 0; i < 6; i++) dense_switch(i);
  printf("%d %u\n", returns_into_itself(), sized_frames(70000 * argc));
  if (!setjmp(library_jump)) leave(0);
  leave_by_builtin(argc);

  static char stack[65536];
  getcontext(&inner);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, (void (*)(void))coroutine, 1, 2);
  for (int i = 0; i < 3; i++) swapcontext(&outer, &inner);

  shared[argc] += ++counter;
  int first = test_and_set(argc);
  printf("%ld %d %d\n", shared[1], first, test_and_set(argc));
}
