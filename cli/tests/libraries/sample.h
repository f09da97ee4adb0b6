/* Repeatable data to work on, and a digest to print in place of large results. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

/* Text that compresses about as well as prose. */
static inline unsigned char *sample(size_t size) {
    static const char *const words[] = {"salt ", "rock ", "crystal ", "cube, ", "the ", "of ", "mine.\n", "halite "};
    unsigned char *text = malloc(size + 16);
    uint64_t state = 1;
    for (size_t at = 0; at < size;) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        at += sprintf((char *)text + at, "%s", words[state >> 61]);
        if ((state >> 40 & 7) == 0) text[at++] = state >> 48;
    }
    return text;
}

static inline void report(const char *what, const void *data, size_t size) {
    uint64_t hash = 0xcbf29ce484222325u;
    for (size_t at = 0; at < size; at++) hash = (hash ^ ((const unsigned char *)data)[at]) * 0x100000001b3u;
    printf("%s: %zu bytes, %016lx\n", what, size, hash);
}
