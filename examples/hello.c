/* An ordinary C program. `halite run examples/hello.c` builds it, verifies it and runs it in a sandbox. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    printf("Hello from the sandbox. Pointers are offsets: main is at %p.\n", (void *)main);
    if (!fopen("/etc/passwd", "r")) printf("Opening /etc/passwd: %s.\n", strerror(errno));
    return 0;
}
