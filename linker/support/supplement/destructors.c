/* Runs destructors when glibc's dynamic linker would. linker/src/select/destructors.rs divides them into groups. */

#include <stdlib.h>

/* A program may have an `atexit` of its own. */
int __cxa_atexit(void (*)(void *), void *, void *);

/* A null entry lies between each two groups. */
extern void (*const __halite_destructors_start[])(void), (*const __halite_destructors_end[])(void);

/* How many have yet to run. None does if a destructor or a library's constructor exits. */
static size_t left;

static void run_last_group(void *unused) {
    (void)unused;
    size_t next = left;
    left = 0;
    while (next && __halite_destructors_start[--next]) __halite_destructors_start[next]();
    left = next;
}

/* A group runs before the exit handlers that have been registered so far, and after all later ones. */
void __halite_schedule_destructors(void) {
    if (__cxa_atexit(run_last_group, NULL, NULL)) abort();
}

static void start_program(void) {
    left = __halite_destructors_end - __halite_destructors_start;
    __halite_schedule_destructors();
}

/* The linker runs this between the libraries' constructors and the program's. */
__attribute__((used, section(".init_array.program"))) static void (*const start)(void) = start_program;
