// Signals, timers, cancellation and robust mutexes. It passes natively, and must pass in a sandbox.
#define _GNU_SOURCE
#include <errno.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { PAGE = 4096 };

static volatile sig_atomic_t count;
static volatile siginfo_t last;
static sigjmp_buf escape;

static void note(int signal, siginfo_t *info, void *context) { last = *info, count++; }
static void jump_out(int signal, siginfo_t *info, void *context) { last = *info, siglongjmp(escape, 1); }

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    count = 0;
    CHECK(!sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL));
}

static sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, signal);
    return set;
}

static void mask(int how, int signal) {
    sigset_t set = only(signal);
    CHECK(!pthread_sigmask(how, &set, NULL));
}

static void tick_every(long microseconds) {
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL));
}

static pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, function, argument));
    return thread;
}

static void *join(pthread_t thread) {
    void *result;
    CHECK(!pthread_join(thread, &result));
    return result;
}

static void raising(void) {
    handle(SIGUSR1, note, 0);
    CHECK(!raise(SIGUSR1) && count == 1 && last.si_code == SI_TKILL && last.si_pid == getpid());
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(!raise(SIGUSR1) && !raise(SIGUSR1) && count == 1);
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK(count == 2);

    handle(SIGRTMIN, note, 0);
    mask(SIG_BLOCK, SIGRTMIN);
    for (int i = 1; i <= 3; i++) CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){i}));
    mask(SIG_UNBLOCK, SIGRTMIN);
    CHECK(count == 3 && last.si_value.sival_int == 3 && last.si_code == SI_QUEUE);

    struct sigaction after;
    handle(SIGUSR2, note, SA_RESETHAND);
    CHECK(!kill(getpid(), SIGUSR2) && count == 1 && !sigaction(SIGUSR2, NULL, &after) && after.sa_handler == SIG_DFL);

    int ends[2];
    handle(SIGPIPE, note, 0);
    CHECK(!pipe(ends) && !close(ends[0]) && write(ends[1], "x", 1) == -1 && errno == EPIPE && count == 1);
}

// The handler uses the registers that the interrupted loop keeps its values in.
static void compute_in_handler(int signal, siginfo_t *info, void *context) {
    static volatile long double wide = 1;
    static volatile double narrow = 1;
    char text[64];
    CHECK(fegetround() == FE_TONEAREST);
    fesetround(FE_DOWNWARD);
    snprintf(text, sizeof text, "%Lg %g", wide = wide * 3 / 7 + 1, narrow = narrow / 3 + 2);
    // On a slow machine the next signal is always due, and nothing else would ever run.
    if (++count == 400) tick_every(50000);
}

__attribute__((noinline)) static unsigned stir(unsigned value) { return value * 2654435761u + 1; }

static long double compute(void) {
    static unsigned (*volatile indirect)(unsigned) = stir;
    long double wide = 0;
    double narrow = 0;
    unsigned value = 1;
    char from[300] = "a", to[300];
    for (int i = 0; i < 20000; i++) {
        value = indirect(stir(value));
        memmove(to, from, value % sizeof from + 1);
        wide = wide / 3 + value, narrow = narrow / 7 + to[0];
    }
    return wide + narrow;
}

static void computing(void) {
    fesetround(FE_UPWARD);
    long double expected = compute();
    handle(SIGALRM, compute_in_handler, 0);
    tick_every(500);
    while (count < 200) CHECK(compute() == expected);
    // This loop never reaches the start of a bundle.
    for (count = 0; !count;) {}
    tick_every(0);
    CHECK(fegetround() == FE_UPWARD);
    fesetround(FE_TONEAREST);

    handle(SIGPROF, note, 0);
    CHECK(!setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 10000}}, NULL));
    while (!count) {}
}

static volatile int wake_end;

static void write_at_third(int signal, siginfo_t *info, void *context) {
    if (++count == 3) CHECK(write(wake_end, "x", 1) == 1);
}

