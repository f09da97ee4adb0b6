#include "workload.h"
#include <bzlib.h>

int main(void) {
    enum { SIZE = 1 << 20 };
    char *text = prose(SIZE), *packed = buffer(SIZE), *unpacked = buffer(SIZE);
    unsigned packed_size = SIZE, size = SIZE;
    double start = cpu_seconds();
    CHECK(BZ2_bzBuffToBuffCompress(packed, &packed_size, text, SIZE, 3, 0, 0) == BZ_OK);
    CHECK(BZ2_bzBuffToBuffDecompress(unpacked, &size, packed, packed_size, 0, 0) == BZ_OK);
    CHECK(memcmp(text, unpacked, SIZE) == 0);
    return finish(start, packed, packed_size);
}
