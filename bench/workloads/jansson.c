/* Allocation-heavy C: builds, prints, parses, copies and frees trees of JSON. */
#include "workload.h"
#include <jansson.h>

static const char *words;

static json_t *phrase(int longest) { return json_stringn(words + next_random() % 60000, 1 + next_random() % longest); }

static json_t *grow(int depth) {
    switch (depth ? 4 + next_random() % 3 : next_random() % 4) {
    case 0: return json_integer(next_random() % 100000);
    case 1: return next_random() % (training ? 2 : 4) ? json_boolean(next_random() % 2) : json_real(next_random() / 64.0);
    case 2:
    case 3: return phrase(training ? 60 : 24);
    case 4: {
        json_t *array = json_array();
        for (int left = next_random() % 8; left >= 0; left--) json_array_append_new(array, grow(next_random() % depth));
        return array;
    }
    default: {
        json_t *object = json_object();
        for (int left = next_random() % (training ? 12 : 8); left >= 0; left--) {
            json_t *key = phrase(10);
            json_object_set_new(object, json_string_value(key), grow(next_random() % depth));
            json_decref(key);
        }
        return object;
    }
    }
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    words = prose(1 << 16);
    json_object_seed(next_random() | 1);
    char *text = NULL;
    double start = cpu_seconds();
    for (int round = 0; round < (training ? 50 : 80); round++) {
        json_t *tree = json_array();
        for (int i = 0; i < 10; i++) json_array_append_new(tree, grow(training ? 4 : 5));
        free(text);
        text = json_dumps(tree, round % 2 ? JSON_SORT_KEYS | JSON_INDENT(2) : JSON_COMPACT);
        json_t *parsed = json_loads(text, 0, NULL), *copy = json_deep_copy(parsed);
        CHECK(json_equal(tree, copy));
        json_decref(tree), json_decref(parsed), json_decref(copy);
    }
    return finish(start, text, strlen(text));
}
