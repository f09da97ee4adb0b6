// The guest of most scenarios. Each function takes and returns one word.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>
#include <xmmintrin.h>

#include "bare.c"

enum { PAGE = 4096, MEBIBYTE = 1 << 20 };

typedef long host_function(long);

static void *map(void *address, size_t size, int protection) {
    return mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Ways to end, or not to

long block(long unused) {
    for (;;) pause();
}

long nap(long microseconds) { return usleep(microseconds); }

long read_null(long unused) { return *(volatile long *)8; }

long overflow_stack(long depth) {
    volatile char frame[200] = {depth};
    return overflow_stack(depth + 1) + frame[0];
}

long call_back(host_function *function) { return function((long)function); }

long call_back_then_spin(host_function *function) { return call_back(function), spin(0); }

long call_back_then_block(host_function *function) { return call_back(function), block(0); }

long call_back_then_crash(host_function *function) { return call_back(function), crash(0); }

// State

static long in_data = 1;
static __thread long in_thread;
static char in_large_data[MEBIBYTE] = {1}, in_zeroed_data[MEBIBYTE];
static volatile char *in_heap, *in_mapping;

// Counts its calls in every kind of memory. It returns the count, or -1 if they disagree.
long count(long unused) {
    if (!in_heap) in_heap = calloc(1, 100), in_mapping = map(NULL, MEBIBYTE, PROT_READ | PROT_WRITE);
    long counts[] = {in_data++, ++in_thread, in_large_data[0]++, ++in_zeroed_data[PAGE], ++*in_heap, ++*in_mapping};
    for (int i = 1; i < 6; i++)
        if (counts[i] != counts[0]) return -1;
    return counts[0];
}

long call_back_then_count(host_function *function) { return call_back(function), count(0); }

// Whether it finds what an earlier call left in the heap, in a mapping or deep in the stack.
long leave_traces(long unused) {
    volatile char stack[300000];
    volatile char *places[] = {stack, (char *)malloc(100000) + 90000, (char *)malloc(MEBIBYTE) + 500000};
    long found = 0;
    for (int i = 0; i < 3; i++) found |= *places[i] == 0x5a, *places[i] = 0x5a;
    return found;
}

// Computes until descriptor 3 is readable, after writing to descriptor 4. It returns a word that has appeared in the
// unused part of its stack meanwhile, or 0.
long watch_stack(long unused) {
    volatile long *unused_stack = (long *)__builtin_frame_address(0) - 8192 - 64;
    for (int i = 0; i < 8192; i++) unused_stack[i] = 0;
    if (write(4, "", 1) != 1) abort();
    do
        for (int i = 0; i < 20000000; i++) __asm__ volatile("");
    while (poll(&(struct pollfd){3, POLLIN}, 1, 0) < 1);
    for (int i = 0; i < 8192; i++)
        if (unused_stack[i]) return unused_stack[i];
    return 0;
}

// Threads

static int start(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 32768);
    pthread_attr_setguardsize(&attributes, 0);
    return pthread_create(&thread, &attributes, routine, argument);
}

static long start_many(long (*function)(long), long wanted) {
    long started = 0;
    while (started < wanted && !start((void *(*)(void *))(void (*)(void))function, NULL)) started++;
    return started;
}

static long doze(long unused) {
    for (;;) usleep(1);
}

// Each of these returns how many threads it started.
long start_sleepers(long wanted) { return start_many(block, wanted); }
long start_spinners(long wanted) { return start_many(spin, wanted); }
long start_dozers(long wanted) { return start_many(doze, wanted); }

long spin_on_threads(long wanted) { return start_spinners(wanted), spin(0); }

// Runs a function on a new thread, and returns its result.
static long on_thread(long (*function)(long), long argument) {
    pthread_t thread;
    void *result;
    if (pthread_create(&thread, NULL, (void *(*)(void *))(void (*)(void))function, (void *)argument)) return -1;
    return pthread_join(thread, &result), (long)result;
}

long increment_on_thread(long value) { return on_thread(increment, value); }

long call_back_on_thread(long function) { return on_thread((long (*)(long))(void (*)(void))call_back, function); }

static sem_t asked, answered;
static long question;

static long serve(long unused) {
    for (;; sem_post(&answered)) sem_wait(&asked), question++;
}

// Asks a worker thread, which sleeps between calls.
long increment_by_worker(long value) {
    static long workers;
    if (!workers) workers = start_many(serve, 1);
    question = value;
    return sem_post(&asked), sem_wait(&answered), question;
}

// Greed. Each of these returns how much it got.

long take_descriptors(long unused) {
    long taken = 0;
    while (eventfd(0, 0) >= 0) taken++;
    return taken;
}

long take_pipes(long unused) {
    long taken = 0;
    for (int ends[2]; !pipe(ends);) taken += 2;
    return taken;
}

long take_files(long unused) {
    long taken = 0;
    while (open("/dev/null", O_RDONLY) >= 0) taken++;
    return taken;
}

long take_mappings(long unused) {
    long taken = 0;
    while (map(NULL, PAGE, taken % 2 ? PROT_READ : PROT_READ | PROT_WRITE) != MAP_FAILED) taken++;
    return taken;
}

long take_mappings_by_splitting(long unused) {
    char *region = map(NULL, 64 * MEBIBYTE, PROT_READ | PROT_WRITE);
    long taken = 0;
    while (region != MAP_FAILED && !mprotect(region + taken * PAGE, PAGE, PROT_READ)) taken += 2;
    return taken;
}