static void blocking(void) {
    int ends[2];
    char byte;
    struct timespec rest = {0};
    sem_t never;
    CHECK(!pipe(ends) && !sem_init(&never, 0, 0));
    handle(SIGALRM, note, 0);
    tick_every(5000);
    CHECK(read(ends[0], &byte, 1) == -1 && errno == EINTR);
    CHECK(sem_wait(&never) == -1 && errno == EINTR);
    tick_every(0);

    wake_end = ends[1];
    handle(SIGALRM, write_at_third, SA_RESTART);
    tick_every(5000);
    CHECK(read(ends[0], &byte, 1) == 1 && count >= 3);
    // These are never restarted.
    CHECK(nanosleep(&(struct timespec){1000}, &rest) == -1 && errno == EINTR && rest.tv_sec > 900);
    CHECK(poll(NULL, 0, -1) == -1 && errno == EINTR && pause() == -1);
    CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1) == -1 && errno == EINTR);
    tick_every(0);
    CHECK(!alarm(500) && alarm(0) > 400);

    sigset_t none, now;
    sigemptyset(&none);
    handle(SIGUSR1, note, 0);
    mask(SIG_BLOCK, SIGUSR1);
    CHECK(!raise(SIGUSR1) && sigsuspend(&none) == -1 && count == 1);
    CHECK(!raise(SIGUSR1) && ppoll(NULL, 0, NULL, &none) == -1 && count == 2);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &now) && sigismember(&now, SIGUSR1));
    mask(SIG_UNBLOCK, SIGUSR1);
}

static void timers(void) {
    timer_t timer;
    siginfo_t info;
    sigset_t set = only(SIGRTMIN + 1);
    struct itimerspec often = {{0, 1000000}, {0, 1000000}};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN + 1, .sigev_value = {7}};
    mask(SIG_BLOCK, SIGRTMIN + 1);
    CHECK(sigtimedwait(&set, &info, &(struct timespec){0, 1000}) == -1 && errno == EAGAIN);
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) && !timer_settime(timer, 0, &often, NULL) && !usleep(20000));
    CHECK(sigwaitinfo(&set, &info) == SIGRTMIN + 1 && info.si_code == SI_TIMER && info.si_value.sival_int == 7);
    CHECK(info.si_overrun >= 10 && timer_getoverrun(timer) == info.si_overrun && !timer_delete(timer));

    int file = timerfd_create(CLOCK_MONOTONIC, 0), watcher = epoll_create1(0);
    struct epoll_event ready = {EPOLLIN, {.u64 = 0x123456789}};
    CHECK(!epoll_ctl(watcher, EPOLL_CTL_ADD, file, &ready) && !timerfd_settime(file, 0, &often, NULL));
    ready.data.u64 = 0;
    CHECK(epoll_wait(watcher, &ready, 1, -1) == 1 && ready.data.u64 == 0x123456789);
}

