/* Runs the destructors when glibc's dynamic linker would: after the exit handlers of the program, but before those that
   its libraries registered as they started. A static glibc would run them after both, so the linker shows it an empty list. */

#include <stdlib.h>

extern void (*const __halite_destructors_start[])(void), (*const __halite_destructors_end[])(void);

static void run_destructors(void) {
    for (size_t i = __halite_destructors_end - __halite_destructors_start; i > 0; i--) __halite_destructors_start[i - 1]();
}

static void arm(void) {
    if (atexit(run_destructors)) abort();
}

/* The linker asks for this by name, and runs it between the libraries' constructors and the program's. */
__attribute__((section(".init_array.program"))) void (*const __halite_order_destructors)(void) = arm;
