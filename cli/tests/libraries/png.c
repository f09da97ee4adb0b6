#include "sample.h"
#include <png.h>

enum { WIDTH = 301, HEIGHT = 200, SIZE = 4 * WIDTH * HEIGHT };

static void decode(const void *file, size_t size, png_uint_32 format) {
    static unsigned char pixels[2 * SIZE];
    png_image image = {.version = PNG_IMAGE_VERSION};
    CHECK(png_image_begin_read_from_memory(&image, file, size));
    image.format = format;
    /* libpng leaves a damaged picture by longjmp. */
    if (png_image_finish_read(&image, NULL, pixels, 0, NULL)) report("decoded", pixels, PNG_IMAGE_SIZE(image));
    else printf("refused: %s\n", image.message);
}

int main(void) {
    static unsigned char file[2 * SIZE];
    png_alloc_size_t size = sizeof file;
    png_image image = {.version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_RGBA};
    unsigned char *pixels = sample(SIZE);
    for (int at = SIZE / 2; at < SIZE; at++) pixels[at] = at % (4 * WIDTH) * (at / (4 * WIDTH)) >> 6;
    CHECK(png_image_write_to_memory(&image, file, &size, 0, pixels, 0, NULL));
    report("encoded", file, size);
    decode(file, size, PNG_FORMAT_RGBA);
    decode(file, size, PNG_FORMAT_LINEAR_Y_ALPHA);
    file[size / 2] ^= 1;
    decode(file, size, PNG_FORMAT_RGBA);
}
