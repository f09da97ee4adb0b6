/* POSIX threads, and their keyed values, which stand in for thread-local variables. */

#include "support.h"

int pthread_mutex_lock(struct mutex *mutex);
int pthread_mutex_unlock(struct mutex *mutex);
int pthread_cond_wait(int *condition, struct mutex *mutex);
int pthread_cond_broadcast(int *condition);

enum { SMALLEST_STACK = 16 << 10, DEFAULT_STACK = 2 << 20 };
enum { KEYS = sizeof((struct thread *)0)->values / sizeof(void *) };
enum { PROT_NONE = 0, PROT_READ_WRITE = 3, MAP_PRIVATE_ANONYMOUS = 0x22 };

/* It lies at the top of its stack's mapping. */
struct started {
    struct thread thread;
    void *(*function)(void *);
    /* The argument, and later the result. */
    void *value;
    void *mapping;
    size_t mapping_size;
    bool has_ended, is_detached;
    /* The service runtime clears this once the stack is no longer used. */
    volatile int32_t is_on_stack;
    struct started *next_abandoned;
};

/* Fits in a `pthread_attr_t`. */
struct attributes {
    size_t stack_size;
    bool is_detached;
};

/* The mutex guards what follows it, and each thread's `has_ended` and `is_detached`. */
static struct mutex mutex;
static int some_thread_ended;
static int running;
/* Threads that have ended and that nobody will join. */
static struct started *abandoned;

static struct thread *first_thread;
static unsigned key_count;
static bool is_key[KEYS];
static void (*destructors[KEYS])(void *);

static void discard(struct started *thread) {
    while (thread->is_on_stack)
        __nacl_sched_yield();
    __nacl_munmap(thread->mapping, thread->mapping_size);
}

static void abandon_if_over(struct started *thread) {
    if (thread->has_ended && thread->is_detached) {
        thread->next_abandoned = abandoned;
        abandoned = thread;
    }
}

static void destroy_values(struct thread *thread) {
    /* A destructor may set values again. POSIX asks for four rounds. */
    for (unsigned turn = 0; turn < 4 * KEYS; turn++) {
        void *value = thread->values[turn % KEYS];
        thread->values[turn % KEYS] = NULL;
        if (value && destructors[turn % KEYS])
            destructors[turn % KEYS](value);
    }
}

PUBLIC _Noreturn void pthread_exit(void *result) {
    struct thread *thread = __halite_this_thread();
    destroy_values(thread);
    pthread_mutex_lock(&mutex);
    if (!__halite_has_threads || thread == first_thread) {
        while (running)
            pthread_cond_wait(&some_thread_ended, &mutex);
        pthread_mutex_unlock(&mutex);
        exit(0);
    }
    struct started *self = (struct started *)thread;
    self->value = result;
    self->has_ended = true;
    running--;
    abandon_if_over(self);
    pthread_cond_broadcast(&some_thread_ended);
    pthread_mutex_unlock(&mutex);
    __nacl_thread_exit(&self->is_on_stack);
    abort();
}

static void run(void) {
    struct started *self = (struct started *)__halite_this_thread();
    pthread_exit(self->function(self->value));
}

PUBLIC int pthread_create(struct started **id, const struct attributes *given, void *(*function)(void *),
                          void *argument) {
    if (!__halite_has_threads) {
        __nacl_tls_init(first_thread = __halite_this_thread());
        __halite_has_threads = true;
    }
    pthread_mutex_lock(&mutex);
    for (struct started *over; (over = abandoned); discard(over))
        abandoned = over->next_abandoned;

    struct attributes attributes = given ? *given : (struct attributes){.stack_size = DEFAULT_STACK};
    /* The lowest unit is a guard. */
    size_t size = attributes.stack_size > INT32_MAX ? 0 : (attributes.stack_size + 3 * MAP_UNIT - 1) & -MAP_UNIT;
    void *mapping = mmap64(NULL, size, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0);
    int error = EAGAIN;
    if (mapping != (void *)-1) {
        struct started *thread = *id = (struct started *)(mapping + size) - 1;
        *thread = (struct started){
            .function = function,
            .value = argument,
            .mapping = mapping,
            .mapping_size = size,
            .is_detached = attributes.is_detached,
            .is_on_stack = true,
        };
        /* The loader may round the stack pointer up a little. */
        if (!__nacl_mprotect(mapping, MAP_UNIT, PROT_NONE))
            error = -__nacl_thread_create(run, (char *)thread - 32, thread, NULL);
        if (error)
            __nacl_munmap(mapping, size);
    }
    running += !error;
    pthread_mutex_unlock(&mutex);
    return error;
}

PUBLIC int pthread_join(struct started *thread, void **result) {
    if (&thread->thread == __halite_this_thread())
        return EDEADLK;
    if (&thread->thread == first_thread || thread->is_detached)
        return EINVAL;
    pthread_mutex_lock(&mutex);
    while (!thread->has_ended)
        pthread_cond_wait(&some_thread_ended, &mutex);
    pthread_mutex_unlock(&mutex);
    if (result)
        *result = thread->value;
    discard(thread);
    return 0;
}

PUBLIC int pthread_detach(struct started *thread) {
    if (!__halite_has_threads || &thread->thread == first_thread)
        return 0;
    pthread_mutex_lock(&mutex);
    bool was_detached = thread->is_detached;
    thread->is_detached = true;
    if (!was_detached)
        abandon_if_over(thread);
    pthread_mutex_unlock(&mutex);
    return was_detached ? EINVAL : 0;
}

PUBLIC struct thread *pthread_self(void) {
    return __halite_this_thread();
}

PUBLIC int pthread_equal(struct thread *one, struct thread *other) {
    return one == other;
}

PUBLIC int pthread_attr_init(struct attributes *attributes) {
    *attributes = (struct attributes){.stack_size = DEFAULT_STACK};
    return 0;
}
ALIAS(pthread_attr_destroy, pthread_attr_init);

PUBLIC int pthread_attr_setstacksize(struct attributes *attributes, size_t size) {
    return size < SMALLEST_STACK ? EINVAL : (attributes->stack_size = size, 0);
}

PUBLIC int pthread_attr_setdetachstate(struct attributes *attributes, int state) {
    return state != false && state != true ? EINVAL : (attributes->is_detached = state, 0);
}

/* A key is never used again, so no thread can see a value from before. */
PUBLIC int pthread_key_create(unsigned *key, void (*destructor)(void *)) {
    if ((*key = __atomic_fetch_add(&key_count, 1, __ATOMIC_RELAXED)) >= KEYS)
        return EAGAIN;
    destructors[*key] = destructor;
    is_key[*key] = true;
    return 0;
}

static bool is_valid(unsigned key) {
    return key < KEYS && is_key[key];
}

PUBLIC int pthread_key_delete(unsigned key) {
    if (!is_valid(key))
        return EINVAL;
    destructors[key] = NULL;
    is_key[key] = false;
    return 0;
}

PUBLIC void *pthread_getspecific(unsigned key) {
    return is_valid(key) ? __halite_this_thread()->values[key] : NULL;
}

PUBLIC int pthread_setspecific(unsigned key, void *value) {
    return is_valid(key) ? (__halite_this_thread()->values[key] = value, 0) : EINVAL;
}
