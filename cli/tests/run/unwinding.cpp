// Unwinding from a signal's handler: cancellation runs destructors, and a fault can be thrown.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int destroyed, ends[2];
static sem_t has_begun;

struct Counted {
    ~Counted() { destroyed++; }
};

static void *wait_in(void *how) {
    Counted counted;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    sem_post(&has_begun);
    switch ((long)how) {
    case 0: return (void *)(long)sleep(1000);
    case 1: return (void *)read(ends[0], &how, 1);
    default: return (void *)(long)(pthread_mutex_lock(&mutex) || pthread_cond_wait(&never, &mutex));
    }
}

__attribute__((noinline)) static int load(volatile int *pointer) {
    Counted counted;
    return *pointer;
}

int main() {
    alarm(300);
    if (pipe(ends) || sem_init(&has_begun, 0, 0)) return 1;
    signal(SIGSEGV, [](int signal) { throw signal; });
    try {
        load(nullptr);
    } catch (int signal) {
        printf("caught %d, destroyed %d\n", signal, destroyed);
    }
    for (long how = 0; how < 3; how++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, nullptr, wait_in, (void *)how);
        sem_wait(&has_begun), usleep(10000);
        pthread_cancel(thread), pthread_join(thread, &result);
        printf("cancelled %d, destroyed %d\n", result == PTHREAD_CANCELED, destroyed);
    }
}
