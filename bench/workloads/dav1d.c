/* dav1d chooses its own kernels, and is only a shared library. The build encodes the films that `inputs/film.c` draws. */
#include "workload.h"
#include <dav1d/dav1d.h>

EMBED(film, "film.ivf");
EMBED(training_film, "film-train.ivf");

enum { FILE_HEADER = 32, FRAME_HEADER = 12 };

/* Each frame is predicted from earlier ones, so a sample of its pixels is enough to show an error. */
static uint64_t sample(uint64_t hash, const Dav1dPicture *picture) {
    for (int plane = 0; plane < 3; plane++)
        for (int shift = plane > 0, y = 0; y < picture->p.h >> shift; y += 7)
            for (int x = y % 13; x < picture->p.w >> shift; x += 13)
                hash = hash * 31 + ((const uint8_t *)picture->data[plane])[y * picture->stride[shift] + x];
    return hash;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *file = training ? training_film : film, *end = training ? training_film_end : film_end;
    Dav1dSettings settings;
    Dav1dContext *decoder;
    dav1d_default_settings(&settings);
    settings.n_threads = settings.max_frame_delay = 1;
    CHECK(dav1d_open(&decoder, &settings) == 0);
    uint64_t hash = 0;
    double start = cpu_seconds();
    for (int round = 0; round < 3; round++) {
        uint32_t size;
        for (const char *frame = file + FILE_HEADER; frame < end; frame += FRAME_HEADER + size) {
            Dav1dData data;
            memcpy(&size, frame, sizeof size);
            memcpy(dav1d_data_create(&data, size), frame + FRAME_HEADER, size);
            CHECK(dav1d_send_data(decoder, &data) == 0);
            Dav1dPicture picture = {0};
            CHECK(dav1d_get_picture(decoder, &picture) == 0);
            hash = sample(hash, &picture);
            dav1d_picture_unref(&picture);
        }
    }
    return finish(start, &hash, sizeof hash);
}
