// A library whose constructor fills a large table, in runs with gaps between them.
#include <stdlib.h>
#include <string.h>

enum { RUN = 390 << 10, STRIDE = 400 << 10, RUNS = 80 };

static char *table;

__attribute__((constructor)) static void fill(void) {
    table = calloc(RUNS, STRIDE);
    for (int run = 0; run < RUNS; run++) memset(table + run * STRIDE, run + 1, RUN);
}

// Returns the first byte of a run, and clears it.
long take(long run) {
    long byte = table[run * STRIDE];
    table[run * STRIDE] = 0;
    return byte;
}
