/* dlopen and its kin, for the shared libraries that were linked into the module. Nothing is loaded: each library has
   left a description of itself, which linker/src/input/linked/description.rs writes. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void (*function)(int, char **, char **);

struct symbol {
    const char *name;
    /* Empty if the symbol has none. */
    const char *version;
    size_t is_default;
    void *address;
};

struct functions {
    /* DT_INIT or DT_FINI, or null. */
    function single;
    const function *list;
    size_t count;
};

struct library {
    /* Its soname, the path under which the link found it, and its real path. */
    const char *names[3];
    /* The sonames of the libraries that it needs, one after the other, and then an empty one. */
    const char *needed;
    /* In order of name. */
    const struct symbol *symbols;
    size_t symbol_count;
    /* Empty unless it is a plugin: other libraries start and end with the program. */
    struct functions constructors, destructors;
    size_t is_started, is_global;
};

extern struct library __start_halite_libraries[] __attribute__((weak)), __stop_halite_libraries[] __attribute__((weak));
#define EACH(library) \
    for (struct library *library = __start_halite_libraries; library < __stop_halite_libraries; library++)

/* A constructor may open another plugin. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread char message[512];
static __thread int has_failed;
/* Its address is the handle of the program. */
static char program;

static void *fail(const char *name, const char *problem) {
    snprintf(message, sizeof message, "%.300s: %s", name, problem);
    has_failed = 1;
    return NULL;
}

char *dlerror(void) {
    char *result = has_failed ? message : NULL;
    has_failed = 0;
    return result;
}

/* The library with this name or path. Failing that, the only one with this file name. */
static struct library *find(const char *name) {
    struct library *alike = NULL;
    int count = 0;
    EACH(library) {
        int is_alike = 0;
        for (int i = 0; i < 3; i++) {
            if (!strcmp(library->names[i], name)) return library;
            is_alike |= !strcmp(basename(library->names[i]), basename(name));
        }
        if (is_alike) alike = library, count++;
    }
    return count == 1 ? alike : NULL;
}

/* Lists a library and all that it needs, breadth first. `list` has room for every library. */
static size_t closure(struct library *root, struct library **list) {
    size_t count = 1;
    list[0] = root;
    for (size_t next = 0; next < count; next++)
        for (const char *name = list[next]->needed; *name; name += strlen(name) + 1) {
            struct library *needed = find(name);
            for (size_t i = 0; i < count; i++)
                if (list[i] == needed) needed = NULL;
            if (needed) list[count++] = needed;
        }
    return count;
}

static void end(int status, void *argument) {
    const struct functions *destructors = argument;
    for (size_t i = destructors->count; i > 0; i--) destructors->list[i - 1](status, NULL, NULL);
    if (destructors->single) destructors->single(status, NULL, NULL);
}

static void start(struct library *library) {
    static char *no_arguments[1];
    if (library->is_started) return;
    library->is_started = 1;
    for (const char *name = library->needed; *name; name += strlen(name) + 1) {
        struct library *needed = find(name);
        if (needed) start(needed);
    }
    on_exit(end, &library->destructors);
    const struct functions *constructors = &library->constructors;
    if (constructors->single) constructors->single(0, no_arguments, environ);
    for (size_t i = 0; i < constructors->count; i++) constructors->list[i](0, no_arguments, environ);
}

void *__halite_open_library(const char *name, int flags) {
    if (!name || !*name) return &program;
    struct library *library = find(name), *list[__stop_halite_libraries - __start_halite_libraries + 1];
    if (!library) return fail(name, "cannot open shared object file: it is not in this module; link it with --plugin");
    pthread_mutex_lock(&lock);
    if (flags & RTLD_NOLOAD && !library->is_started) library = NULL;
    if (library) start(library);
    if (library && flags & RTLD_GLOBAL)
        for (size_t i = closure(library, list); i > 0; i--) list[i - 1]->is_global = 1;
    pthread_mutex_unlock(&lock);
    return library;
}

void *dlopen(const char *name, int flags) {
    return __halite_open_library(name, flags);
}

/* A library is never unloaded, as in musl. */
int dlclose(void *handle) {
    (void)handle;
    return 0;
}

static const struct symbol *look_up(const struct library *library, const char *name, const char *version) {
    size_t low = 0, high = library->symbol_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(library->symbols[middle].name, name) < 0) low = middle + 1;
        else high = middle;
    }
    for (; low < library->symbol_count && !strcmp(library->symbols[low].name, name); low++) {
        const struct symbol *symbol = &library->symbols[low];
        if (version && *symbol->version ? !strcmp(symbol->version, version) : symbol->is_default) return symbol;
    }
    return NULL;
}

void *__halite_find_symbol(void *handle, const char *name, const char *version) {
    struct library *list[__stop_halite_libraries - __start_halite_libraries + 1];
    size_t count = 0;
    if (handle == RTLD_NEXT) return fail(name, "RTLD_NEXT is not supported in a module; use the linker's --wrap");
    pthread_mutex_lock(&lock);
    if (handle != RTLD_DEFAULT && handle != &program) count = closure(handle, list);
    else EACH(library) if (library->is_global) list[count++] = library;
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < count; i++) {
        const struct symbol *symbol = look_up(list[i], name, version);
        if (symbol) return symbol->address;
    }
    return fail(name, "undefined symbol: only the functions and plain variables of shared libraries can be looked up");
}

void *dlsym(void *handle, const char *name) {
    return __halite_find_symbol(handle, name, NULL);
}

void *dlvsym(void *handle, const char *name, const char *version) {
    return __halite_find_symbol(handle, name, version);
}
