// Compresses and decompresses with one library, in slices that a seed chooses, and prints what a program can observe.
//
// It trusts every length that the library gives it, as real programs do. Usage: streams FIRST_SEED COUNT
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned char *in, *out;
    size_t in_left, out_left;
} window;

enum status { MORE, END, FAILED };

static uint64_t state;
static size_t below(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static uint32_t digest(const void *bytes, size_t size) {
    uint32_t sum = 0;
    for (size_t index = 0; index < size; index++) sum = sum * 31 + ((const unsigned char *)bytes)[index];
    return sum;
}

// Runs `call` on a struct with zlib's field names.
#define MOVE(stream, w, call)                                                                                          \
    (stream.next_in = (void *)w->in, stream.avail_in = w->in_left, stream.next_out = (void *)w->out,                   \
     stream.avail_out = w->out_left, result = call, w->in = (void *)stream.next_in, w->in_left = stream.avail_in,      \
     w->out = (void *)stream.next_out, w->out_left = stream.avail_out)

#if defined zlib
#include <zlib.h>
static z_stream stream;
static int begin(int packs) {
    memset(&stream, 0, sizeof stream);
    return (packs ? deflateInit(&stream, below(10)) : inflateInit(&stream)) == Z_OK;
}
static enum status step(int packs, window *w, int is_last) {
    int result;
    MOVE(stream, w,
         packs ? deflate(&stream, is_last ? Z_FINISH : Z_NO_FLUSH) : inflate(&stream, below(8) ? Z_NO_FLUSH : Z_BLOCK));
    if (stream.msg) printf("%zu ", strlen(stream.msg));
    return result == Z_STREAM_END ? END : result == Z_OK || result == Z_BUF_ERROR ? MORE : FAILED;
}
static size_t finish(int packs, size_t written) {
    return packs ? deflateEnd(&stream) : inflateEnd(&stream), stream.total_out;
}
static size_t at_once(void *out, size_t room, const void *in, size_t size) {
    uLong used = room, taken = size;
    return uncompress2(out, &used, in, &taken) == Z_OK ? printf("%x ", digest(in, taken)), used : 0;
}
#elif defined bzip2
#include <bzlib.h>
static bz_stream stream;
static int begin(int packs) {
    memset(&stream, 0, sizeof stream);
    return (packs ? BZ2_bzCompressInit(&stream, 1, 0, 0) : BZ2_bzDecompressInit(&stream, 0, 0)) == BZ_OK;
}
static enum status step(int packs, window *w, int is_last) {
    int result;
    MOVE(stream, w, packs ? BZ2_bzCompress(&stream, is_last ? BZ_FINISH : BZ_RUN) : BZ2_bzDecompress(&stream));
    return result == BZ_STREAM_END ? END : result >= 0 ? MORE : FAILED;
}
static size_t finish(int packs, size_t written) {
    packs ? BZ2_bzCompressEnd(&stream) : BZ2_bzDecompressEnd(&stream);
    return (size_t)stream.total_out_hi32 << 32 | stream.total_out_lo32;
}
static size_t at_once(void *out, size_t room, void *in, size_t size) {
    unsigned used = room;
    return BZ2_bzBuffToBuffDecompress(out, &used, in, size, 0, 0) == BZ_OK ? used : 0;
}
#elif defined xz
#include <lzma.h>
static lzma_stream stream;
static int begin(int packs) {
    lzma_options_lzma options;
    lzma_options_delta delta = {.dist = 2};
    lzma_filter filters[] = {{LZMA_FILTER_DELTA, &delta}, {LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN}};
    memset(&stream, 0, sizeof stream);
    if (lzma_lzma_preset(&options, 0)) return 0;
    uint32_t size;
    if (lzma_properties_size(&size, &filters[1]) == LZMA_OK) {
        uint8_t *properties = malloc(size);
        lzma_filter decoded = {LZMA_FILTER_LZMA2};
        if (!lzma_properties_encode(&filters[1], properties) &&
            !lzma_properties_decode(&decoded, NULL, properties, size))
            printf("%u ", decoded.options ? ((lzma_options_lzma *)decoded.options)->dict_size : 0);
        free(properties), free(decoded.options);
    }
#if LZMA_VERSION >= 50040002
    // A decoder does not look at the filters, so a program may leave anything there.
    lzma_mt threaded = {.threads = 1, .filters = (void *)8, .memlimit_stop = -1};
    if (!packs && below(2)) return lzma_stream_decoder_mt(&stream, &threaded) == LZMA_OK;
#endif
    return (packs ? lzma_stream_encoder(&stream, filters + below(2), LZMA_CHECK_CRC32)
                  : lzma_auto_decoder(&stream, -1, 0)) == LZMA_OK;
}
static enum status step(int packs, window *w, int is_last) {
    lzma_ret result;
    MOVE(stream, w, lzma_code(&stream, is_last ? LZMA_FINISH : LZMA_RUN));
    return result == LZMA_STREAM_END ? END : result == LZMA_OK ? MORE : FAILED;
}
static size_t finish(int packs, size_t written) { return lzma_end(&stream), stream.total_out; }
static size_t at_once(void *out, size_t room, const void *in, size_t size) {
    uint64_t limit = -1;
    size_t taken = 0, used = 0;
    return lzma_stream_buffer_decode(&limit, 0, NULL, in, &taken, size, out, &used, room)
               ? 0
               : (printf("%x ", digest(in, taken)), used);
}
#elif defined zstd
#include <zstd.h>
static void *context;
static int begin(int packs) {
    // A library that was built without threads allows no workers.
    printf("%d ", ZSTD_cParam_getBounds(ZSTD_c_nbWorkers).upperBound);
    return (context = packs ? (void *)ZSTD_createCCtx() : ZSTD_createDCtx()) != NULL;
}
static enum status step(int packs, window *w, int is_last) {
    ZSTD_inBuffer in = {w->in, w->in_left};
    ZSTD_outBuffer out = {w->out, w->out_left};
    size_t result = packs ? ZSTD_compressStream2(context, &out, &in, is_last ? ZSTD_e_end : ZSTD_e_continue)
                          : ZSTD_decompressStream(context, &out, &in);
    *w = (window){w->in + in.pos, w->out + out.pos, in.size - in.pos, out.size - out.pos};
    return ZSTD_isError(result) ? FAILED : result == 0 && (is_last || !packs) ? END : MORE;
}
static size_t finish(int packs, size_t written) {
    return packs ? ZSTD_freeCCtx(context) : ZSTD_freeDCtx(context), written;
}
static size_t at_once(void *out, size_t room, const void *in, size_t size) {
    size_t frame = ZSTD_findFrameCompressedSize(in, size), used = ZSTD_decompress(out, room, in, size);
    if (!ZSTD_isError(frame)) printf("%x ", digest(in, frame));
    return ZSTD_isError(used) ? 0 : used;
}
#endif

// Returns the size of the output. Each call writes into a buffer of exactly the size that it is told.
static size_t convert(int packs, unsigned char *to, size_t room, unsigned char *from, size_t size) {
    static const size_t scales[] = {40, 5000, 70000, 1000000};
    size_t in_scale = scales[below(4)], out_scale = scales[below(4)], written = 0, given = 0;
    if (!begin(packs)) return 0;
    window w = {from};
    enum status status = MORE;
    for (int calls = 0; status == MORE && written < room && calls < 100000; calls++) {
        // The window sometimes slides before the library has used it up.
        size_t more = w.in_left && below(4) ? 0 : 1 + below(in_scale), capacity = 1 + below(out_scale);
        if (more > size - given) more = size - given;
        if (capacity > room - written) capacity = room - written;
        unsigned char *piece = malloc(capacity), *first = w.in;
        given += more, w.in_left += more, w.out = piece, w.out_left = capacity;
        status = step(packs, &w, given == size);
        digest(first, w.in - first);
        memcpy(to + written, piece, capacity - w.out_left);
        written += w.out - piece;
        free(piece);
    }
    printf("%d %zu ", status, (size_t)(w.in - from));
    return finish(packs, written);
}

int main(int count, char **arguments) {
    for (int seed = atoi(arguments[1]), end = seed + atoi(arguments[2]); seed < end; seed++) {
        state = seed;
        size_t size = below(below(4) ? 20000 : 400000), room = size + size / 50 + 2000, variety = 1 + below(255);
        unsigned char *text = malloc(size), *packed = malloc(room), *unpacked = malloc(size + 1);
        for (size_t index = 0; index < size; index++)
            text[index] = index > 9 && below(3) ? text[index - 9] : below(variety);
        size_t packed_size = convert(1, packed, room, text, size);
        state = seed;
        size_t unpacked_size = convert(0, unpacked, size + 1, packed, packed_size);
        int is_right = unpacked_size == size && !memcmp(unpacked, text, size);
        printf("%x %x ", digest(packed, packed_size), digest(unpacked, unpacked_size));
        printf("%x %s\n", digest(unpacked, at_once(unpacked, size + 1, packed, packed_size)),
               is_right ? "right" : "wrong");
        free(text), free(packed), free(unpacked);
    }
}
