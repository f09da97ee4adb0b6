/* Uses the support library widely, and prints what the system's C library must print too. */

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static uint64_t state = 1, digest;

static uint64_t next(void) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state;
}

/* A number of any magnitude. */
static uint64_t scaled(void) {
    uint64_t bits = next();
    return bits >> next() % 64;
}

static void mix(const void *bytes, size_t size) {
    while (size--)
        digest = (digest ^ *(const unsigned char *)bytes++) * 0x100000001b3;
}

static void note(int64_t value) {
    mix(&value, sizeof value);
}

static int sign(int value) {
    return (value > 0) - (value < 0);
}

static void formatting(void) {
    const char *integers[] = {"%d", "%+5i", "%-8u|", "%#o", "%#.0o", "%#10x", "%08X", "% .7d", "%hhd", "%hu"};
    const char *reals[] = {"%f", "%.0f", "%#.0f", "%+12.3e", "%-14E|", "%g", "%#g", "%.17g", "%010.2G", "%.0g"};
    static const double special[] = {0, -0.0, 0.5, 1.5, 2.5, 1e-5, 9.9999995, 99999.95, DBL_MAX, 5e-324, INFINITY, NAN};
    char text[5100];
    for (unsigned turn = 0; turn < 3000; turn++) {
        union { uint64_t bits; double value; } any = {next()};
        double real = turn / 10 < 12 ? special[turn / 10] : turn % 3 ? (int32_t)scaled() / 1024.0 : any.value;
        mix(text, sprintf(text, integers[turn % 10], (int)scaled()));
        mix(text, sprintf(text, reals[turn % 10], real));
        mix(text, sprintf(text, "%lld %lx %zu", (long long)any.bits, (long)any.bits, (size_t)any.bits));
    }
    mix(text, sprintf(text, "%Lf %.30Le", LDBL_MAX, LDBL_MIN / 1e18L));
    printf("[%*s|%-*.*s|%c|%%|%p|%p]\n", -4, "a", 5, 2, "abc", 'x', (void *)0, (void *)0x1234);
    printf("%d %d ", snprintf(text, 4, "%s", "truncated"), snprintf(NULL, 0, "%5000d", 1));
    puts(text);
}

static void parsing(void) {
    static const char *const texts[] = {" -12x", "0x1Fg", "0x", "077", "+", "zz", "2147483648", "-9223372036854775808",
                                        "18446744073709551616", "-1"};
    for (unsigned turn = 0; turn < 40; turn++) {
        const char *text = texts[turn % 10];
        int base = (int[]){0, 10, 16, 36}[turn / 10];
        char *end;
        errno = 0, note(strtol(text, &end, base)), note(end - text), note(errno);
        errno = 0, note(strtoul(text, &end, base)), note(errno);
        errno = 0, note(strtoll(text, &end, base)), note(errno);
        errno = 0, note(strtoull(text, &end, base)), note(errno);
    }
    int (*const tests[])(int) = {isalnum, isalpha, isblank, iscntrl, isdigit, isgraph,
                                 islower, isprint, ispunct, isspace, isupper, isxdigit};
    for (int character = -128; character < 256; character++) {
        note((*__ctype_b_loc())[character]), note(tolower(character)), note(toupper(character));
        for (int test = 0; test < 12; test++)
            note(!tests[test](character));
    }
}

static void bytes(void) {
    static char area[8192];
    for (unsigned turn = 0; turn < 4000; turn++) {
        size_t size = scaled() % 3000, byte = next() % 7;
        char *one = area + next() % (turn % 2 ? 40 : 4000), *other = area + next() % 40;
        for (int count = 0; count < 50; count++)
            area[next() % 4000] = next() % 7 * 40;
        turn % 8 ? memmove(one, other, size) : memset(one, byte, size);
        mix(one, size + 16);
        char *found = memchr(one, byte * 40, size);
        note(found ? found - one : -1), note(sign(memcmp(one, other, size))), note(strlen(one));
        note(sign(strcmp(one, other))), note(sign(strncmp(one, other, size))), note(strnlen(one, size));
    }
    char line[40], *copy = strdup(",one,,Two;");
    strcat(strcpy(line, "a"), "b"), strncat(line, "cde", 2), strncpy(line + 4, "x", 5);
    printf("%s %s %s %s %s ", line, strchr(copy, 'n'), strrchr(copy, ','), strstr(copy, "Tw"), strpbrk(copy, ";e"));
    for (char *word = strtok(copy, ",;"); word; word = strtok(NULL, ",;"))
        printf("%s:%d ", word, sign(strcasecmp(word, "two")));
    puts(strerror(EINVAL));
}

