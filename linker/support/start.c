/* The entry point. In a library module the linker sends the call of `main` to the runtime. */

#include "support.h"

typedef void constructor(int count, char **arguments, char **environment);
extern constructor *__preinit_array_start[], *__preinit_array_end[], *__init_array_start[], *__init_array_end[];
int main(int count, char **arguments, char **environment);

/* What the loader passes. Its pointers have 32 bits on both targets. */
struct start_info {
    uint32_t unused, variable_count, argument_count;
    /* The arguments, a zero, the environment, a zero. */
    uint32_t strings[];
};

PUBLIC _Noreturn void _start(const struct start_info *info) {
    uint32_t count = info->argument_count, total = count + info->variable_count + 2;
    char *arguments[total];
    for (uint32_t index = 0; index < total; index++)
        arguments[index] = pointer(info->strings[index]);
    environ = arguments + count + 1;

    for (constructor **next = __preinit_array_start; next < __preinit_array_end; next++)
        (*next)(count, arguments, environ);
    for (constructor **next = __init_array_start; next < __init_array_end; next++)
        (*next)(count, arguments, environ);
    exit(main(count, arguments, environ));
}
