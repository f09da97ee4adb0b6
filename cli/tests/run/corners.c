// Corners of limits, timers and files. It passes natively, and must pass in a sandbox.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/uio.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { MEBIBYTE = 1 << 20, READ_WRITE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

static sigjmp_buf escape;
static volatile int count;

static void note(int signal) { count++; }
static void jump_out(int signal) { siglongjmp(escape, 1); }

// Sets a soft limit, and returns the old one.
static long set_limit(int resource, long value) {
    struct rlimit old;
    CHECK(!getrlimit(resource, &old) && !setrlimit(resource, &(struct rlimit){value, old.rlim_max}));
    return old.rlim_cur;
}

__attribute__((noinline)) static int use_stack(int kibibytes) {
    volatile char frame[1024] = {1};
    return kibibytes ? use_stack(kibibytes - 1) + frame[0] : 0;
}

static void limits(void) {
    char *reserved = mmap(NULL, 64 * MEBIBYTE, PROT_NONE, PRIVATE, -1, 0);
    long old = set_limit(RLIMIT_DATA, 16 * MEBIBYTE);
    char *small = mmap(NULL, MEBIBYTE, READ_WRITE, PRIVATE, -1, 0);
    CHECK(small != MAP_FAILED && mremap(small, MEBIBYTE, 32 * MEBIBYTE, MREMAP_MAYMOVE) == MAP_FAILED);
    CHECK(mmap(NULL, 32 * MEBIBYTE, READ_WRITE, PRIVATE, -1, 0) == MAP_FAILED && sbrk(32 * MEBIBYTE) == (void *)-1);
    CHECK(mprotect(reserved, 64 * MEBIBYTE, READ_WRITE) && errno == ENOMEM);
    set_limit(RLIMIT_DATA, old);
    CHECK(!mprotect(reserved, 64 * MEBIBYTE, READ_WRITE));

    static char alternate[1 << 16];
    CHECK(!sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL));
    CHECK(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = jump_out, .sa_flags = SA_ONSTACK}, NULL));
    old = set_limit(RLIMIT_STACK, MEBIBYTE);
    CHECK(use_stack(500) == 500);
    if (!sigsetjmp(escape, 1)) CHECK(use_stack(2000) && !"it returned");
    set_limit(RLIMIT_STACK, old);
    signal(SIGSEGV, SIG_DFL);
    CHECK(use_stack(2000) == 2000);
}

static timer_t start_timer(int signal, long nanoseconds) {
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = signal}, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, nanoseconds}, {0, nanoseconds}}, NULL));
    return timer;
}

static void *sleep_unblocked(void *set) {
    pthread_sigmask(SIG_UNBLOCK, set, NULL), usleep(20000);
    return NULL;
}

static void timers(void) {
    // A timer that is always due has a signal that one thread blocks and another ignores.
    sigset_t set;
    pthread_t thread;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigaddset(&set, SIGRTMIN), sigaddset(&set, SIGRTMIN + 1);
    CHECK(!sigprocmask(SIG_BLOCK, &set, NULL) && signal(SIGUSR1, SIG_IGN) != SIG_ERR);
    timer_t timer = start_timer(SIGUSR1, 1);
    CHECK(!pthread_create(&thread, NULL, sleep_unblocked, &set) && !pthread_join(thread, NULL) && !timer_delete(timer));

    // A timer's signal comes even when no other can be queued.
    for (int sent = 0; sent < 1100; sent++) sigqueue(getpid(), SIGRTMIN, (union sigval){0});
    timer = start_timer(SIGRTMIN + 1, 1000);
    sigemptyset(&set), sigaddset(&set, SIGRTMIN + 1);
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){10}) == SIGRTMIN + 1 && !timer_delete(timer));
}

static void *await_word(void *word) { return (void *)syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 0, NULL); }

// Nothing disturbs a thread that waits, so it stays on the word that it has been moved to.
static void idling(void) {
    static int word, other;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, await_word, &word));
    while (syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 1, &other, 0) != 1) usleep(1000);
    usleep(50000);
    CHECK(syscall(SYS_futex, &other, FUTEX_WAKE_PRIVATE, 1) == 1 && !pthread_join(thread, NULL));
}

static int reopen(int file, int flags) {
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", file);
    return open(path, flags);
}

static timer_t hasty_timer;

