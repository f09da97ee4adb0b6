// Loads the scenarios and runs one. Whether the library comes with them depends on how this program was linked.
// usage: BUILT=DIRECTORY launcher SCENARIO MODE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *scenarios = dlopen("libscenarios.so", RTLD_NOW);
    void (*set_up)(const char *) = scenarios ? dlsym(scenarios, "set_up") : NULL;
    void (*scenario)(void) = set_up ? dlsym(scenarios, argv[1]) : NULL;
    if (!scenario) return fprintf(stderr, "%s\n", dlerror()), 1;
    set_up(argv[2]);
    scenario();
    return 0;
}
