// Decodes the JPEG file on standard input to raw pixels, through libjpeg's full API.
//     halite bind jpeglib.h -ljpeg -o jpeg.hpp -o jpeg.sbx && c++ jpeg.cpp -I. $(pkg-config --cflags --libs halite)
#include "jpeg.hpp"
#include <iostream>
using namespace jpeg;

int main() try {
    library lib(halite::module("jpeg.sbx"));
    auto file = lib.alloc_copy(std::string(std::istreambuf_iterator<char>(std::cin), {}));
    auto info = lib.alloc<jpeg_decompress_struct>();
    auto errors = lib.alloc<jpeg_error_mgr>();
    auto fail = lib.callback([&](j_common_ptr common) {
        auto text = lib.alloc<uint8_t>(JMSG_LENGTH_MAX);
        errors->format_message()(common, text);
        lib.raise(text.string(text.size()));
    });
    auto refill = lib.callback([&](j_decompress_ptr) { return lib.raise("the file ends early"), FALSE; });
    info->err() = lib.jpeg_std_error(errors);
    errors->error_exit() = fail;
    lib.jpeg_CreateDecompress(info, JPEG_LIB_VERSION, halite::size_of<jpeg_decompress_struct>);
    lib.jpeg_mem_src(info, file, file.size());
    info->src()->fill_input_buffer() = refill;

    lib.jpeg_read_header(info, TRUE);
    lib.jpeg_start_decompress(info);
    auto row = lib.alloc<JSAMPLE>(size_t(info->output_width()) * info->output_components());
    auto rows = lib.alloc<JSAMPROW>();
    *rows = row;
    for (JDIMENSION left = info->output_height(); left && lib.jpeg_read_scanlines(info, rows, 1); left--)
        std::fwrite(row.read(row.size()).data(), 1, row.size(), stdout);
    lib.jpeg_finish_decompress(info);
    lib.jpeg_destroy_decompress(info);
} catch (const halite::error &error) {
    return std::cerr << error.what() << '\n', 1;
}
