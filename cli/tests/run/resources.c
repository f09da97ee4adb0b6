// Uses memory, descriptors and time in the way that its argument names. It prints "ok", or the line that failed.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <unistd.h>

// The tests give a limit of 16 MiB.
enum { PAGE = 4096, MEBIBYTE = 1 << 20, LIMIT = 16 * MEBIBYTE, WRITABLE = PROT_READ | PROT_WRITE };

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static char *map(char *fixed, size_t size, int protection) {
    return mmap(fixed, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0);
}

static void fill(volatile char *start, size_t size) {
    for (size_t offset = 0; offset < size; offset += PAGE) start[offset] = offset / PAGE % 100 + 1;
}

static int is_filled(volatile char *start, size_t size) {
    for (size_t offset = 0; offset < size; offset += PAGE)
        if (start[offset] != offset / PAGE % 100 + 1) return 0;
    return 1;
}

// A buffer that has grown may be several mappings to the kernel, and older kernels move only one at a time.
static void double_buffers(void) {
    char *buffers[2] = {0};
    for (size_t size = 256 << 10, old = 0; size <= 16 * MEBIBYTE; old = size, size *= 2)
        for (int i = 0; i < 2; i++) {
            CHECK((buffers[i] = realloc(buffers[i], size)) && is_filled(buffers[i], old));
            fill(buffers[i], size);
        }
}

// Grows a mapping that was cut, protected and moved before, with a neighbour always in the way.
static void remap_patchwork(void) {
    size_t size = 16 * PAGE;
    char *region = map(NULL, size, WRITABLE);
    for (int round = 0; round < 8; round++) {
        CHECK(map(region + 3 * PAGE, 2 * PAGE, WRITABLE) != MAP_FAILED);
        fill(region, size);
        CHECK(!mprotect(region + 8 * PAGE, PAGE, PROT_READ) && !mprotect(region + 8 * PAGE, PAGE, WRITABLE));
        CHECK(!mprotect(region + size - PAGE, PAGE, PROT_NONE));
        size -= PAGE;
        CHECK((region = mremap(region, size, 2 * size, MREMAP_MAYMOVE)) != MAP_FAILED);
        CHECK(is_filled(region, size) && region[2 * size - 1] == 0);
        size *= 2;
    }
}

static void grow_near_the_limit(void) {
    char *buffer = malloc(LIMIT * 5 / 8);
    fill(buffer, LIMIT * 5 / 8);
    for (size_t size = LIMIT * 5 / 8; size <= LIMIT * 7 / 8; size += MEBIBYTE) {
        CHECK((buffer = realloc(buffer, size)) && is_filled(buffer, LIMIT * 5 / 8));
        // This may stand in the way of the next step.
        CHECK(map(NULL, PAGE, PROT_READ) != MAP_FAILED);
    }
    CHECK(!realloc(buffer, LIMIT + MEBIBYTE));
}

// Commits and gives back eight times the limit, as allocators and garbage collectors do.
static void cycle(int (*give_back)(char *)) {
    char *reserved = map(NULL, 8 * LIMIT, PROT_NONE);
    CHECK(reserved != MAP_FAILED);
    for (char *chunk = reserved; chunk < reserved + 8 * LIMIT; chunk += MEBIBYTE) {
        CHECK(!mprotect(chunk, MEBIBYTE, WRITABLE));
        *(volatile char *)chunk = 1;
        CHECK(!give_back(chunk));
    }
}

static int drop(char *chunk) { return madvise(chunk, MEBIBYTE, MADV_DONTNEED); }
static int protect(char *chunk) { return mprotect(chunk, MEBIBYTE, PROT_NONE); }
static int drop_then_protect(char *chunk) { return drop(chunk) || protect(chunk); }
static int protect_then_drop(char *chunk) { return protect(chunk) || drop(chunk); }
static int map_over(char *chunk) { return map(chunk, MEBIBYTE, PROT_NONE) != chunk; }
static int unmap(char *chunk) { return munmap(chunk, MEBIBYTE); }

