#include "toy.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

int toy_spell(char *letters, size_t room, int count) { return memset(letters, 'a', count), letters[count] = 0; }
int toy_label_of(int count, toy_label *result) { return memset(result->text, 'a', count), 0; }
int toy_measure(const void *number) { return *(const size_t *)number >> 32; }

int toy_visit(toy *visited, toy_visitor *first, toy_visitor *second) {
    first(visited, 0, 0, 0, 0, 0, 7, 0.5), second(visited, 0, 0, 0, 0, 0, 70, 0.25);
    return 0;
}

// Counts the copies of `word` in new memory and around the argument, and then leaves many of them there.
int toy_seek(toy *seeker, const char *word) {
    enum { SIZE = 1 << 20, NEARBY = 1 << 16 };
    char *places[] = {malloc(SIZE), (char *)word + 64, (char *)__builtin_frame_address(0) - 2 * NEARBY};
    int found = 0;
    for (int index = 0; index < 3; index++) {
        for (volatile char *at = places[index]; at < places[index] + (index ? NEARBY : SIZE); at += 64) {
            found += at[0] == word[0] && at[1] == word[1];
            at[0] = word[0], at[1] = word[1];
        }
    }
    return found;
}

const char *toy_chatter(toy *talker) {
    static char text[1000];
    return sprintf(text, "%900d", talker->part.value++), text;
}

int toy_touch(const char *path, int flags) { return close(open(path, flags, 0666)); }
int toy_tell(toy *reader) { return reader->part.value; }
int toy_line(toy *reader, char *line, size_t room, int claimed) {
    return memcpy(line, "a\0b", 4), reader->part.value += claimed, 0;
}
int toy_release(toy *released, int is_refused) { return is_refused ? 1 : (free(released), 0); }
int toy_print(const char *format, ...) { return 0; }
