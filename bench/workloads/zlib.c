#include "workload.h"
#include <zlib.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const size_t SIZE = training ? 600000 : 1 << 20;
    Bytef *text = (Bytef *)prose(SIZE), *packed = buffer(SIZE), *unpacked = buffer(SIZE);
    uLongf packed_size = SIZE, size = SIZE;
    double start = cpu_seconds();
    CHECK(compress2(packed, &packed_size, text, SIZE, training ? 7 : 6) == Z_OK);
    for (int round = 0; round < 8; round++) CHECK(uncompress(unpacked, &size, packed, packed_size) == Z_OK);
    CHECK(memcmp(text, unpacked, SIZE) == 0);
    return finish(start, packed, packed_size);
}
