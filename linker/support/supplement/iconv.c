/* Gives glibc's iconv the list of the converters that were linked. The linker sends glibc's own calls of fopen here. */

#include "libraries.h"
#include <stdio.h>

extern char _binary_halite_converters_start[], _binary_halite_converters_end[];

FILE *__halite_original_fopen(const char *, const char *);

FILE *__halite_gconv_fopen(const char *path, const char *mode) {
    if (strcmp(file_name(path), "gconv-modules")) return __halite_original_fopen(path, mode);
    return fmemopen(_binary_halite_converters_start, _binary_halite_converters_end - _binary_halite_converters_start, "r");
}
