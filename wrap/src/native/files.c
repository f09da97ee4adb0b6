// Lets a sandboxed library use a file of the program's. The link sends the library's calls of these functions here.
//
// The guest's `FILE *` or descriptor for such a file is the address of a callback, which
// `wrap/support/src/crossing/files.rs` answers. Any other function of stdio traps on it, and any other system call
// refuses it.
#define _GNU_SOURCE
#undef _FILE_OFFSET_BITS
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum operation { READ, WRITE, UNGET, FLUSH, IS_AT_END, HAS_FAILED, SEEK, CLOSE, OPEN };

// Callbacks lie below the module's text.
static int is_hosts(uintptr_t file) { return file >= 0x10000 && file < 0x20000; }

// The host answers as the kernel does, with an error as a negative number.
static long ask(uintptr_t file, enum operation operation, const void *address, long amount) {
    long answer = ((long (*)(enum operation, const void *, long))file)(operation, address, amount);
    return answer < 0 && operation != UNGET && operation != FLUSH ? errno = -answer, -1 : answer;
}

static size_t move(FILE *file, enum operation operation, const void *bytes, size_t size, size_t count) {
    size_t done = 0;
    for (long step = 1; step > 0 && done < size * count; done += step)
        step = ask((uintptr_t)file, operation, (const char *)bytes + done, size * count - done);
    return size ? done / size : 0;
}

static int get(FILE *file) {
    unsigned char byte;
    return move(file, READ, &byte, 1, 1) ? byte : EOF;
}

static int put(unsigned char byte, FILE *file) { return move(file, WRITE, &byte, 1, 1) ? byte : EOF; }

// The name that the program has given the running call, and the file that opening it gives.
static const char *offered_path;
static uintptr_t offered_file;

void __halite_offer_path(uintptr_t file, const char *path) { offered_file = file, offered_path = path; }

static int is_offered(const char *path) { return offered_path && !strcmp(path, offered_path); }

static int open_offered(int flags) {
    offered_path = NULL;
    return ask(offered_file, OPEN, NULL, flags) < 0 ? -1 : (int)offered_file;
}

// A stream that the library opens itself is the guest's own, on top of the program's descriptor.
static ssize_t read_cookie(void *file, char *to, size_t size) { return ask((uintptr_t)file, READ, to, size); }
static ssize_t write_cookie(void *file, const char *from, size_t size) {
    size_t done = 0;
    for (long step; done < size && (step = ask((uintptr_t)file, WRITE, from + done, size - done)) > 0;) done += step;
    return done;
}
static int seek_cookie(void *file, off64_t *offset, int whence) {
    return (*offset = ask((uintptr_t)file, SEEK, (void *)(long)whence, *offset)) < 0 ? -1 : 0;
}
static int close_cookie(void *file) { return ask((uintptr_t)file, CLOSE, NULL, 0); }

static FILE *stream(long file, const char *mode) {
    cookie_io_functions_t functions = {read_cookie, write_cookie, seek_cookie, close_cookie};
    return file < 0 ? NULL : fopencookie((void *)file, mode, functions);
}

static int flags_of(const char *mode) {
    int flags = *mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT | O_APPEND : 0;
    flags |= strchr(mode, '+') ? O_RDWR : flags ? O_WRONLY : O_RDONLY;
    return flags | (strchr(mode, 'x') ? O_EXCL : 0) | (strchr(mode, 'e') ? O_CLOEXEC : 0);
}

#define WRAP_IF(condition, type, name, params, arguments, on_host)                                                     \
    type __real_##name params;                                                                                         \
    __attribute__((visibility("hidden"))) type __wrap_##name params {                                                  \
        return condition ? on_host : __real_##name arguments;                                                          \
    }
#define WRAP(...) WRAP_IF(is_hosts((uintptr_t)file), __VA_ARGS__)
#define WRAP_OPEN(...) WRAP_IF(is_offered(path), __VA_ARGS__)
#define ASK(...) ask((uintptr_t)file, __VA_ARGS__)

WRAP(size_t, fread, (void *to, size_t size, size_t count, FILE *file), (to, size, count, file),
     move(file, READ, to, size, count))
WRAP(size_t, fwrite, (const void *from, size_t size, size_t count, FILE *file), (from, size, count, file),
     move(file, WRITE, from, size, count))
WRAP(int, fgetc, (FILE * file), (file), get(file))
WRAP(int, getc, (FILE * file), (file), get(file))
WRAP(int, fputc, (int byte, FILE *file), (byte, file), put(byte, file))
WRAP(int, putc, (int byte, FILE *file), (byte, file), put(byte, file))
WRAP(int, ungetc, (int byte, FILE *file), (byte, file), ASK(UNGET, NULL, byte))
WRAP(int, fflush, (FILE * file), (file), ASK(FLUSH, NULL, 0))
WRAP(int, feof, (FILE * file), (file), ASK(IS_AT_END, NULL, 0))
WRAP(int, ferror, (FILE * file), (file), ASK(HAS_FAILED, NULL, 0))

WRAP(ssize_t, read, (int file, void *to, size_t size), (file, to, size), ASK(READ, to, size))
WRAP(ssize_t, write, (int file, const void *from, size_t size), (file, from, size), ASK(WRITE, from, size))
WRAP(long, lseek, (int file, long offset, int whence), (file, offset, whence), ASK(SEEK, (void *)(long)whence, offset))
WRAP(long, lseek64, (int file, long offset, int whence), (file, offset, whence),
     ASK(SEEK, (void *)(long)whence, offset))
WRAP(int, close, (int file), (file), ASK(CLOSE, NULL, 0))
WRAP(FILE *, fdopen, (int file, const char *mode), (file, mode), stream(file, mode))

WRAP_OPEN(int, open, (const char *path, int flags, int mode), (path, flags, mode), open_offered(flags))
WRAP_OPEN(int, open64, (const char *path, int flags, int mode), (path, flags, mode), open_offered(flags))
WRAP_OPEN(int, __open_2, (const char *path, int flags), (path, flags), open_offered(flags))
WRAP_OPEN(int, __open64_2, (const char *path, int flags), (path, flags), open_offered(flags))
WRAP_OPEN(FILE *, fopen, (const char *path, const char *mode), (path, mode), stream(open_offered(flags_of(mode)), mode))
WRAP_OPEN(FILE *, fopen64, (const char *path, const char *mode), (path, mode),
          stream(open_offered(flags_of(mode)), mode))