// On a slow machine the next signal is always due, and nothing else would ever run.
static void note_and_slow_down(int signal) {
    if (++count == 100) timer_settime(hasty_timer, 0, &(struct itimerspec){{0, 50000000}, {0, 50000000}}, NULL);
}

static void files(const char *directory) {
    // Opening a descriptor's name gives a file with its own position and flags.
    char text[8] = "", name[32];
    snprintf(name, sizeof name, "%s/XXXXXX", directory);
    int file = mkstemp(name);
    CHECK(!unlink(name) && write(file, "abc", 3) == 3 && write(reopen(file, O_WRONLY), "x", 1) == 1);
    CHECK(write(reopen(file, O_WRONLY | O_APPEND), "y", 1) == 1 && lseek(file, 0, SEEK_CUR) == 3);
    CHECK(read(reopen(file, O_RDWR), text, 7) == 4 && !strcmp(text, "xbcy"));
    CHECK(reopen(file, O_WRONLY | O_TRUNC) >= 0 && lseek(file, 0, SEEK_END) == 0);

    // A write that faults leaves nothing behind that it did not count.
    char *pages = mmap(NULL, 8192, READ_WRITE, PRIVATE, -1, 0);
    memset(pages, 1, 4096), mprotect(pages + 4096, 4096, PROT_NONE);
    int was_written = write(file, pages, 8192) > 0;
    CHECK(!ftruncate(file, 8192) && pread(file, text, 1, 0) == 1 && text[0] == was_written);

    // No signal cuts a transfer to a regular file short.
    static char block[1 << 16];
    struct iovec parts[512];
    for (int index = 0; index < 512; index++) parts[index] = (struct iovec){block, sizeof block};
    signal(SIGALRM, note_and_slow_down);
    count = 0, hasty_timer = start_timer(SIGALRM, 200000);
    do CHECK(pwritev(file, parts, 512, 0) == 512 * sizeof block);
    while (count < 3);
    CHECK(!timer_delete(hasty_timer) && !close(file) && signal(SIGALRM, note) != SIG_ERR);
}

// A loop that is nearly always inside a string instruction or `cpuid` takes signals.
static void long_instructions(void) {
    enum { SIZE = 32 * MEBIBYTE };
    char *block = mmap(NULL, SIZE, READ_WRITE, PRIVATE, -1, 0);
    timer_t timer = start_timer(SIGALRM, 2000000);
    int rounds = 0;
    for (count = 0; count < 3; rounds++) {
        char *end = block;
        long size = SIZE;
        __asm__ volatile("rep stosb" : "+D"(end), "+c"(size) : "a"(rounds) : "memory");
        CHECK(end == block + SIZE && end[-1] == (char)rounds && rounds < 10000);
    }
    for (count = 0, rounds = 0; count < 3; rounds++) {
        int leaf = 1;
        __asm__ volatile("cpuid" : "+a"(leaf) : : "ebx", "ecx", "edx");
        CHECK(leaf != 1 && rounds < 200000000);
    }
    CHECK(!timer_delete(timer));
}

static void *compute_for_a_while(void *unused) {
    struct timespec own;
    do CHECK(!clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own));
    while (own.tv_sec == 0 && own.tv_nsec < 30000000);
    return NULL;
}

// The program's processor time runs from its start, and keeps that of the threads which have ended.
static void processor_time(void) {
    pthread_t thread;
    clock_t start = clock();
    CHECK(start > 0 && !pthread_create(&thread, NULL, compute_for_a_while, NULL) && !pthread_join(thread, NULL));
    CHECK(clock() - start >= 30000);
    struct rusage usage;
    struct tms ticks;
    CHECK(!getrusage(RUSAGE_SELF, &usage) && timerisset(&usage.ru_utime) + timerisset(&usage.ru_stime) > 0);
    CHECK(times(&ticks) != -1 && ticks.tms_utime + ticks.tms_stime >= 2 && getrusage(7, &usage) == -1);
}

int main(void) {
    limits(), files("."), files("/tmp"), long_instructions(), idling(), timers(), processor_time();
    CHECK(open("/dev/null/name", O_RDONLY) == -1 && errno == ENOTDIR);
    CHECK(!utimensat(AT_FDCWD, "missing", (struct timespec[]){{0, UTIME_OMIT}, {0, UTIME_OMIT}}, 0));
    puts("passed");
}
