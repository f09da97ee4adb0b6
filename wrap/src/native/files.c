// Lets a sandboxed library use a FILE of the program's. The link sends the library's calls of these functions here.
//
// The guest's pointer for such a file is a callback, which `wrap/support/src/crossing/files.rs` answers. Any other
// function of stdio traps on it.
#include <stdint.h>
#include <stdio.h>

enum operation { READ, WRITE, UNGET, FLUSH, IS_AT_END, HAS_FAILED };
typedef long host_file(enum operation, const void *, long);

// Callbacks lie below the module's text.
static host_file *host(FILE *file) { return (uintptr_t)file < 0x20000 ? (host_file *)file : NULL; }

static size_t move(FILE *file, enum operation operation, const void *bytes, size_t size, size_t count) {
    size_t done = 0;
    for (long step = 1; step > 0 && done < size * count; done += step)
        step = host(file)(operation, (const char *)bytes + done, size * count - done);
    return size ? done / size : 0;
}

static int get(FILE *file) {
    unsigned char byte;
    return move(file, READ, &byte, 1, 1) ? byte : EOF;
}

static int put(unsigned char byte, FILE *file) { return move(file, WRITE, &byte, 1, 1) ? byte : EOF; }

#define WRAP(type, name, params, arguments, on_host)                                                                   \
    type __real_##name params;                                                                                         \
    __attribute__((visibility("hidden"))) type __wrap_##name params {                                                  \
        return host(file) ? on_host : __real_##name arguments;                                                         \
    }

WRAP(size_t, fread, (void *to, size_t size, size_t count, FILE *file), (to, size, count, file),
     move(file, READ, to, size, count))
WRAP(size_t, fwrite, (const void *from, size_t size, size_t count, FILE *file), (from, size, count, file),
     move(file, WRITE, from, size, count))
WRAP(int, fgetc, (FILE * file), (file), get(file))
WRAP(int, getc, (FILE * file), (file), get(file))
WRAP(int, fputc, (int byte, FILE *file), (byte, file), put(byte, file))
WRAP(int, putc, (int byte, FILE *file), (byte, file), put(byte, file))
WRAP(int, ungetc, (int byte, FILE *file), (byte, file), host(file)(UNGET, NULL, byte))
WRAP(int, fflush, (FILE * file), (file), host(file)(FLUSH, NULL, 0))
WRAP(int, feof, (FILE * file), (file), host(file)(IS_AT_END, NULL, 0))
WRAP(int, ferror, (FILE * file), (file), host(file)(HAS_FAILED, NULL, 0))
