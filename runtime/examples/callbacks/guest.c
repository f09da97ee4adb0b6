// The untrusted library.
#include <stdlib.h>
#include <string.h>

void emit(unsigned sink, const char *word);

void sort(int *numbers, size_t count, int (*compare)(const void *, const void *)) {
    qsort(numbers, count, sizeof *numbers, compare);
}

int digit_sum(int number) { return number ? number % 10 + digit_sum(number / 10) : 0; }

void split(unsigned sink, char *text) {
    for (char *word; (word = strsep(&text, " "));) emit(sink, word);
}
