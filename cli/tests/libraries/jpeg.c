#include "sample.h"
#include <jpeglib.h>

/* libjpeg-turbo's own tests of whether it will use its assembly. The shared library hides them. */
__attribute__((weak)) int jsimd_can_rgb_ycc(void), jsimd_can_idct_islow(void), jsimd_can_huff_encode_one_block(void);

enum { WIDTH = 333, HEIGHT = 200, ROW = 3 * WIDTH };

static void round_trip(unsigned char *pixels, J_DCT_METHOD method, int progressive) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    unsigned char *file = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&encoder);
    jpeg_mem_dest(&encoder, &file, &size);
    encoder.image_width = WIDTH, encoder.image_height = HEIGHT;
    encoder.input_components = 3, encoder.in_color_space = JCS_RGB;
    jpeg_set_defaults(&encoder);
    encoder.dct_method = method;
    if (progressive) jpeg_simple_progression(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    for (int y = 0; y < HEIGHT; y++) jpeg_write_scanlines(&encoder, &(JSAMPROW){pixels + y * ROW}, 1);
    jpeg_finish_compress(&encoder);
    report("encoded", file, size);

    static unsigned char decoded[HEIGHT][ROW];
    struct jpeg_decompress_struct decoder = {.err = &errors};
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, file, size);
    jpeg_read_header(&decoder, TRUE);
    decoder.dct_method = method, decoder.do_fancy_upsampling = progressive;
    jpeg_start_decompress(&decoder);
    for (int y = 0; y < HEIGHT; y++) jpeg_read_scanlines(&decoder, &(JSAMPROW){decoded[y]}, 1);
    jpeg_finish_decompress(&decoder);
    report("decoded", decoded, sizeof decoded);
}

int main(void) {
    if (jsimd_can_rgb_ycc)
        printf("assembly: %d%d%d\n", jsimd_can_rgb_ycc(), jsimd_can_idct_islow(), jsimd_can_huff_encode_one_block());
    unsigned char *pixels = sample(HEIGHT * ROW);
    round_trip(pixels, JDCT_ISLOW, 0);
    round_trip(pixels, JDCT_IFAST, 1);
    round_trip(pixels, JDCT_FLOAT, 0);
}
