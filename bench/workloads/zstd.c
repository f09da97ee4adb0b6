#include "workload.h"
#include <zstd.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const size_t SIZE = training ? 1300000 : 2 << 20;
    char *text = prose(SIZE), *packed = buffer(SIZE), *unpacked = buffer(SIZE);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    size_t size = 0;
    double start = cpu_seconds();
    for (int level = training ? 2 : 1; level <= 7; level += 2) {
        size = ZSTD_compressCCtx(context, packed, SIZE, text, SIZE, level);
        for (int round = 0; round < 3; round++) CHECK(ZSTD_decompress(unpacked, SIZE, packed, size) == SIZE);
    }
    CHECK(memcmp(text, unpacked, SIZE) == 0);
    return finish(start, packed, size);
}
