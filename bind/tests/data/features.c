#include "features.h"
#include <stdio.h>
#include <stdlib.h>

int counter = 3;
const char banner[] = "features";
__thread int own_counter = 9;

int add(int left, int right) { return counter++, left + right; }
int renamed(void) { return 11; }
bool is_negative(signed char value) { return value < 0; }
colour after(colour value) { return value + 1; }

point middle(point a, point b) { return (point){(a.x + b.x) / 2, (a.y + b.y) / 2}; }
struct mixed scale(struct mixed value, float by) { return (struct mixed){value.weight * by, value.count + 1}; }
struct large reverse(int before, struct large value, int after) {
    return (struct large){{value.words[4], before, after}, value.name + 1, {value.corners[1], value.corners[0]}};
}
int unpack(struct packed value) { return value.first + value.second; }
long crowd(int a, int b, int c, int d, int e, pair spilled, int f) {
    return a + b + c + d + e + 100 * spilled.a + 1000 * spilled.b + 10000 * f;
}
union number negate(union number value) { return (union number){-value.whole}; }
long sum_flags(const struct flags *flags) { return flags->small + flags->negative + flags->yes + (long)flags->wide; }
void set_flags(struct flags *flags) { *flags = (struct flags){5, -7, true, 1ull << 59}; }
long seventeen(int a, int b, int c, int d, int e, int f, int g, int h, int i, int j, int k, int l, int m, int n, int o,
               int p, int q) {
    return a + b + c + d + e + f + g + h + i + j + k + l + m + n + o + p + 1000 * q;
}

int format(char *to, size_t room, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    int length = vsnprintf(to, room, pattern, values);
    va_end(values);
    return length;
}

int visit(const int *values, size_t count, int (*visitor)(void *, int), void *data) {
    int sum = 0;
    while (count--) sum += visitor(data, *values++);
    return sum;
}

double through(struct large (*function)(point, struct mixed, struct large)) {
    struct large got = function((point){1, 2}, (struct mixed){3, 4}, (struct large){{5}});
    return got.words[0] + got.corners[1].y;
}

void report(void (*log)(const char *, ...)) { log("values", 1, 2.5, 3, 4, 5, 6, 7); }

static void forward(void (*log)(const char *, va_list), const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    log(pattern, values);
    va_end(values);
}
void report_list(void (*log)(const char *, va_list)) { forward(log, "values", 1, 2.5, 3, 4, 5, 6, 7); }

point (*find_middle(void))(point, point) { return middle; }

int fail_deep(int depth, void (*fail)(void)) {
    volatile int kept = depth;
    if (!depth) fail(), abort();
    return fail_deep(depth - 1, fail) + kept;
}
