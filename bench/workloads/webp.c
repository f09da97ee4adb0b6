/* A codec with SIMD kernels: WebP, lossy and lossless. */
#include "workload.h"
#include <webp/decode.h>
#include <webp/encode.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const int side = training ? 400 : 512, row = 3 * side, corner = side / 4;
    uint8_t *picture = buffer(side * row), *decoded = buffer(side * row), *lossy, *lossless;
    for (int y = 0; y < side; y++)
        for (int x = 0; x < row; x++)
            picture[y * row + x] = (x * x / 900 + y * (1 + x % 3)) / (training ? 3 : 2) + (x / 90 ^ y / 40) % 3 * (next_random() % 12);
    double start = cpu_seconds();
    size_t size = WebPEncodeLosslessRGB(picture, corner, corner, row, &lossless);
    CHECK(WebPDecodeRGBInto(lossless, size, decoded, side * row, row));
    for (int y = 0; y < corner; y++) CHECK(memcmp(picture + y * row, decoded + y * row, 3 * corner) == 0);
    size = WebPEncodeRGB(picture, side, side, row, training ? 65 : 80, &lossy);
    for (int round = 0; round < 6; round++) CHECK(WebPDecodeRGBInto(lossy, size, decoded, side * row, row));
    return finish(start, decoded, side * row);
}