// The kernel does not merge neighbours that were first written while they lay apart.
long take_mappings_by_joining(long wanted) {
    char *region = map(NULL, 2 * wanted * PAGE, PROT_NONE);
    long taken = 0;
    for (char *island = region + PAGE; taken < wanted; island += 2 * PAGE, taken++) {
        if (mprotect(island, PAGE, PROT_READ | PROT_WRITE)) break;
        *(volatile char *)island = 1;
        if (mprotect(island - PAGE, PAGE, PROT_READ | PROT_WRITE)) break;
    }
    return taken;
}

long take_threads(long unused) { return start_sleepers(1000); }

enum { BATCH = 20 };

static void *poll_batch(void *batch) { return poll(batch, BATCH, -1), NULL; }

static void *read_one(void *entry) {
    eventfd_t value;
    return eventfd_read(((struct pollfd *)entry)->fd, &value), NULL;
}

static long close_under(void *(*waiter)(void *), int batch_size, long rounds) {
    long taken = 0;
    while (rounds--) {
        struct pollfd *batch = calloc(BATCH, sizeof *batch);
        for (int i = 0; i < batch_size; i++, taken++)
            if ((batch[i] = (struct pollfd){eventfd(0, 0), POLLIN}).fd < 0) return taken;
        if (start(waiter, batch)) return taken;
        usleep(2000);
        for (int i = 0; i < batch_size; i++) close(batch[i].fd);
    }
    return taken;
}

// These close descriptors for which another thread still waits, and open new ones.
long close_under_poll(long rounds) { return close_under(poll_batch, BATCH, rounds); }
long close_under_read(long rounds) { return close_under(read_one, 1, rounds); }

// Touches one page in every 2 MiB, each of which needs a page table, and gives the page back at once.
long scatter_writes(long unused) {
    long touched = 0;
    for (unsigned long address = 64 * MEBIBYTE; address < 0xf0000000; address += 2 * MEBIBYTE, touched++) {
        char *page = map((void *)address, PAGE, PROT_READ | PROT_WRITE);
        if (page == MAP_FAILED) break;
        *(volatile char *)page = 1;
        munmap(page, PAGE);
    }
    return touched;
}

// The same by reading, which takes page tables but no page.
long scatter_reads(long unused) {
    long touched = 0;
    for (unsigned long address = 64 * MEBIBYTE; address < 0xf0000000; address += 2 * MEBIBYTE, touched++) {
        char *page = map((void *)address, PAGE, PROT_READ);
        if (page == MAP_FAILED) break;
        (void)*(volatile char *)page;
        munmap(page, PAGE);
    }
    return touched;
}

// Long work for the runtime. None of these returns.

long map_file(long size) { return mmap(NULL, size, PROT_READ, MAP_PRIVATE, open("large", O_RDONLY), 0), spin(0); }

long read_file(long size) { return read(open("large", O_RDONLY), map(NULL, size, PROT_WRITE), size) + spin(0); }

long read_zeros(long size) { return read(open("/dev/zero", O_RDONLY), map(NULL, size, PROT_WRITE), size) + spin(0); }

long read_random(long size) { return getrandom(map(NULL, size, PROT_WRITE), size, 0) + spin(0); }

long populate(long size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), spin(0);
}

long move_mapping(long size) {
    char *region = map(NULL, size + 2 * PAGE, PROT_READ | PROT_WRITE);
    return mremap(region + PAGE, size, size + 2 * PAGE, MREMAP_MAYMOVE), spin(0);
}

long open_fifo(long unused) { return open("fifo", O_RDONLY), spin(0); }

long fill_pipe(long unused) {
    int ends[2];
    for (int failed = pipe(ends); !failed;) failed = write(ends[1], in_zeroed_data, MEBIBYTE) < 0;
    return spin(0);
}

long wait_for_lock(long unused) {
    flock(open("large", O_RDONLY), LOCK_EX);
    return flock(open("large", O_RDONLY), LOCK_EX), spin(0);
}

// What instances share through files

static pthread_mutex_t *shared_mutex;

long map_mutex(long is_first) {
    int file = open("mutex", O_RDWR | O_CREAT, 0666);
    if (ftruncate(file, PAGE)) return errno;
    shared_mutex = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    return is_first ? pthread_mutex_init(shared_mutex, &attributes) : 0;
}

long try_mutex(long unused) { return pthread_mutex_trylock(shared_mutex); }

long try_mutex_on_thread(long unused) { return on_thread(try_mutex, 0); }

static int locked_file;

long lock_file(long unused) {
    locked_file = open("lock", O_RDWR | O_CREAT, 0666);
    return fcntl(locked_file, F_SETLK, &(struct flock){F_WRLCK}) ? (close(locked_file), -1) : 0;
}

long close_locked_file(long unused) { return close(locked_file); }

// Floating point

// MXCSR, and above it the x87 control and status words.
long float_environment(long unused) {
    unsigned short control, status;
    __asm__ volatile("fnstcw %0; fnstsw %1" : "=m"(control), "=m"(status));
    return _mm_getcsr() | (long)control << 16 | (long)(status & 0xff) << 32;
}

static long first_environment;

__attribute__((constructor)) static void note_environment(void) { first_environment = float_environment(0); }

long constructors_environment(long unused) { return first_environment; }

long set_rounding(long mode) { return fesetround(mode); }

long environment_of_new_thread(long unused) { return on_thread(float_environment, 0); }

long round_up_then_ask_new_thread(long unused) { return fesetround(FE_UPWARD), environment_of_new_thread(0); }

long round_up_then_call_back(host_function *function) {
    return fesetround(FE_UPWARD), call_back(function), float_environment(0);
}

// The low halves of the addresses of the last x87 instruction and of its operand.
long x87_pointers(long unused) {
    unsigned environment[7];
    __asm__ volatile("fnstenv %0; fldenv %0" : "=m"(environment));
    return environment[3] | (long)environment[5] << 32;
}

long call_back_then_x87_pointers(host_function *function) { return call_back(function), x87_pointers(0); }
