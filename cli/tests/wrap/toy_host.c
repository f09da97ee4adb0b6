// Uses the drop-in library of toy.wrap. An argument chooses a check that needs a process of its own.
#include "toy.h"
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static toy *opened(void) {
    toy *made;
    assert(toy_open(&made) == 0);
    return made;
}

static int give(void *user, char *buffer, size_t room, size_t *filled) {
    memcpy(buffer, user, *filled = strlen(user));
    return room != 8;
}

static void values_cross(void) {
    toy_point sum = toy_add(1, 0, 0, 0, 0, 20, 300, (toy_point){1, 0.5}, 2);
    assert(sum.x == 3 && sum.y == 321.5 && toy_pull(give, "abc") == 'c');
    toy_value text, number;
    toy_swap(&(toy_value){TOY_NUMBER, {1234}}, &text);
    toy_swap(&text, &number);
    assert(number.type == TOY_NUMBER && number.as.number == '4');
    toy_name(&text);
    assert(!memcmp(text.as.text.bytes, "toy", text.as.text.length));
    toy_clear(&text);
    const char *letters = "abc";
    assert(toy_find(letters, 3) == letters + 3 && !toy_find(letters, 4) && !toy_find(letters, -1));
    char *repeated = toy_repeat("ab", 3);
    assert(!strcmp(repeated, "ababab"));
    free(repeated);

    toy_node *tree = toy_tree(200000, 0), *node = tree;
    for (int depth = 1; depth < 200000; depth++) node = node->children;
    assert(node->count == 0 && !toy_tree(3, 1) && toy_print("") == -1);
    free(tree);
}

static void strings_end_in_their_arrays(void) {
    char letters[4] = "xxx";
    assert(toy_spell(letters, 4, 1) == 0 && !memcmp(letters, "a\0x", 4));
    assert(toy_spell(letters, 4, 3) == 0 && toy_spell(letters, 4, 4) == -1 && !strcmp(letters, "aaa"));
    toy_label label;
    assert(toy_label_of(3, &label) == 0 && !strcmp(label.text, "aaa") && toy_label_of(4, &label) == -1);
    assert(toy_measure(&(size_t){5ul << 32}) == 5);
}

static void a_tracked_string_may_hold_zeros(void) {
    toy *honest = opened(), *too_short = opened(), *too_long = opened();
    char line[6] = "xxxxx";
    assert(toy_line(too_short, line, 6, 2) == -1 && toy_line(too_long, line, 6, 6) == -1 && !strcmp(line, "xxxxx"));
    assert(toy_line(honest, line, 6, 3) == 0 && toy_line(honest, line, 6, 3) == 0 && !memcmp(line, "a\0b\0x", 6));
    toy_close(honest), toy_close(too_short), toy_close(too_long);
}

static void a_refusal_keeps_only_a_few_objects(void) {
    toy *kept[16];
    for (int round = 0; round < 2; round++) {
        for (int index = 0; index < 16; index++)
            assert(toy_release(kept[index] = opened(), 1) == 1 && toy_release(kept[index], 1) == 1);
        assert(toy_release(opened(), 1) == -1);
        for (int index = 0; index < 16; index++)
            assert(toy_act(kept[index], TOY_FINE) == 0 && toy_release(kept[index], 0) == 0);
    }
}

static jmp_buf outside;
static int jump(void *user, char *buffer, size_t room, size_t *filled) { longjmp(outside, 1); }

// More often than there is room for sandboxes. The next call finds that the callback was left.
static void a_jump_without_an_object_loses_no_sandbox(void) {
    for (int round = 0; round < 9000; round++) {
        if (!setjmp(outside)) toy_pull(jump, NULL), abort();
        assert(toy_pull(give, "abc") == -1);
    }
    assert(toy_pull(give, "abc") == 'c');
}

static double visits;
static void add(toy *visited, int a, int b, int c, int d, int e, int seventh, double eighth) {
    visits += toy_get_part(visited)->value + seventh + eighth;
}
static void multiply(toy *visited, int a, int b, int c, int d, int e, int seventh, double eighth) {
    visits *= seventh * eighth;
}

static void callbacks_of_one_type_stay_apart(void) {
    toy *visited = opened();
    assert(toy_visit(visited, add, multiply) == 0 && visits == 14.5 * 17.5);
    assert(toy_visit(NULL, add, multiply) == -1);
    toy_close(visited);
}

