/* The support library of the NaCl targets: what its files share.

   Guests are compiled against the system's glibc headers, so the names, structures and constants here are the ones
   that those headers lead to. The library itself uses none of them, and so builds without gcc-multilib. */

#include "services.h"
#include <stdarg.h>
#include <stdbool.h>

/* A guest's own definition takes precedence. */
#define PUBLIC __attribute__((weak))
/* Another name that the headers may choose for a function. */
#define ALIAS(name, function) PUBLIC __typeof__(function) name __attribute__((alias(#function), copy(function)))

enum { EPERM = 1, EINTR = 4, EBADF = 9, EAGAIN = 11, ENOMEM = 12, EBUSY = 16, EINVAL = 22, ERANGE = 34 };
enum { EDEADLK = 35, EOVERFLOW = 75 };
enum { EOF = -1 };
enum { MAP_UNIT = 0x10000 };

struct timespec {
    long seconds, nanoseconds;
};

/* The start of a `pthread_mutex_t`. Its kind is where glibc's static initialisers put that. */
struct mutex {
    /* The service runtime's descriptor plus one. It is zero until the first use. */
    int descriptor;
    /* How often it is locked, and by which thread. A plain mutex keeps neither. */
    unsigned count;
    uint32_t owner;
#ifdef __x86_64__
    unsigned unused;
#endif
    int kind;
};

/* What every thread has. On a thread from `pthread_create` it is the start of a larger structure. */
struct thread {
    int error;
    void *values[64];
};

extern bool __halite_has_threads;
extern char **environ;
struct thread *__halite_this_thread(void);
#define errno (__halite_this_thread()->error)

/* A service's result as POSIX gives it. */
static inline long checked(int32_t result) {
    return result < 0 ? (errno = -result, -1) : result;
}

/* A time as the services take it. They refuse one whose fraction is out of range, so that must not be cut short. */
static inline struct nacl_time service_time(const struct timespec *time) {
    return (struct nacl_time){time->seconds, time->nanoseconds == (int32_t)time->nanoseconds ? time->nanoseconds : -1};
}

/* A guest pointer is an offset, so it is not sign-extended. */
static inline void *pointer(uint32_t address) {
    return (void *)(uintptr_t)address;
}

/* The library's own locks cost nothing until a second thread starts. None is held while that happens. */
static inline void lock(bool *is_held) {
    while (__halite_has_threads && __atomic_test_and_set(is_held, __ATOMIC_ACQUIRE))
        __nacl_sched_yield();
}

static inline void unlock(bool *is_held) {
    __atomic_clear(is_held, __ATOMIC_RELEASE);
}

static inline size_t smaller(size_t one, size_t other) {
    return one < other ? one : other;
}

static inline bool is_digit(int character) {
    return character >= '0' && character <= '9';
}

typedef struct stream FILE;
extern FILE *stdin, *stdout, *stderr;

_Noreturn void abort(void);
_Noreturn void exit(int status);
int close(int descriptor);
int fflush(FILE *stream);
int fprintf(FILE *stream, const char *format, ...);
int isspace(int character);
int memcmp(const void *one, const void *other, size_t size);
int open(const char *path, int flags, ...);
int tolower(int character);
int64_t lseek64(int descriptor, int64_t offset, int whence);
long read(int descriptor, void *buffer, size_t size);
long write(int descriptor, const void *buffer, size_t size);
size_t fwrite(const void *items, size_t size, size_t count, FILE *stream);
size_t strlen(const char *text);
size_t strnlen(const char *text, size_t limit);
char *strchr(const char *text, int character);
char *strerror(int error);
int strncmp(const char *one, const char *other, size_t limit);
void free(void *block);
void *calloc(size_t count, size_t size);
void *malloc(size_t size);
void *memchr(const void *bytes, int byte, size_t size);
void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
void *mmap64(void *start, size_t size, int protection, int flags, int descriptor, int64_t offset);
