// Writes and reads compressed files through the library's own functions, and prints what a program can observe.
//
// It trusts every length that the library gives it, as real programs do. Usage: files FIRST_SEED COUNT
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined zlib
#include <zlib.h>
typedef gzFile file;
#define NAMED(name) gz##name
static void show(const char *bytes, size_t count) {
    for (size_t index = 0; index < count; index++) printf("%02x", (unsigned char)bytes[index]);
    putchar(' ');
}
static void read_in_other_ways(file packed, int seed, int size) {
    int room = 5 + seed % 9;
    char *line = malloc(room), *items = malloc(3 * room);
    printf("%ld ", (long)gzseek(packed, seed, SEEK_SET));
    printf("%d ", gzgetc(packed));
    // A line may hold zeros.
    for (int count = 0; count < 9 && gzgets(packed, memset(line, '-', room), room); count++)
        printf("%zu ", strlen(line)), show(line, room);
    printf("%d %ld ", gzdirect(packed), (long)gztell(packed));
    // The file ends among these items, most often inside one.
    gzseek(packed, size - 1 - seed % (3 * room), SEEK_SET);
    show(items, room * gzfread(memset(items, '-', 3 * room), room, 3, packed)), show(items, 3 * room);
    gzrewind(packed), free(line), free(items);
}
#else
#include <bzlib.h>
typedef BZFILE *file;
#define NAMED(name) BZ2_bz##name
static void read_in_other_ways(file packed, int seed, int size) {}
#endif

static file open_either_way(int seed, const char *path, const char *mode) {
    if (seed % 2) return NAMED(open)(path, mode);
    int descriptor = open(path, *mode == 'w' ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0666);
    file opened = NAMED(dopen)(descriptor, mode);
    if (!opened) close(descriptor);
    return opened;
}

int main(int count, char **arguments) {
    for (int seed = atoi(arguments[1]), end = seed + atoi(arguments[2]); seed < end; seed++) {
        int size = 3000 + seed * 7919 % 50000, step = 1 + seed * 131 % 9000, total = 0, got, error;
        char *text = malloc(size), *copy = malloc(size + step);
        for (int index = 0; index < size; index++)
            text[index] = index % 11 == 0 ? '\n' : index % 7 == 0 ? 0 : 'a' + index * seed % 23;
        file packed = open_either_way(seed, "packed", "w1");
        if (packed) printf("%d ", NAMED(write)(packed, text, size)), NAMED(close)(packed);
        if ((packed = open_either_way(seed / 2, "packed", "r"))) {
            read_in_other_ways(packed, seed, size);
            while (total <= size && (got = NAMED(read)(packed, copy + total, step)) > 0) total += got;
            printf("%zu ", strlen(NAMED(error)(packed, &error)));
            NAMED(close)(packed);
        }
        // The library has closed its descriptors, and the program learns why a file cannot be opened.
        int next = dup(0), is_missing = !NAMED(open)("missing", "r") && errno == ENOENT;
        close(next);
        printf("%d %d %s\n", next, is_missing, total == size && !memcmp(text, copy, size) ? "right" : "wrong");
        free(text), free(copy);
    }
}
