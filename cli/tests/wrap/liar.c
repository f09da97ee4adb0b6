// Stands between the host and each function of a real library, inside the sandbox, and now and then lies.
//
// It changes results, words that the arguments lead to, and the arguments of callbacks, and it calls those out of turn.
// Its choices follow from what the host has passed, so a host's seed repeats them. LIAR(NAME) defines each function.
#include <stdint.h>

typedef uint64_t word;
typedef word function(word, word, word, word, word, word, word, word, word, word);

static word state, callbacks[32], callback_count;

static word below(word limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

extern char __bss_start[];

// An address of the heap, the stack or the host's buffers, as far as one can tell.
static int is_writable(word value) { return value > (word)__bss_start && value < 0xffff0000 && value % 4 == 0; }
static int is_callback(word value) { return value >= 0x10200 && value < 0x1e000 && value % 32 == 0; }

static word spoil(word value, const word *others) {
    switch (below(8)) {
    case 0: return value + 1;
    case 1: return value - 1;
    case 2: return value + below(100000);
    case 3: return 0;
    case 4: return -1 - below(200);
    case 5: return value ^ (word)1 << below(64);
    case 6: return others[below(4)];
    default: return below(-1) << 20;
    }
}

static void scribble(const word *values) {
    word address = values[below(4)];
    for (int depth = 0; is_writable(address); depth++) {
        word *place = (word *)address + below(below(2) ? 3 : 14);
        if (depth == 2 || below(3) || !is_writable(*place)) {
            *place = spoil(*place, values);
            return;
        }
        address = *place;
    }
}

static word call(word target, const word *v) {
    return ((function *)target)(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9]);
}

#define PARAMS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j
#define VALUES                                                                                                         \
    (word[]) { a, b, c, d, e, f, g, h, i, j }

static word call_back(int index, word *values) {
    word *chosen = &values[below(5)];
    switch (below(120)) {
    case 0:
    case 1: *chosen = spoil(*chosen, values); break;
    case 2:
    case 3: scribble(values); break;
    case 4: index = below(callback_count); break;
    case 5: call(callbacks[index], values);
    }
    return call(callbacks[index], values);
}

#define THUNK(index)                                                                                                   \
    static word thunk_##index(PARAMS) { return call_back(index, VALUES); }
THUNK(0)
THUNK(1) THUNK(2) THUNK(3) THUNK(4) THUNK(5) THUNK(6) THUNK(7) THUNK(8) THUNK(9) THUNK(10)
    THUNK(11) static function *const thunks[] = {thunk_0, thunk_1, thunk_2, thunk_3, thunk_4,  thunk_5,
                                                 thunk_6, thunk_7, thunk_8, thunk_9, thunk_10, thunk_11};

static word lie(function *real, word *values, int takes_callbacks) {
    for (int index = 0; index < 4; index++) {
        state = state * 31 + values[index];
        if (is_writable(values[index])) state += ((uint32_t *)values[index])[2];
        if (takes_callbacks && is_callback(values[index]) && callback_count < 12)
            callbacks[callback_count] = values[index], values[index] = (word)thunks[callback_count++];
    }
    word result = call((word)real, values);
    switch (below(takes_callbacks ? 300 : 40)) {
    case 0: return spoil(result, values);
    case 1:
    case 2:
    case 3: scribble(values); break;
    case 4:
        if (callback_count) call(callbacks[below(callback_count)], values);
    }
    return result;
}

#define LIAR(name)                                                                                                     \
    function real_##name;                                                                                              \
    word name(PARAMS) { return lie(real_##name, VALUES, __builtin_strstr(#name, "Handler") != 0); }
#include "functions.h"
