/* The environment, errno, and the ways to end. */

#include "support.h"

extern void (*__fini_array_start[])(void), (*__fini_array_end[])(void);
/* It is linked only if the guest uses a stream. */
#pragma weak fflush

PUBLIC char **environ;
bool __halite_has_threads;

struct thread *__halite_this_thread(void) {
    static struct thread first;
    return __halite_has_threads ? pointer(__nacl_tls_get()) : &first;
}

PUBLIC int *__errno_location(void) {
    return &errno;
}

PUBLIC char *getenv(const char *name) {
    size_t length = strlen(name);
    for (char **variable = environ; variable && *variable; variable++)
        if (!strncmp(*variable, name, length) && (*variable)[length] == '=')
            return *variable + length + 1;
    return NULL;
}

static struct handler {
    struct handler *next;
    void (*function)(void *);
    void *argument;
} *handlers;
static bool handlers_lock;

PUBLIC int __cxa_atexit(void (*function)(void *), void *argument) {
    struct handler *handler = malloc(sizeof *handler);
    if (!handler)
        return -1;
    lock(&handlers_lock);
    *handler = (struct handler){handlers, function, argument};
    handlers = handler;
    unlock(&handlers_lock);
    return 0;
}

PUBLIC int atexit(void (*function)(void)) {
    return __cxa_atexit((void (*)(void *))function, NULL);
}

PUBLIC _Noreturn void _exit(int status) {
    __nacl_exit(status);
    __builtin_trap();
}
ALIAS(_Exit, _exit);

PUBLIC _Noreturn void exit(int status) {
    while (handlers) {
        struct handler *handler = handlers;
        handlers = handler->next;
        handler->function(handler->argument);
    }
    for (void (**next)(void) = __fini_array_end; next > __fini_array_start;)
        (*--next)();
    if (fflush)
        fflush(NULL);
    _exit(status);
}

/* A trap gives the host a backtrace. */
PUBLIC _Noreturn void abort(void) {
    __builtin_trap();
}
