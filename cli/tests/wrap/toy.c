#include "toy.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct toy { toy_part part; };

int toy_open(toy **made) { return !(*made = calloc(1, sizeof(toy))); }
toy *toy_derive(toy *parent) { return calloc(1, sizeof(toy)); }
void toy_close(toy *closed) { free(closed); }
toy_part *toy_get_part(toy *owner) { return owner->part.value += 7, &owner->part; }
int toy_join(toy *first, toy *second) { return 0; }

int toy_act(toy *actor, int how) {
    if (how == TOY_TRAP) __builtin_trap();
    while (how == TOY_SPIN) __asm__ volatile("");
    void *volatile memory = malloc(how == TOY_HOG ? 1 << 30 : 1);
    return memory ? 0 : -2;
}
void toy_act_alone(int how) { toy_act(NULL, how); }

int toy_copy(toy *copier, size_t *in_left, const char **in, size_t *out_left, char **out) {
    size_t size = *in_left < *out_left ? *in_left : *out_left;
    memcpy(*out, *in, size);
    *in += size, *out += size, *in_left -= size, *out_left -= size;
    return 0;
}

int toy_pull(toy_reader *read, void *user) {
    char buffer[8];
    size_t filled;
    return read(user, buffer, sizeof buffer, &filled) ? 0 : buffer[filled - 1];
}

void toy_swap(const toy_value *value, toy_value *other) {
    static char digits[32];
    if (value->type == TOY_TEXT) *other = (toy_value){TOY_NUMBER, {value->as.text.bytes[value->as.text.length - 1]}};
    else *other = (toy_value){TOY_TEXT, {.text = {digits, sprintf(digits, "%ld", value->as.number)}}};
}

void toy_name(toy_value *name) { *name = (toy_value){TOY_TEXT, {.text = {strdup("toy"), 3}}}; }
void toy_clear(toy_value *value) { free((char *)value->as.text.bytes); }
const char *toy_find(const char *text, int skipped) { return text + skipped; }

char *toy_repeat(const char *text, int times) {
    char *result = calloc(times + 1, strlen(text));
    while (times--) strcat(result, text);
    return result;
}

toy_node *toy_tree(int depth, int has_cycle) {
    toy_node *nodes = calloc(depth, sizeof *nodes);
    for (int index = 0; index + 1 < depth; index++) nodes[index] = (toy_node){1, &nodes[index + 1]};
    if (has_cycle) nodes[depth - 1] = (toy_node){1, nodes};
    return nodes;
}

toy_point toy_add(int a, int b, int c, int d, int e, int f, int seventh, toy_point point, float more) {
    return (toy_point){point.x + more, point.y + a + f + seventh};
}
int toy_print(const char *format, ...) { return 0; }
