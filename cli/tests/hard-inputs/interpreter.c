/* Runs the program in its argument, whose `j` jumps to where nothing can be read. */
#include <stdio.h>

static __attribute__((noinline)) long interpret(const char *next) {
    for (long value = 1;;) {
        switch (*next++) { /* FETCH */
        case 'a': value += 3; break;
        case 'b': value *= 5; break;
        case 'c': value ^= value >> 2; break;
        case 'd': value -= 7; break;
        case 'e': value = ~value; break;
        case 'f': printf("%ld\n", value); break; /* PRINT */
        case 'j': next = (const char *)value; break;
        default: return value;
        }
    }
}

int main(int count, char **words) { return interpret(words[1]) & 63; }
