/* dlopen, dlclose and dlerror. Nothing is loaded: a library is in the module, or it cannot be opened. */

#include "libraries.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static __thread char message[512];
static __thread int has_failed;

void *__halite_library_error(const char *subject, const char *problem, const char *detail) {
    snprintf(message, sizeof message, "%.200s: %s%.150s", subject, problem, detail);
    has_failed = 1;
    return NULL;
}

char *dlerror(void) {
    char *result = has_failed ? message : NULL;
    has_failed = 0;
    return result;
}

/* Whether `name` is `own`, or the link without a version that developers have to it. */
static int is_named(const char *own, const char *name) {
    size_t length = strlen(name);
    return !strncmp(own, name, length) && (!own[length] || (own[length] == '.' && strstr(name, ".so")));
}

/* Whether an archive stands for the library of this name. libc/mod.rs has the same list. */
static int is_system(const char *name) {
    EACH_STRING(own, "libc.so.6\0libm.so.6\0libpthread.so.0\0libdl.so.2\0librt.so.1\0libutil.so.1\0libgcc_s.so.1\0libstdc++.so.6\0")
        if (is_named(own, file_name(name))) return 1;
    return 0;
}

/* `real` is the file's real path, if the guest can see it. If not, the name of the file must do. */
static struct library *find(const char *name, const char *real) {
    struct library *found = __halite_library_named(name);
    if (found || real) return found ? found : __halite_library_named(real);
    size_t count = 0;
    EACH_LIBRARY(library) EACH_STRING(own, library->names) {
        if (found != library && is_named(file_name(own), file_name(name))) found = library, count++;
    }
    return count == 1 ? found : NULL;
}

static int is_left_out(const char *name) {
    EACH_LIBRARY(library) EACH_STRING(own, library->left_out) if (!strcmp(own, name)) return 1;
    return 0;
}

/* The definition that the dynamic linker would choose now for a required symbol, if `root` were opened with these flags. */
static const struct symbol *definition(const struct table *required, const struct symbol *symbol, struct library *root, int flags) {
    const char *name = required->strings + symbol->name, *version = required->strings + symbol->version;
    const struct symbol *global = __halite_find_symbol(PROGRAM, name, *version ? version : NULL, NULL);
    const struct symbol *own = __halite_find_symbol(root, name, *version ? version : NULL, NULL);
    return global && !(own && flags & RTLD_DEEPBIND) ? global : own;
}

/* Whether the required symbols of a library that have all the `kinds` would mean what they did in the link. */
static int binds_as_linked(const struct library *library, uint32_t kinds, struct library *root, int flags) {
    const struct table *required = &library->contents->required;
    for (const struct symbol *symbol = required->symbols; symbol < required->symbols + required->count; symbol++) {
        const struct symbol *found = (symbol->flags & kinds) == kinds ? definition(required, symbol, root, flags) : NULL;
        if (!found || found->address == symbol->address) continue;
        __halite_library_error(root->names, "the link could not know which plugin is meant to define this; leave out "
                               "those that are not opened, or link that one as a library: ", required->strings + symbol->name);
        // Its caller may do without it, and say nothing, where a native program would have it.
        dprintf(2, "halite: cannot load %s\n", message);
        return 0;
    }
    return 1;
}

/* Whether all that a library needs is defined, and by the right plugin. */
static int is_complete(const struct library *library, struct library *root, int flags) {
    if (!library->contents || library->is_started) return 1;
    const struct table *required = &library->contents->required;
    for (const struct symbol *symbol = required->symbols; symbol < required->symbols + required->count; symbol++) {
        if (symbol->flags & IS_WEAK || (symbol->flags & IS_LAZY && !(flags & RTLD_NOW))) continue;
        if (!symbol->address || (symbol->flags & IS_BORROWED && !definition(required, symbol, root, flags)))
            return !!__halite_library_error(library->names, "undefined symbol: ", required->strings + symbol->name);
    }
    return binds_as_linked(library, IS_CONTESTED, root, flags);
}

/* A plugin that was opened lazily may still wait for a definition, which `root` would then supply. */
static int may_become_global(struct library *root) {
    EACH_LIBRARY(library) {
        if (library->is_started && library->contents && !binds_as_linked(library, IS_BORROWED | IS_CONTESTED, root, 0)) return 0;
    }
    return 1;
}

/* Whether a library would bind as it did in the link if its own definitions came first, as RTLD_DEEPBIND asks. */
static int may_bind_deeply(const struct library *library) {
    if (!library->contents || library->is_started || library->is_global) return 1;
    const struct table *exports = &library->contents->exports;
    for (const struct symbol *symbol = exports->symbols; symbol < exports->symbols + exports->count; symbol++) {
        const char *name = exports->strings + symbol->name;
        if (__halite_find_symbol(PROGRAM, name, NULL, NULL))
            return !!__halite_library_error(library->names, "RTLD_DEEPBIND cannot undo the link's choice of the program's ", name);
    }
    return 1;
}

static struct library *start(struct library *library, int flags) {
    static size_t last_global = 1;
    struct library *list[LIBRARY_COUNT];
    size_t count = __halite_library_closure(library, list);
    if (flags & RTLD_NOLOAD && !library->is_started) return NULL;
    for (size_t i = 0; i < count; i++)
        if (!is_complete(list[i], library, flags) || (flags & RTLD_DEEPBIND && !may_bind_deeply(list[i]))) return NULL;
    if (flags & RTLD_GLOBAL && !may_become_global(library)) return NULL;
    for (size_t i = 0; i < count && flags & RTLD_GLOBAL; i++)
        if (!list[i]->is_global) list[i]->is_global = ++last_global;
    __halite_start_library(library);
    return library;
}

void *dlopen(const char *name, int flags) {
    keep_contents();
    if (!name || !*name) return PROGRAM;
    char buffer[PATH_MAX], *real = strchr(name, '/') ? realpath(name, buffer) : NULL;
    struct library *library = find(name, real);
    if (library && library->contents) {
        __halite_lock_libraries();
        library = start(library, flags);
        __halite_unlock_libraries();
        return library;
    }
    if (is_system(name)) return SYSTEM;
    if (flags & RTLD_NOLOAD) return NULL;
    // Its caller may do without it, and say nothing, where a native program would have it.
    int may_exist = real || is_left_out(name) || !strncmp(name, "/usr/", 5) || !strncmp(name, "/lib", 4);
    if (may_exist) __halite_report_missing(name);
    return __halite_library_error(name, "cannot open shared object file: it is not in this module; add it with --plugin", "");
}

/* A library is never unloaded, as in musl. */
int dlclose(void *handle) {
    (void)handle;
    return 0;
}

void *dlmopen(Lmid_t space, const char *name, int flags) {
    return space == LM_ID_BASE ? dlopen(name, flags) : __halite_library_error(name, "a module has only one namespace", "");
}

int dlinfo(void *handle, int request, void *result) {
    if (request != RTLD_DI_ORIGIN || handle == PROGRAM || handle == SYSTEM)
        return __halite_library_error("dlinfo", "a module knows only the origins of its libraries", ""), -1;
    const char *path = ((struct library *)handle)->names;
    snprintf(result, PATH_MAX, "%.*s", (int)(file_name(path) - path - 1), path);
    return 0;
}
