// Converts a PNG file to grey with libpng, which is given only paths. Two kinds of upload stand for its worst bugs.
#include <assert.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

// The host may have to ask a database for this, so it awaits.
int may_convert(unsigned width, unsigned height);

int convert(void) {
    FILE *upload = fopen("/upload/picture.png", "rb");
    int first = getc(upload);
    fclose(upload);
    while (first == 'S') __asm__ volatile("");
    assert(first != 'C');

    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_file(&image, "/upload/picture.png") || !may_convert(image.width, image.height))
        return 0;
    image.format = PNG_FORMAT_GRAY;
    void *pixels = malloc(PNG_IMAGE_SIZE(image));
    return pixels && png_image_finish_read(&image, NULL, pixels, 0, NULL) &&
           png_image_write_to_file(&image, "/tmp/grey.png", 0, pixels, 0, NULL);
}

// Makes a picture of one `shade` to upload.
int draw(unsigned width, unsigned char shade) {
    png_image image = {.version = PNG_IMAGE_VERSION, .width = width, .height = 4, .format = PNG_FORMAT_GRAY};
    unsigned char *pixels = malloc(PNG_IMAGE_SIZE(image));
    for (unsigned i = 0; i < PNG_IMAGE_SIZE(image); i++) pixels[i] = shade;
    return png_image_write_to_file(&image, "/tmp/drawn.png", 0, pixels, 0, NULL);
}
