/* Finds and starts libraries. glibc's own calls for its converters and name services come here, too: see libc/glibc. */

#include "libraries.h"
#include <pthread.h>
#include <sys/uio.h>

char __halite_handles[2];

static pthread_mutex_t lock;
static __thread int lock_depth;

void __halite_lock_libraries(void) {
    if (lock_depth++ == 0) pthread_mutex_lock(&lock);
}

void __halite_unlock_libraries(void) {
    if (--lock_depth == 0) pthread_mutex_unlock(&lock);
}

void __halite_report_missing(const char *name) {
    static const char *const before = "halite: cannot load ";
    const char *after = strstr(name, ".so") ? "; add it with --plugin, or --charsets for iconv\n"
                                            : "; if it is a shared library, give --plugin that file, since a directory adds only .so files\n";
    struct iovec parts[] = {{(char *)before, strlen(before)}, {(char *)name, strlen(name)}, {(char *)after, strlen(after)}};
    (void)!writev(2, parts, 3);
}

struct library *__halite_library_named(const char *name) {
    struct library *found = NULL;
    EACH_LIBRARY(library) EACH_STRING(own, library->names) {
        if (strcmp(own, name)) continue;
        if (library->is_started) return library;
        if (!found) found = library;
    }
    return found;
}

size_t __halite_library_closure(struct library *root, struct library **list) {
    size_t count = 1;
    list[0] = root;
    for (size_t next = 0; next < count; next++)
        EACH_STRING(name, list[next]->needed) {
            struct library *needed = __halite_library_named(name);
            for (size_t i = 0; i < count; i++)
                if (list[i] == needed) needed = NULL;
            if (needed) list[count++] = needed;
        }
    return count;
}

static int argument_count;
static char **arguments;
/* A started plugin's `is_started` is one more than its place among those. It is 1 for other libraries. */
static size_t last_started = 1;

static void note_arguments(int count, char **values) {
    argument_count = count, arguments = values;
}

void __halite_start_library(struct library *library) {
    extern char **environ;
    if (library->is_started) return;
    library->is_started = 1;
    EACH_STRING(name, library->needed) {
        struct library *needed = __halite_library_named(name);
        if (needed && needed->contents) __halite_start_library(needed);
    }
    library->is_started = ++last_started;
    const struct functions *constructors = &library->contents->constructors;
    for (size_t i = 0; i < constructors->count; i++) constructors->list[i](argument_count, arguments, environ);
}

static void end_plugins(void) {
    for (; last_started > 1; last_started--)
        EACH_LIBRARY(library) if (library->is_started == last_started) {
            const struct functions *destructors = &library->contents->destructors;
            for (size_t i = destructors->count; i > 0; i--) destructors->list[i - 1](0, NULL, NULL);
        }
}

/* The linker runs the second after the program's destructors, and before those of its libraries. */
__attribute__((used, section(".init_array.00000"))) static void (*const start)(int, char **) = note_arguments;
__attribute__((used, section(".fini_array.plugins"))) static void (*const end)(void) = end_plugins;

const struct symbol *__halite_look_up(const struct table *table, const char *name, const char *version) {
    const struct symbol *symbols = table->symbols;
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(table->strings + symbols[middle].name, name) < 0) low = middle + 1;
        else high = middle;
    }
    for (; low < table->count && !strcmp(table->strings + symbols[low].name, name); low++) {
        const char *own = table->strings + symbols[low].version;
        if (version && *own ? !strcmp(own, version) : symbols[low].flags & IS_DEFAULT) return &symbols[low];
    }
    return NULL;
}

/* glibc would go on quietly without what it cannot load. Its directories are not those of the link, if that had a sysroot. */
void *__halite_glibc_open(const char *name, int flags) {
    (void)flags;
    EACH_LIBRARY(library) EACH_STRING(own, library->names) {
        if (!library->contents || strcmp(file_name(own), file_name(name))) continue;
        __halite_lock_libraries();
        __halite_start_library(library);
        __halite_unlock_libraries();
        return library;
    }
    __halite_report_missing(name);
    return NULL;
}

void *__halite_glibc_versioned_symbol(struct library *library, const char *name, const char *version) {
    const struct symbol *symbol = __halite_look_up(&library->contents->exports, name, version);
    return symbol ? symbol->address : NULL;
}

void *__halite_glibc_symbol(struct library *library, const char *name) {
    return __halite_glibc_versioned_symbol(library, name, NULL);
}

int __halite_glibc_close(struct library *library) {
    (void)library;
    return 0;
}
