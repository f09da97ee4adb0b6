#include "sample.h"
#include <zlib.h>

int main(void) {
    enum { SIZE = 300000 };
    unsigned char *text = sample(SIZE), *packed = malloc(compressBound(SIZE)), *back = malloc(SIZE);
    for (int level = 0; level <= 9; level += 3) {
        uLongf packed_size = compressBound(SIZE), size = SIZE;
        CHECK(compress2(packed, &packed_size, text, SIZE, level) == Z_OK);
        CHECK(uncompress(back, &size, packed, packed_size) == Z_OK && memcmp(back, text, SIZE) == 0);
        report("deflate", packed, packed_size);
        packed[packed_size / 2] ^= 1;
        printf("damaged: %s\n", zError(uncompress(back, &size, packed, packed_size)));
    }
    printf("%lx %lx\n", crc32(0, text, SIZE), adler32(1, text, SIZE));
}
