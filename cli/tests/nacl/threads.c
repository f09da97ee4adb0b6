/* Workers take turns in order, under a mutex and a condition variable, while they all use the heap. */

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WORKERS = 4, ROUNDS = 50 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static long turn, destroyed;

static void destroy(void *value) {
    __atomic_fetch_add(&destroyed, (long)value, __ATOMIC_RELAXED);
}

static void make_key(void) {
    pthread_key_create(&key, destroy);
}

static void *work(void *argument) {
    long number = (long)argument, sum = 0;
    pthread_once(&once, make_key);
    pthread_setspecific(key, (void *)(number + 1));
    for (int round = 0; round < ROUNDS; round++) {
        for (int size = 1; size < 5000; size += 50)
            free(realloc(malloc(size), 2 * size));
        errno = number;
        pthread_mutex_lock(&mutex);
        while (turn % WORKERS != number)
            pthread_cond_wait(&changed, &mutex);
        sum += turn++ + errno + (long)pthread_getspecific(key);
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return (void *)sum;
}

int main(void) {
    pthread_t workers[WORKERS];
    for (long number = 0; number < WORKERS; number++)
        if (pthread_create(&workers[number], NULL, work, (void *)number))
            return 1;
    for (int number = 0; number < WORKERS; number++) {
        void *sum;
        pthread_join(workers[number], &sum);
        printf("%ld ", (long)sum);
    }

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    pthread_mutex_lock(&mutex);
    int is_busy = pthread_mutex_trylock(&mutex) == EBUSY;
    printf("%ld %d %d\n", destroyed, is_busy, pthread_cond_timedwait(&changed, &mutex, &deadline) == ETIMEDOUT);
}
