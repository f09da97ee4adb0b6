// Times each drop-in library against its original in one process, in interleaved rounds of thread CPU time.
//
// It is linked with the drop-in libraries, and loads the originals beside them.
// Usage: bench ORIGINALS_DIRECTORY [LIBRARY] < TEXT
#define _GNU_SOURCE
#include <assert.h>
#include <bzlib.h>
#include <dlfcn.h>
#include <expat.h>
#include <lzma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>
#include <zstd.h>

enum { ROUNDS = 11, LARGE = 64 << 10, SMALL = 100, TINY = 4 << 10, SHORT = 2 << 20, SIZE = 32 << 20 };

typedef struct {
    char *bytes;
    size_t size;
} data;

// The original that is being timed, or RTLD_DEFAULT for the drop-in library.
static void *library;
#define USE(name) __typeof__(name) *name##_ = dlsym(library, #name)

// Each workload reads `in` and writes `out` in slices of `step` bytes, and returns how many calls that took.
typedef long workload(data in, data *out, size_t step);

#define STREAM(stream, call, is_done)                                                                                  \
    long calls = 0;                                                                                                    \
    size_t given = 0;                                                                                                  \
    stream.next_in = (void *)in.bytes, stream.next_out = (void *)out->bytes;                                           \
    for (int result = -99; calls == 0 || !(is_done); calls++) {                                                        \
        if (!stream.avail_in) given += stream.avail_in = in.size - given < step ? in.size - given : step;              \
        int is_last = given == in.size;                                                                                \
        stream.avail_out = step, result = call, (void)is_last;                                                         \
    }                                                                                                                  \
    out->size = (char *)stream.next_out - out->bytes

static long zlib_pack(data in, data *out, size_t step) {
    USE(deflateInit_);
    USE(deflate);
    USE(deflateEnd);
    z_stream stream = {0};
    deflateInit__(&stream, 6, ZLIB_VERSION, sizeof stream);
    STREAM(stream, deflate_(&stream, is_last ? Z_FINISH : Z_NO_FLUSH), result == Z_STREAM_END);
    return deflateEnd_(&stream), calls;
}

static long zlib_unpack(data in, data *out, size_t step) {
    USE(inflateInit_);
    USE(inflate);
    USE(inflateEnd);
    z_stream stream = {0};
    inflateInit__(&stream, ZLIB_VERSION, sizeof stream);
    STREAM(stream, inflate_(&stream, Z_NO_FLUSH), result == Z_STREAM_END);
    return inflateEnd_(&stream), calls;
}

// Inflates one tiny stream over and over, as git does its objects.
static long zlib_unpack_many(data in, data *out, size_t step) {
    long calls = 0;
    for (int count = 0; count < SHORT / TINY; count++) calls += zlib_unpack(in, out, step);
    return calls;
}

static long zlib_crc(data in, data *out, size_t step) {
    USE(crc32);
    uLong sum = 0;
    for (size_t at = 0; at + step <= in.size; at += step) sum = crc32_(sum, (void *)(in.bytes + at), step);
    return memcpy(out->bytes, &sum, out->size = sizeof sum), in.size / step;
}

static long bzip2_pack(data in, data *out, size_t step) {
    USE(BZ2_bzCompressInit);
    USE(BZ2_bzCompress);
    USE(BZ2_bzCompressEnd);
    bz_stream stream = {0};
    BZ2_bzCompressInit_(&stream, 9, 0, 0);
    STREAM(stream, BZ2_bzCompress_(&stream, is_last ? BZ_FINISH : BZ_RUN), result == BZ_STREAM_END);
    return BZ2_bzCompressEnd_(&stream), calls;
}

static long bzip2_unpack(data in, data *out, size_t step) {
    USE(BZ2_bzDecompressInit);
    USE(BZ2_bzDecompress);
    USE(BZ2_bzDecompressEnd);
    bz_stream stream = {0};
    BZ2_bzDecompressInit_(&stream, 0, 0);
    STREAM(stream, BZ2_bzDecompress_(&stream), result == BZ_STREAM_END);
    return BZ2_bzDecompressEnd_(&stream), calls;
}

