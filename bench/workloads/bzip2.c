#include "workload.h"
#include <bzlib.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const size_t SIZE = training ? 500000 : 1 << 20;
    char *text = prose(SIZE), *packed = buffer(SIZE), *unpacked = buffer(SIZE);
    unsigned packed_size = SIZE, size = SIZE;
    double start = cpu_seconds();
    CHECK(BZ2_bzBuffToBuffCompress(packed, &packed_size, text, SIZE, training ? 2 : 3, 0, 0) == BZ_OK);
    CHECK(BZ2_bzBuffToBuffDecompress(unpacked, &size, packed, packed_size, 0, 0) == BZ_OK);
    CHECK(memcmp(text, unpacked, SIZE) == 0);
    return finish(start, packed, packed_size);
}
