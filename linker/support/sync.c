/* POSIX mutexes and condition variables. The first word of each holds the service runtime's descriptor plus one.

   It is zero, as the static initialisers leave it, until the first use. */

#include "support.h"

/* The descriptor, or a negative errno. */
static int descriptor(int *object, int32_t (*create)(void)) {
    int known = __atomic_load_n(object, __ATOMIC_ACQUIRE);
    if (!known) {
        int made = create();
        if (made < 0 || !(known = __sync_val_compare_and_swap(object, 0, made + 1)))
            return made;
        __nacl_close(made);
    }
    return known - 1;
}

static int mutex_descriptor(int *mutex) {
    return descriptor(mutex, __nacl_mutex_create);
}

static int condition_descriptor(int *condition) {
    return descriptor(condition, __nacl_cond_create);
}

/* The functions that set attributes do not exist, so the second argument can only ask for the defaults. */
PUBLIC int pthread_mutex_init(int *object) {
    return *object = 0;
}
ALIAS(pthread_cond_init, pthread_mutex_init);

PUBLIC int pthread_mutex_destroy(int *object) {
    int known = __atomic_exchange_n(object, 0, __ATOMIC_ACQ_REL);
    return known ? -__nacl_close(known - 1) : 0;
}
ALIAS(pthread_cond_destroy, pthread_mutex_destroy);

PUBLIC int pthread_mutex_lock(int *mutex) {
    return -__nacl_mutex_lock(mutex_descriptor(mutex));
}

PUBLIC int pthread_mutex_trylock(int *mutex) {
    return -__nacl_mutex_trylock(mutex_descriptor(mutex));
}

PUBLIC int pthread_mutex_unlock(int *mutex) {
    return -__nacl_mutex_unlock(mutex_descriptor(mutex));
}

PUBLIC int pthread_cond_signal(int *condition) {
    return -__nacl_cond_signal(condition_descriptor(condition));
}

PUBLIC int pthread_cond_broadcast(int *condition) {
    return -__nacl_cond_broadcast(condition_descriptor(condition));
}

PUBLIC int pthread_cond_wait(int *condition, int *mutex) {
    return -__nacl_cond_wait(condition_descriptor(condition), mutex_descriptor(mutex));
}

PUBLIC int pthread_cond_timedwait(int *condition, int *mutex, const struct timespec *deadline) {
    struct nacl_time time = {deadline->seconds, deadline->nanoseconds};
    return -__nacl_cond_timed_wait_abs(condition_descriptor(condition), mutex_descriptor(mutex), &time);
}

PUBLIC int pthread_once(int *state, void (*function)(void)) {
    enum { FRESH, RUNNING, DONE };
    if (__atomic_compare_exchange_n(state, &(int){FRESH}, RUNNING, false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
        function();
        __atomic_store_n(state, DONE, __ATOMIC_RELEASE);
    }
    while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != DONE)
        __nacl_sched_yield();
    return 0;
}