static void heap(void) {
    struct { unsigned char *bytes; size_t size; } blocks[200] = {0};
    for (unsigned turn = 0; turn < 30000; turn++) {
        size_t index = next() % 200, size = 1 + scaled() % (turn % 100 ? 2000 : 400000), kept = 0;
        unsigned char *block = blocks[index].bytes;
        size_t alignment = turn % 4 == 1 ? 32 << next() % 8 : 16;
        if (turn % 4 > 1) {
            kept = size < blocks[index].size ? size : blocks[index].size;
            block = realloc(block, size);
        } else {
            free(block);
            block = turn % 4 ? aligned_alloc(alignment, size) : calloc(size, 1);
            note(turn % 4 || !(block[0] | block[size - 1]));
        }
        note((uintptr_t)block % alignment);
        note(kept && block[0] == index && block[kept / 2] == index && block[kept - 1] == index);
        blocks[index].bytes = memset(block, index, blocks[index].size = size);
    }
    volatile size_t huge = SIZE_MAX / 2;
    printf("%d %d %d\n", !malloc(huge + 2), !calloc(huge, 3), errno == ENOMEM);
    char *mapped = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    note(mapped[12345]++), note(munmap(mapped, 1 << 20));
}

#ifdef __x86_64__
typedef __int128 wide;
#define WIDE_NUMBER ((wide)next() << 64 | next())
#define UNSIGNED(value) ((unsigned __int128)(value))
#else
typedef int64_t wide;
#define WIDE_NUMBER ((wide)next())
#define UNSIGNED(value) ((uint64_t)(value))
#endif

static void arithmetic(void) {
    for (unsigned turn = 0; turn < 20000; turn++) {
        wide one = WIDE_NUMBER, other = WIDE_NUMBER;
        one >>= next() % (8 * sizeof one), other >>= next() % (8 * sizeof one);
        if (other)
            mix((wide[]){one / other, one % other, UNSIGNED(one) / other, UNSIGNED(one) % other}, 4 * sizeof one);
        note(__builtin_popcountll(one)), note(__builtin_ffsll(other));
        double real = (int64_t)one / 4.0;
        mix((double[]){floor(real), ceil(real), trunc(real), rint(real), sqrt(fabs(real)), floorf(real)}, 48);
    }
}

static int by_tens(const void *one, const void *other) {
    return *(const int *)one / 10 - *(const int *)other / 10;
}

static void sorting(void) {
    int numbers[999];
    for (int index = 0; index < 999; index++) {
        numbers[index] = rand() % 5000;
        if (index % 100 == 99)
            srand(next());
    }
    qsort(numbers, 999, sizeof(int), by_tens);
    for (int index = 0; index < 999; index++)
        note(numbers[index] / 10), note(!bsearch(&(int){5 * index}, numbers, 999, sizeof(int), by_tens));
}

static jmp_buf escape;

__attribute__((noinline)) static void descend(int depth) {
    volatile char frame[depth + 1];
    frame[0] = depth;
    depth ? descend(depth - 1) : longjmp(escape, 0);
    note(frame[0]);
}

static void control(void) {
    note(setjmp(escape) ? 1 : (descend(5), 0));
    struct timespec now;
    struct timeval day;
    note(clock_gettime(CLOCK_REALTIME, &now)), note(gettimeofday(&day, NULL));
    note(labs(day.tv_sec - now.tv_sec) < 60 && labs(time(NULL) - now.tv_sec) < 60 && now.tv_nsec < 1000000000);
    note(getchar()), note(feof(stdin)), note(ungetc('a', stdin)), note(getchar()), note(ferror(stdin));
}

__attribute__((constructor(200))) static void second(void) { puts("second"); }
__attribute__((constructor(101))) static void first(void) { puts("first"); }
__attribute__((destructor)) static void last(void) { printf("last"); }
static void at_exit(void) { puts("at exit"); }

int main(int count, char **arguments) {
    void (*const parts[])(void) = {formatting, parsing, bytes, heap, arithmetic, sorting, control};
    for (unsigned part = 0; part < sizeof parts / sizeof *parts; part++) {
        digest = 0;
        parts[part]();
        printf("part %u: %016llx\n", part, (unsigned long long)digest);
    }
    atexit(at_exit);
    printf("%s %d\n", arguments[count - 1], !getenv("NO_SUCH_VARIABLE"));
    return 7;
}
