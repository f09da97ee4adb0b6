/* The services for files, memory and time, as POSIX functions. */

#include "support.h"

enum { O_CREAT = 0100, O_LARGEFILE = 0100000, O_CLOEXEC = 02000000 };

PUBLIC long read(int descriptor, void *buffer, size_t size) {
    return checked(__nacl_read(descriptor, buffer, smaller(size, INT32_MAX)));
}

PUBLIC long write(int descriptor, const void *buffer, size_t size) {
    return checked(__nacl_write(descriptor, buffer, smaller(size, INT32_MAX)));
}

PUBLIC int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return checked(__nacl_open(path, flags & ~(O_LARGEFILE | O_CLOEXEC), mode));
}
ALIAS(open64, open);

PUBLIC int close(int descriptor) {
    return checked(__nacl_close(descriptor));
}

PUBLIC int unlink(const char *path) {
    return checked(__nacl_unlink(path));
}
ALIAS(remove, unlink);

PUBLIC int isatty(int descriptor) {
    return checked(__nacl_isatty(descriptor)) > 0;
}

PUBLIC int64_t lseek64(int descriptor, int64_t offset, int whence) {
    return checked(__nacl_lseek(descriptor, &offset, whence)) < 0 ? -1 : offset;
}

PUBLIC long lseek(int descriptor, long offset, int whence) {
    int64_t position = lseek64(descriptor, offset, whence);
    return position == (long)position ? position : checked(-EOVERFLOW);
}

PUBLIC void *mmap64(void *start, size_t size, int protection, int flags, int descriptor, int64_t offset) {
    bool fits = size == (uint32_t)size;
    int32_t result = fits ? __nacl_mmap(start, size, protection, flags, descriptor, &offset) : -ENOMEM;
    /* An address may look negative too, but is a whole number of units. */
    return result % MAP_UNIT ? (void *)checked(result) : pointer(result);
}

PUBLIC void *mmap(void *start, size_t size, int protection, int flags, int descriptor, long offset) {
    return mmap64(start, size, protection, flags, descriptor, offset);
}

PUBLIC int munmap(void *start, size_t size) {
    return checked(size == (uint32_t)size ? __nacl_munmap(start, size) : -EINVAL);
}

PUBLIC int mprotect(void *start, size_t size, int protection) {
    return checked(size == (uint32_t)size ? __nacl_mprotect(start, size, protection) : -ENOMEM);
}

PUBLIC int sched_yield(void) {
    return checked(__nacl_sched_yield());
}

PUBLIC int clock_gettime(int clock, struct timespec *result) {
    struct nacl_time now;
    if (checked(__nacl_clock_gettime(clock, &now)) < 0)
        return -1;
    *result = (struct timespec){now.seconds, now.fraction};
    return 0;
}

/* A `timeval` is two longs. */
PUBLIC int gettimeofday(long result[2]) {
    struct nacl_time now;
    if (checked(__nacl_gettimeofday(&now)) < 0)
        return -1;
    result[0] = now.seconds;
    result[1] = now.fraction;
    return 0;
}

PUBLIC long time(long *result) {
    long now[2] = {-1};
    gettimeofday(now);
    return result ? *result = now[0] : now[0];
}

PUBLIC long clock(void) {
    enum { CLOCK_PROCESS_CPUTIME_ID = 2 };
    struct timespec used;
    return clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) ? -1 : used.seconds * 1000000 + used.nanoseconds / 1000;
}

/* No signal can cut it short, so nothing is ever left. */
PUBLIC int nanosleep(const struct timespec *duration) {
    return checked(__nacl_nanosleep(&(struct nacl_time){duration->seconds, duration->nanoseconds}, NULL));
}

PUBLIC int usleep(unsigned microseconds) {
    return nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000});
}
