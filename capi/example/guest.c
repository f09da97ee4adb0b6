// The untrusted library: halite cc -shared --import=note guest.c -o guest.sbx
#include <ctype.h>

void note(unsigned log, const char *message);

int shout(unsigned log, char *text) {
    int changed = 0;
    for (; *text; text++) {
        changed += islower((unsigned char)*text) != 0;
        *text = toupper((unsigned char)*text);
    }
    note(log, "shouted");
    return changed;
}

double integrate(double (*f)(double), double from, double to) {
    return (to - from) / 6 * (f(from) + 4 * f((from + to) / 2) + f(to));
}