static void allow_page(int signal, siginfo_t *info, void *context) {
    CHECK(info->si_code == SEGV_ACCERR && ((ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & 2);
    CHECK(!mprotect((char *)((long)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE));
    count++;
}

static void change_result(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RCX] = 6;
}

static char alternate[1 << 16];
static int *volatile nowhere = (int *)24;

static void leave_alternate_stack(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    CHECK((char *)&stack > alternate && (char *)&stack < alternate + sizeof alternate);
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_flags == SS_ONSTACK);
    siglongjmp(escape, 1);
}

__attribute__((noinline)) static int recurse(volatile int depth) { return depth < 0 ? 0 : stir(recurse(depth + 1)); }

static void faults(void) {
    handle(SIGSEGV, jump_out, 0);
    if (!sigsetjmp(escape, 1)) count = *nowhere;
    CHECK(last.si_addr == (void *)24 && last.si_code == SEGV_MAPERR);
    handle(SIGILL, jump_out, 0);
    if (!sigsetjmp(escape, 1)) __builtin_trap();

    // The fault comes in the middle of a string instruction, which then goes on.
    char *pages = mmap(NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages;
    long size = 3 * PAGE;
    handle(SIGSEGV, allow_page, 0);
    __asm__ volatile("rep stosb" : "+D"(end), "+c"(size) : "a"(9) : "memory");
    CHECK(count == 3 && end == pages + 3 * PAGE && pages[0] == 9 && end[-1] == 9);

    int quotient = 42, high = 0, divisor = 0;
    handle(SIGFPE, change_result, 0);
    __asm__ volatile("idiv %2" : "+a"(quotient), "+d"(high), "+c"(divisor));
    CHECK(quotient == 7);

    CHECK(!sigaltstack(&(stack_t){alternate, 0, sizeof alternate}, NULL));
    handle(SIGSEGV, leave_alternate_stack, SA_ONSTACK);
    if (!sigsetjmp(escape, 1)) count = recurse(0), CHECK(!"it returned");
    signal(SIGSEGV, SIG_DFL);
}

static __thread volatile int was_signalled;
static sem_t has_begun;
static volatile int cleaned;

static void note_in_thread(int signal, siginfo_t *info, void *context) { was_signalled = 1; }
static void clean(void *amount) { cleaned += (long)amount; }

static void *spin_until_signalled(void *unused) {
    mask(SIG_UNBLOCK, SIGUSR1);
    while (!was_signalled) {}
    return NULL;
}

static void *await_cancellation(void *how) {
    int ends[2];
    sem_t never;
    CHECK(!pipe(ends) && !sem_init(&never, 0, 0));
    pthread_cleanup_push(clean, (void *)1);
    sem_post(&has_begun);
    if (!strcmp(how, "sleep")) sleep(1000);
    if (!strcmp(how, "read")) CHECK(read(ends[0], ends, 1) && 0);
    if (!strcmp(how, "wait")) sem_wait(&never);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;) compute();
    pthread_cleanup_pop(0);
}

static void threads(void) {
    handle(SIGUSR1, note_in_thread, 0);
    mask(SIG_BLOCK, SIGUSR1);
    pthread_t thread = start(spin_until_signalled, NULL);
    CHECK(!pthread_kill(thread, SIGUSR1) && !join(thread));
    thread = start(spin_until_signalled, NULL);
    CHECK(!kill(getpid(), SIGUSR1) && !join(thread) && !was_signalled);

    char *ways[] = {"sleep", "read", "wait", "compute", "compute", "compute"};
    for (int i = 0; i < 6; i++) {
        thread = start(await_cancellation, ways[i]);
        CHECK(!sem_wait(&has_begun) && !usleep(5000) && !pthread_cancel(thread));
        CHECK(join(thread) == PTHREAD_CANCELED && cleaned == i + 1);
    }

    pthread_attr_t attributes;
    char *bottom;
    size_t size;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, (void **)&bottom, &size));
    CHECK(bottom < (char *)&size && (char *)&size < bottom + size && size > 1 << 20);
}

static pthread_mutex_t mutex;
static long total;

static void *die_holding(void *unused) {
    CHECK(!pthread_mutex_lock(&mutex) && !sem_post(&has_begun) && !usleep(5000));
    return NULL;
}

static void *add(void *unused) {
    for (int i = 0; i < 2000; i++) {
        CHECK(!pthread_mutex_lock(&mutex));
        long seen = total;
        if (i % 100 == 0) sched_yield();
        total = seen + 1;
        CHECK(!pthread_mutex_unlock(&mutex));
    }
    return NULL;
}

static void mutexes(void) {
    for (int inherits = 0; inherits < 2; inherits++) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutexattr_setprotocol(&attributes, inherits ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
        CHECK(!pthread_mutex_init(&mutex, &attributes));
        pthread_t owner = start(die_holding, NULL);
        CHECK(!sem_wait(&has_begun) && pthread_mutex_lock(&mutex) == EOWNERDEAD && !join(owner));
        CHECK(!pthread_mutex_consistent(&mutex) && !pthread_mutex_unlock(&mutex));
        total = 0;
        pthread_t adders[] = {start(add, NULL), start(add, NULL), start(add, NULL)};
        CHECK(!join(adders[0]) && !join(adders[1]) && !join(adders[2]) && total == 6000);
    }
}

int main(void) {
    CHECK(!sem_init(&has_begun, 0, 0));
    raising(), computing(), blocking(), timers(), faults();
    threads(), mutexes();
    // The code has its threaded form now.
    computing(), faults();
    puts("passed");
}
