/* Lets glibc's iconv find its converters in the module. The linker sends glibc's own calls here; libc/glibc.rs lists
   them. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The lines of the system's lists of converters, for those that were linked. */
extern char _binary_halite_converters_start[], _binary_halite_converters_end[];

FILE *__halite_original_fopen(const char *, const char *);
void *__halite_open_library(const char *, int);
void *__halite_find_symbol(void *, const char *, const char *);

FILE *__halite_gconv_fopen(const char *path, const char *mode) {
    if (strcmp(basename(path), "gconv-modules")) return __halite_original_fopen(path, mode);
    return fmemopen(_binary_halite_converters_start, _binary_halite_converters_end - _binary_halite_converters_start, "r");
}

void *__halite_gconv_dlopen(const char *path, int flags) {
    return __halite_open_library(path, flags & RTLD_GLOBAL);
}

void *__halite_gconv_dlsym(void *handle, const char *name) {
    return __halite_find_symbol(handle, name, NULL);
}

int __halite_gconv_dlclose(void *handle) {
    (void)handle;
    return 0;
}
