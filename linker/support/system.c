/* The services for files, memory and time, as POSIX functions. */

#include "support.h"

/* The services ignore the flags that they lack, so those are refused here, unless they would change nothing. */
enum { O_ACCMODE = 3, O_CREAT = 0100, O_EXCL = 0200, O_TRUNC = 01000, O_APPEND = 02000, O_DIRECTORY = 0200000 };
enum { O_NOCTTY = 0400, O_LARGEFILE = 0100000, O_CLOEXEC = 02000000 };
enum { MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20 };
enum { MAP_NORESERVE = 0x4000, MAP_POPULATE = 0x8000, MAP_STACK = 0x20000 };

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
    flags &= ~(O_NOCTTY | O_LARGEFILE | O_CLOEXEC);
    bool is_served = !(flags & ~(O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_DIRECTORY));
    return checked(is_served ? __nacl_open(path, flags, mode) : -EINVAL);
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

/* A size is rounded up to whole units, so a range that starts inside one would reach into the next. */
static bool starts_unit(void *start) {
    return (uintptr_t)start % MAP_UNIT == 0 && (uintptr_t)start == (uint32_t)(uintptr_t)start;
}

PUBLIC void *mmap64(void *start, size_t size, int protection, int flags, int descriptor, int64_t offset) {
    flags &= ~(MAP_NORESERVE | MAP_POPULATE | MAP_STACK);
    if (flags & ~(MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS) || (flags & MAP_FIXED && !starts_unit(start)))
        return (void *)checked(-EINVAL);
    bool fits = size == (uint32_t)size;
    int32_t result = fits ? __nacl_mmap(start, size, protection, flags, descriptor, &offset) : -ENOMEM;
    /* An address may look negative too, but is a whole number of units. */
    return result % MAP_UNIT ? (void *)checked(result) : pointer(result);
}

PUBLIC void *mmap(void *start, size_t size, int protection, int flags, int descriptor, long offset) {
    return mmap64(start, size, protection, flags, descriptor, offset);
}

PUBLIC int munmap(void *start, size_t size) {
    return checked(starts_unit(start) && size == (uint32_t)size ? __nacl_munmap(start, size) : -EINVAL);
}

PUBLIC int mprotect(void *start, size_t size, int protection) {
    if (!starts_unit(start))
        return checked(-EINVAL);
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
    return checked(result->seconds == now.seconds ? 0 : -EOVERFLOW);
}

/* A `timeval` is two longs, and a `timezone` two ints. */
PUBLIC int gettimeofday(long result[2], int zone[2]) {
    struct nacl_time now;
    if (checked(__nacl_gettimeofday(&now)) < 0)
        return -1;
    if (zone)
        zone[0] = zone[1] = 0;
    result[0] = now.seconds;
    result[1] = now.fraction;
    return checked(result[0] == now.seconds ? 0 : -EOVERFLOW);
}

PUBLIC long time(long *result) {
    long now[2], seconds = gettimeofday(now, NULL) ? -1 : now[0];
    return result ? *result = seconds : seconds;
}

PUBLIC long clock(void) {
    enum { CLOCK_PROCESS_CPUTIME_ID = 2 };
    struct timespec used;
    return clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) ? -1 : used.seconds * 1000000 + used.nanoseconds / 1000;
}

/* No signal can cut it short, so nothing is ever left. */
PUBLIC int nanosleep(const struct timespec *duration) {
    struct nacl_time time = service_time(duration);
    return checked(__nacl_nanosleep(&time, NULL));
}

PUBLIC int usleep(unsigned microseconds) {
    return nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000});
}
