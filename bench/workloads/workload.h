/* What the workloads share. Each prints a digest of its results, and on standard error the CPU seconds of its work. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

/* Defines `name` and `name_end` around the bytes of a file in `inputs/`, or of one that the build makes. A zero follows. */
#define EMBED(name, file)                                                                                   \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n" #name "_end: .byte 0\n.popsection"); \
    extern const char name[] __asm__(#name), name##_end[] __asm__(#name "_end")

static int training;
static uint64_t random_state = 1;

/* The argument `train` chooses the input that profiles are taken from, which is never the one that is timed. */
static inline void choose_input(int argc, char **argv) {
    training = argc > 1;
    CHECK(!training || strcmp(argv[1], "train") == 0);
    if (training) random_state = 2718281828u;
}

static inline uint32_t next_random(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return random_state >> 33;
}

/* Words with a skewed distribution, which compress about as well as prose. */
static inline char *prose(size_t size) {
    static char words[4096][12];
    for (int word = 0; word < 4096; word++)
        for (int at = 0, length = 2 + next_random() % 9; at < length; at++)
            words[word][at] = "eeettaaooinnsshrdlcumwfgypbvk"[next_random() % 29];
    char *text = (char *)malloc(size + 16);
    for (size_t at = 0; at < size;) {
        at = stpcpy(text + at, words[next_random() % (1 << next_random() % 13)]) - text;
        text[at++] = next_random() % 12 ? ' ' : '\n';
    }
    text[size] = 0;
    return text;
}

/* Memory whose pages are present already. */
static inline void *buffer(size_t size) { return memset(malloc(size), 1, size); }

static inline double cpu_seconds(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline int finish(double start, const void *result, size_t size) {
    fprintf(stderr, "%f\n", cpu_seconds() - start);
    uint64_t hash = 0xcbf29ce484222325u;
    for (size_t at = 0; at < size; at++) hash = (hash ^ ((const unsigned char *)result)[at]) * 0x100000001b3u;
    printf("%zu bytes, %016llx\n", size, (unsigned long long)hash);
    return 0;
}