static long xz(lzma_stream stream, data in, data *out, size_t step) {
    USE(lzma_code);
    USE(lzma_end);
    STREAM(stream, lzma_code_(&stream, is_last ? LZMA_FINISH : LZMA_RUN), result == LZMA_STREAM_END);
    return lzma_end_(&stream), calls;
}

static long xz_pack(data in, data *out, size_t step) {
    USE(lzma_easy_encoder);
    lzma_stream stream = {0};
    assert(lzma_easy_encoder_(&stream, 1, LZMA_CHECK_CRC64) == LZMA_OK);
    return xz(stream, in, out, step);
}

static long xz_unpack(data in, data *out, size_t step) {
    USE(lzma_stream_decoder);
    lzma_stream stream = {0};
    assert(lzma_stream_decoder_(&stream, -1, 0) == LZMA_OK);
    return xz(stream, in, out, step);
}

static long zstd(int packs, data in, data *out, size_t step) {
    USE(ZSTD_createCCtx);
    USE(ZSTD_compressStream2);
    USE(ZSTD_freeCCtx);
    USE(ZSTD_createDCtx);
    USE(ZSTD_decompressStream);
    USE(ZSTD_freeDCtx);
    void *context = packs ? (void *)ZSTD_createCCtx_() : ZSTD_createDCtx_();
    ZSTD_inBuffer from = {in.bytes};
    ZSTD_outBuffer to = {out->bytes};
    long calls = 0;
    for (size_t left = 1; left || from.pos < in.size; calls++) {
        if (from.pos == from.size) from.size = in.size - from.size < step ? in.size : from.size + step;
        to.size = to.pos + step;
        left = packs ? ZSTD_compressStream2_(context, &to, &from, from.size == in.size ? ZSTD_e_end : ZSTD_e_continue)
                     : ZSTD_decompressStream_(context, &to, &from);
    }
    out->size = to.pos;
    return packs ? ZSTD_freeCCtx_(context) : ZSTD_freeDCtx_(context), calls;
}
static long zstd_pack(data in, data *out, size_t step) { return zstd(1, in, out, step); }
static long zstd_unpack(data in, data *out, size_t step) { return zstd(0, in, out, step); }

static void on_start(void *sum, const char *name, const char **attributes) { *(size_t *)sum += *name + !*attributes; }
static void on_text(void *sum, const char *text, int length) { *(size_t *)sum += length; }

static long expat(int has_handlers, data in, data *out, size_t step) {
    USE(XML_ParserCreate);
    USE(XML_SetUserData);
    USE(XML_SetStartElementHandler);
    USE(XML_SetCharacterDataHandler);
    USE(XML_Parse);
    USE(XML_ParserFree);
    XML_Parser parser = XML_ParserCreate_(NULL);
    XML_SetUserData_(parser, memset(out->bytes, 0, out->size = sizeof(size_t)));
    if (has_handlers) XML_SetStartElementHandler_(parser, on_start), XML_SetCharacterDataHandler_(parser, on_text);
    for (size_t at = 0; at + step <= in.size; at += step) assert(XML_Parse_(parser, in.bytes + at, step, 0));
    return XML_ParserFree_(parser), in.size / step;
}
static long expat_check(data in, data *out, size_t step) { return expat(0, in, out, step); }
static long expat_events(data in, data *out, size_t step) { return expat(1, in, out, step); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}
static double median(double *values) { return qsort(values, ROUNDS, sizeof *values, ascending), values[ROUNDS / 2]; }

// The output of the original.
static data natively(void *original, workload *work, data in) {
    data out = {malloc(2 * SIZE)};
    return library = original, work(in, &out, LARGE), out;
}

