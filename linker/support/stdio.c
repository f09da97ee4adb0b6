/* Buffered streams. Standard error starts unbuffered, and standard output is written when a call ends a line. */

#include "support.h"

enum { BUFFER_SIZE = 16384 };
enum { SEEK_SET, SEEK_CUR, SEEK_END };
enum { FULLY_BUFFERED, LINE_BUFFERED, UNBUFFERED };
enum { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT = 0100, O_EXCL = 0200, O_TRUNC = 01000, O_APPEND = 02000 };

struct stream {
    int descriptor, buffering;
    /* The bytes between are not yet read or, if `is_writing`, not yet written. `ungetc` may use the first. */
    size_t start, end;
    bool is_writing, has_ended, has_failed, is_locked, is_allocated;
    /* What its mode allows. */
    bool may_read, may_write, appends;
    FILE *next;
    unsigned char *buffer;
};

static unsigned char input_buffer[BUFFER_SIZE], output_buffer[BUFFER_SIZE], error_buffer[BUFFER_SIZE];
static FILE standard[] = {
    {.descriptor = 0, .may_read = true, .buffer = input_buffer, .next = &standard[1]},
    {.descriptor = 1, .may_write = true, .buffer = output_buffer, .buffering = LINE_BUFFERED, .next = &standard[2]},
    {.descriptor = 2, .may_write = true, .buffer = error_buffer, .buffering = UNBUFFERED},
};
PUBLIC FILE *stdin = &standard[0], *stdout = &standard[1], *stderr = &standard[2];
static FILE *streams = standard;
static bool streams_lock;

/* Returns how much was written. */
static size_t write_all(FILE *stream, const unsigned char *bytes, size_t size) {
    size_t done = 0;
    /* A descriptor that `fdopen` was given may not append by itself. A pipe has no end to go to. */
    if (stream->appends && size)
        __nacl_lseek(stream->descriptor, &(int64_t){0}, SEEK_END);
    for (long count; done < size; done += count)
        if ((count = write(stream->descriptor, bytes + done, size - done)) <= 0)
            return stream->has_failed = true, done;
    return done;
}

/* Empties the buffer, so that the descriptor is at the stream's position. */
static bool settle(FILE *stream) {
    size_t size = stream->end - stream->start;
    if (size && !stream->is_writing && lseek64(stream->descriptor, -(int64_t)size, SEEK_CUR) < 0)
        return false;
    stream->start = stream->end = 0;
    return !stream->is_writing || write_all(stream, stream->buffer, size) == size;
}

static void turn(FILE *stream, bool is_writing) {
    if (stream->is_writing != is_writing) {
        settle(stream);
        stream->start = stream->end = 0;
        stream->is_writing = is_writing;
    }
}

/* Fails a transfer that the stream's mode does not allow. */
static size_t refuse(FILE *stream) {
    stream->has_failed = true;
    errno = EBADF;
    return 0;
}

PUBLIC size_t fwrite(const void *items, size_t size, size_t count, FILE *stream) {
    size_t total = size * count, done = total;
    if (!total)
        return 0;
    if (!stream->may_write)
        return refuse(stream);
    lock(&stream->is_locked);
    turn(stream, true);
    if (stream->buffering == UNBUFFERED || total >= BUFFER_SIZE) {
        done = settle(stream) ? write_all(stream, items, total) : 0;
    } else if (stream->end + total > BUFFER_SIZE && !settle(stream)) {
        done = 0;
    } else {
        memcpy(stream->buffer + stream->end, items, total);
        stream->end += total;
        if (stream->buffering == LINE_BUFFERED && memchr(items, '\n', total) && !settle(stream))
            done = 0;
    }
    unlock(&stream->is_locked);
    return done == total ? count : done / size;
}

/* Returns how much was read. */
static size_t read_some(FILE *stream, unsigned char *bytes, size_t size) {
    long count = stream->has_ended ? 0 : read(stream->descriptor, bytes, size);
    stream->has_ended |= count == 0;
    stream->has_failed |= count < 0;
    return count < 0 ? 0 : count;
}

PUBLIC size_t fread(void *items, size_t size, size_t count, FILE *stream) {
    size_t total = size * count, done = 0;
    if (!total)
        return 0;
    if (!stream->may_read)
        return refuse(stream);
    lock(&stream->is_locked);
    turn(stream, false);
    for (size_t part = 1; part && done < total; done += part) {
        if (stream->start == stream->end) {
            if (stream->buffering == UNBUFFERED || total - done >= BUFFER_SIZE) {
                part = read_some(stream, items + done, total - done);
                continue;
            }
            stream->start = 1;
            stream->end = 1 + read_some(stream, stream->buffer + 1, BUFFER_SIZE - 1);
        }
        part = smaller(stream->end - stream->start, total - done);
        memcpy(items + done, stream->buffer + stream->start, part);
        stream->start += part;
    }
    unlock(&stream->is_locked);
    return done == total ? count : done / size;
}

PUBLIC int ungetc(int character, FILE *stream) {
    lock(&stream->is_locked);
    turn(stream, false);
    if (stream->start == stream->end)
        stream->start = stream->end = 1;
    if (character == EOF || !stream->start) {
        character = EOF;
    } else {
        character = stream->buffer[--stream->start] = character;
        stream->has_ended = false;
    }
    unlock(&stream->is_locked);
    return character;
}

