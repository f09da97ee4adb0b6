#if __STDC_HOSTED__
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

// These bring in the parts of glibc that use the x87 unit and change MXCSR.
int describe(char *text, double x) { return sprintf(text, "%g", sin(x)); }

// Copies a little of its standard input and of a file to its standard output.
int serve(void) {
    char bytes[16];
    int file = open("/tmp/input", O_RDONLY);
    return read(0, bytes, 8) + read(file, bytes + 8, 8) + write(1, bytes, 16) + close(file);
}
#endif

double host_halve(double);

static int counter = 1;

double halve(double x) { return x / 2; }

int touch(void) { return counter++; }

int call_out(int count) {
    int done = 0;
    while (count--) done += host_halve(2) == 1;
    return done;
}

int call_pointer(double (*function)(double), int count) {
    int done = 0;
    while (count--) done += function(2) == 1;
    return done;
}