static void decommit(void) {
    cycle(drop_then_protect), cycle(protect_then_drop), cycle(map_over), cycle(unmap);
    for (int round = 0; round < 20; round++) CHECK(sbrk(LIMIT / 2) != (void *)-1 && sbrk(-LIMIT / 2) != (void *)-1);
}

// Memory that keeps its contents is not given back, even if it was dropped once before it was written.
static void hoard(void) {
    size_t hoarded = 0;
    for (char *chunk; hoarded <= LIMIT && (chunk = map(NULL, MEBIBYTE, WRITABLE)) != MAP_FAILED; hoarded += MEBIBYTE) {
        CHECK(!drop(chunk));
        fill(chunk, MEBIBYTE);
        CHECK(!protect(chunk) && !mprotect(chunk, MEBIBYTE, PROT_READ) && is_filled(chunk, MEBIBYTE));
        CHECK(!protect(chunk));
    }
    CHECK(hoarded > LIMIT / 2 && hoarded <= LIMIT);
}

static void wait_for_many(void) {
    fd_set sets[3] = {0};
    static struct pollfd entries[600];
    int last = 0;
    for (int i = 0; i < 600; i++) {
        CHECK((last = entries[i].fd = open("/dev/null", O_RDWR)) >= 0);
        entries[i].events = POLLOUT;
        for (int set = 0; set < 3; set++) FD_SET(last, &sets[set]);
    }
    CHECK(select(last + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){0}) == 1200);
    CHECK(poll(entries, 600, 0) == 600);
}

static void flood(void) {
    for (;;) puts("more");
}

static void fill_standard_error(void) {
    while (poll(&(struct pollfd){2, POLLOUT}, 1, 0) == 1) write(2, (char[PAGE]){0}, PAGE);
}

// Traps when there is no room for the report.
static void flood_then_trap(void) {
    fill_standard_error();
    abort();
}

// Fails after a refusal, when there is no room for the warning.
static void flood_then_fail(void) {
    fork();
    fill_standard_error();
    _exit(1);
}

// Waits in a directory while the host moves it, and then looks around.
static void be_moved(void) {
    CHECK(!chdir("granted/inner") && write(1, "", 1) == 1 && read(0, &(char){0}, 1) == 0);
    CHECK(open("../secret", O_RDONLY) < 0);
    chdir("..");
    CHECK(open("secret", O_RDONLY) < 0);
}

static int lock(int fd, short kind, off_t start, off_t size) {
    return fcntl(fd, F_SETLK, &(struct flock){kind, SEEK_END, start, size}) ? errno : 0;
}

static void hoard_locks(void) {
    int fd = open("locked", O_RDWR | O_CREAT, 0600), count = 0;
    for (int record = 0; record < 3000; record++) CHECK(!lock(fd, F_WRLCK, record, 1) && !lock(fd, F_UNLCK, record + 1, -1));
    while (count < 3000 && !lock(fd, F_RDLCK, 2 * count, 1)) count++;
    CHECK(count == 1024 && errno == ENOLCK && !lock(fd, F_WRLCK, 0, 1));
    // An unlock that fails makes no room, and one that splits a lock takes some.
    CHECK(lock(fd, F_UNLCK, -1, 0) == EINVAL && lock(fd, F_UNLCK, 2, __LONG_MAX__) == EOVERFLOW);
    CHECK(lock(fd, F_RDLCK, 9000, 1) == ENOLCK && !lock(fd, F_UNLCK, 0, 0) && !lock(fd, F_RDLCK, 0, 0));
    for (count = 0; count < 3000 && !lock(fd, F_UNLCK, 2 * count + 1, 1);) count++;
    CHECK(count == 1023 && errno == ENOLCK);
}

#define CASE(name)                                                                                                     \
    if (!strcmp(argv[1], #name)) return name(), puts("ok") < 0

int main(int argc, char **argv) {
    CASE(double_buffers);
    CASE(remap_patchwork);
    CASE(grow_near_the_limit);
    CASE(decommit);
    CASE(hoard);
    CASE(hoard_locks);
    CASE(wait_for_many);
    CASE(flood);
    CASE(flood_then_trap);
    CASE(flood_then_fail);
    CASE(be_moved);
    return 2;
}
