/* Makes the constants of each shared library read-only, as the dynamic linker leaves them. */

#include "libraries.h"
#include <sys/syscall.h>

enum { READ_ONLY = 1 };

/* A library may replace `mprotect`, and none has started yet. */
static void make_read_only(const char *start, size_t size) {
    long number = SYS_mprotect;
    __asm__ volatile("syscall" : "+a"(number) : "D"(start), "S"(size), "d"(READ_ONLY) : "rcx", "r11", "memory");
}

/* The data of a fixed executable's module cannot be protected, and the program runs all the same. */
static void protect_constants(void) {
    EACH_LIBRARY(library) {
        size_t size = library->image_end - library->image;
        if (size > library->writable_size) make_read_only(library->image, size - library->writable_size);
    }
}

/* The linker asks for this by name. */
__attribute__((section(".preinit_array"))) void (*const __halite_protect_constants)(void) = protect_constants;
