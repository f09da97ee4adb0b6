#include "workload.h"
#include <jpeglib.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const int SIDE = training ? 700 : 1024, ROW = 3 * SIDE;
    unsigned char *picture = buffer(SIDE * ROW), *decoded = buffer(SIDE * ROW), *file = buffer(SIDE * ROW);
    for (int at = 0; at < SIDE * ROW; at++) picture[at] = at % ROW / 7 * (at / ROW / 50 + at % 3) + next_random() % 24;
    struct jpeg_error_mgr errors;
    double start = cpu_seconds();
    for (int quality = training ? 41 : 50; quality < 98; quality += 6) {
        unsigned long size = SIDE * ROW;
        struct jpeg_compress_struct out = {.err = jpeg_std_error(&errors)};
        jpeg_create_compress(&out);
        jpeg_mem_dest(&out, &file, &size);
        out.image_width = out.image_height = SIDE, out.input_components = 3, out.in_color_space = JCS_RGB;
        jpeg_set_defaults(&out);
        jpeg_set_quality(&out, quality, TRUE);
        jpeg_start_compress(&out, TRUE);
        for (JSAMPROW row = picture; out.next_scanline < SIDE; row += ROW) jpeg_write_scanlines(&out, &row, 1);
        jpeg_finish_compress(&out);
        jpeg_destroy_compress(&out);

        struct jpeg_decompress_struct in = {.err = &errors};
        jpeg_create_decompress(&in);
        jpeg_mem_src(&in, file, size);
        jpeg_read_header(&in, TRUE);
        jpeg_start_decompress(&in);
        for (JSAMPROW row = decoded; in.output_scanline < SIDE; row += ROW) jpeg_read_scanlines(&in, &row, 1);
        jpeg_destroy_decompress(&in);
    }
    return finish(start, decoded, SIDE * ROW);
}
