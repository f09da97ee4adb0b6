// AVX-512's registers across everything that takes a guest out of its code, and its memory operands of each kind.
#define _GNU_SOURCE
#include <cpuid.h>
#include <immintrin.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>

typedef struct {
    unsigned long vectors[32][8], masks[8];
} State;

__asm__(".macro load n, at; vmovdqu64 64 * \\n(\\at), %zmm\\n; .endm; .macro load_mask n, at; kmovq 2048 + 8 * \\n(\\at), %k\\n; .endm;"
        ".macro store n, at; vmovdqu64 %zmm\\n, 64 * \\n(\\at); .endm; .macro store_mask n, at; kmovq %k\\n, 2048 + 8 * \\n(\\at); .endm;"
        ".macro load_all at; .irp n, 0,1,2,3,4,5,6,7; load_mask \\n, \\at; load \\n, \\at; .endr;"
        ".irp n, 8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; load \\n, \\at; .endr; .endm;"
        ".macro store_all at; .irp n, 0,1,2,3,4,5,6,7; store_mask \\n, \\at; store \\n, \\at; .endr;"
        ".irp n, 8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; store \\n, \\at; .endr; .endm");

static State wanted, other, found;
static volatile int alarms;
static _Alignas(64) char area[16384];

// Runs `code` with the wanted state, and says whether that is there afterwards. The compiler keeps nothing in these registers.
#define KEEPS(name, code)                                                                                              \
    do {                                                                                                               \
        __asm__ volatile("load_all %0;" code ";store_all %1; vzeroupper"                                               \
                         :                                                                                             \
                         : "r"(&wanted), "r"(&found), "r"(&other), "r"(area), "r"(&alarms)                             \
                         : "rax", "rbx", "rcx", "rdx", "r11", "memory", "cc");                                         \
        printf("%s %d\n", name, !memcmp(&wanted, &found, sizeof found));                                               \
    } while (0)

static void scramble(int signal) {
    __asm__ volatile("load_all %0" : : "r"(&other) : "memory");
    alarms++;
}

static unsigned long *component(char *start, int number) {
    unsigned size, offset, unused;
    __cpuid_count(0xd, number, size, offset, unused, unused);
    return (unsigned long *)(start + offset);
}

// Lets the instruction succeed, and changes %zmm17 and %k3 in the frame.
static void edit(int signal, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    saved->gregs[REG_RAX] = (long)area;
    wanted.vectors[17][5] = ++component((char *)saved->fpregs, 7)[8 + 5];
    wanted.masks[3] = ++component((char *)saved->fpregs, 5)[3];
    scramble(signal);
}

static void *check_state(void *unused) {
    for (int is_narrow = 0; is_narrow < 2; is_narrow++) {
        for (int at = 0; at < 33 * 8; at++) {
            ((unsigned long *)&other)[at] = ~at;
            ((unsigned long *)&wanted)[at] = is_narrow && at < 16 * 8 && at % 8 >= 4 ? 0 : 0x9e3779b97f4a7c15 * (at + 1);
        }
        KEEPS("system call", "mov $39, %%eax; syscall");
        KEEPS("cpuid", "xor %%eax, %%eax; cpuid");
        KEEPS("xsave", "mov $0xe7, %%eax; xor %%edx, %%edx; xsave (%3); load_all %2; xrstor (%3)");
        printf("area %d\n", component(area, 7)[9] == wanted.vectors[17][1] && component(area, 5)[2] == wanted.masks[2]);
        KEEPS("xrstor of AVX alone", "mov $4, %%eax; xor %%edx, %%edx; xsave (%3); xrstor (%3)");
        KEEPS("fault", "xor %%eax, %%eax; mov (%%rax), %%ecx");
    }
    return NULL;
}

static __thread int local[16];

__attribute__((target("avx512f,avx512bw,avx512vl"), noinline)) static void check_operands(int *table, char *edge) {
    volatile __m512i spilled[200];
    __m512i indices = _mm512_set_epi32(3, -7, 14, 0, 9, -1, 5, 8, 2, -4, 11, 6, 1, 13, -2, 7);
    for (int at = 0; at < 200; at++) spilled[at] = _mm512_add_epi32(indices, _mm512_set1_epi32(table[at % 16] + at));
    _mm512_mask_i32scatter_epi32(table, 0xfeff, indices, spilled[199], 4);
    _mm512_storeu_si512(local, _mm512_i32gather_epi32(indices, table, 4));
    _mm512_mask_compressstoreu_epi32(table, 0x5aa5, _mm512_add_epi32(spilled[70], _mm512_loadu_si512(local)));
    // The bytes past the mask are not mapped.
    _mm512_mask_storeu_epi8(edge - 5, 0x1f, spilled[3]);
    for (int at = 0; at < 16; at++) printf("%d %d ", table[at - 7], local[at]);
    printf("%d\n", _mm512_reduce_add_epi32(_mm512_maskz_loadu_epi8(0xf, edge - 4)));
}

int main(void) {
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    printf("%d %d %d\n", !!__builtin_cpu_supports("avx512bw"), !!(c & bit_GFNI), !!(c & bit_VAES));

    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = edit, .sa_flags = SA_SIGINFO}, NULL);
    check_state(NULL);
    signal(SIGALRM, scramble);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    KEEPS("alarm", "mov (%4), %%eax; add $3, %%eax; 1: cmp (%4), %%eax; jg 1b");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, check_state, NULL);
    pthread_join(thread, NULL);

    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    check_operands((int *)pages + 16, pages + 4096);
}
