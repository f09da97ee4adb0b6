/* What the linker tells the guest about the shared libraries that were linked into its module.
   linker/src/input/linked/description.rs writes these structures.

   This code is compiled once and linked with any C library, so it uses only what glibc and musl agree on. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* musl lacks it. */
#ifndef RTLD_DEEPBIND
#define RTLD_DEEPBIND 8
#endif

enum { IS_DEFAULT = 1, IS_THREAD_LOCAL = 2, IS_LAZY = 4, IS_WEAK = 8, IS_BORROWED = 16, IS_CONTESTED = 32 };

struct symbol {
    /* For a thread-local variable, its offset from the thread pointer. */
    char *address;
    /* Offsets among the table's strings. */
    uint32_t name, version;
    uint32_t size, flags;
};

/* In order of name. */
struct table {
    const struct symbol *symbols;
    size_t count;
    const char *strings;
};

struct functions {
    void (*const *list)(int, char **, char **);
    size_t count;
};

struct contents {
    struct table exports, required;
    struct functions constructors, destructors;
};

struct library {
    const char *code, *code_end, *image, *image_end;
    /* Null unless the program reaches a function that calls keep_contents. */
    const struct contents *contents;
    /* The image ends with this many bytes that the program may write. */
    size_t writable_size;
    /* Lists of strings, each ended by an empty one. The first name is the path to report. */
    const char *names, *needed, *left_out;
    /* `is_global` is 1 for the program's libraries. Plugins that are made global count on from there. */
    size_t is_executable, is_started, is_global;
};

extern struct library __start_halite_libraries[] __attribute__((weak)), __stop_halite_libraries[] __attribute__((weak));
#define LIBRARY_COUNT ((size_t)(__stop_halite_libraries - __start_halite_libraries))
#define EACH_LIBRARY(library) \
    for (struct library *library = __start_halite_libraries; library < __stop_halite_libraries; library++)
#define EACH_STRING(string, list) for (const char *string = list; *string; string += strlen(string) + 1)

/* The symbols of the program's objects, and those of the system's archives. The linker makes them on demand. */
extern const struct table __halite_static_symbols[2];

/* The addresses of these are the handles of the program and of the system's libraries. */
extern char __halite_handles[2];
#define PROGRAM ((void *)&__halite_handles[0])
#define SYSTEM ((void *)&__halite_handles[1])

/* Makes the linker keep the contents of every library, and so all that they export. */
static inline void keep_contents(void) {
    extern const char __start_halite_contents[] __attribute__((weak));
    __asm__ volatile("" : : "r"(__start_halite_contents));
}

static inline const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The lock is recursive, since a constructor may open another plugin. */
void __halite_lock_libraries(void), __halite_unlock_libraries(void);
/* Sets the next result of dlerror, and returns null. */
void *__halite_library_error(const char *subject, const char *problem, const char *detail);
/* Says on standard error that a library is missing which a native program would have. */
void __halite_report_missing(const char *name);
/* The library that has exactly this among its names. Of several, it is one that has started. */
struct library *__halite_library_named(const char *name);
/* Lists a library and all that it needs, breadth first. `list` has room for every library. */
size_t __halite_library_closure(struct library *root, struct library **list);
/* Runs the constructors of a library and of all that it needs, unless they have run. */
void __halite_start_library(struct library *library);
const struct symbol *__halite_look_up(const struct table *table, const char *name, const char *version);
/* The symbol that dlvsym would find for this caller, if any. */
const struct symbol *__halite_find_symbol(void *handle, const char *name, const char *version, const char *caller);