PUBLIC int fflush(FILE *stream) {
    int result = 0;
    if (stream) {
        lock(&stream->is_locked);
        result = settle(stream) || !stream->is_writing ? 0 : EOF;
        unlock(&stream->is_locked);
        return result;
    }
    lock(&streams_lock);
    for (stream = streams; stream; stream = stream->next)
        result |= stream->is_writing ? fflush(stream) : 0;
    unlock(&streams_lock);
    return result;
}

static bool is_mode(const char *mode) {
    return *mode == 'r' || *mode == 'w' || *mode == 'a';
}

PUBLIC FILE *fdopen(int descriptor, const char *mode) {
    if (!is_mode(mode))
        return errno = EINVAL, NULL;
    bool does_both = strchr(mode, '+');
    if (__nacl_lseek(descriptor, &(int64_t){0}, *mode == 'a' && !does_both ? SEEK_END : SEEK_CUR) == -EBADF)
        return errno = EBADF, NULL;
    FILE *stream = malloc(sizeof *stream + BUFFER_SIZE);
    if (stream) {
        lock(&streams_lock);
        *stream = (FILE){
            .descriptor = descriptor,
            .is_allocated = true,
            .may_read = does_both || *mode == 'r',
            .may_write = does_both || *mode != 'r',
            .appends = *mode == 'a',
            .next = streams,
            .buffer = (unsigned char *)(stream + 1),
        };
        streams = stream;
        unlock(&streams_lock);
    }
    return stream;
}

PUBLIC FILE *fopen(const char *path, const char *mode) {
    if (!is_mode(mode))
        return errno = EINVAL, NULL;
    int access = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    int creation = *mode == 'r' ? 0 : O_CREAT | (*mode == 'w' ? O_TRUNC : O_APPEND) | (strchr(mode, 'x') ? O_EXCL : 0);
    int descriptor = open(path, access | creation, 0666);
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}
ALIAS(fopen64, fopen);

PUBLIC int fclose(FILE *stream) {
    int result = fflush(stream);
    result |= close(stream->descriptor);
    lock(&streams_lock);
    FILE **link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    unlock(&streams_lock);
    if (stream->is_allocated)
        free(stream);
    return result;
}

/* How far the descriptor is ahead of a stream that is being read. */
static int64_t read_ahead(const FILE *stream) {
    return stream->is_writing ? 0 : stream->end - stream->start;
}

PUBLIC int fseek(FILE *stream, long offset, int whence) {
    if (whence < SEEK_SET || whence > SEEK_END)
        return checked(-EINVAL);
    lock(&stream->is_locked);
    int64_t distance = offset - (whence == SEEK_CUR ? read_ahead(stream) : 0);
    bool has_moved = (!stream->is_writing || settle(stream)) && lseek64(stream->descriptor, distance, whence) >= 0;
    if (has_moved)
        stream->start = stream->end = 0, stream->has_ended = false;
    unlock(&stream->is_locked);
    return has_moved ? 0 : -1;
}

PUBLIC long ftell(FILE *stream) {
    lock(&stream->is_locked);
    int64_t position = !stream->is_writing || settle(stream) ? lseek64(stream->descriptor, 0, SEEK_CUR) : -1;
    position -= position < 0 ? 0 : read_ahead(stream);
    unlock(&stream->is_locked);
    return position == (long)position ? position : checked(-EOVERFLOW);
}

/* A stream keeps its own buffer, as the standard allows. */
PUBLIC int setvbuf(FILE *stream, char *buffer, int buffering) {
    (void)buffer;
    if (buffering < FULLY_BUFFERED || buffering > UNBUFFERED)
        return checked(-EINVAL);
    stream->buffering = buffering;
    return 0;
}

PUBLIC void clearerr(FILE *stream) {
    stream->has_ended = stream->has_failed = false;
}

PUBLIC void rewind(FILE *stream) {
    fseek(stream, 0, SEEK_SET);
    clearerr(stream);
}

PUBLIC int feof(FILE *stream) {
    return stream->has_ended;
}

PUBLIC int ferror(FILE *stream) {
    return stream->has_failed;
}

PUBLIC int fileno(FILE *stream) {
    return stream->descriptor;
}

PUBLIC int fgetc(FILE *stream) {
    unsigned char byte;
    return fread(&byte, 1, 1, stream) ? byte : EOF;
}
ALIAS(getc, fgetc);

PUBLIC int getchar(void) {
    return fgetc(stdin);
}

PUBLIC char *fgets(char *line, int size, FILE *stream) {
    int length = 0, character = 0;
    while (length < size - 1 && character != '\n' && (character = fgetc(stream)) != EOF)
        line[length++] = character;
    if ((!length && size != 1) || (character == EOF && !stream->has_ended))
        return NULL;
    line[length] = 0;
    return line;
}

PUBLIC int fputc(int character, FILE *stream) {
    unsigned char byte = character;
    return fwrite(&byte, 1, 1, stream) ? byte : EOF;
}
ALIAS(putc, fputc);

PUBLIC int putchar(int character) {
    return fputc(character, stdout);
}

PUBLIC int fputs(const char *text, FILE *stream) {
    return !*text || fwrite(text, strlen(text), 1, stream) ? 1 : EOF;
}

PUBLIC int puts(const char *text) {
    return fputs(text, stdout) == EOF ? EOF : putchar('\n');
}
