/* What a small C library is tempted to accept and not do. Each line is compared with glibc's. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define show(value) printf("%s: %ld\n", #value, (long)(value))

static void *try_lock(void *mutex) {
    int error = pthread_mutex_trylock(mutex);
    return (void *)(long)(error ?: pthread_mutex_unlock(mutex));
}

static void *unlock(void *mutex) {
    return (void *)(long)pthread_mutex_unlock(mutex);
}

static long elsewhere(void *(*function)(void *), void *argument) {
    pthread_t thread;
    void *result;
    return pthread_create(&thread, NULL, function, argument) || pthread_join(thread, &result) ? -1 : (long)result;
}

static void use(pthread_mutex_t *mutex) {
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    show(pthread_mutex_lock(mutex));
    show(pthread_cond_timedwait(&never, mutex, &(struct timespec){1}));
    show(pthread_mutex_lock(mutex));
    show(pthread_mutex_trylock(mutex));
    show(elsewhere(unlock, mutex));
    show(pthread_mutex_destroy(mutex));
    for (int round = 0; round < 4; round++) {
        show(elsewhere(try_lock, mutex));
        show(pthread_mutex_unlock(mutex));
    }
    show(pthread_cond_wait(&never, mutex));
    show(pthread_mutex_destroy(mutex));
}

static void threads(void) {
    pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    use(&recursive), use(&checked);
    pthread_mutexattr_t kind;
    show(pthread_mutexattr_init(&kind) || pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE));
    show(pthread_mutexattr_settype(&kind, 9));
    show(pthread_mutex_init(&checked, &kind));
    use(&checked);
    show(pthread_mutex_init(&recursive, NULL) || pthread_mutex_lock(&recursive));
    show(pthread_mutex_trylock(&recursive));

    pthread_attr_t attributes;
    pthread_key_t key;
    show(pthread_attr_init(&attributes) ?: pthread_attr_setstacksize(&attributes, 1));
    show(pthread_attr_setdetachstate(&attributes, 7));
    show(pthread_join(pthread_self(), NULL));
    show(pthread_key_create(&key, NULL) || pthread_setspecific(key, &key) || pthread_key_delete(key));
    show(pthread_getspecific(key));
    show(pthread_setspecific(key, &key));
    show(pthread_key_delete(5000));
}

static void streams(void) {
    char line[16] = "";
    FILE *file = fopen("text", "w");
    show(fputs("abc", file) < 0 || fgetc(file) != EOF || !ferror(file) || fclose(file));
    file = fdopen(open("text", O_WRONLY), "a");
    show(ftell(file));
    show(fseek(file, 0, SEEK_SET) || fputs("def", file) < 0 || fclose(file));
    file = fopen("text", "r");
    show(fwrite("x", 1, 1, file));
    show(fgetc(file));
    show(ungetc('z', file));
    show(ftell(file));
    show(fgetc(file));
    rewind(file), ungetc('y', file), rewind(file);
    puts(fgets(line, sizeof line, file));
    show(setvbuf(file, NULL, 9, 0) != 0);
    show(fdopen(77, "r"));
    puts(strerror(EISDIR));
    show(fclose(file));
}

static void rounding(void) {
    unsigned short x87 = 0xb7f;
    unsigned sse = 0x5f80;
    volatile double value = 2.25;
    __asm__ volatile("fldcw %0; ldmxcsr %1" : : "m"(x87), "m"(sse));
    show(rint(value));
}

int main(void) {
    threads(), streams(), rounding();
    struct timezone zone = {9, 9};
    show(gettimeofday(&(struct timeval){0}, &zone) || zone.tz_dsttime);
    show(nanosleep(&(struct timespec){0, (long)(1ull << (8 * sizeof(long) - 2))}, NULL));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *pages = mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, flags, -1, 0);
    show(mmap(pages, 4096, PROT_READ, flags | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
    /* Whether or not this succeeds, it must leave the rest alone. */
    munmap(pages + 4096, 4096);
    show(pages[1 << 16]);
    show(open("link", O_RDONLY | O_NOFOLLOW));
}
