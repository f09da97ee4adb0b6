/* POSIX mutexes and condition variables. The first word of each holds the service runtime's descriptor plus one.

   It is zero, as the static initialisers leave it, until the first use. The service runtime's mutexes are plain ones,
   so the other kinds keep their owner here. */

#include "support.h"

/* The kinds of mutex. An adaptive one behaves like a plain one. */
enum { PLAIN, RECURSIVE, ERROR_CHECKING, ADAPTIVE };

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

static int mutex_descriptor(struct mutex *mutex) {
    return descriptor(&mutex->descriptor, __nacl_mutex_create);
}

static int condition_descriptor(int *condition) {
    return descriptor(condition, __nacl_cond_create);
}

static int close_descriptor(int *object) {
    int known = __atomic_exchange_n(object, 0, __ATOMIC_ACQ_REL);
    return known ? -__nacl_close(known - 1) : 0;
}

/* The only attribute that can be set is the kind. */
PUBLIC int pthread_mutexattr_init(int *kind) {
    *kind = PLAIN;
    return 0;
}
ALIAS(pthread_mutexattr_destroy, pthread_mutexattr_init);

PUBLIC int pthread_mutexattr_settype(int *kind, int new_kind) {
    return new_kind < PLAIN || new_kind > ADAPTIVE ? EINVAL : (*kind = new_kind, 0);
}

PUBLIC int pthread_mutexattr_gettype(const int *kind, int *result) {
    *result = *kind;
    return 0;
}

PUBLIC int pthread_mutex_init(struct mutex *mutex, const int *kind) {
    *mutex = (struct mutex){.kind = kind ? *kind : PLAIN};
    return 0;
}

PUBLIC int pthread_mutex_destroy(struct mutex *mutex) {
    bool is_locked = mutex->descriptor && __nacl_mutex_trylock(mutex->descriptor - 1) == -EBUSY;
    return is_locked ? EBUSY : close_descriptor(&mutex->descriptor);
}

static bool keeps_owner(const struct mutex *mutex) {
    return mutex->kind == RECURSIVE || mutex->kind == ERROR_CHECKING;
}

static uint32_t this_thread(void) {
    return (uintptr_t)__halite_this_thread();
}

static bool is_own(const struct mutex *mutex) {
    return keeps_owner(mutex) && __atomic_load_n(&mutex->owner, __ATOMIC_RELAXED) == this_thread();
}

/* Notes that this thread has locked the mutex `count` times. */
static void set_count(struct mutex *mutex, unsigned count) {
    if (keeps_owner(mutex)) {
        mutex->count = count;
        __atomic_store_n(&mutex->owner, count ? this_thread() : 0, __ATOMIC_RELAXED);
    }
}

/* Locks with this `service`. An error-checking mutex that the thread holds already gives `own_error`. */
static int acquire(struct mutex *mutex, int32_t (*service)(int), int own_error) {
    if (is_own(mutex))
        return mutex->kind == ERROR_CHECKING ? own_error : mutex->count == UINT32_MAX ? EAGAIN : (mutex->count++, 0);
    int error = -service(mutex_descriptor(mutex));
    if (!error)
        set_count(mutex, 1);
    return error;
}

PUBLIC int pthread_mutex_lock(struct mutex *mutex) {
    return acquire(mutex, __nacl_mutex_lock, EDEADLK);
}

PUBLIC int pthread_mutex_trylock(struct mutex *mutex) {
    return acquire(mutex, __nacl_mutex_trylock, EBUSY);
}

PUBLIC int pthread_mutex_unlock(struct mutex *mutex) {
    if (keeps_owner(mutex) && !is_own(mutex))
        return EPERM;
    if (mutex->count > 1)
        return mutex->count--, 0;
    set_count(mutex, 0);
    return -__nacl_mutex_unlock(mutex_descriptor(mutex));
}

/* The functions that set its attributes do not exist, so the second argument can only ask for the defaults. */
PUBLIC int pthread_cond_init(int *condition) {
    return *condition = 0;
}

PUBLIC int pthread_cond_destroy(int *condition) {
    return close_descriptor(condition);
}

PUBLIC int pthread_cond_signal(int *condition) {
    return -__nacl_cond_signal(condition_descriptor(condition));
}

PUBLIC int pthread_cond_broadcast(int *condition) {
    return -__nacl_cond_broadcast(condition_descriptor(condition));
}

/* Waits until any `deadline`. */
static int await(int *condition, struct mutex *mutex, const struct nacl_time *deadline) {
    if (keeps_owner(mutex) && !is_own(mutex))
        return EPERM;
    int signals = condition_descriptor(condition), lock = mutex_descriptor(mutex);
    unsigned count = mutex->count;
    set_count(mutex, 0);
    int error = -(deadline ? __nacl_cond_timed_wait_abs(signals, lock, deadline) : __nacl_cond_wait(signals, lock));
    set_count(mutex, count);
    return error;
}

PUBLIC int pthread_cond_wait(int *condition, struct mutex *mutex) {
    return await(condition, mutex, NULL);
}

PUBLIC int pthread_cond_timedwait(int *condition, struct mutex *mutex, const struct timespec *deadline) {
    struct nacl_time time = service_time(deadline);
    return await(condition, mutex, &time);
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
