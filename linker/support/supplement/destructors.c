/* Runs destructors when glibc's dynamic linker would. linker/src/select/destructors.rs divides them into groups. */

#include <stdlib.h>

/* A null entry lies between each two groups. */
extern void (*const __halite_destructors_start[])(void), (*const __halite_destructors_end[])(void);

/* How many have yet to run. None does if a library's constructor exits. */
static size_t left;

static void run_last_group(void) {
    while (left && __halite_destructors_start[--left]) __halite_destructors_start[left]();
}

/* A group runs before the exit handlers that have been registered so far, and after all later ones. */
void __halite_schedule_destructors(void) {
    if (atexit(run_last_group)) abort();
}

static void start_program(void) {
    left = __halite_destructors_end - __halite_destructors_start;
    __halite_schedule_destructors();
}

/* The linker runs this between the libraries' constructors and the program's. */
__attribute__((used, section(".init_array.program"))) static void (*const start)(void) = start_program;