// Prints a row, and returns the workload's output.
static data compare(const char *name, void *original, workload *work, data in) {
    data out[2] = {{malloc(2 * SIZE)}, {malloc(2 * SIZE)}};
    printf("| %s |", name);
    for (size_t step = LARGE; step; step = step == LARGE ? SMALL : 0) {
        double ratios[ROUNDS], extras[ROUNDS], natives[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            double times[2], calls;
            for (int turn = 0; turn < 2; turn++) {
                int side = (turn + round) % 2;
                library = side ? RTLD_DEFAULT : original;
                times[side] = -now(), calls = work(in, &out[side], step), times[side] += now();
            }
            assert(out[0].size == out[1].size && !memcmp(out[0].bytes, out[1].bytes, out[0].size));
            ratios[round] = times[1] / times[0], natives[round] = times[0] / calls,
            extras[round] = (times[1] - times[0]) / calls;
        }
        if (step == LARGE) printf(" %+.1f%% |", 100 * median(ratios) - 100);
        else printf(" %.0f | %+.0f |\n", median(natives), median(extras));
    }
    return free(out[1].bytes), out[0];
}

// Prints how long the drop-in library's first call takes, and returns the original, unless another library is wanted.
static void *load(char **arguments, const char *file, const char *(*version)(void)) {
    if (arguments[2] && !strstr(file, arguments[2])) return NULL;
    char path[4096];
    double start = now();
    version();
    printf("| %s, first call: %.1f ms | | | |\n", file, (now() - start) / 1e6);
    snprintf(path, sizeof path, "%s/%s", arguments[1], file);
    void *original = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    return assert(original), original;
}

int main(int count, char **arguments) {
    // The fastest workloads also get a long stream, which repeats the input at more than zstd's window.
    data all = {malloc(SIZE), SIZE}, text = {all.bytes, SHORT}, xml = {malloc(2 * SHORT)};
    size_t given = fread(all.bytes, 1, SIZE, stdin);
    assert(given > SHORT);
    for (size_t index = given; index < SIZE; index++) all.bytes[index] = all.bytes[index - given];
    for (int index = 0; xml.size < SHORT; index++)
        xml.size += sprintf(xml.bytes + xml.size, "%s<item id='%d' kind='plain'>The text of item %d.</item>\n",
                            index ? "" : "<all>", index, index);
    puts("| Workload | 64 KiB, over native | 100 bytes, native ns a call | 100 bytes, more ns a call "
         "|\n|---|--:|--:|--:|");
    void *original;
    if ((original = load(arguments, "libz.so.1", zlibVersion))) {
        compare("zlib, inflate", original, zlib_unpack, compare("zlib, deflate", original, zlib_pack, text));
        compare("zlib, inflate streams of 4 KiB", original, zlib_unpack_many,
                natively(original, zlib_pack, (data){text.bytes, TINY}));
        compare("zlib, crc32", original, zlib_crc, text);
    }
    if ((original = load(arguments, "libbz2.so.1.0", BZ2_bzlibVersion)))
        compare("bzip2, decompress", original, bzip2_unpack, compare("bzip2, compress", original, bzip2_pack, text));
    if ((original = load(arguments, "liblzma.so.5", lzma_version_string)))
        compare("xz, decompress", original, xz_unpack, compare("xz, compress", original, xz_pack, text));
    if ((original = load(arguments, "libzstd.so.1", ZSTD_versionString))) {
        compare("zstd, decompress", original, zstd_unpack, compare("zstd, compress", original, zstd_pack, text));
        compare("zstd, decompress 32 MiB", original, zstd_unpack,
                compare("zstd, compress 32 MiB", original, zstd_pack, all));
    }
    if ((original = load(arguments, "libexpat.so.1", XML_ExpatVersion))) {
        compare("expat, no handlers", original, expat_check, xml);
        compare("expat, an event each 20 bytes", original, expat_events, xml);
    }
}
