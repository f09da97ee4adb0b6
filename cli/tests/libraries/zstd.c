#include "sample.h"
#include <zstd.h>

int main(void) {
    enum { SIZE = 300000 };
    size_t capacity = ZSTD_compressBound(SIZE);
    unsigned char *text = sample(SIZE), *packed = malloc(capacity), *back = malloc(SIZE);
    for (int level = -2; level <= 19; level += 3) {
        size_t size = ZSTD_compress(packed, capacity, text, SIZE, level);
        CHECK(!ZSTD_isError(size));
        CHECK(ZSTD_decompress(back, SIZE, packed, size) == SIZE && memcmp(back, text, SIZE) == 0);
        report("zstd", packed, size);
        printf("cut short: %s\n", ZSTD_getErrorName(ZSTD_decompress(back, SIZE, packed, size / 2)));
    }
}
