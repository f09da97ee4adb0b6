/* Native Client's service runtime. Each service is called like a function at 0x10000 + 32 * its number.

   Arguments and results are 32 bits wide on both targets, and a failure is a negative errno. Its errno values and
   its flags for `open` and `mmap` are Linux's. */

#include <stddef.h>
#include <stdint.h>

/* The service runtime's `timespec` and `timeval`. */
struct nacl_time {
    _Alignas(8) int64_t seconds;
    int32_t fraction;
};

#ifndef SERVICE
#define SERVICE(number, name, ...) int32_t __nacl_##name(__VA_ARGS__);
#endif

SERVICE(1, null, void)
SERVICE(10, open, const char *path, int flags, int mode)
SERVICE(11, close, int descriptor)
SERVICE(12, read, int descriptor, void *buffer, uint32_t size)
SERVICE(13, write, int descriptor, const void *buffer, uint32_t size)
SERVICE(14, lseek, int descriptor, int64_t *offset, int whence)
SERVICE(19, isatty, int descriptor)
SERVICE(20, brk, uint32_t end)
SERVICE(21, mmap, void *start, uint32_t size, int protection, int flags, int descriptor, const int64_t *offset)
SERVICE(22, munmap, void *start, uint32_t size)
SERVICE(24, mprotect, void *start, uint32_t size, int protection)
SERVICE(30, exit, int status)
SERVICE(32, sched_yield, void)
SERVICE(40, gettimeofday, struct nacl_time *now)
SERVICE(42, nanosleep, const struct nacl_time *duration, struct nacl_time *left)
SERVICE(44, clock_gettime, int clock, struct nacl_time *now)
SERVICE(49, unlink, const char *path)
SERVICE(70, mutex_create, void)
SERVICE(71, mutex_lock, int mutex)
SERVICE(72, mutex_trylock, int mutex)
SERVICE(73, mutex_unlock, int mutex)
SERVICE(74, cond_create, void)
SERVICE(75, cond_wait, int condition, int mutex)
SERVICE(76, cond_signal, int condition)
SERVICE(77, cond_broadcast, int condition)
SERVICE(79, cond_timed_wait_abs, int condition, int mutex, const struct nacl_time *deadline)
SERVICE(80, thread_create, void (*start)(void), void *stack, void *thread_pointer, void *second_thread_pointer)
SERVICE(81, thread_exit, volatile int32_t *cleared)
SERVICE(82, tls_init, void *thread_pointer)
SERVICE(84, tls_get, void)
