/* A library module never reaches `exit`, which would flush its standard output. So each line is written as it ends. */

#include <stdio.h>

/* The linker asks for this by name. It runs before the library's own constructors, which may choose otherwise. */
__attribute__((constructor(101), visibility("hidden"))) void __halite_buffer_lines(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
}