// An object's sandbox is used again, and more often than it keeps its pages.
static void nothing_reaches_the_next_object(void) {
    for (int round = 0; round < 70; round++) {
        toy *seeker = opened();
        assert(toy_seek(seeker, "#!") == 0 && toy_seek(seeker, "#!") > 0);
        toy_close(seeker);
    }
    // One that hands out static data without end fails long before the others would go short.
    for (int round = 0; round < 2; round++) {
        toy *talker = opened();
        int count = 0;
        while (toy_chatter(talker)) count++;
        assert(count > 400 * (round + 1) && count < 2000);
        toy_close(talker);
    }
}

static void files_open_only_as_described(void) {
    assert(toy_touch("host.c", O_RDONLY) == 0 && toy_touch("host.c", O_RDONLY | O_TRUNC) == -1);
    assert(toy_touch("new", O_WRONLY | O_CREAT | O_TRUNC) == -1 && access("new", F_OK) != 0);
}

static void *fates(void *unused) {
    toy *first = opened(), *child = toy_derive(first), *other = opened();
    assert(toy_get_part(first)->value == 7 && toy_get_part(first) == toy_get_part(first));
    assert(toy_join(first, child) == 0 && toy_join(first, other) == -1 && toy_act(first, TOY_HOG) == -2);
    assert(toy_act(child, TOY_TRAP) == -1 && toy_act(first, TOY_FINE) == -1 && !toy_derive(first));
    assert(toy_act(other, TOY_FINE) == 0);
    toy_close(first), toy_close(child), toy_close(other);
    return NULL;
}

// Copying all that is left for each call would move 300 GB.
static void slices_stay_linear(void) {
    enum { SIZE = 8 << 20, STEP = 100 };
    char *from = malloc(SIZE), *to = malloc(SIZE);
    for (size_t index = 0; index < SIZE; index++) from[index] = index % 251;
    for (size_t window = SIZE / 4; window <= SIZE; window *= 4) {
        toy *copier = opened();
        const char *in = from;
        for (char *out = memset(to, 0, SIZE); out < to + SIZE;) {
            size_t left = from + SIZE - in, in_left = left < window ? left : window, out_left = STEP;
            assert(toy_copy(copier, &in_left, &in, &out_left, &out) == 0);
        }
        assert(!memcmp(from, to, SIZE));
        toy_close(copier);
    }

    // Input that changes after it was shown is copied again, or else the call fails.
    toy *copier = opened();
    const char *in = from;
    size_t in_left = SIZE, out_left = STEP;
    char *out = to;
    assert(toy_copy(copier, &in_left, &in, &out_left, &out) == 0);
    from[STEP] = 'x', out_left = STEP;
    assert(toy_copy(copier, &in_left, &in, &out_left, &out) == 0 && to[STEP] == 'x');
    from[SIZE - 1] ^= 1, out_left = in_left;
    assert(toy_copy(copier, &in_left, &in, &out_left, &out) == -1);
    toy_close(copier), free(from), free(to);
}

// On a slow machine even opening may miss a short timeout.
static void a_timeout_is_an_error(void) {
    toy *spinner;
    while (toy_open(&spinner) != 0) {}
    assert(toy_act(spinner, TOY_SPIN) == -1);
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "spin")) return a_timeout_is_an_error(), 0;
    if (count > 1 && !strcmp(arguments[1], "jump")) return a_jump_without_an_object_loses_no_sandbox(), 0;
    if (count > 1) toy_act_alone(TOY_TRAP), exit(0);
    values_cross();
    strings_end_in_their_arrays();
    a_tracked_string_may_hold_zeros();
    a_refusal_keeps_only_a_few_objects();
    callbacks_of_one_type_stay_apart();
    nothing_reaches_the_next_object();
    files_open_only_as_described();
    slices_stay_linear();
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) pthread_create(&threads[index], NULL, fates, NULL);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);

    toy *inherited = opened();
    int status;
    if (!fork()) _exit(toy_act(inherited, TOY_FINE) || toy_act(inherited, TOY_TRAP) != -1);
    assert(wait(&status) > 0 && status == 0 && toy_act(inherited, TOY_FINE) == 0);
    toy_close(inherited);
}
