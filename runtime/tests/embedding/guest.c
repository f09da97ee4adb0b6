// The library that the embedding tests call.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/resource.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

// Tells the constructor what to do, and counts its runs.
int on_start(void);

static int started_with;
static char *greeting;
static char table[1 << 20];
static __thread int local = 5;

static char initialised[2 * 4096] = {[0 ... 2 * 4096 - 1] = 7};
char *get_initialised(void) { return initialised; }

void *spin(void *unused) { for (;;) __asm__ volatile(""); }
void *block(void *unused) { for (;;) pause(); }
void *crash(void *unused) { return *(void *volatile *)8; }

int start_thread(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    return pthread_create(&thread, NULL, routine, argument) ?: pthread_detach(thread);
}

__attribute__((constructor)) static void start(void) {
    started_with = on_start();
    greeting = strdup("hello");
    if (started_with == 1) spin(NULL);
    if (started_with == 2) start_thread(block, NULL);
    if (started_with == 3) memset(table, 3, sizeof table);
}

int add(int a, int b) { return a + b; }
char *get_greeting(void) { return greeting; }
char *get_table(void) { return table; }
const char *get_constant(void) { return "constant"; }
long processor_time(int clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * 1000000000 + time.tv_nsec;
}
long usage(struct rusage *buffer) { return getrusage(RUSAGE_SELF, buffer) ? -1 : times(&(struct tms){0}); }
void write_without_closing(const char *path) { fputs("unfinished", fopen(path, "w")); }
int own_id(void) { return syscall(SYS_gettid); }
int bump_local(void) { return ++local; }
void leave(int status) { exit(status); }
void give_up(void) { abort(); }
int call(int (*function)(int), int value) { return function(value) + 1; }
int call_twice(int (*function)(void)) { return function() + function(); }
int lock_file(const char *path) { return fcntl(open(path, O_RDWR), F_SETLK, &(struct flock){F_WRLCK}) ? errno : 0; }
void *map(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
void *map_fixed(void *at, size_t size) { return mmap(at, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
int unmap(void *start, size_t size) { return munmap(start, size); }
int protect(void *start, size_t size, int access) { return mprotect(start, size, access); }
int discard(void *start, size_t size) { return madvise(start, size, MADV_DONTNEED); }
int say(int fd, const char *text) { return write(fd, text, strlen(text)) < 0 ? -errno : 0; }

int open_file(const char *path, int flags) { return open(path, flags); }
char *get_variable(const char *name) { return getenv(name); }
unsigned set_alarm(unsigned seconds) { return alarm(seconds); }
void insist(int value) { assert(value != 0); }
void call_until_true(int (*function)(void)) { while (!function()) {} }

uint64_t random_word(void) {
    uint64_t word;
    return getrandom(&word, sizeof word, 0) == sizeof word ? word : 0;
}

int read_byte(int fd) {
    unsigned char byte;
    return read(fd, &byte, 1) == 1 ? byte : -errno;
}

// It leaves the output in the stream's buffer.
void echo(void) {
    clearerr(stdin);
    for (int byte; (byte = getchar()) != EOF;) putchar(byte);
}

int copy_file(const char *from, const char *to) {
    FILE *source = fopen(from, "r"), *target = source ? fopen(to, "w") : NULL;
    int error = target ? 0 : errno;
    for (int byte; target && (byte = getc(source)) != EOF;) putc(byte, target);
    if (source) fclose(source);
    return error ?: fclose(target);
}

// It keeps values in the general, vector and x87 registers.
double compute(uint64_t rounds) {
    long double wide = 0;
    double narrow = 0;
    for (uint64_t i = 0; i < rounds; i++) wide += 1.0L / (i + 1), narrow += i % 7 * 0.25;
    return wide + narrow;
}

int open_pipe(void) {
    int ends[2];
    return pipe(ends) ? -errno : ends[1];
}

#define MANY long a, double b, int c, float d, long e, long f, long g, long h, signed char i, double j, double k, \
             double l, double m, double n, double o, double p
double weigh(MANY) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + j + k + l + m + n + o + 10 * p;
}
double call_many(double (*function)(MANY)) { return function(1, 2, -3, 4, 5, 6, 7, 8, -9, 1, 2, 3, 4, 5, 6, 7); }

struct pair { double fraction; long whole; } split(double value) { return (struct pair){value - (long)value, value}; }

int format(char *buffer, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    return vsprintf(buffer, pattern, arguments);
}

static jmp_buf recovery;
void throw(int value) { longjmp(recovery, value); }

// As libpng's users do: the callback leaves by longjmp, and the handler may call the host again.
int try(int (*body)(int), int (*handler)(int)) {
    int thrown = setjmp(recovery);
    if (!thrown) return body(0);
    return handler ? handler(thrown) + 1 : thrown;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

long accumulate(long amount) {
    free(strdup("exercise the allocator"));
    pthread_mutex_lock(&lock);
    long result = total += amount;
    pthread_mutex_unlock(&lock);
    return result;
}

int call_on_thread(void *(*routine)(void *)) {
    pthread_t thread;
    void *result;
    return pthread_create(&thread, NULL, routine, (void *)20) ?: pthread_join(thread, &result) ?: (intptr_t)result;
}

// Overwrites the given ranges for ever, keeping its own state in registers.
void *scribble(uint64_t *plan) {
    uint64_t state = plan[0], starts[2] = {plan[1], plan[3]}, sizes[2] = {plan[2], plan[4]};
    for (;;) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        uint64_t address = state & 1 ? starts[0] + (state >> 8) % sizes[0] : starts[1] + (state >> 8) % sizes[1];
        *(volatile uint64_t *)(address & ~7ul) = state & 2 ? state : state & 4 ? address : 0x10000 + state % 0xb0000;
    }
}

void *unmap_and_map(void *page) {
    for (;; munmap(page, 4096)) mmap(page, 4096, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

extern char __data_start[];
char *data_start(void) { return __data_start; }
char *heap_end(void) { return sbrk(0); }
char *stack_pointer(void) { return __builtin_frame_address(0); }
