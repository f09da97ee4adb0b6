/* Reading integers, random numbers, sorting and searching. */

#include "support.h"

static unsigned digit_value(char character) {
    char lower = character | 32;
    return is_digit(character) ? character - '0' : lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : 36;
}

/* Whether `text` starts with a zero, this `letter` and a digit in `base`. */
static bool has_prefix(const char *text, char letter, unsigned base) {
    return text[0] == '0' && (text[1] | 32) == letter && digit_value(text[2]) < base;
}

/* `largest` is that of the result's type. C23 adds the prefix `0b`. */
static uint64_t parse(const char *text, char **end, unsigned base, uint64_t largest, bool is_signed, bool is_c23) {
    if (base == 1 || base > 36)
        return errno = EINVAL, 0;
    const char *next = text;
    while (isspace((unsigned char)*next))
        next++;
    bool is_negative = *next == '-';
    next += is_negative || *next == '+';
    if ((base == 0 || base == 16) && has_prefix(next, 'x', 16))
        next += 2, base = 16;
    else if ((base == 0 || base == 2) && is_c23 && has_prefix(next, 'b', 2))
        next += 2, base = 2;
    else if (base == 0)
        base = *next == '0' ? 8 : 10;

    uint64_t value = 0, limit = largest + (is_signed && is_negative);
    bool overflows = false;
    for (; digit_value(*next) < base; text = ++next) {
        overflows |= __builtin_mul_overflow(value, base, &value);
        overflows |= __builtin_add_overflow(value, digit_value(*next), &value);
    }
    if (end)
        *end = (char *)text;
    if (overflows || value > limit)
        return errno = ERANGE, limit;
    return is_negative ? -value : value;
}

/* From glibc 2.38 on, the headers may choose the second name. */
#define PARSER(type, name, largest, is_signed)                            \
    PUBLIC type name(const char *text, char **end, int base) {            \
        return parse(text, end, base, largest, is_signed, false);         \
    }                                                                     \
    PUBLIC type __isoc23_##name(const char *text, char **end, int base) { \
        return parse(text, end, base, largest, is_signed, true);          \
    }

PARSER(long, strtol, __LONG_MAX__, true)
PARSER(unsigned long, strtoul, (unsigned long)-1, false)
PARSER(long long, strtoll, INT64_MAX, true)
PARSER(unsigned long long, strtoull, UINT64_MAX, false)

PUBLIC int atoi(const char *text) {
    return strtol(text, NULL, 10);
}

PUBLIC long atol(const char *text) {
    return strtol(text, NULL, 10);
}

PUBLIC long long atoll(const char *text) {
    return strtoll(text, NULL, 10);
}

PUBLIC int abs(int value) {
    return value < 0 ? -value : value;
}

PUBLIC long labs(long value) {
    return value < 0 ? -value : value;
}

PUBLIC long long llabs(long long value) {
    return value < 0 ? -value : value;
}

/* glibc's generator, so that a guest gets the same numbers on every target: each is the sum of two earlier ones. */
enum { LONG_LAG = 31, SHORT_LAG = 3 };
static uint32_t history[LONG_LAG];
static unsigned oldest;
static bool is_seeded;

static int next_random(void) {
    uint32_t sum = history[oldest] += history[(oldest + LONG_LAG - SHORT_LAG) % LONG_LAG];
    oldest = (oldest + 1) % LONG_LAG;
    return sum >> 1;
}

PUBLIC void srand(unsigned seed) {
    history[0] = seed ?: 1;
    for (int index = 1; index < LONG_LAG; index++)
        history[index] = (16807 * (int64_t)(int32_t)history[index - 1] % INT32_MAX + INT32_MAX) % INT32_MAX;
    oldest = SHORT_LAG;
    for (int count = 0; count < 10 * LONG_LAG; count++)
        next_random();
    is_seeded = true;
}

PUBLIC int rand(void) {
    if (!is_seeded)
        srand(1);
    return next_random();
}

typedef int comparison(const void *, const void *);

PUBLIC void *bsearch(const void *key, const void *items, size_t count, size_t size, comparison *compare) {
    while (count) {
        const void *middle = items + count / 2 * size;
        int order = compare(key, middle);
        if (!order)
            return (void *)middle;
        if (order > 0)
            items = middle + size, count--;
        count /= 2;
    }
    return NULL;
}

/* `spare` has room for the first half. */
static void merge_sort(char *items, size_t count, size_t size, comparison *compare, char *spare) {
    if (count < 2)
        return;
    char *right = items + count / 2 * size, *right_end = items + count * size, *left_end = spare + (right - items);
    merge_sort(items, count / 2, size, compare, spare);
    merge_sort(right, count - count / 2, size, compare, spare);
    for (char *left = memcpy(spare, items, right - items); left < left_end; items += size) {
        char **next = right < right_end && compare(left, right) > 0 ? &right : &left;
        memcpy(items, *next, size);
        *next += size;
    }
}

/* It is stable, like glibc's, so a guest's output does not depend on its target. It has no way to report a failure. */
PUBLIC void qsort(void *items, size_t count, size_t size, comparison *compare) {
    char *spare = calloc(count / 2, size);
    if (!spare)
        abort();
    merge_sort(items, count, size, compare, spare);
    free(spare);
}
