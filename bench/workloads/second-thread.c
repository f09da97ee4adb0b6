/* Linked into a workload, this starts and joins a thread first. The instance then runs without fast returns. */
#include <pthread.h>
#include <stdlib.h>

static void *nothing(void *argument) { return argument; }

__attribute__((constructor)) static void start_and_join(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)) abort();
}
